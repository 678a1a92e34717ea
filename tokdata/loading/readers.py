"""How a dataset gets from item numbers to truncated ids. `reader_of` chooses the way."""

import copy
from contextlib import suppress
from typing import Any, Self

import numpy as np
from torch.utils.data import get_worker_info

from tokdata.chat.columns import ChatColumns
from tokdata.core.messages import number, numbered_by
from tokdata.core.ragged import Array, Segments, Sequences, Templated
from tokdata.pipeline.checks import check_same_lengths
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.rows import Rows
from tokdata.source.columns import Columns
from tokdata.source.labels import LabelType
from tokdata.source.row_data import RowData
from tokdata.tokenize.bulk import Store

MAX_BYTES = 64 << 20
"""The cap on the ids that one dataset caches."""
SAMPLE_SHARE = 128
"""A dataset decides whether to cache its ids once one in this many rows has been read."""
_BYTES_A_ROW, _LABEL_BYTES, _OFFSET_BYTES = 40, 3, 16
_BYTES_AT_ONCE = 4 << 20


class Reader:
    """Encodes each row as it is read."""

    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array) -> None:
        self._pipeline, self._columns = pipeline, columns
        self.rows = rows
        """The source row of each item."""

    def subset(self, items: Array) -> Self:
        own = copy.copy(self)
        own.rows = self.rows[items]
        return own

    def under(self, pipeline: Pipeline) -> Self:
        """The same items, for a pipeline that differs only in what it draws at random."""
        own = copy.copy(self)
        own._pipeline = pipeline
        return own

    def read(self, items: Array) -> tuple[RowData, Sequences]:
        return self._columns.row_data, self._pipeline.encode(self._columns, self._checked_rows(items))

    def _checked_rows(self, items: Array) -> Array:
        rows = self.rows.take(items)
        self._columns.check_unchanged(rows)
        return rows


class CachingReader(Reader):
    """Encodes rows as they are read, at first.

    Once reading has gone on long enough to be a pass and not a preview, and if the ids of all rows look
    set to fit under the cap, it tokenizes them all at once, on two cores, and caches them for later passes.
    """

    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array) -> None:
        super().__init__(pipeline, columns, rows)
        self._cached: Sequences | None = None
        self._rows_read = self._ids_read = 0
        self._has_decided = False
        self._may_have_lost_text = True
        """False once the whole cache is known to have none, so that no batch needs to be searched for it."""
        self._is_plain_text = pipeline.task is None and columns.task_data is None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with no cache."""
        return CachingReader, (self._pipeline, self._columns, self.rows)

    def read(self, items: Array) -> tuple[RowData, Sequences]:
        pipeline, columns = self._pipeline, self._columns
        if not self._has_decided and self._rows_read > len(self.rows) // SAMPLE_SHARE:
            self._decide()
        if self._cached:
            if columns.mapped_files is not None:  # A warning quotes the row's text.
                self._checked_rows(items)
            return columns.row_data, self._finished(self._cached.take(items))
        if self._has_decided:
            return super().read(items)
        rows = self._checked_rows(items)
        if self._is_plain_text:
            cacheable: Sequences = pipeline.tools.tokenize_text_and_pair(Rows(columns.texts, rows))
        else:
            cacheable = pipeline.encode(columns, rows)
        self._rows_read += len(items)
        self._ids_read += sum(int(layout.lengths(part).sum()) for layout, part in pipeline.outputs.split(cacheable))
        return columns.row_data, self._finished(cacheable)

    def _finished(self, cached: Sequences) -> Sequences:
        """A task's rows are cached finished. Others are cached uncut, so that a warning still waits for its row."""
        if not self._is_plain_text or not isinstance(cached, Segments):
            return cached
        tools, rows = self._pipeline.tools, Rows(self._columns.texts, cached.rows)
        if self._may_have_lost_text:
            return tools.check_and_truncate(rows, cached)
        return tools.truncate(rows, cached, tools.first_layout)

    def _decide(self) -> None:
        self._has_decided = True
        if get_worker_info() is not None:  # A worker reads only its share, and usually lives for one pass.
            return
        self._columns.check_unchanged(self.rows)
        with suppress(MemoryError, ValueError):  # A row that cannot be tokenized fails when it is read, not before.
            self._cached = self._all_rows(expected_ids=self._ids_read / self._rows_read * len(self.rows))
        if isinstance(self._cached, Segments):
            texts = [tokens for tokens in (self._cached.first, self._cached.second) if tokens is not None]
            self._may_have_lost_text = any(map(self._pipeline.tools.loss.may_have_lost_text, texts))

    def _all_rows(self, expected_ids: float) -> Sequences | None:
        """Every row in the form that is cached, unless they would pass the cap."""
        pipeline, largest_id = self._pipeline, self._pipeline.config.library.largest_id
        dtype = np.min_scalar_type(largest_id) if largest_id < 2**16 else np.dtype(np.int32)
        bytes_an_id = dtype.itemsize
        if not self._is_plain_text:
            bytes_an_id += _LABEL_BYTES
        if pipeline.settings.offsets:
            bytes_an_id += _OFFSET_BYTES
        most_ids = (MAX_BYTES - _BYTES_A_ROW * len(self.rows)) // bytes_an_id
        if expected_ids >= most_ids:
            return None
        if not self._is_plain_text:
            return _encode_all(pipeline, self._columns, self.rows, stops_at_the_cap=True)[0]
        return pipeline.tools.tokenize_text_and_pair(Rows(self._columns.texts, self.rows), Store(dtype, most_ids))


