"""A stream's source as parts, and which rows of them fall to each rank and worker."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import IterableDataset
from torch.utils.data._utils import worker

from tokdata.notices import rows_from
from tokdata.ragged import Array, lengths_of
from tokdata.shared import SharedNumbers
from tokdata.source.encoded import IDS
from tokdata.source.files import limits
from tokdata.source.files.file import File
from tokdata.source.files.whole import first_chunk
from tokdata.source.select import Columns
from tokdata.source.selection import Selection
from tokdata.source.table import Table, is_a, open_table

Select = Callable[[Table, Selection], Columns]
_ROWS_AT_ONCE = 1024
_ALIKE = 0.9


class Portion(NamedTuple):
    columns: Columns
    rows: Array
    first: int = 0
    """The number, in its file or iterable, of the columns' first row."""
    file: File | None = None


class Share(NamedTuple):
    """Of a part, the rows whose number leaves `start` when divided by `step`."""

    part: int
    start: int = 0
    step: int = 1


def deal(shares: Sequence[Share], sizes: Sequence[int], index: int, count: int) -> list[Share]:
    """One of `count` even hands. Parts of like size go out whole, and the others row by row."""

    def size(share: Share) -> float:
        return sizes[share.part] / share.step

    hand, by_size = [], sorted(shares, key=size, reverse=True)
    for turn, at in enumerate(range(0, len(by_size), count)):
        group = by_size[at : at + count]
        if len(group) == count and size(group[-1]) >= _ALIKE * size(group[0]):
            hand.append(group[(index + turn) % count])
        else:
            hand += [Share(part, start + step * ((index + part) % count), step * count) for part, start, step in group]
    return sorted(hand)


class Parts:
    selection: Selection
    sizes: list[int]
    head: Columns | None = None
    """The first rows, if they can be had without using the source up."""
    has_one_reader = False

    def begin(self) -> None:
        """Called as each pass starts."""

    def read(self, part: int) -> Iterator[Portion]:
        raise NotImplementedError


class FileParts(Parts):
    def __init__(self, found: Sequence[File], select: Select, selection: Selection) -> None:
        selection.check_by_name()
        chunk = first_chunk(found)
        with rows_from(0, chunk.file.path):
            self.head = select(chunk, selection)
        self._select, self.selection = select, self.head.selection
        self._parts = [(file, part) for file in found for part in range(len(file.part_sizes()))]
        self.sizes = [size for file in found for size in file.part_sizes()]

    def read(self, part: int) -> Iterator[Portion]:
        file, own = self._parts[part]
        file.check_unchanged()
        for chunk in file.chunks(self.selection.wanted(), own):
            with rows_from(chunk.first, file.path):
                columns = self._select(chunk, self.selection)
            yield Portion(columns, columns.rows, chunk.first, file)


class TableParts(Parts):
    """A source with rows by number, in stretches of about a file's chunk."""

    def __init__(self, source: Any, select: Select, selection: Selection) -> None:
        self._columns = self.head = columns = select(open_table(source), selection)
        self.selection = columns.selection
        texts = [columns.ready[IDS]] if columns.ready else filter(None, [columns.first, columns.second])
        sizes = [lengths_of(text.bounds)[columns.rows] for text in texts if len(text.bounds)]
        weights = sum(sizes, np.full(len(columns.rows), 32 if sizes else limits.CHUNK_BYTES // _ROWS_AT_ONCE + 1))
        starts = np.flatnonzero(np.diff(weights.cumsum() // limits.CHUNK_BYTES)) + 1
        self._edges = [0, *starts.tolist(), len(columns.rows)]
        self.sizes = np.diff(self._edges).tolist()

    def read(self, part: int) -> Iterator[Portion]:
        yield Portion(self._columns, self._columns.rows[self._edges[part] : self._edges[part + 1]])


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

    def read(self, part: int) -> Iterator[Portion]:
        first, names = 0, list[Any]()
        batches = self._batches()
        while True:
            with rows_from(first):
                with _as_if_alone():
                    batch, count = next(batches, (None, 0))
                if not count:
                    return
                table = open_table(batch).with_gaps_for(names, count)
                if is_a(self._source, "datasets", "IterableDataset"):
                    table.features = self._source.features or {}
                columns = self._select(table, self.selection)
            names, self.selection = table.names, columns.selection
            yield Portion(columns, columns.rows, first)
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


@contextmanager
def _as_if_alone() -> Iterator[None]:
    """An iterable that shards itself among workers must give the one reader everything."""
    info, worker._worker_info = worker._worker_info, None
    try:
        yield
    finally:
        worker._worker_info = info


def is_read_in_order(source: Any) -> bool:
    """Whether a source gives its rows only by iteration."""
    if isinstance(source, IterableDataset) or is_a(source, "datasets", "IterableDataset"):
        return True
    if is_a(source, "polars", "LazyFrame"):
        return False
    has_rows_by_number = isinstance(source, Sized) and hasattr(source, "__getitem__")
    is_iterable = isinstance(source, Iterable) and not isinstance(source, set | frozenset)
    return not has_rows_by_number and (is_iterable or callable(source))
