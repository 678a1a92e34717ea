"""Parquet and Arrow files, which have types of their own and may declare class names."""

import json
import mmap
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import pyarrow as pa
import pyarrow.parquet

from tokdata.source.files import limits
from tokdata.source.files.file import Chunk, File, Rows, Wanted
from tokdata.source.files.shards import read_mark
from tokdata.source.table import matching, open_table

_ROWS_AT_ONCE = 1024
_FEWEST_FOOTERS, _MOST_FOOTERS, _FOOTER_BYTES = 8, 256, 16 << 20
"""A shuffled stream reads eight files at once. More footers are held while they take this many bytes on disk."""


def _gathered(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Tables of about a chunk's size, and at least one."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        step = max(len(batch) * limits.CHUNK_BYTES // max(batch.nbytes, 1), 1)
        for start in range(0, len(batch), step):
            if size >= limits.CHUNK_BYTES:
                yield pa.Table.from_batches(held)
                held, size = [], 0
            held.append(batch.slice(start, step))
            size += held[-1].nbytes + 32 * len(held[-1])
    yield pa.Table.from_batches(held) if held else schema.empty_table()


class _Header(NamedTuple):
    names: list[str]
    classes: dict[str, list[str]]
    """The class names that `datasets` saved, by column."""

    @classmethod
    def of(cls, schema: pa.Schema) -> "_Header":
        info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        classes = {name: _class_names(feature) for name, feature in info.get("features", {}).items()}
        return cls(schema.names, {name: names for name, names in classes.items() if names is not None})


def _class_names(feature: Any) -> list[str] | None:
    feature = feature[0] if isinstance(feature, list) else feature
    feature = feature.get("feature", feature) if isinstance(feature, dict) else {}
    return feature.get("names") if feature.get("_type") == "ClassLabel" else None


class _Layout(NamedTuple):
    """The little of a Parquet footer that is kept for every file."""

    header: _Header
    tokenizer: str | None
    first_rows: list[int]
    """Of each row group, and then the number of rows."""
    sizes: list[int]
    """The bytes in each row group."""
    widest: int
    """The most bytes a row, in any group."""


class _Footer(NamedTuple):
    metadata: pyarrow.parquet.FileMetaData
    content: bytes | None
    """The whole file, if it has to be decompressed to be read."""

    @property
    def size(self) -> int:
        return int(self.metadata.serialized_size) + len(self.content or b"")


class _RecentFooters:
    """A stream reads a row group at a time, and parsing the footer for each would take time by their number squared."""

    def __init__(self) -> None:
        self._footers: WeakKeyDictionary[File, _Footer] = WeakKeyDictionary()

    def get(self, file: File) -> _Footer | None:
        return self._footers.get(file)

    def add(self, file: File, footer: _Footer) -> None:
        self._footers[file] = footer
        held = list(self._footers.items())
        size = sum(own.size for _, own in held)
        for oldest, own in held[:-_FEWEST_FOOTERS]:
            if size <= _FOOTER_BYTES and len(self._footers) <= _MOST_FOOTERS:
                break
            self._footers.pop(oldest, None)
            size -= own.size


_recent_footers = _RecentFooters()


class ParquetFile(File):
    is_columnar = True

    def _read_footer(self) -> _Footer:
        if not self.codec:
            return _Footer(pyarrow.parquet.read_metadata(self.path), None)
        with self.opened() as (stream, _):
            content = stream.read()
        return _Footer(pyarrow.parquet.read_metadata(pa.BufferReader(content)), content)

    @cached_property
    def _layout(self) -> _Layout:
        if not self.size:
            return _Layout(_Header([], {}), None, [0], [], 0)
        with self.named_errors():
            metadata = self._read_footer().metadata
            header = _Header.of(metadata.schema.to_arrow_schema().with_metadata(metadata.metadata or {}))
        self.check_unchanged()
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        mark = read_mark(metadata, self.path)
        return _Layout(
            header,
            tokenizer=mark["tokenizer"] if mark else None,
            first_rows=[0, *accumulate(group.num_rows for group in groups)],
            sizes=[group.total_byte_size for group in groups],
            widest=max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0),
        )

    @property
    def tokenizer(self) -> str | None:
        return self._layout.tokenizer

    def declared_names(self) -> list[str]:
        return self._layout.header.names

    def classes(self, name: Any) -> list[str] | None:
        return self._layout.header.classes.get(name)

    def part_sizes(self) -> list[int]:
        return self._layout.sizes

    def first_row(self, part: int) -> int:
        return self._layout.first_rows[part]

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        layout, footer = self._layout, _recent_footers.get(self)
        if footer is None:
            footer = self._read_footer()
            if part is not None and len(layout.sizes) > 1:
                _recent_footers.add(self, footer)
        source = self.path if footer.content is None else pa.BufferReader(footer.content)
        # With none of them here, all are read, so that the error can list what is.
        names = [name for name in layout.header.names if any(matching([name], w) for w in wanted or ())] or None
        step = min(limits.CHUNK_BYTES // (layout.widest + 1) + 1, _ROWS_AT_ONCE)
        groups, done = None if part is None else [part], self.first_row(part or 0)
        # Buffered, so that a row group of any size is read a page at a time.
        with pyarrow.parquet.ParquetFile(
            source, metadata=footer.metadata, buffer_size=1 << 20, pre_buffer=False
        ) as parquet:
            for table in _gathered(parquet.iter_batches(step, groups, names, use_threads=False), parquet.schema_arrow):
                done += len(table)
                yield Rows(open_table(table), len(table), done / max(layout.first_rows[-1], 1))


class FeatherFile(File):
    """Arrow's file format or its stream format, whose buffers may be compressed."""

    _header: _Header | None = None

    def classes(self, name: Any) -> list[str] | None:
        if self._header is None:  # Its rows came from the cache.
            next(self.chunks(), None)
        return self._header.classes.get(name) if self._header else None

    def _batches(self, source: pa.NativeFile) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
        is_file = source.read(6) == b"ARROW1"
        source.seek(0)
        serial = pa.ipc.IpcReadOptions(use_threads=False)
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(source, options=serial)
        self._header = _Header.of(reader.schema)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        with self.opened() as (content, _):
            is_mapped = not self.codec and self.size >= limits.MAPPED_FROM  # One batch may be the whole file.
            data = mmap.mmap(content.fileno(), 0, access=mmap.ACCESS_READ) if is_mapped else content.read()
        schema, batches = self._batches(pa.BufferReader(data))
        done = 0
        for table in _gathered(batches, schema):
            done += table.nbytes
            yield Rows(open_table(table), len(table), min(done / len(data), 1))
            if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                data.madvise(mmap.MADV_DONTNEED)  # Or the pages that were read would count as this process's.


class ArrowFile(FeatherFile):
    def mapped(self) -> Chunk:
        """All of its rows, where they lie."""
        with self.named_errors():
            schema, batches = self._batches(pa.memory_map(str(self.path)))
            table = pa.Table.from_batches(batches, schema)
        self.check_unchanged()
        return Chunk(self, Rows(open_table(table), len(table), 1.0), 0)
