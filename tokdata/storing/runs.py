"""Encodes runs of consecutive files into shards, carrying on after those that are already there."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import pyarrow as pa

from tokdata.source.files import limits
from tokdata.source.files.file import Chunk, File
from tokdata.source.files.shards import FORMAT_VERSION
from tokdata.source.remote.path import AnyPath
from tokdata.storing.formats import Format, mark_of
from tokdata.storing.pieces import ChunkEncoder
from tokdata.storing.reading import Threads, chunks_of
from tokdata.storing.writing import ShardWriters

SHARD_BYTES = 256 << 20
"""Of Arrow in memory, before compression."""
_RUN_BYTES = 32 << 20
_THREADS_A_WRITER = 4
"""About how many threads it takes to tokenize as fast as one writes Parquet."""


class Run(NamedTuple):
    number: int
    files: list[File]


def runs_of(files: Sequence[File]) -> list[Run]:
    """Small files share a run, so that they do not each make a shard."""
    runs, size = list[Run](), 0
    for file in files:
        if size + file.size > _RUN_BYTES or not runs:
            runs.append(Run(len(runs), []))
            size = 0
        runs[-1].files.append(file)
        size += file.size
    return runs


class _Step(NamedTuple):
    """A chunk of a run that is still to be encoded, from its row `start` on. One with no chunk ends the run."""

    run: int
    first_shard: int
    """The number of the run's first shard that is still to be written."""
    rows_read: int
    bytes_read: float
    chunk: Chunk | None = None
    start: int = 0


class _Piece(NamedTuple):
    step: _Step
    table: pa.Table | None
    counts: dict[str, int]


class Job(NamedTuple):
    encoder: ChunkEncoder
    format: Format
    staging: AnyPath
    identity: dict[str, str]
    """Digests of all that decides the output."""
    facts: dict[str, Any]
    """How the ids were made, which each shard tells its readers."""

    def write(self, runs: Sequence[Run], thread_count: int) -> Iterator[tuple[int, float]]:
        """Yields a run's number and the bytes of its files that have been read. Threads do not change the output."""
        writer_count = 1 + thread_count // _THREADS_A_WRITER
        # A further writer has work only if the tables of a whole shard may wait for an earlier one.
        backlog = 2 * thread_count + (writer_count - 1) * SHARD_BYTES // limits.CHUNK_BYTES
        # Arrow's parser often waits for a thread of its own, so parsing must not take the place of tokenizing.
        with (
            Threads(thread_count) as parsers,
            Threads(thread_count) as encoders,
            ShardWriters(self.format, writer_count + 1, backlog) as writers,
        ):
            pieces = encoders.in_order(self._piece, (step for run in runs for step in self._steps(run, parsers)))
            for piece in pieces:
                yield from self._write_run(piece, pieces, writers)

    def _steps(self, run: Run, threads: Threads) -> Iterator[_Step]:
        shards = self.staged_shards(run)
        last = mark_of(shards[-1]) if shards else {"is_last": False, "rows_read": 0}
        if last["is_last"]:
            return
        rows_read = bytes_before = 0
        for file in run.files:
            for chunk in chunks_of(file, self.encoder.selection.wanted(), threads):
                start = max(last["rows_read"] - rows_read, 0)
                rows_read += chunk.count
                if start < chunk.count:
                    bytes_read = bytes_before + chunk.progress * file.size
                    yield _Step(run.number, len(shards), rows_read, bytes_read, chunk, start)
            bytes_before += file.size
        yield _Step(run.number, len(shards), rows_read, bytes_before)

    def _piece(self, step: _Step) -> _Piece:
        if step.chunk is None:
            return _Piece(step, None, {})
        table, counts = self.encoder(step.chunk, step.start)
        return _Piece(step._replace(chunk=None), self.format.prepared(table), counts)

    def _write_run(self, piece: _Piece, later: Iterator[_Piece], writers: ShardWriters) -> Iterator[tuple[int, float]]:
        """Takes pieces from `later` up to the one that ends the run of `piece`."""
        run = piece.step.run
        for number in count(piece.step.first_shard):
            path = self._staged_path(run, number)
            writers.begin(path)
            counts, size, rows_read = Counter(rows=0, tokens=0, cut=0, skipped=0), 0, 0
            while piece.table is not None and size < SHARD_BYTES:
                writers.add(piece.table)
                counts.update(piece.counts)
                size, rows_read = size + piece.table.nbytes, piece.step.rows_read
                piece = next(later)
                yield run, piece.step.bytes_read
            is_last = piece.table is None
            mark = {"version": FORMAT_VERSION, **self.facts, **self.identity, **counts}
            writers.end(mark | {"name": path.name, "rows_read": rows_read, "is_last": is_last})
            if is_last:
                return

    def _staged_path(self, run: int, number: int) -> AnyPath:
        return self.staging / f"run-{run}-{number}.shard"

    def staged_shards(self, run: Run) -> list[AnyPath]:
        """The files that hold the marks of a run's whole shards."""
        shards = list[AnyPath]()
        while (path := self._staged_path(run.number, len(shards))).exists():
            shards.append(path)
        return shards
