"""Each form in which a mapper gets rows, and how new columns go back in that form."""

import sys
from collections.abc import Mapping, Sequence, Sized
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.core.ragged import Array
from tokdata.pipeline.task import Task
from tokdata.source.table import Column, Table, as_column, is_a, is_missing, matching, open_table, python_values
from tokdata.storing.lists import EmptyRow, LazyColumns, LazyList
from tokdata.tasks.chat.task import Chat
from tokdata.tasks.words import WordLabels

New = dict[str, pa.Array]
_DATASETS_FORMATS = "datasets.formatting.formatting"


class Container:
    """A batch, which is only ever read."""

    is_one_row = False

    def __init__(self, batch: Any) -> None:
        self._batch = batch
        self.table = self._open()

    def _open(self) -> Table:
        return open_table(self._batch)

    def features(self, name: Any) -> Mapping[str, Any] | None:
        """The `datasets` features that came with the batch, or None if they do not describe this column."""
        return None

    def result(self, new: New, others: Sequence[Any], rows: Array | None) -> Any:
        """What the mapper returns.

        `others` names the batch's columns that are to survive. `rows` gives the source of each new row, and is None
        if the mapper always makes one row of one.
        """
        raise NotImplementedError


class _Dict(Container):
    """A dict of columns. `datasets` adds the result to it, so the other columns go back only if the rows change."""

    def result(self, new: New, others: Sequence[Any], rows: Array | None) -> Any:
        repeated = {} if rows is None else {name: _take(self._batch[name], rows) for name in others}
        return repeated | {name: array.to_pylist() for name, array in new.items()}


class _NumpyDict(Container):
    """Ray's default. Ray keeps only what is returned, so the other columns always go back."""

    def result(self, new: New, others: Sequence[Any], rows: Array | None) -> Any:
        repeated = {name: _take(self._batch[name], rows) for name in others}
        return repeated | {name: _as_numpy(array) for name, array in new.items()}


class _Row(Container):
    """A dict of one row's values."""

    is_one_row = True

    def _open(self) -> Table:
        return Table(self._batch, lambda name: [self._batch[name]])

    def result(self, new: New, others: Sequence[Any], rows: Array | None) -> Any:
        return _first_row(new)


class _Lazy(Container):
    """`Dataset.map`'s default: a dict that turns the columns of an Arrow table into lists as they are read."""

    def _open(self) -> Table:
        self._batch = self._batch.copy()  # Even reading a column changes it.
        return Table(self._batch, self._column)

    def _column(self, name: str) -> Column:
        batch = self._batch
        if name in batch.keys_to_format and not _needs_decoding(batch.pa_table[name].type):
            return batch.pa_table[name]
        return [batch[name]] if self.is_one_row else as_column(batch[name], name)

    def features(self, name: Any) -> Mapping[str, Any] | None:
        batch = self._batch
        if name not in batch.pa_table.column_names:
            return None
        was_edited = name not in batch.keys_to_format and self._column(name) != batch.pa_table[name].to_pylist()
        features: Mapping[str, Any] | None = batch.formatter.features
        return None if was_edited else features


class _LazyRow(_Lazy):
    is_one_row = True

    def result(self, new: New, others: Sequence[Any], rows: Array | None) -> Any:
        return _first_row(new)


class _LazyBatch(_Lazy):
    def result(self, new: New, others: Sequence[Any], rows: Array | None) -> Any:
        lists = {name: LazyList(array) for name, array in new.items()}
        if rows is None:
            return LazyColumns(lists)
        columns = LazyColumns({name: self._repeated(name, rows) for name in others} | lists)
        # `map` applies its `remove_columns` to a result of the batch's own class, and to no other. That suits the
        # repeated columns, but it would also remove new ids or labels that took the name of an old column.
        if any(name in self._batch for name in [*new, "labels"]):
            return columns
        result = self._batch.copy()
        result.data, result.keys_to_format = columns, set()
        return result

    def _repeated(self, name: str, rows: Array) -> Any:
        column = self._column(name)
        return _take(column, rows) if isinstance(column, list) else LazyList(column, rows)


