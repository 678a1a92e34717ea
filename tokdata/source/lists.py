"""Columns with a list in each row: words, tags or messages."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tokdata.core.messages import excerpt, number
from tokdata.core.ragged import Array, bounds_of
from tokdata.source.base_table import TEXT, Table
from tokdata.source.list_texts import with_lists_parsed
from tokdata.source.values import Column, is_list_type, is_missing, python_values


def list_name(table: Table, wanted: str | None, usual: tuple[str, ...], taken: Any = None) -> Any:
    """The name of the column of words or messages.

    It is `wanted`, which the user passed as `text=`. Without that, it is the only column besides `taken`, or else the
    first of the `usual` names that the table has.
    """
    if table.bare_rows is not None:
        return TEXT
    if wanted is None:
        free = [name for name in table.names if name != taken]
        candidates = free if len(free) == 1 else [name for name in usual if table.matches(name)]
        if not candidates:
            raise ValueError(f"Name the column to tokenize with text=. {table.describe()}")
        wanted = candidates[0]
    name = table.find(wanted, "text")
    table.require(name)
    return name


def in_place(table: Table, name: Any) -> Column:
    """A column's values without a copy. If the table has an `order`, the caller must still apply it."""
    if table.bare_rows is not None:
        return table.bare_rows
    if table.order is None:
        return table.values(name)
    return table.stored(name)


def missing_in(column: Column) -> Array:
    """For each row, whether its value is missing."""
    if isinstance(column, list):
        return np.fromiter(map(is_missing, column), np.bool_, len(column))
    missing: Array = column.is_null().to_numpy()
    return missing


def read_lists(column: Column, where: str, what: str) -> tuple[Column, Array, Array]:
    """All the rows' entries as one column, each row's bounds in it, and for each row whether it is missing.

    `where` (see `Table.where`) and `what` (such as "tags") are for the error about a row that is not a list.
    """
    column = with_lists_parsed(column)
    missing = missing_in(column)
    if not isinstance(column, list) and is_list_type(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        return pc.list_flatten(column), bounds_of(lengths), missing

    rows: list[Any] = [[] if gap else row for row, gap in zip(python_values(column), missing.tolist(), strict=True)]
    for position, row in enumerate(rows):
        if isinstance(row, str | bytes | Mapping) or not hasattr(row, "__len__"):
            raise TypeError(
                f"Row {number(position)}{where} is {excerpt(row)}, not a list of {what}. Make every row a list."
            )
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return list(chain.from_iterable(rows)), bounds_of(lengths), missing
