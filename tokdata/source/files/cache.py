"""Large files as Arrow in the user's cache folder, where they can be memory-mapped.

An entry is one Arrow stream for each chunk, since a JSON key's type may differ from chunk to chunk.
"""

import hashlib
import json
import os
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa
from filelock import FileLock

from tokdata.source.files.file import Chunk, File, Rows, Wanted
from tokdata.source.table import Column, Table

_AS_JSON = {b"json": b""}


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def cached_chunks(file: File, wanted: Wanted) -> list[Chunk]:
    head = next(file.chunks(wanted), None)  # Which also tells the file its header.
    if head is None:
        return []
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("TOKDATA_CACHE") or Path(user_cache, "tokdata"))
    name = _digest(file.stamp[0], wanted)
    path = folder / f"{name}-{_digest(file.stamp, version('tokdata'))}.arrow"
    if not path.exists():
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(folder / f"{name}.lock"):  # Ranks that start together convert it once.
                if not path.exists():
                    for outdated in folder.glob(f"{name}-*"):
                        outdated.unlink()
                    _write(file, wanted, path)
        except OSError as error:
            raise OSError(
                f"{file.path} is large, so it is mapped from a copy in {folder}, which failed: {error}. Set "
                "TOKDATA_CACHE to another folder, or read it with TokenizingStream."
            ) from None

    chunks, source, first = [], pa.memory_map(str(path)), 0
    while source.tell() < source.size():
        table = pa.ipc.open_stream(source).read_all()
        columns = Table(table.column_names, lambda name, table=table: _restored(table, name), unnamed=head.unnamed)  # type: ignore[misc]
        chunks.append(Chunk(file, Rows(columns, len(table), 1.0), first))
        first += len(table)
    return chunks


def _write(file: File, wanted: Wanted, path: Path) -> None:
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as sink:
            for chunk in file.chunks(wanted):
                names = [name for name in chunk.names if chunk.names.count(name) == 1]
                stored = [_stored(name, chunk.text(name)) for name in names]
                table = pa.table([column for _, column in stored], schema=pa.schema(field for field, _ in stored))
                with pa.ipc.new_stream(sink, table.schema) as writer:
                    writer.write_table(table.combine_chunks())
            sink.flush()
            os.fsync(sink.fileno())
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)


def _stored(name: str, column: Column) -> tuple[pa.Field, Column]:
    if isinstance(column, list) and not any(isinstance(value, dict | list) for value in column):
        with suppress(pa.ArrowException, OverflowError, UnicodeEncodeError):  # Values of several types.
            column = pa.array(column)
    if isinstance(column, list):
        return pa.field(name, pa.large_string(), metadata=_AS_JSON), list(map(json.dumps, column))
    return pa.field(name, column.type), column


def _restored(table: pa.Table, name: str) -> Column:
    column = table.column(name)
    return list(map(json.loads, column.to_pylist())) if table.field(name).metadata == _AS_JSON else column