class CheckingReader(Reader):
    """For rows that were all encoded once, but were too large to hold.

    Conversations are not copied, so their owner may edit one after a batch or a pack was planned from its length.
    """

    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array, lengths: Array) -> None:
        super().__init__(pipeline, columns, rows)
        self._lengths = lengths

    def subset(self, items: Array) -> Self:
        own = super().subset(items)
        own._lengths = self._lengths[items]
        return own

    def read(self, items: Array) -> tuple[RowData, Sequences]:
        row_data, sequences = super().read(items)
        rows, lengths = self.rows.take(items), self._pipeline.tools.first_layout.lengths(sequences)
        if len(lengths) < len(rows):  # A row that is now skipped has no tokens.
            found = dict(zip(sequences.rows.tolist(), lengths.tolist(), strict=True))
            lengths = np.array([found.get(row, 0) for row in rows.tolist()])
        check_same_lengths(lengths, self._lengths.take(items), rows)
        return row_data, sequences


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
            row_data, sequences = self._read_windows(items % max(len(self.rows), 1), rows)
        else:
            row_data, sequences = self._pipeline.read(self._columns, rows)
            if len(sequences.rows) != len(rows):
                _check_counts(np.bincount(sequences.rows, minlength=len(rows)), np.ones(len(rows), int), rows)
        assert row_data.numbers is not None
        with numbered_by(row_data.numbers):
            return row_data.with_label_type(self._label_type), sequences

    def _read_windows(self, items: Array, rows: Array) -> tuple[RowData, Sequences]:
        distinct, places = np.unique(rows, return_inverse=True)
        row_data, windows = self._pipeline.read(self._columns, distinct)
        first_items = self.rows.searchsorted(distinct)
        counts = np.bincount(windows.rows, minlength=len(distinct))
        _check_counts(counts, self.rows.searchsorted(distinct, "right") - first_items, distinct)
        first_windows = counts.cumsum() - counts
        return row_data, windows.take(first_windows[places] + items - first_items[places])


def _check_counts(found: Array, planned: Array, rows: Array) -> None:
    differs = found != planned
    if differs.any():
        place = differs.argmax()
        raise ValueError(
            f"Row {number(rows[place])} made {planned[place]} items when the dataset was made, and after its transform "
            f"it now makes {found[place]}. A dataset's length is fixed, so a transform must not change a row's number "
            "of windows, or whether it is skipped. A TokenizingStream allows that."
        )


def _encode_all(
    pipeline: Pipeline, columns: Columns, rows: Array, *, stops_at_the_cap: bool
) -> tuple[Templated | None, Array, Array]:
    """The items if they fit under the cap, the rows that gave an item, and the lengths of those items."""
    parts, usable, lengths, size = list[Templated](), [], [], 0
    for stretch in np.split(rows, columns.stretch_edges(rows, _BYTES_AT_ONCE)):
        columns.check_unchanged(stretch)
        part = pipeline.outputs.templated(pipeline.encode(columns, stretch)).narrowed()
        usable.append(part.rows)
        lengths.append(pipeline.tools.first_layout.lengths(part).astype(np.int32))
        size += part.nbytes + _BYTES_A_ROW * len(stretch)
        if size <= MAX_BYTES and pipeline.is_deterministic:
            parts.append(part)
            continue
        parts.clear()
        if stops_at_the_cap:
            break
    rows = np.concatenate(usable)
    return Templated.join(parts)._replace(rows=rows) if parts else None, rows, np.concatenate(lengths)


def reader_of(pipeline: Pipeline, columns: Columns) -> Reader:
    if columns.raw:
        return TransformingReader(pipeline, columns)
    if columns.stored:
        return Reader(pipeline, columns, columns.rows)
    pipeline.tools.first_layout.steps(pair=columns.is_pair)  # Faults in the rules for pairs show now.
    if pipeline.makes_windows:
        return HoldingReader(pipeline, columns, pipeline.encode(columns, columns.rows))
    # Such rows, and conversations that the template refuses, are found now and not in the middle of a run.
    if pipeline.spec.may_drop_rows or isinstance(columns.task_data, ChatColumns):
        items, rows, lengths = _encode_all(pipeline, columns, columns.rows, stops_at_the_cap=False)
        if items:
            return HoldingReader(pipeline, columns, items)
        if pipeline.is_deterministic:
            return CheckingReader(pipeline, columns, rows, lengths)
        return Reader(pipeline, columns, rows)
    # A character table remakes plain ids as fast as they are read back.
    is_worth_caching = pipeline.task or pipeline.settings.offsets or not pipeline.engine.has_alphabet
    reader = CachingReader if pipeline.is_deterministic and is_worth_caching else Reader
    return reader(pipeline, columns, columns.rows)
