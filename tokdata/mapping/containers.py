"""Each form in which a mapper gets rows, and how new columns go back in that form."""

import sys
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.mapping.caller import Caller, caller_of
from tokdata.ragged import Array
from tokdata.source.table import Column, Table, as_column, is_a, matching, open_table

New = dict[str, pa.Array]


class Container:
    is_one_row = False

    def __init__(self, batch: Any, caller: Caller) -> None:
        self._batch, self._caller = batch, caller
        self.table = self._open()
        self.table.features = caller.features

    def _open(self) -> Table:
        return open_table(self._batch)

    def filled(self, new: New, rows: Array | None) -> Any:
        """The result. With `rows`, the other columns are repeated or left out to match."""
        raise NotImplementedError


class _Row(Container):
    is_one_row = True

    def _open(self) -> Table:
        return Table(self._batch, lambda name: [self._batch[name]])

    def filled(self, new: New, rows: Array | None) -> Any:
        values = {name: _arrays(array)[0] if self._caller.stores else array[0].as_py() for name, array in new.items()}
        return values if self._caller.merges else {**self._batch, **values}


class _LazyBatch(Container):
    """`Dataset.map`'s default. Arrow passes through it only if assigned in place, and is ten times as fast."""

    def _open(self) -> Table:
        return Table(self._batch, self._column)

    def _column(self, name: str) -> Column:
        batch = self._batch
        return batch.pa_table[name] if name in batch.keys_to_format else as_column(batch[name], name)

    def filled(self, new: New, rows: Array | None) -> Any:
        for name in self.table.names if rows is not None else ():
            self._batch[name] = _take(self._column(name), rows)
        # What is assigned under an old name would fall to `remove_columns`.
        returned = {name: _arrays(array) for name, array in new.items() if name in self.table.names}
        self._batch.update(new)
        return returned


class _Dict(Container):
    def filled(self, new: New, rows: Array | None) -> Any:
        caller = self._caller
        wants_arrays = caller.stores or any(isinstance(column, np.ndarray) for column in self._batch.values())
        values = {name: _arrays(array) if wants_arrays else array.to_pylist() for name, array in new.items()}
        if caller.merges and rows is None:
            return values
        others = {name: column for name, column in self._batch.items() if name not in caller.removed}
        return {name: _take(column, rows) for name, column in others.items()} | values


class _Frame(Container):
    """An Arrow table, or a pandas or polars frame. What is returned is the whole result."""

    def filled(self, new: New, rows: Array | None) -> Any:
        batch, dropped = self._batch, {*new, *self._caller.removed}
        names = [name for name in self.table.names if name not in dropped]
        if isinstance(batch, pa.Table | pa.RecordBatch):
            return pa.table({name: _take(batch[name], rows) for name in names} | new)
        if is_a(batch, "polars", "DataFrame"):
            polars = sys.modules["polars"]
            others = {name: _take(batch[name], rows) for name in names}
            return polars.DataFrame(others | {name: polars.from_arrow(array) for name, array in new.items()})
        others = (batch if rows is None else batch.iloc[rows])[names].reset_index(drop=True)
        return others.assign(**{name: array.to_pandas() for name, array in new.items()})


def _take(column: Any, rows: Array | None) -> Any:
    if rows is None:
        return column
    if isinstance(column, list | tuple):
        return [column[row] for row in rows.tolist()]
    return column.take(rows) if isinstance(column, pa.Array | pa.ChunkedArray) else column[rows]


def _arrays(array: pa.Array) -> Any:
    if not pa.types.is_list(array.type):
        return array.to_numpy()
    if pa.types.is_list(array.type.value_type):
        return array.to_pylist()
    values = array.values.to_numpy()
    return [values[start:end] for start, end in pairwise(array.offsets.to_pylist())]


def container_of(batch: Any, text: str | None) -> Container:
    caller = caller_of(batch)
    if caller.batched and is_a(batch, "datasets.formatting.formatting", "LazyBatch"):
        return _LazyBatch(batch, caller)
    if isinstance(batch, Mapping):
        batched = caller.batched
        if batched is None:
            names = matching(list(batch), text) or list(batch)
            batched = all(isinstance(batch[name], list | tuple) or np.ndim(batch[name]) for name in names)
        return (_Dict if batched else _Row)(batch, caller)
    if isinstance(batch, pa.Table | pa.RecordBatch) or any(is_a(batch, m, "DataFrame") for m in ("pandas", "polars")):
        container = _Frame(batch, caller)
        container.is_one_row = caller.batched is False
        return container
    raise TypeError(
        f"A mapper takes a row or a batch of named columns; got {type(batch).__name__}. Name the column in "
        "encoder.mapper(...), not in input_columns=."
    )