class _ArrowTable(Container):
    """For a table or a frame, every host keeps only what is returned.

    The features in a table's metadata are not used: an `IterableDataset` leaves the old ones there after a cast.
    """

    def result(self, new: New, others: Sequence[Any], rows: Array | None) -> Any:
        return pa.table({name: _take(self._batch[name], rows) for name in others} | new)


class _PolarsFrame(Container):
    def result(self, new: New, others: Sequence[Any], rows: Array | None) -> Any:
        polars = sys.modules["polars"]
        repeated = {name: _take(self._batch[name], rows) for name in others}
        return polars.DataFrame(repeated | {name: polars.from_arrow(array) for name, array in new.items()})


class _PandasFrame(Container):
    def result(self, new: New, others: Sequence[Any], rows: Array | None) -> Any:
        frame = self._batch if rows is None else self._batch.iloc[rows]
        repeated = frame[others].reset_index(drop=True)
        return repeated.assign(**{name: array.to_pandas() for name, array in new.items()})


def _needs_decoding(kind: pa.DataType) -> bool:
    """Whether `datasets` stores the values in another form than it shows, as it does JSON."""
    inner = (kind.field(place).type for place in range(kind.num_fields))
    return isinstance(kind, pa.BaseExtensionType) or any(map(_needs_decoding, inner))


def _take(column: Any, rows: Array | None) -> Any:
    if rows is None:
        return column
    if isinstance(column, list | tuple):
        return [column[row] for row in rows.tolist()]
    return column.take(rows) if isinstance(column, pa.Array | pa.ChunkedArray) else column[rows]


def _first_row(new: New) -> dict[str, Any]:
    values = {name: array[0].as_py() for name, array in new.items()}
    return {name: EmptyRow() if value == [] else value for name, value in values.items()}


def _as_numpy(array: pa.Array) -> Any:
    """Copied, since Arrow's memory cannot be edited."""
    if not pa.types.is_list(array.type):
        return array.to_numpy().copy()
    if pa.types.is_list(array.type.value_type):
        return array.to_pylist()
    values = array.values.to_numpy().copy()
    return [values[start:end] for start, end in pairwise(array.offsets.to_pylist())]


def _is_list(value: object) -> bool:
    is_sized = isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping)
    return is_sized and getattr(value, "ndim", 1) > 0


def _is_one_row(batch: Mapping[Any, Any], text: str | None, task: Task | None) -> bool:
    """A batch has a list in every column. So may a row of words or messages, but those are not lists themselves."""
    if not all(map(_is_list, batch.values())):
        return True
    if not isinstance(task, Chat | WordLabels):
        return False
    for name in matching(list(batch), text) or batch:
        for entry in python_values(as_column(batch[name], name)):
            is_json_chat = isinstance(task, Chat) and isinstance(entry, str) and entry.lstrip().startswith("[")
            if _is_list(entry) or is_json_chat or is_missing(entry):
                return False
    return True


def container_of(batch: Any, text: str | None, task: Task | None) -> Container:
    if is_a(batch, _DATASETS_FORMATS, "LazyBatch"):
        return _LazyBatch(batch)
    if is_a(batch, _DATASETS_FORMATS, "LazyRow"):
        return _LazyRow(batch)
    if isinstance(batch, Mapping):
        if _is_one_row(batch, text, task):
            return _Row(batch)
        is_numpy = all(isinstance(column, np.ndarray) for column in batch.values())
        return _NumpyDict(batch) if is_numpy else _Dict(batch)
    if isinstance(batch, pa.Table | pa.RecordBatch):
        return _ArrowTable(batch)
    if is_a(batch, "polars", "DataFrame"):
        return _PolarsFrame(batch)
    if is_a(batch, "pandas", "DataFrame"):
        return _PandasFrame(batch)
    raise TypeError(
        f"A mapper takes a row or a batch of named columns; got {type(batch).__name__}. Name the column in "
        "encoder.mapper(...), not in input_columns=."
    )
