"""Encodes one run of consecutive files into shards, carrying on after those that are already there."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tokdata.core.atomic_write import atomic_write
from tokdata.core.messages import rows_from
from tokdata.pipeline.rows import Rows
from tokdata.source.files.file import Chunk, File
from tokdata.source.files.json_shape import count_keys
from tokdata.source.files.shards import FORMAT_VERSION, MARK_KEY, read_footer, read_mark
from tokdata.source.late import PartSelector
from tokdata.source.remote.path import AnyPath, RemotePath
from tokdata.storing.mapper import Mapper

SHARD_BYTES = 256 << 20
"""Of Arrow in memory, before compression."""
_RUN_BYTES = 32 << 20
_MOST_KEPT_KEYS = 1000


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


class _Piece(NamedTuple):
    table: pa.Table
    counts: dict[str, int]
    rows_read: int
    bytes_read: float


def kept_column(chunk: Chunk, name: str) -> pa.Array | pa.ChunkedArray:
    """As it was typed, and all null if the chunk lacks it."""
    if not chunk.matches(name):
        return pa.nulls(chunk.count)
    column = chunk.text(chunk.find(name, "keep"))
    if not isinstance(column, list):
        return column
    try:
        kind = pa.infer_type(column) if column else pa.null()
        if (keys := count_keys(kind)) > _MOST_KEPT_KEYS:
            raise ValueError(
                f"The kept column {name!r} of {chunk.file.path} has {keys:,} different keys, and Parquet would need a "
                f"column for each. The limit is {_MOST_KEPT_KEYS:,}. Store it as JSON text, or leave it out."
            )
        return pa.array(column, kind)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"The kept column {name!r} of {chunk.file.path} fits no one type: {error}") from None


class Job(NamedTuple):
    mapper: Mapper
    selector: PartSelector
    schema: pa.Schema
    staging: AnyPath
    identity: dict[str, str]
    """Digests of all that decides the output."""
    facts: dict[str, Any]
    """How the ids were made, which each shard tells its readers."""

    def write(self, run: Run) -> Iterator[float]:
        """Yields the bytes of input read so far."""
        shards = staged_shards(self, run)
        last = read_mark(read_footer(shards[-1]), shards[-1]) if shards else None
        if last and last["is_last"]:
            yield sum(file.size for file in run.files)
            return
        pieces = self._pieces(run, last["rows_read"] if last else 0)
        number, is_last = len(shards), False
        piece = next(pieces, None)
        while not is_last:
            path = self.staging / f"run-{run.number}-{number}.shard"
            counts, size, rows_read = Counter(rows=0, tokens=0, cut=0, skipped=0), 0, 0
            # The helper compresses and writes one piece while the next is tokenized.
            with _shard_writer(path, self.schema) as writer, ThreadPoolExecutor(1) as helper:
                while piece and size < SHARD_BYTES:
                    writing: Future[None] = helper.submit(writer.write_table, piece.table)
                    counts.update(piece.counts)
                    size, rows_read = size + piece.table.nbytes, piece.rows_read
                    yield piece.bytes_read
                    piece = next(pieces, None)
                    writing.result()
                is_last = piece is None
                mark = {"version": FORMAT_VERSION, **self.facts, **self.identity, **counts}
                mark |= {"name": path.name, "rows_read": rows_read, "is_last": is_last}
                writer.add_key_value_metadata({MARK_KEY: json.dumps(mark)})
            number += 1

    def _pieces(self, run: Run, done: int) -> Iterator[_Piece]:
        """The encoded chunks of a run, after its first `done` rows."""
        rows_read = bytes_before = 0
        for file in run.files:
            for chunk in file.chunks(self.mapper.selection.wanted()):
                fresh_from = max(done - rows_read, 0)
                rows_read += chunk.count
                if fresh_from < chunk.count:
                    with rows_from(chunk.first, file.path):
                        table, counts = self._encode(chunk, fresh_from)
                    yield _Piece(table, counts, rows_read, bytes_before + chunk.progress * file.size)
            bytes_before += file.size

    def _encode(self, chunk: Chunk, start: int) -> tuple[pa.Table, dict[str, int]]:
        columns = self.selector.later(chunk, chunk.count)
        rows = columns.rows[np.searchsorted(columns.rows, start) :]
        pipeline = self.mapper.pipeline
        given, tools = Rows(columns.texts, rows), pipeline.tools
        whole = tools.tokenize_text_and_pair(given)  # In two steps, to count the rows that are cut.
        encoded = self.mapper.stored(columns, tools.check_and_truncate(given, whole))
        truncator = tools.first_layout.steps(pair=columns.is_pair).truncator
        kept = {name: kept_column(chunk, name).take(encoded.rows) for name in columns.selection.keep}
        table = pa.table(kept | encoded.columns)
        self._check_types(table, chunk)
        cut = truncator.count_cut(whole) if truncator else 0
        skipped = chunk.count - start - len(rows)
        counts = {"rows": len(table), "tokens": encoded.token_count, "cut": cut, "skipped": skipped}
        return table.cast(self.schema), counts

    def _check_types(self, table: pa.Table, chunk: Chunk) -> None:
        """A cast alone would drop the keys that the first rows' objects did not have."""
        try:
            widened = pa.unify_schemas([self.schema, table.schema], promote_options="permissive")
            pairs = zip(self.schema, widened, strict=True)
            difference = ", ".join(f"{new.name}: {new.type}" for old, new in pairs if old.type != new.type)
        except pa.ArrowException as error:
            difference = str(error)
        if difference:
            raise ValueError(
                f"From row {chunk.first} of {chunk.file.path} on, a column has another type than in the first rows "
                f"({difference}). Give it one type throughout, or leave it out."
            )


def staged_shards(job: Job, run: Run) -> list[AnyPath]:
    shards = list[AnyPath]()
    while (path := job.staging / f"run-{run.number}-{len(shards)}.shard").exists():
        shards.append(path)
    return shards


@contextmanager
def _shard_writer(path: AnyPath, schema: pa.Schema) -> Iterator[pyarrow.parquet.ParquetWriter]:
    """A writer whose file gets the name `path` only when it is whole and on the disk."""
    with path.atomic_write(".open") if isinstance(path, RemotePath) else atomic_write(path, ".open") as file:
        writer = pyarrow.parquet.ParquetWriter(
            file, schema, compression="zstd", use_dictionary=["input_ids.list.element"], write_statistics=False
        )
        try:
            yield writer
        except BaseException:
            with suppress(OSError):  # The first error is the one to report.
                writer.close()
            raise
        writer.close()
