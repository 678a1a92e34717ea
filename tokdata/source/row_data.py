"""What travels beside a row's tokens: its label, its numeric inputs, its kept columns and its number."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokdata.core.ragged import Array
from tokdata.source.changes import MappedFiles
from tokdata.source.labels import LabelType
from tokdata.source.table import Column

_JOINED_UP_TO = 64 << 20


class ColumnPicker:
    """A column to pick rows from. `order` gives each row's place in it."""

    def __init__(self, column: Column, order: Array | None = None) -> None:
        self._order = order
        if isinstance(column, list):
            self._chunks = [column[:]]  # Copied, as the text is.
        else:
            # Arrow would join the chunks for each `take`. A large column stays where it is.
            self._chunks = [column.combine_chunks()] if column.nbytes < _JOINED_UP_TO else column.chunks
        self._starts = np.cumsum([0, *map(len, self._chunks)])

    def __len__(self) -> int:
        return int(self._starts[-1]) if self._order is None else len(self._order)

    def take(self, rows: Array) -> list[Any]:
        rows = rows if self._order is None else self._order[rows]
        if len(self._chunks) > 1:
            numbers = self._starts.searchsorted(rows, "right") - 1
            places = zip(numbers.tolist(), (rows - self._starts[numbers]).tolist(), strict=True)
            return [self._chunks[number][place].as_py() for number, place in places]
        (column,) = self._chunks
        if isinstance(column, pa.Array):
            return list(column.take(rows).to_pylist())
        return [column[row] for row in rows.tolist()]


class ListPicker(ColumnPicker):
    """A column whose rows are the values between each two edges. Their lists are made only when they are taken."""

    def __init__(self, values: list[Any], edges: list[int]) -> None:
        self._values, self._edges = values, edges

    def __len__(self) -> int:
        return len(self._edges) - 1

    def take(self, rows: Array) -> list[Any]:
        return [self._values[self._edges[row] : self._edges[row + 1]] for row in rows.tolist()]


class RowData(NamedTuple):
    labels: Array | None
    kept: dict[str, ColumnPicker]
    numbers: Array | None = None
    """Each row's number in its source, where that is not its position."""
    fillers: Array | None = None
    """Which rows are fillers, if any is."""
    mapped_files: MappedFiles | None = None
    """The files that kept columns or stored ids still lie in when a batch is made."""
    inputs: Mapping[str, Array] | None = None
    """The columns of `inputs=`, if there are any."""

    def check_unchanged(self, rows: Array) -> None:
        if self.mapped_files is not None:
            self.mapped_files.check(rows)

    def numbers_of(self, rows: Array) -> Array:
        return rows.copy() if self.numbers is None else self.numbers.take(rows)

    def with_label_type(self, label_type: LabelType) -> "RowData":
        """With labels of the type that earlier rows have had."""
        return self if self.labels is None else self._replace(labels=label_type(self.labels))

    def kept_bytes(self) -> int:
        """About the memory that the kept columns take, from a few rows. Saved states depend on this formula."""
        samples = [(kept, np.linspace(0, len(kept) - 1, 16).astype(int)) for kept in self.kept.values() if len(kept)]
        return sum(len(kept) * (len(repr(kept.take(rows))) // len(rows) + 56) for kept, rows in samples)

    @classmethod
    def join(cls, parts: Sequence[tuple["RowData", Array]]) -> "RowData":
        """The given rows of each part, one after another."""
        for row_data, rows in parts:
            row_data.check_unchanged(rows)
        labels = [row_data.labels[rows] for row_data, rows in parts if row_data.labels is not None]
        kept = {
            name: ColumnPicker([value for row_data, rows in parts for value in row_data.kept[name].take(rows)])
            for name in parts[0][0].kept
        }
        numbers = np.concatenate([row_data.numbers_of(rows) for row_data, rows in parts])
        return cls(np.concatenate(labels) if labels else None, kept, numbers, _fillers(parts), None, _inputs(parts))


def _fillers(parts: Sequence[tuple[RowData, Array]]) -> Array | None:
    if all(data.fillers is None for data, _ in parts):
        return None
    marks = [np.zeros(len(rows), bool) if data.fillers is None else data.fillers[rows] for data, rows in parts]
    return np.concatenate(marks)


def _inputs(parts: Sequence[tuple[RowData, Array]]) -> dict[str, Array] | None:
    """Each column of `inputs=` across the parts, which all have the same columns."""
    joined = {}
    for name in parts[0][0].inputs or {}:
        values = np.concatenate([(data.inputs or {})[name][rows] for data, rows in parts])
        # Integers in one part and floats in another would make float64.
        joined[name] = values.astype(np.float32) if values.dtype.kind == "f" else values
    return joined or None
