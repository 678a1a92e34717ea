"""Each form in which a mapper gets rows, and how new columns are returned in that form."""

import sys
from collections.abc import Mapping, Sequence, Sized
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.compat.datasets import arrow_table, is_lazy_batch, is_lazy_row, is_untouched, lazy_batch_of, lazy_features
from tokdata.compat.optional import is_a
from tokdata.core.ragged import Array
from tokdata.pipeline.task import Task
from tokdata.source.table import Column, Table, as_column, is_missing, matching, open_table, python_values
from tokdata.storing.lists import EmptyRow, LazyColumns, LazyList
from tokdata.tasks.chat import Chat
from tokdata.tasks.words import WordLabels

NewColumns = dict[str, pa.Array]


class Container:
    """What a mapper was called with: a batch or one row. It is never changed. Each form has its own subclass."""

    is_one_row = False

    def __init__(self, batch: Any) -> None:
        self._batch = batch
        self.table = self._as_table()

    def _as_table(self) -> Table:
        return open_table(self._batch)

    def features(self, name: Any) -> Mapping[str, Any] | None:
        """The `datasets` features that came with the batch. None if there are none that describe this column."""
        return None

    def result(self, new: NewColumns, others: Sequence[Any], rows: Array | None) -> Any:
        """What the mapper returns: the `new` columns, in the form that its caller expects.

        `others` names the batch's own columns that belong in the output. `rows` gives, for each new row, the row that
        it was made from. It is None if the mapper always makes exactly one row of each.
        """
        raise NotImplementedError

    def _columns_at(self, names: Sequence[Any], rows: Array | None) -> dict[Any, Any]:
        """Some of the batch's own columns, with one value for each new row."""
        return {name: _take(self._batch[name], rows) for name in names}


class _Dict(Container):
    """A dict of columns. `datasets` adds the result to it, so the other columns are returned only if rows change."""

    def result(self, new: NewColumns, others: Sequence[Any], rows: Array | None) -> Any:
        lists = {name: array.to_pylist() for name, array in new.items()}
        if rows is None:
            return lists
        return self._columns_at(others, rows) | lists


class _NumpyDict(Container):
    """A dict of arrays, which is Ray's default. Ray uses the result alone, so the other columns are always in it."""

    def result(self, new: NewColumns, others: Sequence[Any], rows: Array | None) -> Any:
        return self._columns_at(others, rows) | {name: _as_numpy(array) for name, array in new.items()}


class _Row(Container):
    """A dict of one row's values."""

    is_one_row = True

    def _as_table(self) -> Table:
        return Table(self._batch, lambda name: [self._batch[name]])

    def result(self, new: NewColumns, others: Sequence[Any], rows: Array | None) -> Any:
        return _first_row(new)


class _Lazy(Container):
    """`Dataset.map`'s default: a dict that turns the columns of an Arrow table into lists as they are read."""

    def _as_table(self) -> Table:
        self._batch = self._batch.copy()  # Even reading a column changes it.
        return Table(self._batch, self._column)

    def _column(self, name: str) -> Column:
        """The Arrow column where that shows the same values as the dict would, since making lists is slow."""
        if is_untouched(self._batch, name):
            column = arrow_table(self._batch)[name]
            if not _needs_decoding(column.type):
                return column
        if self.is_one_row:
            return [self._batch[name]]
        return as_column(self._batch[name], name)

    def features(self, name: Any) -> Mapping[str, Any] | None:
        # A function that wraps the mapper may have added or edited the column. Its feature then no longer applies.
        original = arrow_table(self._batch)
        if name not in original.column_names:
            return None
        if not is_untouched(self._batch, name) and self._column(name) != original[name].to_pylist():
            return None
        return lazy_features(self._batch)


class _LazyRow(_Lazy):
    is_one_row = True

    def result(self, new: NewColumns, others: Sequence[Any], rows: Array | None) -> Any:
        return _first_row(new)


class _LazyBatch(_Lazy):
    def result(self, new: NewColumns, others: Sequence[Any], rows: Array | None) -> Any:
        lists = {name: LazyList(array) for name, array in new.items()}
        if rows is None:
            return LazyColumns(lists)
        columns = LazyColumns({name: self._lazy_column_at(name, rows) for name in others} | lists)
        # `map` applies its `remove_columns` to the result only if that is a lazy batch. This is wanted for the old
        # columns, but it would also remove new ids or labels that have the name of an old column.
        reuses_an_old_name = any(name in self._batch for name in [*new, "labels"])
        if reuses_an_old_name:
            return columns
        return lazy_batch_of(columns, like=self._batch)

    def _lazy_column_at(self, name: str, rows: Array) -> Any:
        """One of the batch's own columns, with one value for each new row."""
        column = self._column(name)
        return _take(column, rows) if isinstance(column, list) else LazyList(column, rows)


