"""`tokdata encode`: files of text to a folder of Parquet shards.

Shards gather in a hidden folder beside the output, until all are there. Each shard's footer says how far its run of
files had been read, so a rerun carries on from the last whole one.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from tokdata.compat.datasets import class_label
from tokdata.config.fingerprint import tokenizer_fingerprint
from tokdata.core.messages import rows_from
from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.files.file import Chunk, File
from tokdata.source.files.shards import complete_shards, read_footer, read_mark, shard_name
from tokdata.source.files.whole import first_chunk
from tokdata.source.late import PartSelector, SearchLimitError, search_files
from tokdata.source.remote.path import AnyPath
from tokdata.storing.job_digest import changes_digest, job_digest
from tokdata.storing.mapper import Mapper
from tokdata.storing.output import LOCK, output_at, rename
from tokdata.storing.runs import Job, Run, kept_column, runs_of, staged_shards

Progress = Callable[[int, float], None]
"""Takes a run's number and the bytes of its files that have been read."""
_SHARD = re.compile(r"part-\d+-of-(?P<count>\d+)\.parquet")
_OURS = re.compile(rf"run-\d+-\d+\.(shard|open)|{_SHARD.pattern}")


class Counts(NamedTuple):
    rows: int
    tokens: int
    cut: int
    skipped: int


def _mark(path: AnyPath) -> dict[str, Any]:
    """What we wrote in a shard's footer. It is empty for a Parquet file that is not ours."""
    return read_mark(read_footer(path), path) or {}


def _total(marks: Sequence[dict[str, Any]]) -> Counts:
    return Counts(*(sum(mark[name] for mark in marks) for name in Counts._fields))


def encode_corpus(files: Sequence[File], mapper: Mapper, out: AnyPath, progress: Progress, *, ray: bool) -> Counts:
    output = output_at(out)
    job = _job(files, mapper, output.staging)
    output.take_back(partial(_are_some_shards_of, job))
    out = output.out
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        return _counts_of_finished(out, job)
    with output.claimed():
        _take_over(job)
        runs = runs_of(files)
        write_runs = _write_on_ray if ray else _write_here
        write_runs(job, runs, progress)
        shards = [path for run in runs for path in staged_shards(job, run)]
        marks = list(map(_mark, shards))
        # A store has no locks, so a second job may have replaced some of this one's shards.
        if not all(_is_of_job(mark, job) for mark in marks) or sum(mark["is_last"] for mark in marks) != len(runs):
            raise FileExistsError(f"Another `tokdata encode` is writing {out}.")
        output.publish({shard_name(place, len(shards)): path for place, path in enumerate(shards)})
    return _total(marks)


def _are_some_shards_of(job: Job, paths: Sequence[AnyPath]) -> bool:
    """Whether the files are shards of this job's corpus, and not all of them."""
    counts = {match["count"] if (match := _SHARD.fullmatch(path.name)) else None for path in paths}
    if len(counts) != 1 or (count := counts.pop()) is None or len(paths) == int(count):
        return False
    return all(_is_of_job(_mark(path), job) for path in paths)


def _counts_of_finished(out: AnyPath, job: Job) -> Counts:
    """Something is at `out` already, which is fine only if this very job wrote it."""
    shards = complete_shards(out) if out.is_dir() else []
    marks = list(map(_mark, shards))
    if marks and all(_is_of_job(mark, job) for mark in marks):
        return _total(marks)
    if marks and all(mark.get("job") == job.identity["job"] for mark in marks):
        raise FileExistsError(
            f"The files have been replaced or touched since {out} was encoded from them, and it is never "
            "overwritten. Choose a new or empty folder."
        )
    raise FileExistsError(f"{out} holds something else, and is never overwritten. Choose a new or empty folder.")


