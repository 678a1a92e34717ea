"""`tokdata encode`: files of text to a folder of shards.

Shards gather in a hidden folder beside the output, until all are there. Each shard's mark says how far its run of
files had been read, so a rerun carries on from the last whole one.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from tokdata.config.fingerprint import tokenizer_fingerprint
from tokdata.core.cores import usable_cores
from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.files.file import File
from tokdata.source.files.megatron_names import BIN, IDX, pair_of, with_ending
from tokdata.source.files.shards import complete_shards, shard_name
from tokdata.source.remote.path import AnyPath, entries_of
from tokdata.source.selection import Selection
from tokdata.storing.formats import UNFINISHED, Megatron, Parquet, mark_of
from tokdata.storing.job_digest import changes_digest, job_digest
from tokdata.storing.output import LOCK, output_at, rename
from tokdata.storing.pieces import ChunkEncoder
from tokdata.storing.runs import Job, Run, runs_of

Progress = Callable[[int, float], None]
"""Takes a run's number and the bytes of its files that have been read."""
_SHARD = re.compile(r"part-\d+-of-(?P<count>\d+)\.(parquet|idx|bin)")
_OURS = re.compile(rf"run-\d+-\d+\.(shard|bin|open)|{_SHARD.pattern}")


class Counts(NamedTuple):
    rows: int
    tokens: int
    cut: int
    skipped: int


def _total(marks: Sequence[dict[str, Any]]) -> Counts:
    return Counts(*(sum(mark[name] for mark in marks) for name in Counts._fields))


def encode_corpus(
    files: Sequence[File], pipeline: Pipeline, selection: Selection, out: AnyPath, progress: Progress, *,
    as_megatron: bool, threads: int | None, ray: bool,
) -> Counts:  # fmt: skip
    """Each thread encodes chunks of its own, so the pipeline should have the rule `threads=1`."""
    output = output_at(out)
    job = _job(files, pipeline, selection, output.staging, as_megatron)
    output.take_back(partial(_are_some_shards_of, job))
    out = output.out
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        return _counts_of_finished(out, job)
    with output.claimed():
        _take_over(job)
        runs = runs_of(files)
        write_runs = _write_on_ray if ray else _write_here
        write_runs(job, runs, threads, progress)
        shards = {path: mark_of(path) for run in runs for path in job.staged_shards(run)}
        marks = list(shards.values())
        # A store has no locks, so a second job may have replaced some of this one's shards.
        if not all(_is_of_job(mark, job) for mark in marks) or sum(mark["is_last"] for mark in marks) != len(runs):
            raise FileExistsError(f"Another `tokdata encode` is writing {out}.")
        kept = list(shards) if job.format.keeps_empty_shards else _without_empty(shards)
        output.publish(_by_final_name(kept, job))
    return _total(marks)


def _without_empty(shards: dict[AnyPath, dict[str, Any]]) -> list[AnyPath]:
    """Deletes the pairs of files that hold no token, and returns the other shards."""
    kept = [path for path, mark in shards.items() if mark["tokens"]]
    if not kept:
        raise ValueError("The rows have no tokens, and Megatron cannot read an empty file. Check --text and the files.")
    for path in shards.keys() - kept:
        path.unlink()
        with_ending(path, BIN).unlink()
    return kept


def _by_final_name(shards: Sequence[AnyPath], job: Job) -> dict[str, AnyPath]:
    """The staged files in the order in which they move. A .bin has no mark, so it follows the index that has."""
    paths = {}
    for place, path in enumerate(shards):
        paths[shard_name(place, len(shards), job.format.ending)] = path
        if ending := job.format.companion:
            paths[shard_name(place, len(shards), ending)] = with_ending(path, ending)
    return paths


def _are_some_shards_of(job: Job, paths: Sequence[AnyPath]) -> bool:
    """Whether the files are of this job's corpus, and not all of it."""
    counts = {match["count"] if (match := _SHARD.fullmatch(path.name)) else None for path in paths}
    files_a_shard = 2 if job.format.companion else 1
    if len(counts) != 1 or (count := counts.pop()) is None or len(paths) == files_a_shard * int(count):
        return False
    marked = {with_ending(path, IDX).name if path.suffix == BIN else path.name for path in paths}
    by_name = {path.name: path for path in paths}
    return all(name in by_name and _is_of_job(mark_of(by_name[name]), job) for name in marked)