class _ArrowTable(Container):
    """An Arrow table. For a table or a frame, `datasets` and Ray both use the result alone.

    The features in a table's metadata are not used: an `IterableDataset` leaves the old ones there after a cast.
    """

    def result(self, new: NewColumns, others: Sequence[Any], rows: Array | None) -> Any:
        return pa.table(self._columns_at(others, rows) | new)


class _PolarsFrame(Container):
    def result(self, new: NewColumns, others: Sequence[Any], rows: Array | None) -> Any:
        polars = sys.modules["polars"]
        series = {name: polars.from_arrow(array) for name, array in new.items()}
        return polars.DataFrame(self._columns_at(others, rows) | series)


class _PandasFrame(Container):
    def result(self, new: NewColumns, others: Sequence[Any], rows: Array | None) -> Any:
        frame = self._batch if rows is None else self._batch.iloc[rows]
        frame = frame[others].reset_index(drop=True)
        return frame.assign(**{name: array.to_pandas() for name, array in new.items()})


def _needs_decoding(kind: pa.DataType) -> bool:
    """Whether `datasets` stores values of this type in another form than it shows, as it does JSON."""
    if isinstance(kind, pa.BaseExtensionType):
        return True
    return any(_needs_decoding(kind.field(index).type) for index in range(kind.num_fields))


def _take(column: Any, rows: Array | None) -> Any:
    """The values of any kind of column at `rows`, or the column itself if that is None."""
    if rows is None:
        return column
    if isinstance(column, list | tuple):
        return [column[row] for row in rows.tolist()]
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column.take(rows)
    return column[rows]


def _first_row(new: NewColumns) -> dict[str, Any]:
    """The columns' first row as Python values."""
    values = {name: array[0].as_py() for name, array in new.items()}
    return {name: EmptyRow() if value == [] else value for name, value in values.items()}


def _as_numpy(array: pa.Array) -> Any:
    """A column for Ray: an array of numbers, a list of arrays for lists, or Python lists for lists of lists.

    The numbers are copied, since a later step may edit them and Arrow's memory is read-only.
    """
    if not pa.types.is_list(array.type):
        return array.to_numpy().copy()
    if pa.types.is_list(array.type.value_type):
        return array.to_pylist()
    values = array.values.to_numpy().copy()
    return [values[start:end] for start, end in pairwise(array.offsets.to_pylist())]


def _is_list_like(value: object) -> bool:
    """Whether it is a list, an array or the like, and not a string, a dict or a scalar."""
    if not isinstance(value, Sized) or isinstance(value, str | bytes | Mapping):
        return False
    return getattr(value, "ndim", 1) > 0


def _is_one_row(batch: Mapping[Any, Any], text: str | None, task: Task | None) -> bool:
    """Tells a dict of one row's values from a dict of columns."""
    if not all(map(_is_list_like, batch.values())):
        return True
    if not isinstance(task, Chat | WordLabels):
        # A batch has a conversation, and not just a message, for each row.
        return all(map(_begins_with_a_message, (batch[name] for name in matching(list(batch), text) or batch)))
    # One row of words or messages is a list too, so look at what the list holds.
    names = matching(list(batch), text)
    if not names:
        names = list(batch)
    for name in names:
        for entry in python_values(as_column(batch[name], name)):
            if _is_a_whole_row(entry, task):
                return False
    return True


def _begins_with_a_message(values: Any) -> bool:
    first = next(iter(values), None) if isinstance(values, list | tuple | np.ndarray) else None
    return isinstance(first, Mapping) and bool(first.keys() & {"role", "from"})


def _is_a_whole_row(entry: object, task: Task) -> bool:
    """Whether it is a row's words or messages, or a missing row, as against a single word or message."""
    is_chat_as_json = isinstance(task, Chat) and isinstance(entry, str) and entry.lstrip().startswith("[")
    return is_chat_as_json or _is_list_like(entry) or is_missing(entry)


def container_of(batch: Any, text: str | None, task: Task | None) -> Container:
    """Wraps what a mapper was called with. `text` and `task` help to tell one row from a batch."""
    if is_lazy_batch(batch):
        return _LazyBatch(batch)
    if is_lazy_row(batch):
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
