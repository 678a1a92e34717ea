"""How a dataset gets from item numbers to truncated ids. `reader_of` chooses the way."""

import copy
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Self

import numpy as np
from torch.utils.data import get_worker_info

from tokdata.chat.columns import ChatColumns
from tokdata.core.messages import number, numbered_by
from tokdata.core.ragged import Array, Sequences, Templated
from tokdata.loading.kept.ids import KeptIds, is_a_pass
from tokdata.pipeline.checks import check_same_lengths
from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.columns import Columns
from tokdata.source.labels import LabelType
from tokdata.source.row_data import RowData

SMALL_BYTES = 32 << 20
"""A source with no more text than this has its finished items held, and not just its ids."""
_BYTES_AT_ONCE = 4 << 20


class Reader:
    """Encodes each row as it is read, from kept ids where there are any."""

    known_lengths: Array | None = None
    """Each item's tokens, if they have been counted already."""

    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array, kept: KeptIds | None = None) -> None:
        self._pipeline, self._columns, self._kept = pipeline, columns, kept
        self.rows = rows
        """The source row of each item."""
        self._all_rows = rows
        self._numbers: Array | None = None
        """In a subset, each item's number among `_all_rows`, where a row's windows lie together and in order."""

    def subset(self, items: Array) -> Self:
        own = copy.copy(self)
        own.rows = self.rows[items]
        own._numbers = self._numbers_of(items)
        own.known_lengths = None if self.known_lengths is None else self.known_lengths[items]
        return own

    def _numbers_of(self, items: Array) -> Array:
        return items % max(len(self.rows), 1) if self._numbers is None else self._numbers.take(items)

    def window_numbers(self, items: Array) -> Array:
        """Which of its row's windows each item is."""
        if not self._pipeline.makes_windows:
            return np.zeros(len(items), np.int64)
        numbers: Array = self._numbers_of(items) - self._all_rows.searchsorted(self.rows.take(items))
        return numbers

    def _places_of_windows(self, items: Array, distinct: Array, places: Array, counts: Array) -> Array:
        """Where some items lie among all the windows of their `distinct` rows, which have `counts` of them.

        `places` has the place in `distinct` of each of `items`.
        """
        planned = self._all_rows.searchsorted(distinct, "right") - self._all_rows.searchsorted(distinct)
        check_counts(counts, planned, distinct)
        found: Array = (counts.cumsum() - counts)[places] + self.window_numbers(items)
        return found

    def under(self, pipeline: Pipeline) -> Self:
        """The same items, for a pipeline that differs only in what it draws at random."""
        own = copy.copy(self)
        own._pipeline = pipeline
        return own

    def read(self, items: Array) -> tuple[RowData, Sequences]:
        return self._encode(self.rows.take(items))

    def _encode(self, rows: Array) -> tuple[RowData, Sequences]:
        self._columns.check_unchanged(rows)
        if self._kept is not None:
            self._kept.before_reading(len(rows))
        return self._columns.row_data, self._pipeline.encode(self._columns, rows, self._kept)

    def in_order(self) -> AbstractContextManager[None]:
        """For a pass over all the items in their order."""
        kept = self._kept
        is_most_of_the_source = kept is not None and 4 * len(self.rows) >= kept.row_count
        return kept.in_order() if kept is not None and is_most_of_the_source else nullcontext()

    def encode_all(self, *, holds_items: bool) -> tuple[Templated | None, Array, Array]:
        """Encode every row once. Gives the items if they are to be held, and for each item its row and its length."""
        parts, item_rows, lengths = list[Templated](), [], []
        with self.in_order():
            for stretch in np.split(self.rows, self._columns.stretch_edges(self.rows, _BYTES_AT_ONCE)):
                _, sequences = self._encode(stretch)
                item_rows.append(sequences.rows)
                lengths.append(_lengths(self._pipeline, sequences).astype(np.int32))
                if holds_items:
                    parts.append(self._pipeline.outputs.templated(sequences).narrowed())
        rows = np.concatenate(item_rows)
        return Templated.join(parts)._replace(rows=rows) if parts else None, rows, np.concatenate(lengths)


