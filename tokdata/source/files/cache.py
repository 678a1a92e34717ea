"""Large sources as Arrow in the user's cache folder, where they can be memory-mapped.

An entry holds one large file, or a bundle of small ones. It is one Arrow stream for each chunk, since a JSON key's type
may differ from chunk to chunk.
"""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from filelock import FileLock

from tokdata.source.files.file import Chunk, File, Rows, Wanted
from tokdata.source.table import Column, Table

_AS_JSON = {b"json": b""}
_ENTRY_FORMAT = 2


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


@cache
def _own_version() -> str:
    return version("tokdata")


def bundles_of(files: Sequence[File], size: int) -> list[list[File]]:
    """Files of that size alone, and smaller ones together, in bundles of about that size.

    Where a bundle ends is drawn from a file's path, so that adding or removing a file leaves the other bundles alone.
    """
    bundles: list[list[File]] = []
    is_open = False
    for file in files:
        if not is_open or file.size >= size:
            bundles.append([])
        bundles[-1].append(file)
        draw = int(_digest(file.stamp.path), 16) / 16**16
        is_open = draw * size > file.size
    return bundles


def cached_chunks(files: Sequence[File], wanted: Wanted) -> list[list[Chunk]]:
    """The chunks of each of a bundle's files."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folder = Path(os.environ.get("TOKDATA_CACHE") or Path(user_cache, "tokdata"))
    name = _digest(files[0].stamp.path, wanted)
    stamps = [(stamp.path, stamp.size, stamp.modified_ns, stamp.changed_ns) for stamp in (file.stamp for file in files)]
    content = _digest(stamps, _own_version(), _ENTRY_FORMAT).encode()
    path = folder / f"{name}.arrow"
    source = _mapped(path, content)
    if source is None:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(folder / f"{name}.lock"):  # Ranks that start together convert it once.
                source = _mapped(path, content) or _write(files, wanted, path, content)
        except OSError as error:
            raise OSError(
                f"{files[0].path} is in a large source, so it is mapped from a copy in {folder}, which failed: "
                f"{error}. Set TOKDATA_CACHE to another folder, or read it with TokenizingStream."
            ) from None

    chunks: list[list[Chunk]] = [[] for _ in files]
    with source:
        while source.tell() < source.size():
            table = pa.ipc.open_stream(source).read_all()
            facts = json.loads(table.schema.metadata[b"chunk"])
            rows = Rows(_Restored(table, facts), facts["count"], 1.0)
            chunks[facts["file"]].append(Chunk(files[facts["file"]], rows, facts["first"]))
    return chunks


def _mapped(path: Path, content: bytes) -> pa.MemoryMappedFile | None:
    """The entry, if it is there and is of this content. It starts with the content's digest."""
    with suppress(FileNotFoundError, NotADirectoryError):
        source = pa.memory_map(str(path))
        if source.read(len(content)) == content:
            return source
    return None


def _write(files: Sequence[File], wanted: Wanted, path: Path, content: bytes) -> pa.MemoryMappedFile:
    unfinished = path.with_suffix(".partial")
    try:
        path.unlink(missing_ok=True)  # First, so that the disk need not hold both.
        with unfinished.open("wb") as sink:
            sink.write(content)
            for place, file in enumerate(files):
                for chunk in file.chunks(wanted):
                    _write_chunk(chunk, place, sink)
            sink.flush()
            os.fsync(sink.fileno())
        unfinished.rename(path)
    finally:
        unfinished.unlink(missing_ok=True)
    source = pa.memory_map(str(path))
    source.seek(len(content))
    return source


def _write_chunk(chunk: Chunk, place: int, sink: IO[bytes]) -> None:
    counts = Counter(chunk.names)
    stored = [_stored(name, chunk.text(name)) for name in counts if counts[name] == 1 and name not in chunk.rare]
    facts = {
        "file": place, "first": chunk.first, "count": chunk.count, "names": chunk.names, "unnamed": chunk.unnamed,
        "rare": {name: list(cells.items()) for name, cells in chunk.rare.items()},
    }  # fmt: skip
    schema = pa.schema([field for field, _ in stored], metadata={"chunk": json.dumps(facts)})
    with pa.ipc.new_stream(sink, schema) as writer:
        writer.write_table(pa.table([column for _, column in stored], schema=schema).combine_chunks())


def _stored(name: str, column: Column) -> tuple[pa.Field, Column]:
    if isinstance(column, list) and not any(isinstance(value, dict | list) for value in column):
        with suppress(pa.ArrowException, OverflowError, UnicodeEncodeError):  # Values of several types.
            column = pa.array(column)
    if isinstance(column, list):
        return pa.field(name, pa.large_string(), metadata=_AS_JSON), list(map(json.dumps, column))
    return pa.field(name, column.type), column


class _Restored(Table):
    """A chunk's columns as they were before they were stored."""

    def __init__(self, table: pa.Table, facts: dict[str, Any]) -> None:
        self._table, self._count = table, facts["count"]
        self.rare = {name: dict(cells) for name, cells in facts["rare"].items()}
        super().__init__(facts["names"], self._column, unnamed=facts["unnamed"])

    def _column(self, name: str) -> Column:
        if name in self.rare:
            return list(map(self.rare[name].get, range(self._count)))
        column = self._table.column(name)
        return list(map(json.loads, column.to_pylist())) if self._table.field(name).metadata == _AS_JSON else column
