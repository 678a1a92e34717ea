"""How a dataset gets from item numbers to truncated ids."""

from contextlib import suppress
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from tokdata.core.ragged import Array, Segments, Templated
from tokdata.pipeline.checks import check_same_lengths
from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.columns import Columns
from tokdata.tokenize.bulk import Store

MAX_BYTES = 64 << 20
"""The cap on the ids that one dataset keeps."""
SAMPLE_SHARE, _BYTES_A_ROW = 128, 40
_LABEL_BYTES, _OFFSET_BYTES = 3, 16
_BYTES_AT_ONCE = 4 << 20


class Reader:
    """Takes each row from the source as it is read."""

    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array) -> None:
        self._pipeline, self._columns, self.rows = pipeline, columns, rows

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._pipeline, self._columns, self.rows)

    def subset(self, items: Array) -> "Reader":
        return type(self)(self._pipeline, self._columns, self.rows[items])

    def read(self, items: Array) -> Segments | Templated:
        return self._pipeline.encode(self._columns, self._checked_rows(items))

    def _checked_rows(self, items: Array) -> Array:
        rows = self.rows.take(items)
        self._columns.check_unchanged(rows)
        return rows


class CachingReader(Reader):
    """Tokenizes rows as they are read, at first.

    Once reading has gone on long enough to be a pass and not a preview, and if the ids of all rows look
    set to fit under the cap, it tokenizes them all at once, on two cores, and keeps them for later passes.
    """

    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array) -> None:
        super().__init__(pipeline, columns, rows)
        self._kept: Segments | Templated | None = None
        self._rows_read = self._ids_read = 0
        self._undecided = True

    def read(self, items: Array) -> Segments | Templated:
        pipeline, columns = self._pipeline, self._columns
        if self._undecided and self._rows_read > len(self.rows) // SAMPLE_SHARE:
            self._undecided = False
            if get_worker_info() is None:  # A worker reads only its share, and usually lives for one pass.
                columns.check_unchanged(self.rows)
                # A row that cannot be tokenized fails when it is read, not before.
                with suppress(MemoryError, ValueError):
                    self._kept = self._all(self._ids_read / self._rows_read * len(self.rows))
        if self._kept:
            if columns.mapped_files is not None:  # A warning quotes the row's text.
                self._checked_rows(items)
            return self._fitted(self._kept.take(items))
        if not self._undecided:
            return super().read(items)
        to_keep = super().read(items) if pipeline.task else pipeline.tokenize(columns, self._checked_rows(items))
        self._rows_read += len(items)
        self._ids_read += int(pipeline.lengths(to_keep).sum())
        return self._fitted(to_keep)

    def _fitted(self, kept: Segments | Templated) -> Segments | Templated:
        return kept if self._pipeline.task or isinstance(kept, Templated) else self._pipeline.fit(self._columns, kept)

    def _all(self, expected_ids: float) -> Segments | Templated | None:
        """A task's rows with their labels. Others uncut, so that a warning still waits for its row."""
        pipeline, room = self._pipeline, MAX_BYTES - _BYTES_A_ROW * len(self.rows)
        largest_id = pipeline.config.library.largest_id
        dtype = np.min_scalar_type(largest_id) if largest_id < 2**16 else np.dtype(np.int32)
        beside = _LABEL_BYTES * bool(pipeline.task) + _OFFSET_BYTES * pipeline.settings.offsets
        most_ids = room // (dtype.itemsize + beside)
        if expected_ids >= most_ids:
            return None
        if pipeline.task:
            return _encoded(pipeline, self._columns, self.rows, to_the_end=False)[0]
        return pipeline.tokenize(self._columns, self.rows, Store(dtype, most_ids))


class CheckingReader(Reader):
    """For rows that were all encoded once, but were too large to hold.

    Conversations are not copied, so their owner may edit one after a batch or a pack was planned from its length.
    """

    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array, lengths: Array) -> None:
        super().__init__(pipeline, columns, rows)
        self._lengths = lengths

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckingReader, (self._pipeline, self._columns, self.rows, self._lengths)

    def subset(self, items: Array) -> "Reader":
        return CheckingReader(self._pipeline, self._columns, self.rows[items], self._lengths[items])

    def read(self, items: Array) -> Segments | Templated:
        sequences, rows = super().read(items), self.rows.take(items)
        lengths = self._pipeline.lengths(sequences)
        if len(lengths) < len(rows):  # A row that is now skipped has no tokens.
            found = dict(zip(sequences.rows.tolist(), lengths.tolist(), strict=True))
            lengths = np.array([found.get(row, 0) for row in rows.tolist()])
        check_same_lengths(lengths, self._lengths.take(items), rows)
        return sequences


class HeldReader:
    """Holds every item's ids, since it took them all to count the items."""

    def __init__(self, items: Segments | Templated) -> None:
        self._items, self.rows = items, items.rows

    def subset(self, items: Array) -> "HeldReader":
        return HeldReader(self.read(items))

    def read(self, items: Array) -> Segments | Templated:
        return self._items.take(items)


def _encoded(
    pipeline: Pipeline, columns: Columns, rows: Array, *, to_the_end: bool
) -> tuple[Templated | None, Array, Array]:
    """The rows if they fit under the cap, those that could be used, and the lengths of those."""
    parts, usable, lengths, size = list[Templated](), [], [], 0
    for stretch in np.split(rows, columns.stretch_edges(rows, _BYTES_AT_ONCE)):
        columns.check_unchanged(stretch)
        part = pipeline.ready(pipeline.encode(columns, stretch)).narrowed()
        usable.append(part.rows)
        lengths.append(pipeline.lengths(part).astype(np.int32))
        size += part.nbytes + _BYTES_A_ROW * len(stretch)
        parts = [*parts, part] if size <= MAX_BYTES and pipeline.is_deterministic else []
        if not (parts or to_the_end):
            break
    rows = np.concatenate(usable)
    return Templated.join(parts)._replace(rows=rows) if parts else None, rows, np.concatenate(lengths)


def reader_of(pipeline: Pipeline, columns: Columns) -> Reader | HeldReader:
    if columns.stored:
        return Reader(pipeline, columns, columns.rows)
    truncate = pipeline.layout(pair=pipeline.is_pair(columns)).truncate
    if truncate and truncate.rule.windows:
        return HeldReader(pipeline.encode(columns, columns.rows))
    if pipeline.may_leave_rows_out:  # Found now, and not in the middle of a run.
        ready, rows, lengths = _encoded(pipeline, columns, columns.rows, to_the_end=True)
        if ready:
            return HeldReader(ready)
        return (
            CheckingReader(pipeline, columns, rows, lengths)
            if pipeline.is_deterministic
            else Reader(pipeline, columns, rows)
        )
    # A character table remakes plain ids as fast as they are read back.
    keeps = pipeline.is_deterministic and (
        pipeline.task or pipeline.settings.offsets or not pipeline.engine.has_alphabet
    )
    return (CachingReader if keeps else Reader)(pipeline, columns, columns.rows)
