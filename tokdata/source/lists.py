"""Columns with a list in each row: words, tags or messages."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tokdata.core.messages import excerpt, number
from tokdata.core.ragged import Array, bounds_of
from tokdata.source.table import TEXT, Column, Table, is_list_type, is_missing, python_values


def list_name(table: Table, wanted: str | None, usual: tuple[str, ...], taken: Any = None) -> Any:
    """The column that `text=` names, or else a usual one or the only one."""
    if table.bare_rows is not None:
        return TEXT
    free = [name for name in table.names if name != taken]
    if wanted is None:
        wanted = free[0] if len(free) == 1 else next(filter(table.matches, usual), None)
    if wanted is None:
        raise ValueError(f"Name the column to tokenize with text=. {table.describe()}")
    name = table.find(wanted, "text")
    table.require(name)
    return name


def in_place(table: Table, name: Any) -> Column:
    """A column's values without a copy, and so not yet in `table.order`."""
    if table.bare_rows is not None:
        return table.bare_rows
    return table.values(name) if table.order is None else table.stored(name)


def missing_in(column: Column) -> Array:
    if isinstance(column, list):
        return np.fromiter(map(is_missing, column), np.bool_, len(column))
    missing: Array = column.is_null().to_numpy()
    return missing


def read_lists(column: Column, where: str, what: str) -> tuple[Column, Array, Array]:
    """All the rows' entries as one column, each row's bounds in it, and which rows are missing."""
    missing = missing_in(column)
    if not isinstance(column, list) and is_list_type(column.type):
        return pc.list_flatten(column), bounds_of(pc.list_value_length(column).fill_null(0).to_numpy()), missing
    rows: list[Any] = [[] if gap else row for row, gap in zip(python_values(column), missing.tolist(), strict=True)]
    for place, row in enumerate(rows):
        if isinstance(row, str | bytes | Mapping) or not hasattr(row, "__len__"):
            raise TypeError(f"Row {number(place)}{where} is {excerpt(row)}, not a list of {what}.")
    return list(chain.from_iterable(rows)), bounds_of(np.fromiter(map(len, rows), np.int64, len(rows))), missing
