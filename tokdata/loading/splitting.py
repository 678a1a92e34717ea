"""What `select` and `split` make of their arguments."""

from typing import Any

import numpy as np

from tokdata.core.messages import excerpt
from tokdata.core.ragged import Array
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.transforming import transformed_values
from tokdata.planning.splits import strata_of_numbers
from tokdata.source.base_table import Table, matching
from tokdata.source.categories import as_numbers, numbered_rows, numbered_values
from tokdata.source.columns import Columns
from tokdata.source.fingerprint import data_fingerprint
from tokdata.source.row_data import ColumnPicker
from tokdata.source.values import Column, as_column


class SourceColumns:
    """The way back to the columns that a dataset has not selected."""

    def __init__(self, table: Table, columns: Columns) -> None:
        self._table = table if len(table.names) > 1 or table.is_mapped else None
        self.row_count = columns.row_count

    def __getstate__(self) -> dict[str, Any]:
        """A table that is mapped pickles as its paths. Any other would be copied whole into every worker."""
        return vars(self) | {"_table": self._table if self._table and self._table.is_mapped else None}

    def values(self, pipeline: Pipeline, columns: Columns, wanted: str, argument: str, rows: Array) -> Column:
        if columns.raw is not None:
            return transformed_values(columns, wanted, argument, rows)
        columns.check_unchanged(rows)
        if kept := matching(list(columns.row_data.kept), wanted):
            return columns.row_data.kept[kept[0]].take(rows)
        if matching([columns.selection.text], wanted) and "text" in columns.texts and columns.task_data is None:
            return columns.texts["text"].take(rows).strings()
        table = self._table
        if table is None:
            raise ValueError(
                f"{argument}={excerpt(wanted)} names no column that this dataset has, as a copy by pickle has only "
                "those that it uses. Name the column in keep= too, or pass a value for each item."
            )
        column = table.values(table.find(wanted, argument))
        if not table.is_mapped:  # The user still has the source, and may have shuffled it since.
            now = pipeline.select(table, columns.selection, validate=False)
            if len(column) != self.row_count or data_fingerprint(now, rows) != data_fingerprint(columns, rows):
                raise ValueError(
                    f"The source has been changed since the dataset was made, so its column {excerpt(wanted)} no "
                    "longer fits the items. Make the dataset again."
                )
        return ColumnPicker(column).take(rows)


def chosen_items(indices: Any, count: int) -> Array:
    """The items that some indices, a slice or a mask stand for, in a dataset of `count` items."""
    if isinstance(indices, slice):
        return np.arange(*indices.indices(count))
    if not hasattr(indices, "__array__"):
        indices = as_column(indices, "indices")
    items = np.asarray(indices)
    if items.dtype == np.bool_ and items.ndim == 1:
        if len(items) != count:
            raise ValueError(f"A mask needs a value for each of the {count} items; got {len(items)}.")
        return np.flatnonzero(items)
    if items.ndim != 1 or (items.size and items.dtype.kind not in "iu"):
        raise TypeError(f"select takes a list of integers, a slice or a mask; got {excerpt(items.tolist())}.")
    outside = items[(items >= count) | (items < -count)]
    if len(outside):
        raise IndexError(f"Index {outside[0]} is out of range for a dataset of {count} items.")
    return items.astype(np.int64) % max(count, 1)


def strata_of(column: Column, fractions: list[float], *, has_groups: bool) -> Array:
    """Classes are kept apart as they are, and fractional numbers by their size."""
    numbers = as_numbers(column)
    if numbers is None:
        return numbered_values(column)
    if numbers.ndim == 1:
        return strata_of_numbers(numbers, fractions)
    if not has_groups:
        return numbered_rows(numbers)
    # Most rows of a matrix are too rare to be balanced as classes, so each column's high values are.
    matrix = np.ma.masked_invalid(numbers.reshape(len(numbers), -1))
    is_high: Array = (matrix > matrix.mean(axis=0)).filled(False)
    return is_high
