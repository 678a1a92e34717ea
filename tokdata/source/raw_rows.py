"""A source's rows as dicts, for a function of the user's that changes each row as it is read."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tokdata.compat.datasets import class_label
from tokdata.core.messages import excerpt, number
from tokdata.core.ragged import Array
from tokdata.source.row_data import ColumnPicker
from tokdata.source.selection import Transform
from tokdata.source.table import TEXT, Column, Overlay, Table, is_a, is_missing, open_table

Row = dict[str, Any]


class DatasetWithTransform(Overlay):
    """A `datasets.Dataset` after `with_transform`. The table shows its columns before that transform."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(open_table(dataset), {})
        self.dataset = dataset

    def __reduce__(self) -> tuple[Any, ...]:
        return DatasetWithTransform, (self.dataset,)


def open_source(source: Any) -> Table:
    """Like `open_table`, but it notices a transform that the source has of its own."""
    if is_a(source, "datasets", "Dataset") and source.format["type"] == "custom":
        return DatasetWithTransform(source)
    return open_table(source)


class RawRows:
    def __init__(self, table: Table, labels: Column | None, text_columns: set[Any], *, may_be_pairs: bool) -> None:
        """`labels` are labels that were given by value. They join the rows as the column "labels".

        `text_columns` stay as they were typed, even in a CSV file where each of their cells reads as a number.
        """
        self.table, self.names, self.given_labels = table, table.names, labels
        self._labels = {} if labels is None else {"labels": ColumnPicker(labels)}
        self._dataset = table.dataset if isinstance(table, DatasetWithTransform) else None
        self._columns: dict[str, ColumnPicker] = {}
        if table.bare_rows is not None and not may_be_pairs:  # Each row is one list of words or of messages.
            self._columns = {TEXT: ColumnPicker(table.bare_rows)}
        elif self._dataset is None:
            self._columns = {name: _picker(table, name, as_typed=name in text_columns) for name in table.names}

    def __getstate__(self) -> dict[str, Any]:
        """A table in memory reads the user's own object, which a spawned worker must not get a second copy of."""
        if self._dataset is not None or self.table.is_mapped:
            return vars(self)
        table = Table(self.names, partial(_whole_column, self._columns), unnamed=self.table.unnamed)
        table.default_text = self.table.default_text
        table.features = {name: class_label(classes) for name in self.names if (classes := self.table.classes(name))}
        return vars(self) | {"table": table}

    @property
    def sizes(self) -> dict[str, int]:
        """The number of rows in each column, by words that say where it is."""
        sizes = {self.table.where(name): len(column) for name, column in self._columns.items()}
        if self._dataset is not None:
            sizes[""] = len(self._dataset)
        if self._labels:
            sizes[" of labels"] = len(self._labels["labels"])
        return sizes

    def untransformed(self, rows: Array) -> list[Row]:
        if self._dataset is not None:
            return _as_rows(self._dataset.with_format(None)[rows.tolist()], len(rows))
        return _as_rows({name: column.take(rows) for name, column in self._columns.items()}, len(rows))

    def transformed(self, rows: Array, transform: Transform | None) -> tuple[list[Row], set[str]]:
        """The rows after the source's own transform and then the user's, and the names that the user's returned."""
        if self._dataset is None or len(rows) == 0:
            dicts = self.untransformed(rows)
        else:
            dicts = _as_rows(self._dataset[rows.tolist()], len(rows))
        for name, column in self._labels.items():
            for row, value in zip(dicts, column.take(rows), strict=True):
                row[name] = value
        returned: set[str] = set()
        if transform is not None:
            for row, row_number in zip(dicts, rows.tolist(), strict=True):
                changes = _call(transform, row, row_number)
                returned.update(changes)
                row.update(changes)
        return dicts, returned

    def classes(self, name: Any) -> list[str] | None:
        """The class names that the source declares for a column."""
        return self.table.classes(name) if name in self.names else None

    def is_unchanged(self, name: Any, rows: Array, values: Column) -> bool:
        """Whether the source has these very values in a column."""
        if name not in self.names:
            return False
        if self._dataset is None:
            originals = self._columns[name].take(rows)
        else:
            originals = self._dataset.with_format(None, columns=[name])[rows.tolist()][name]
        return list(map(_comparable, values)) == list(map(_comparable, originals))


def _whole_column(columns: Mapping[str, ColumnPicker], name: Any) -> Column:
    return columns[name].take(np.arange(len(columns[name])))


def _comparable(value: Any) -> Any:
    """Arrays and tensors as lists, and NaN, which is not equal to itself, as None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if is_missing(value) else value


def _picker(table: Table, name: Any, *, as_typed: bool) -> ColumnPicker:
    is_parsed = table.order is None and not as_typed
    return ColumnPicker(table.values(name) if is_parsed else table.stored(name), table.order)


def _as_rows(columns: Mapping[str, Any], count: int) -> list[Row]:
    for name, values in columns.items():
        if len(values) != count:
            raise ValueError(
                f"The dataset's own transform gave {len(values)} values of {excerpt(name)} for {count} rows. It must "
                "give one for each row."
            )
    return [{name: values[place] for name, values in columns.items()} for place in range(count)]


def _call(transform: Transform, row: Row, row_number: int) -> Mapping[str, Any]:
    try:
        changes = transform(_own_copy(row))
    except Exception as error:
        error.add_note(f"transform= raised this for row {number(row_number)}.")
        raise
    if not isinstance(changes, Mapping):
        raise TypeError(
            f"transform= returned {excerpt(changes)} for row {number(row_number)}. It must return a dict of the "
            "columns to add or replace."
        )
    return changes


def _own_copy(value: Any) -> Any:
    """A transform that edits a list of messages in place must not edit the source, or each epoch would add to it."""
    if type(value) is dict:
        return {key: inner if type(inner) is str else _own_copy(inner) for key, inner in value.items()}
    if type(value) is list:
        return [inner if type(inner) in (str, int) else _own_copy(inner) for inner in value]
    return value.copy() if isinstance(value, np.ndarray) else value
