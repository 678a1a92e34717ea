"""`tokdata encode`: files of text to a folder of Parquet shards.

Shards gather in a hidden folder beside the output, which is renamed once all are there. Each shard's footer says
how far its run of files had been read, so a rerun carries on from the last whole one.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet
from filelock import FileLock, Timeout

from tokdata.compat.datasets import class_label
from tokdata.config.fingerprint import tokenizer_fingerprint
from tokdata.core.messages import rows_from
from tokdata.source.files.file import Chunk, File
from tokdata.source.files.shards import complete_shards, read_mark, shard_name
from tokdata.source.files.whole import first_chunk
from tokdata.source.late import PartSelector, SearchLimitError, search_files
from tokdata.storing.job_digest import changes_digest, job_digest
from tokdata.storing.mapper import Mapper
from tokdata.storing.runs import Job, Run, kept_column, runs_of, staged_shards

Progress = Callable[[int, float], None]
"""Takes a run's number and the bytes of its files that have been read."""
_LOCK = ".lock"
_OURS = re.compile(r"\.lock|run-\d+-\d+\.(shard|open)|part-\d+-of-\d+\.parquet")


class Counts(NamedTuple):
    rows: int
    tokens: int
    cut: int
    skipped: int


def _mark(path: Path) -> dict[str, Any]:
    """What we wrote in a shard's footer. It is empty for a Parquet file that is not ours."""
    return read_mark(pyarrow.parquet.read_metadata(path), path) or {}


def _total(shards: Sequence[Path]) -> Counts:
    marks = list(map(_mark, shards))
    return Counts(*(sum(mark[name] for mark in marks) for name in Counts._fields))


def encode_corpus(files: Sequence[File], mapper: Mapper, out: Path, progress: Progress, *, ray: bool) -> Counts:
    out = out.expanduser().resolve()
    staging = out.with_name(f".{out.name}.partial")
    job = _job(files, mapper, staging)
    is_empty_folder = out.is_dir() and not any(out.iterdir())
    if out.exists() and not is_empty_folder:
        return _counts_of_finished(out, job)
    if os.path.ismount(out) or out == Path.cwd():
        raise ValueError(f"The finished corpus takes the place of {out}, which is in use. Name a folder inside it.")

    staging.mkdir(parents=True, exist_ok=True)
    for path in staging.iterdir():
        if not _OURS.fullmatch(path.name):
            raise _in_the_way(path)
    try:
        with FileLock(staging / _LOCK, timeout=0):
            _take_over(job)
            runs = runs_of(files)
            write_runs = _write_on_ray if ray else _write_here
            write_runs(job, runs, progress)
            shards = [path for run in runs for path in staged_shards(job, run)]
            counts = _total(shards)
            for place, path in enumerate(shards):
                path.rename(staging / shard_name(place, len(shards)))
            staging.rename(out)
    except Timeout:
        raise FileExistsError(f"Another `tokdata encode` is writing {out}.") from None
    (out / _LOCK).unlink(missing_ok=True)
    return counts


def _counts_of_finished(out: Path, job: Job) -> Counts:
    """Something is at `out` already, which is fine only if this very job wrote it."""
    shards = complete_shards(out) if out.is_dir() else []
    marks = list(map(_mark, shards))
    if marks and all(_is_of_job(mark, job) for mark in marks):
        return _total(shards)
    if marks and all(mark.get("job") == job.identity["job"] for mark in marks):
        raise FileExistsError(
            f"The files have been replaced or touched since {out} was encoded from them, and it is never "
            "overwritten. Choose a new or empty folder."
        )
    raise FileExistsError(f"{out} holds something else, and is never overwritten. Choose a new or empty folder.")


def _job(files: Sequence[File], mapper: Mapper, staging: Path) -> Job:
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
    if columns.classes is not None:
        features = {"labels": class_label(list(map(str, columns.classes)))}
        schema = schema.with_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    identity = {"job": job_digest(files, pipeline, mapper.selection), "changes": changes_digest(files)}
    return Job(mapper, selector, schema, staging, identity, tokenizer_fingerprint(pipeline.config.library))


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


def _in_the_way(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} is in the way of the unfinished shards. Move it, or choose another --out.")


def _take_over(job: Job) -> None:
    """Keep the whole shards that an earlier attempt at this job left, and drop the rest of what it wrote."""
    for path in [path for path in job.staging.iterdir() if path.name != _LOCK]:
        if path.suffix == ".open":  # It was still being written.
            path.unlink()
            continue
        mark = _mark(path)
        if not mark:
            raise _in_the_way(path)
        if _is_of_job(mark, job):
            path.rename(job.staging / mark["name"])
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
