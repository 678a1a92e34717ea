"""Parquet files. Each row group is a part, and only the wanted columns are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import pyarrow as pa
import pyarrow.parquet

from tokdata.source.base_table import Table, matching
from tokdata.source.files import limits
from tokdata.source.files.arrow_batches import Header, chunk_sized_tables
from tokdata.source.files.file import Bookmark, Chunk, File, Offset, Rows, Wanted
from tokdata.source.files.shards import parquet_source, read_footer, read_mark
from tokdata.source.remote.path import RemotePath
from tokdata.source.remote.reader import MOST_AT_ONCE
from tokdata.source.table import open_table

_MOST_ROWS_AT_ONCE = 1024
_BUFFER_BYTES = 1 << 20
_FEWEST_FOOTERS = 8
"""This many footers are cached whatever their size, since a shuffled stream reads eight files at once."""
_MOST_FOOTERS = 256
_MOST_FOOTER_BYTES = 16 << 20


class _Summary(NamedTuple):
    """The few facts from a Parquet footer that stay in memory for every file. A whole footer can be large."""

    header: Header
    mark: dict[str, Any] | None
    first_rows: list[int]
    """The number of each row group's first row, and then the number of rows in the file."""
    group_sizes: list[int]
    """The bytes in each row group."""
    most_bytes_a_row: int
    """The average size of a row, in the group where that is largest."""


class _Footer(NamedTuple):
    metadata: pyarrow.parquet.FileMetaData
    content: bytes | None
    """The whole file, if it has to be decompressed to be read."""

    @property
    def size(self) -> int:
        """About the bytes that it takes in memory."""
        content_size = 0 if self.content is None else len(self.content)
        return int(self.metadata.serialized_size) + content_size


class _FooterCache:
    """Holds the footers that were parsed last.

    A stream reads one row group at a time, and a footer describes all of a file's groups. Parsing it again for each
    would take time in proportion to the square of their number.
    """

    def __init__(self) -> None:
        self._footers: WeakKeyDictionary[File, _Footer] = WeakKeyDictionary()

    def get(self, file: File) -> _Footer | None:
        return self._footers.get(file)

    def add(self, file: File, footer: _Footer) -> None:
        """Adds a footer, and drops the oldest ones while there are too many or they are too large."""
        self._footers[file] = footer
        oldest_first = list(self._footers.items())
        size = sum(cached.size for _, cached in oldest_first)
        for old_file, old_footer in oldest_first[:-_FEWEST_FOOTERS]:
            if size <= _MOST_FOOTER_BYTES and len(self._footers) <= _MOST_FOOTERS:
                break
            self._footers.pop(old_file, None)
            size -= old_footer.size


_footer_cache = _FooterCache()


class ParquetFile(File):
    is_columnar = counts_rows = True

    def _read_footer(self) -> _Footer:
        if self.codec is None:
            return _Footer(read_footer(self.location), None)
        with self.opened() as (stream, _):
            content = stream.read()
        return _Footer(pyarrow.parquet.read_metadata(pa.BufferReader(content)), content)

    @cached_property
    def _summary(self) -> _Summary:
        if self.size == 0:
            return _Summary(Header([], {}), mark=None, first_rows=[0], group_sizes=[], most_bytes_a_row=0)
        with self.named_errors():
            metadata = self._read_footer().metadata
            header = Header.of(metadata.schema.to_arrow_schema().with_metadata(metadata.metadata or {}))
        self.check_unchanged()
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        return _Summary(
            header,
            mark=read_mark(metadata, self.path) or None,
            first_rows=[0, *accumulate(group.num_rows for group in groups)],
            group_sizes=[group.total_byte_size for group in groups],
            most_bytes_a_row=max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0),
        )

    @property
    def mark(self) -> dict[str, Any] | None:
        return self._summary.mark

    def declared_names(self) -> list[str]:
        return self._summary.header.names

    def classes(self, name: Any) -> list[str] | None:
        return self._summary.header.classes.get(name)

    def part_sizes(self) -> list[int]:
        return self._summary.group_sizes

    def first_row(self, part: int) -> int:
        return self._summary.first_rows[part]

    def _footer_for(self, part: int | None) -> _Footer:
        """The file's footer. It is cached if one of several parts is being read, since the others will follow."""
        footer = _footer_cache.get(self)
        if footer is None:
            footer = self._read_footer()
            if part is not None and len(self.part_sizes()) > 1:
                _footer_cache.add(self, footer)
        return footer

    def _columns_to_read(self, wanted: Wanted) -> list[str] | None:
        """The file's own names for the wanted columns, or None to read all."""
        if wanted is None:
            return None
        names = [name for name in self.declared_names() if any(matching([name], other) for other in wanted)]
        # If it has none of them, all are read, so that the error can list the columns that it does have.
        return names if names else None

    def chunks(self, wanted: Wanted = None, part: int | None = None, start: Bookmark | None = None) -> Iterator[Chunk]:
        is_finished = start is not None and part is not None and start.row >= self.first_row(part + 1)
        return iter(()) if is_finished else super().chunks(wanted, part, start)

    def first_chunks(self) -> Iterator[Chunk]:
        """A remote file may have huge columns that nobody wants, so each column is fetched when it is asked for."""
        rows = self._summary.first_rows
        if not isinstance(self.location, RemotePath) or rows[-1] == 0:
            return super().first_chunks()
        part = next(part for part in range(len(rows) - 1) if rows[part + 1] > 0)
        count = min(rows[part + 1], self._rows_at_once)

        def column(name: Any) -> Any:
            with self.named_errors(), self._batches([name], part) as (batches, _):
                return pa.chunked_array([next(batches).column(name)])

        table = Table(self.declared_names(), cache(column))
        return iter([Chunk(self, Rows(table, count, count / rows[-1]), first=0)])

    @property
    def _rows_at_once(self) -> int:
        return min(limits.CHUNK_BYTES // (self._summary.most_bytes_a_row + 1) + 1, _MOST_ROWS_AT_ONCE)

    @contextmanager
    def _batches(self, wanted: Wanted, part: int | None) -> Iterator[tuple[Iterator[pa.RecordBatch], pa.Schema]]:
        footer = self._footer_for(part)
        opened = parquet_source(self.location) if footer.content is None else pa.BufferReader(footer.content)
        # With a buffer, a row group of any size is read a page at a time.
        buffer_bytes = MOST_AT_ONCE if isinstance(self.location, RemotePath) else _BUFFER_BYTES
        options = {"metadata": footer.metadata, "buffer_size": buffer_bytes, "pre_buffer": False}
        with opened as source, pyarrow.parquet.ParquetFile(source, **options) as parquet:
            groups, columns = None if part is None else [part], self._columns_to_read(wanted)
            yield parquet.iter_batches(self._rows_at_once, groups, columns, use_threads=False), parquet.schema_arrow

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        rows_read = 0 if part is None else self.first_row(part)
        with self._batches(wanted, part) as (batches, schema):
            for table in chunk_sized_tables(batches, schema):
                rows_read += len(table)
                yield Rows(open_table(table), len(table), rows_read / max(self._summary.first_rows[-1], 1))