class CachingReader(Reader):
    """For a small source. Once reading has gone on long enough to be a pass, it holds the items of all rows."""

    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array) -> None:
        super().__init__(pipeline, columns, rows)
        self._items: Sequences | None = None
        self._rows_read = 0
        self._has_tried = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with no items."""
        return CachingReader, (self._pipeline, self._columns, self.rows)

    def subset(self, items: Array) -> Self:
        own = super().subset(items)
        own._items = None if self._items is None else self._items.take(items)
        return own

    def read(self, items: Array) -> tuple[RowData, Sequences]:
        if is_a_pass(self._rows_read, len(self.rows)):
            self._hold_all()
        self._rows_read += len(items)
        return super().read(items) if self._items is None else (self._columns.row_data, self._items.take(items))

    def in_order(self) -> AbstractContextManager[None]:
        self._hold_all()
        return nullcontext()

    def _hold_all(self) -> None:
        if self._has_tried or get_worker_info() is not None:  # A worker reads only its share, and usually only once.
            return
        self._has_tried = True
        with suppress(ValueError):  # A row that cannot be encoded fails when it is read, and not before.
            self._items, _, _ = Reader(self._pipeline, self._columns, self.rows).encode_all(holds_items=True)


class CheckingReader(Reader):
    """For rows that were all encoded once, to find those that give no item, but are too many to hold.

    Conversations are not copied, so their owner may edit one after a batch or a pack was planned from its length.
    """

    def read(self, items: Array) -> tuple[RowData, Sequences]:
        assert self.known_lengths is not None
        row_data, sequences = super().read(items)
        rows, lengths = self.rows.take(items), _lengths(self._pipeline, sequences)
        if len(lengths) < len(rows):  # A row that is now skipped has no tokens.
            found = dict(zip(sequences.rows.tolist(), lengths.tolist(), strict=True))
            lengths = np.array([found.get(row, 0) for row in rows.tolist()])
        check_same_lengths(lengths, self.known_lengths.take(items), rows)
        return row_data, sequences


class WindowReader(Reader):
    """For windows that are too many to hold. It makes all the windows of a batch's rows, and picks from those."""

    def read(self, items: Array) -> tuple[RowData, Sequences]:
        distinct, places = np.unique(self.rows.take(items), return_inverse=True)
        row_data, windows = self._encode(distinct)
        counts = np.bincount(distinct.searchsorted(windows.rows), minlength=len(distinct))
        return row_data, windows.take(self._places_of_windows(items, distinct, places, counts))


class HoldingReader(Reader):
    """Holds every item's ids, since it took them all to count the items."""

    def __init__(self, pipeline: Pipeline, columns: Columns, items: Sequences) -> None:
        super().__init__(pipeline, columns, items.rows)
        self._items = items

    def subset(self, items: Array) -> Self:
        own = super().subset(items)
        own._items = self._items.take(items)
        return own

    def read(self, items: Array) -> tuple[RowData, Sequences]:
        return self._columns.row_data, self._items.take(items)


