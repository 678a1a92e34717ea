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
_SAMPLE_SHARE, _BYTES_A_ROW = 128, 40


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

    def read(self, items: Array) -> Examples:
        if self._undecided and self._rows_read > len(self.rows) // _SAMPLE_SHARE:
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


class WindowReader:
    """Counting windows takes every row's ids, so they are kept: a long row is not read once for each window."""

    def __init__(self, windows: Examples | Ready) -> None:
        self._windows, self.rows = windows, windows.rows

    def subset(self, items: Array) -> "WindowReader":
        return WindowReader(self.read(items))

    def read(self, items: Array) -> Examples | Ready:
        return self._windows.take(items)


def reader_of(pipeline: Pipeline, columns: Columns) -> Reader | WindowReader:
    if columns.ready:
        return Reader(pipeline, columns, columns.rows)
    truncate = pipeline.layout(pair=columns.second is not None).truncate
    if truncate and truncate.rule.windows:
        return WindowReader(pipeline.encode(columns, columns.rows))
    return (KeepingReader if pipeline.keeps_ids else Reader)(pipeline, columns, columns.rows)
