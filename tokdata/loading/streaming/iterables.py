"""A stream's source that gives its rows only by iteration."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset

from tokdata.compat.datasets import has_independent_shards
from tokdata.compat.loaders import as_if_outside_a_worker
from tokdata.compat.shared_memory import SharedNumbers
from tokdata.core.messages import excerpt, rows_from
from tokdata.loading.streaming.parts import Parts, Portion
from tokdata.source.files import limits
from tokdata.source.files.file import Bookmark
from tokdata.source.late import PartSelector, SearchLimitError, Select
from tokdata.source.selection import Selection
from tokdata.source.table import Table, is_a, open_table

_ROWS_AT_ONCE = 1024
_UNKNOWN_SIZE = 1 << 30


class _Part(NamedTuple):
    table: Table
    first: int
    length: int
    after: Bookmark | None
    """Where the next rows start, if the iterable has a state of its own."""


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
        self._source, self._select, self.selection, self.sizes = source, select, selection, [_UNKNOWN_SIZE]
        self._is_of_datasets = is_a(source, "datasets", "IterableDataset")
        self.can_be_read_twice = not isinstance(source, Iterator)
        self._state_before_resume: Any = None
        self._begun = SharedNumbers(1)

    def divisible(self) -> Parts:
        if not self._is_of_datasets or self._source.num_shards < 2 or not has_independent_shards(self._source):
            return self
        shards = copy.copy(self)
        shards.sizes = [_UNKNOWN_SIZE] * self._source.num_shards
        shards.has_one_reader, shards.names_files = False, True
        return shards

    def begin(self) -> None:
        if not self.can_be_read_twice and self._begun.values[0]:
            raise ValueError(
                "The source is an iterator, and an earlier pass has used it. Pass a function that returns a new one."
            )
        self._begun.values[0] = 1

    def read(self, part: int, start: Bookmark | None = None) -> Iterator[Portion]:
        if start is not None and start.state is None:  # It had ended.
            return
        selector, shard = PartSelector(self._select, self.selection), f"shard {part}" if self.names_files else None
        tables = _Lookahead(self._tables(self._opened(part, start), start.row if start else 0))
        for number, (table, first, count, after) in enumerate(tables):
            with rows_from(first, shard):
                columns = selector.later(table, count) if number else selector.first(table, count, tables.search)
            self.selection = selector.selection = columns.selection
            yield Portion(columns, columns.rows, first, shard, after)

    def _opened(self, part: int, start: Bookmark | None) -> Any:
        """The iterable of one part, which carries on from `start`."""
        source = self._source
        if self._is_of_datasets:
            source = source.shard(len(self.sizes), part) if len(self.sizes) > 1 else source
            source = source.with_format("arrow" if source.features else None)  # This is a copy, with its own state.
            source.set_epoch(self._source.epoch)  # Only the user's: another would change what `skip` and `take` give.
        elif start is not None:
            self._state_before_resume = copy.deepcopy(source.state_dict())
        if start is not None:
            source.load_state_dict(copy.deepcopy(start.state))
        return source

    def first_portion(self) -> Portion | None:
        if self._is_of_datasets or not _has_state(self._source):
            return super().first_portion()
        state = copy.deepcopy(self._source.state_dict())  # Such an iterable may carry on from wherever it was left.
        portion = super().first_portion()
        self._source.load_state_dict(state)
        return portion

    def rewind(self) -> bool:
        if self._state_before_resume is not None:
            self._source.load_state_dict(self._state_before_resume)
        return True

    def _tables(self, source: Any, first: int) -> Iterator[_Part]:
        batches, has_state = self._batches(source), _has_state(source)
        while True:
            with rows_from(first):
                with as_if_outside_a_worker():
                    batch, count = next(batches, (None, 0))
                if not count:
                    return
                table = open_table(batch)
            table.comes_in_parts = True
            if self._is_of_datasets:
                table.features = self._source.features or {}
            after = None
            if has_state:  # After its last row, an iterable's state may be that of its next pass.
                has_ended = count < _ROWS_AT_ONCE and not self._is_of_datasets
                after = Bookmark(first + count, state=None if has_ended else copy.deepcopy(source.state_dict()))
            yield _Part(table, first, count, after)
            first += count

    def _batches(self, source: Any) -> Iterator[tuple[Any, int]]:
        if self._is_of_datasets:
            for part in source.iter(_ROWS_AT_ONCE):
                yield part, len(next(iter(part.values())) if isinstance(part, Mapping) else part)
            return
        rows = iter(source if isinstance(source, Iterable) else source())
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            yield batch, len(batch)


def _has_state(source: Any) -> bool:
    return hasattr(source, "state_dict") and hasattr(source, "load_state_dict")


def is_read_in_order(source: Any) -> bool:
    """Whether a source gives its rows only by iteration."""
    if isinstance(source, IterableDataset) or is_a(source, "datasets", "IterableDataset"):
        return True
    if is_a(source, "polars", "LazyFrame"):
        return False
    has_rows_by_number = isinstance(source, Sized) and hasattr(source, "__getitem__")
    is_iterable = isinstance(source, Iterable) and not isinstance(source, set | frozenset)
    return not has_rows_by_number and (is_iterable or callable(source))