def _counts_of_finished(out: AnyPath, job: Job) -> Counts:
    """Something is at `out` already, which is fine only if this very job wrote it."""
    shards = complete_shards(out, job.format.ending) if out.is_dir() else []
    marks = list(map(mark_of, shards))
    if marks and all(_is_of_job(mark, job) for mark in marks):
        for path in shards if job.format.companion else ():
            pair_of(path)  # This raises an error if its .bin file has been lost.
        return _total(marks)
    if marks and all(mark.get("job") == job.identity["job"] for mark in marks):
        raise FileExistsError(
            f"The files have been replaced or touched since {out} was encoded from them, and it is never "
            "overwritten. Choose a new or empty folder."
        )
    raise FileExistsError(f"{out} holds something else, and is never overwritten. Choose a new or empty folder.")


def _job(files: Sequence[File], pipeline: Pipeline, selection: Selection, staging: AnyPath, as_megatron: bool) -> Job:
    encoder = ChunkEncoder(files, pipeline, selection, is_bare=as_megatron or pipeline.task is not None)
    shard_format = Megatron(encoder) if as_megatron else Parquet(encoder)
    digest = job_digest(files, pipeline, encoder.selection, reads_chats=encoder.reads_chats, as_megatron=as_megatron)
    return Job(encoder, shard_format, staging, {"job": digest, "changes": changes_digest(files)}, _facts(pipeline))


def _facts(pipeline: Pipeline) -> dict[str, Any]:
    truncation = pipeline.settings.truncation
    return {
        "tokenizer": tokenizer_fingerprint(pipeline.config.library),
        "max_length": truncation.max_length if truncation else None,
        "windows": pipeline.makes_windows,
        "task": pipeline.task_name or None,
    }


def _is_of_job(mark: dict[str, Any], job: Job) -> bool:
    # Shards from the first release do not say when their files last changed.
    changes = mark.get("changes", job.identity["changes"])
    return mark.get("job") == job.identity["job"] and changes == job.identity["changes"]


def _in_the_way(path: AnyPath) -> FileExistsError:
    return FileExistsError(f"{path} is in the way of the unfinished shards. Move it, or choose another --out.")


def _take_over(job: Job) -> None:
    """Keep the whole shards that an earlier attempt at this job left, and drop the rest of what it wrote."""
    paths = [path for path in entries_of(job.staging) if path.name != LOCK]
    for path in paths:
        if not _OURS.fullmatch(path.name):
            raise _in_the_way(path)
    marks = {path.name: mark_of(path) for path in paths if path.suffix not in (BIN, UNFINISHED)}
    names = {path.name for path in paths}
    staged_names: dict[str, str] = {}
    for name, mark in marks.items():
        if not mark:
            raise _in_the_way(job.staging / name)
        # A .bin file has the earlier name of its index if a kill came between their moves.
        bins = names & {_as_bin(name), _as_bin(mark["name"])}
        if _is_of_job(mark, job) and (bins or not job.format.companion):
            staged_names |= {name: mark["name"]} | dict.fromkeys(bins, _as_bin(mark["name"]))
    for path in sorted(paths, key=lambda path: path.suffix != BIN):  # An index is needed until its .bin has moved.
        if path.name in staged_names:
            rename(path, job.staging / staged_names[path.name])
        else:
            path.unlink()


def _as_bin(name: str) -> str:
    return os.path.splitext(name)[0] + BIN


def _write_here(job: Job, runs: Sequence[Run], threads: int | None, progress: Progress) -> None:
    for number, bytes_read in job.write(runs, threads or usable_cores()):
        progress(number, bytes_read)


def _write_on_ray(job: Job, runs: Sequence[Run], threads: int | None, progress: Progress) -> None:
    """Each run of files is a task. The files and the output must be on storage that every node sees."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise ValueError("--ray needs Ray: pip install 'tokdata[ray]'") from None
    if not ray.is_initialized():
        ray.init(include_dashboard=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    cores_a_run = max(int(ray.cluster_resources().get("CPU", 1)) // len(runs), 1)

    def write(batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for number in batch["id"].tolist():
            try:
                list(job.write([runs[number]], threads or min(cores_a_run, usable_cores())))
                yield {"id": [number], "fault": [""]}
            except (OSError, TypeError, ValueError) as error:  # Ray would bury it under its own traceback.
                yield {"id": [number], "fault": [str(error)]}

    run_numbers = ray.data.range(len(runs), override_num_blocks=len(runs))
    for result in run_numbers.map_batches(write, batch_size=None).iter_rows():
        if result["fault"]:
            raise ValueError(result["fault"])
        progress(int(result["id"]), sum(file.size for file in runs[result["id"]].files))
