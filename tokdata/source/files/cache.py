"""Copies large sources into the user's cache folder as Arrow, so that they can be memory-mapped.

A cache *entry* is one file, which holds one *bundle*: a large file of the source, or several small ones. It starts with
a digest of the state that those files were in. Then comes one Arrow stream for each chunk, since a JSON key's type may
differ from chunk to chunk.
"""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from filelock import FileLock

from tokdata.core.atomic_write import atomic_write
from tokdata.core.cache_folder import cache_folder
from tokdata.core.digest import digest
from tokdata.source.base_table import Table
from tokdata.source.files.file import Chunk, File, Rows, Wanted
from tokdata.source.values import Column

_HOLDS_JSON = {b"json": b""}
"""The metadata of a field whose values fit no Arrow type, and so are stored as JSON text."""
_ENTRY_FORMAT = 3


def bundles_of(files: Sequence[File], size: int) -> list[list[File]]:
    """Groups consecutive files into bundles of `size` bytes on average. A file that large gets a bundle to itself.

    Each file ends its bundle with a chance of `file.size / size`. The chance is drawn from the file's path, so adding
    or removing a file changes only the bundle around it, and the other cache entries stay valid.
    """
    bundles: list[list[File]] = []
    last_has_ended = True
    for file in files:
        if last_has_ended or file.size >= size:
            bundles.append([])
        bundles[-1].append(file)
        last_has_ended = _fraction_from(file.stamp.path) * size <= file.size
    return bundles


def _fraction_from(path: str) -> float:
    """A number from 0 to 1 that looks random, but is always the same for the same path."""
    hex_digits = digest(path)
    return int(hex_digits, 16) / (1 << 4 * len(hex_digits))


def cached_chunks(files: Sequence[File], wanted: Wanted) -> list[list[Chunk]]:
    """For each file of a bundle, its chunks, mapped from the cache. A missing or outdated entry is written first."""
    folder = cache_folder()
    path = folder / f"{digest(files[0].stamp.path, files[0].options, wanted)}.arrow"
    state = _state_digest(files)
    entry = _open_if_current(path, state)
    if entry is None:
        try:
            entry = _create_entry(files, wanted, path, state)
        except OSError as error:
            raise OSError(
                f"{files[0].path} is in a large source, so it is mapped from a copy in {folder}, which failed: "
                f"{error}. Set TOKDATA_CACHE to another folder, or read it with TokenizingStream."
            ) from None
    with entry:
        return _read_chunks(entry, files)


@cache
def _own_version() -> str:
    return version("tokdata")


def _state_digest(files: Sequence[File]) -> bytes:
    """A digest that changes when any of the files changes, or when tokdata does."""
    stamps = [(file.stamp.path, file.stamp.size, file.stamp.modified_ns, file.stamp.changed_ns) for file in files]
    return digest(stamps, [file.options for file in files], _own_version(), _ENTRY_FORMAT).encode()


def _open_if_current(path: Path, state: bytes) -> pa.MemoryMappedFile | None:
    """The entry, positioned at its first chunk. None if it does not exist, or was made from another state."""
    try:
        entry = pa.memory_map(str(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    return entry if entry.read(len(state)) == state else None


def _create_entry(files: Sequence[File], wanted: Wanted, path: Path, state: bytes) -> pa.MemoryMappedFile:
    """Writes an entry, and opens it at its first chunk. Of several processes that start together, only one writes."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        entry = _open_if_current(path, state)
        if entry is not None:  # Another process wrote it while this one waited for the lock.
            return entry
        path.unlink(missing_ok=True)  # The outdated entry goes first, so that the disk need not hold both.
        with atomic_write(path, ".partial") as sink:
            sink.write(state)
            for file_number, file in enumerate(files):
                for chunk in file.chunks(wanted):
                    _write_chunk(chunk, file_number, sink)
        entry = pa.memory_map(str(path))
    entry.seek(len(state))
    return entry


def _write_chunk(chunk: Chunk, file_number: int, sink: IO[bytes]) -> None:
    """Appends a chunk as one Arrow stream. What is not an ordinary column goes into the schema's metadata as JSON."""
    fields = []
    columns = []
    for name, count in Counter(chunk.names).items():
        # Columns that share a name cannot be selected, so they need not be stored.
        if count == 1 and name not in chunk.rare:
            field, column = _storable(name, chunk.text(name))
            fields.append(field)
            columns.append(column)
    facts = {
        "file": file_number,
        "first": chunk.first,
        "count": chunk.count,
        "names": chunk.names,
        "unnamed": chunk.unnamed,
        "rare": {name: list(cells.items()) for name, cells in chunk.rare.items()},
    }
    schema = pa.schema(fields, metadata={"chunk": json.dumps(facts)})
    with pa.ipc.new_stream(sink, schema) as writer:
        writer.write_table(pa.table(columns, schema=schema).combine_chunks())


def _storable(name: str, column: Column) -> tuple[pa.Field, Column]:
    """A column's field and values for an Arrow table. Python values that are nested or of mixed types become JSON."""
    if not isinstance(column, list):
        return pa.field(name, column.type), column
    if not any(isinstance(value, dict | list) for value in column):
        with suppress(pa.ArrowException, OverflowError, UnicodeEncodeError):
            array = pa.array(column)
            return pa.field(name, array.type), array
    return pa.field(name, pa.large_string(), metadata=_HOLDS_JSON), [json.dumps(value) for value in column]


def _read_chunks(entry: pa.MemoryMappedFile, files: Sequence[File]) -> list[list[Chunk]]:
    """For each file, the chunks that `_write_chunk` stored."""
    chunks: list[list[Chunk]] = [[] for _ in files]
    while entry.tell() < entry.size():
        table = pa.ipc.open_stream(entry).read_all()
        facts = json.loads(table.schema.metadata[b"chunk"])
        rows = Rows(_CachedTable(table, facts), facts["count"], 1.0)
        file_number = facts["file"]
        chunks[file_number].append(Chunk(files[file_number], rows, facts["first"]))
    return chunks


class _CachedTable(Table):
    """Gives a stored chunk's columns back in the form that they had before `_write_chunk`."""

    def __init__(self, table: pa.Table, facts: dict[str, Any]) -> None:
        self._table = table
        self._count = facts["count"]
        self.rare = {name: dict(cells) for name, cells in facts["rare"].items()}
        super().__init__(facts["names"], self._column, unnamed=facts["unnamed"])

    def _column(self, name: str) -> Column:
        if name in self.rare:
            cells = self.rare[name]
            return [cells.get(row) for row in range(self._count)]
        column = self._table.column(name)
        if self._table.field(name).metadata == _HOLDS_JSON:
            return [json.loads(text) for text in column.to_pylist()]
        return column