def _job(files: Sequence[File], mapper: Mapper, staging: AnyPath) -> Job:
    """Settles the columns and their types on the first rows, so that all shards are alike."""
    # A later row may show that a column of digits was text all along.
    selection, pipeline = replace(mapper.selection, as_typed=mapper.selection.keep), mapper.pipeline
    selector, head = PartSelector(partial(pipeline.select, text_only=True), selection), first_chunk(files)
    with rows_from(0, head.file.path):
        columns = selector.first(head, head.count, partial(search_files, files))
    mapper = Mapper(pipeline, columns.selection)
    encoded = mapper.stored(columns, pipeline.encode(columns, columns.rows[:0]))
    kept = {name: _kept_type(files, head, name) for name in selection.keep}
    schema = pa.schema(kept | {name: column.type for name, column in encoded.columns.items()})
    if columns.row_data.labels is not None:
        mapper.label_type(columns.row_data.labels)
    if columns.classes is not None and pa.types.is_integer(schema.field("labels").type):
        features = {"labels": class_label(list(map(str, columns.classes)))}
        schema = schema.with_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    identity = {"job": job_digest(files, pipeline, mapper.selection), "changes": changes_digest(files)}
    return Job(mapper, selector, schema, staging, identity, _facts(pipeline))


def _facts(pipeline: Pipeline) -> dict[str, Any]:
    truncation = pipeline.settings.truncation
    return {
        "tokenizer": tokenizer_fingerprint(pipeline.config.library),
        "max_length": truncation.max_length if truncation else None,
        "windows": pipeline.makes_windows,
        "task": pipeline.task_name or None,
    }


def _kept_type(files: Sequence[File], head: Chunk, name: str) -> pa.DataType:
    """The type of a kept column in the first rows that have a value for it."""

    def has_type(chunk: Chunk) -> bool:
        return not pa.types.is_null(kept_column(chunk, name).type)

    try:
        chunk = head if has_type(head) else search_files(files, name, has_type)
    except SearchLimitError as error:
        raise ValueError(
            f"The kept column {name!r} is empty in the first rows, so its type is unknown. {error}"
        ) from None
    if chunk is None:
        raise ValueError(f"The kept column {name!r} is empty in every row, so its type is unknown. Leave it out.")
    return kept_column(chunk, name).type


def _is_of_job(mark: dict[str, Any], job: Job) -> bool:
    # Shards from the first release do not say when their files last changed.
    changes = mark.get("changes", job.identity["changes"])
    return mark.get("job") == job.identity["job"] and changes == job.identity["changes"]


def _in_the_way(path: AnyPath) -> FileExistsError:
    return FileExistsError(f"{path} is in the way of the unfinished shards. Move it, or choose another --out.")


def _take_over(job: Job) -> None:
    """Keep the whole shards that an earlier attempt at this job left, and drop the rest of what it wrote."""
    paths = [path for path in job.staging.iterdir() if path.name != LOCK]
    for path in paths:
        if not _OURS.fullmatch(path.name):
            raise _in_the_way(path)
    for path in paths:
        if path.suffix == ".open":  # It was still being written.
            path.unlink()
            continue
        mark = _mark(path)
        if not mark:
            raise _in_the_way(path)
        if _is_of_job(mark, job):
            rename(path, job.staging / mark["name"])
        else:
            path.unlink()


def _write_here(job: Job, runs: Sequence[Run], progress: Progress) -> None:
    for run in runs:
        for done in job.write(run):
            progress(run.number, done)


def _write_on_ray(job: Job, runs: Sequence[Run], progress: Progress) -> None:
    """Each run of files is a task. The files and the output must be on storage that every node sees."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise ValueError("--ray needs Ray: pip install 'tokdata[ray]'") from None
    if not ray.is_initialized():
        ray.init(include_dashboard=False)
    ray.data.DataContext.get_current().enable_progress_bars = False

    def write(batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for number in batch["id"].tolist():
            try:
                list(job.write(runs[number]))
                yield {"id": [number], "fault": [""]}
            except (OSError, TypeError, ValueError) as error:  # Ray would bury it under its own traceback.
                yield {"id": [number], "fault": [str(error)]}

    run_numbers = ray.data.range(len(runs), override_num_blocks=len(runs))
    for result in run_numbers.map_batches(write, batch_size=None).iter_rows():
        if result["fault"]:
            raise ValueError(result["fault"])
        progress(int(result["id"]), sum(file.size for file in runs[result["id"]].files))
