"""How a dataset gets from item numbers to truncated ids."""

from contextlib import suppress
from typing import Any

import numpy as np
from torch.utils.data import get_worker_info

from tokdata.pipeline import Pipeline
from tokdata.ragged import Array, Examples, Ready
from tokdata.source.select import Columns
from tokdata.tokenize.bulk import Store
from tokdata.tokenize.pieces import byte_count

MAX_BYTES = 64 << 20
"""The cap on the ids that one dataset keeps."""
SAMPLE_SHARE, _BYTES_A_ROW = 128, 40
_ROWS_AT_ONCE = 1024


class Reader:
    """Takes each row from the source as it is read."""

    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array) -> None:
        self._pipeline, self._columns, self.rows = pipeline, columns, rows

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._pipeline, self._columns, self.rows)

    def subset(self, items: Array) -> "Reader":
        return type(self)(self._pipeline, self._columns, self.rows[items])

    def read(self, items: Array) -> Examples | Ready:
        return self._pipeline.encode(self._columns, self.rows.take(items))


class KeepingReader(Reader):
    """Tokenizes rows as they are read, at first.

    Once reading has gone on long enough to be a pass and not a preview, and if the ids of all rows look
    set to fit under the cap, it tokenizes them all at once, on two cores, and keeps them for later passes.
    """

    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array) -> None:
        super().__init__(pipeline, columns, rows)
        self._kept: Examples | None = None
        self._rows_read = self._ids_read = 0
        self._undecided = True

    def read(self, items: Array) -> Examples | Ready:
        if self._undecided and self._rows_read > len(self.rows) // SAMPLE_SHARE:
            self._undecided = False
            self._keep_all()
        if self._kept:
            return self._pipeline.fit(self._columns, self._kept.take(items))
        examples = self._pipeline.tokenize(self._columns, self.rows.take(items))
        if self._undecided:
            self._rows_read += len(items)
            self._ids_read += sum(byte_count(tokens.bounds) for tokens in examples[:2] if tokens)
        return self._pipeline.fit(self._columns, examples)

    def _keep_all(self) -> None:
        pipeline = self._pipeline
        if get_worker_info() is not None:  # It reads only its share, and usually lives for one pass.
            return
        largest_id = pipeline.config.library.largest_id
        dtype = np.min_scalar_type(largest_id) if largest_id < 2**16 else np.dtype(np.int32)
        most_ids = (MAX_BYTES - _BYTES_A_ROW * len(self.rows)) // dtype.itemsize
        if self._ids_read / self._rows_read * len(self.rows) < most_ids:
            # A row that cannot be tokenized fails when it is read, not before.
            with suppress(MemoryError, ValueError):
                self._kept = pipeline.tokenize(self._columns, self.rows, Store(dtype, most_ids))


class HeldReader:
    """Holds every item's ids, since it took them all to count the items."""

    def __init__(self, items: Examples | Ready) -> None:
        self._items, self.rows = items, items.rows

    def subset(self, items: Array) -> "HeldReader":
        return HeldReader(self.read(items))

    def read(self, items: Array) -> Examples | Ready:
        return self._items.take(items)


def _checked_first(pipeline: Pipeline, columns: Columns) -> Reader | HeldReader:
    """Finds the rows that cannot be used now, and not in the middle of a run."""
    parts, usable, size = list[Ready](), [], 0
    for start in range(0, len(columns.rows) + 1, _ROWS_AT_ONCE):
        part = pipeline.ready(pipeline.encode(columns, columns.rows[start : start + _ROWS_AT_ONCE]))
        usable.append(part.rows)
        size += sum(plane.ids.nbytes for plane in part.planes.values())
        parts = [*parts, part] if size <= MAX_BYTES and not pipeline.config.library.option("dropout") else []
    rows = np.concatenate(usable)
    return HeldReader(Ready.join(parts)._replace(rows=rows)) if parts else Reader(pipeline, columns, rows)


def reader_of(pipeline: Pipeline, columns: Columns) -> Reader | HeldReader:
    if columns.ready:
        return Reader(pipeline, columns, columns.rows)
    truncate = pipeline.layout(pair=pipeline.is_pair(columns)).truncate
    if truncate and truncate.rule.windows:
        return HeldReader(pipeline.encode(columns, columns.rows))
    if pipeline.may_leave_rows_out:
        return _checked_first(pipeline, columns)
    return (KeepingReader if pipeline.keeps_ids else Reader)(pipeline, columns, columns.rows)
