"""A stream's source as parts that can each be read alone."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import IterableDataset

from tokdata.compat.loaders import as_if_outside_a_worker
from tokdata.compat.shared_memory import SharedNumbers
from tokdata.core.digest import digest
from tokdata.core.messages import excerpt, rows_from
from tokdata.core.ragged import Array
from tokdata.source.columns import Columns
from tokdata.source.files import limits
from tokdata.source.files.file import Bookmark, File
from tokdata.source.files.whole import first_chunk
from tokdata.source.fingerprint import data_fingerprint
from tokdata.source.late import PartSelector, SearchLimitError, Select, search_files
from tokdata.source.raw_rows import open_source
from tokdata.source.selection import Selection
from tokdata.source.table import Table, is_a, open_table

_ROWS_AT_ONCE = 1024


class Portion(NamedTuple):
    columns: Columns
    rows: Array
    first: int = 0
    """The number, in its file or iterable, of the columns' first row."""
    file: File | None = None
    next: Bookmark | None = None
    """Where the next portion of its part starts, if the source can go there directly."""


class Parts:
    """The base of the three kinds of source: files, tables and iterables."""

    selection: Selection
    sizes: list[int]
    """About the bytes in each part."""
    data = ""
    """A fingerprint, as far as one can be had without reading it all."""
    names_files = False
    head: Columns | None = None
    """The first rows, if they can be had without using the source up."""
    has_one_reader = False

    def begin(self) -> None:
        """Called as each pass starts."""

    def read(self, part: int, start: Bookmark | None = None) -> Iterator[Portion]:
        raise NotImplementedError


class FileParts(Parts):
    def __init__(self, found: Sequence[File], select: Select, selection: Selection) -> None:
        selection.check_by_name()
        self._selector = PartSelector(select, selection)
        chunk = first_chunk(found)
        with rows_from(0, chunk.file.path):
            self.head = self._selector.first(chunk, chunk.count, partial(search_files, found))
        self.selection = self.head.selection
        self._parts = [(file, part) for file in found for part in range(len(file.part_sizes()))]
        self.sizes = [size for file in found for size in file.part_sizes()]
        self.data = digest(data_fingerprint(self.head, self.head.rows), *self.sizes)
        self.names_files = len(found) > 1

    def read(self, part: int, start: Bookmark | None = None) -> Iterator[Portion]:
        file, own = self._parts[part]
        for chunk in file.chunks(self.selection.columns_to_read(), own, start):
            with rows_from(chunk.first, file.path):
                columns = self._selector.later(chunk, chunk.count)
            yield Portion(columns, columns.rows, chunk.first, file, chunk.next)


class TableParts(Parts):
    """A source with rows by number, in stretches of about a file's chunk."""

    def __init__(self, source: Any, select: Select, selection: Selection) -> None:
        self._columns = self.head = columns = select(open_source(source), selection)
        self.selection = columns.selection
        self._stretches = np.split(columns.rows, columns.stretch_edges(columns.rows, limits.CHUNK_BYTES))
        self.sizes = [int(columns.weights(rows).sum()) for rows in self._stretches]
        self.data = data_fingerprint(columns, columns.rows)

    def read(self, part: int, start: Bookmark | None = None) -> Iterator[Portion]:
        self._columns.check_unchanged(self._stretches[part])
        yield Portion(self._columns, self._stretches[part])


class _Part(NamedTuple):
    table: Table
    first: int
    length: int


class _Lookahead(Iterator[_Part]):
    """An iterable's parts. Those that a search has passed are held until their turn."""

    def __init__(self, parts: Iterator[_Part]) -> None:
        self._parts, self._held = parts, deque[_Part]()

    def __next__(self) -> _Part:
        return self._held.popleft() if self._held else next(self._parts)

    def search(self, name: Any) -> Table | None:
        """The next table that has a column."""
        for part in self._held:
            if part.table.matches(name):
                return part.table
        for part in self._parts:
            self._held.append(part)
            if part.table.matches(name):
                return part.table
            if part.first + part.length >= limits.SEARCHED_ROWS:
                raise SearchLimitError(
                    f"Only the first {limits.SEARCHED_ROWS:,} rows are searched. If {excerpt(name)} comes later, give "
                    "the first row that key, even with the value None."
                )
        return None


class IterableParts(Parts):
    """One worker reads it all: nothing promises that two would see the same order."""

    has_one_reader = True

    def __init__(self, source: Any, select: Select, selection: Selection) -> None:
        selection.check_by_name()
        self._source, self._select, self.selection, self.sizes = source, select, selection, [1]
        self._begun = SharedNumbers(1)

    def begin(self) -> None:
        if isinstance(self._source, Iterator) and self._begun.values[0]:
            raise ValueError(
                "The source is an iterator, and an earlier pass has used it. Pass a function that returns a new one."
            )
        self._begun.values[0] = 1

    def read(self, part: int, start: Bookmark | None = None) -> Iterator[Portion]:
        selector, tables = PartSelector(self._select, self.selection), _Lookahead(self._tables())
        for table, first, count in tables:
            with rows_from(first):
                columns = selector.later(table, count) if first else selector.first(table, count, tables.search)
            self.selection = selector.selection = columns.selection
            yield Portion(columns, columns.rows, first)

    def _tables(self) -> Iterator[_Part]:
        first, batches = 0, self._batches()
        while True:
            with rows_from(first):
                with as_if_outside_a_worker():
                    batch, count = next(batches, (None, 0))
                if not count:
                    return
                table = open_table(batch)
            table.comes_in_parts = True
            if is_a(self._source, "datasets", "IterableDataset"):
                table.features = self._source.features or {}
            yield _Part(table, first, count)
            first += count

    def _batches(self) -> Iterator[tuple[Any, int]]:
        source = self._source
        if is_a(source, "datasets", "IterableDataset"):
            own = source.with_format("arrow" if source.features else None)
            own.set_epoch(source.epoch)  # Only the user's: another would change what `skip` and `take` give.
            for part in own.iter(_ROWS_AT_ONCE):
                yield part, len(next(iter(part.values())) if isinstance(part, Mapping) else part)
            return
        rows = iter(source if isinstance(source, Iterable) else source())
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            yield batch, len(batch)


def is_read_in_order(source: Any) -> bool:
    """Whether a source gives its rows only by iteration."""
    if isinstance(source, IterableDataset) or is_a(source, "datasets", "IterableDataset"):
        return True
    if is_a(source, "polars", "LazyFrame"):
        return False
    has_rows_by_number = isinstance(source, Sized) and hasattr(source, "__getitem__")
    is_iterable = isinstance(source, Iterable) and not isinstance(source, set | frozenset)
    return not has_rows_by_number and (is_iterable or callable(source))