class TransformingReader(Reader):
    """Transforms and encodes each row as it is read, and caches nothing."""

    def __init__(self, pipeline: Pipeline, columns: Columns) -> None:
        rows = columns.rows
        if pipeline.makes_windows or pipeline.settings.on_missing == "skip":  # Only a pass can count the items.
            stretches = np.split(rows, columns.stretch_edges(rows, _BYTES_AT_ONCE)) if len(rows) else []
            items = (pipeline.read(columns, stretch) for stretch in stretches)
            rows = np.concatenate([rows[:0], *(data.numbers_of(sequences.rows) for data, sequences in items)])
        super().__init__(pipeline, columns, rows)
        self._label_type = LabelType()
        columns.sample.row_data.with_label_type(self._label_type)  # The sample settles the type.

    def read(self, items: Array) -> tuple[RowData, Sequences]:
        if len(items) == 0 and len(self.rows):  # With no rows, a transform would make no columns.
            row_data, sequences = self.read(np.array([0]))
            return row_data, sequences.take(items)
        rows = self.rows.take(items)
        if self._pipeline.makes_windows:
            row_data, sequences = self._read_windows(items, rows)
        else:
            row_data, sequences = self._pipeline.read(self._columns, rows)
            if len(sequences.rows) != len(rows):
                check_counts(np.bincount(sequences.rows, minlength=len(rows)), np.ones(len(rows), int), rows)
        assert row_data.numbers is not None
        with numbered_by(row_data.numbers):
            return row_data.with_label_type(self._label_type), sequences

    def _read_windows(self, items: Array, rows: Array) -> tuple[RowData, Sequences]:
        distinct, places = np.unique(rows, return_inverse=True)
        row_data, windows = self._pipeline.read(self._columns, distinct)
        counts = np.bincount(windows.rows, minlength=len(distinct))
        return row_data, windows.take(self._places_of_windows(items, distinct, places, counts))


def check_counts(found: Array, planned: Array, rows: Array) -> None:
    differs = found != planned
    if differs.any():
        place = differs.argmax()
        raise ValueError(
            f"Row {number(rows[place])} made {planned[place]} items when the dataset was made, and it now makes "
            f"{found[place]}. A dataset's length is fixed, so a transform must not change a row's number of windows, "
            "or whether it is skipped. A TokenizingStream allows that."
        )


def _lengths(pipeline: Pipeline, sequences: Sequences) -> Array:
    return pipeline.tools.first_layout.lengths(sequences)


def _is_small(columns: Columns) -> bool:
    return bool(columns.weights(columns.rows).sum() <= SMALL_BYTES)


def may_hold_items(columns: Columns) -> bool:
    """Ids are smaller than their text, so a source that is in memory may have its items there too."""
    return columns.on_disk is None or _is_small(columns)


def _kept_ids(pipeline: Pipeline, columns: Columns) -> KeptIds | None:
    # A character table makes ids as fast as they are read back.
    if not columns.texts or not pipeline.is_deterministic or pipeline.engine.has_alphabet:
        return None
    return KeptIds(columns, pipeline.rules.get("threads"))


def reader_of(pipeline: Pipeline, columns: Columns) -> Reader:
    if columns.raw:
        return TransformingReader(pipeline, columns)
    if columns.stored:
        return Reader(pipeline, columns, columns.rows)
    pipeline.tools.first_layout.steps(pair=columns.is_pair)  # Faults in the rules for pairs show now.
    # Under dropout a row's windows differ each time, so those that were counted must be held.
    if pipeline.makes_windows and (may_hold_items(columns) or not pipeline.is_deterministic):
        return HoldingReader(pipeline, columns, pipeline.encode(columns, columns.rows))
    # Rows that give no item, and conversations that the template refuses, are found now and not in mid-run.
    if pipeline.makes_windows or pipeline.spec.may_drop_rows or isinstance(columns.task_data, ChatColumns):
        return _reader_of_counted_rows(pipeline, columns)
    is_more_than_ids = pipeline.task is not None or pipeline.settings.offsets
    if is_more_than_ids and pipeline.is_deterministic and _is_small(columns):
        return CachingReader(pipeline, columns, columns.rows)
    return Reader(pipeline, columns, columns.rows, _kept_ids(pipeline, columns))


def _reader_of_counted_rows(pipeline: Pipeline, columns: Columns) -> Reader:
    holds_items = pipeline.is_deterministic and may_hold_items(columns)
    kept = None if holds_items else _kept_ids(pipeline, columns)
    items, rows, lengths = Reader(pipeline, columns, columns.rows, kept).encode_all(holds_items=holds_items)
    if items is not None:
        return HoldingReader(pipeline, columns, items)
    if not pipeline.is_deterministic:
        return Reader(pipeline, columns, rows)
    reader = (WindowReader if pipeline.makes_windows else CheckingReader)(pipeline, columns, rows, kept)
    reader.known_lengths = lengths
    return reader
