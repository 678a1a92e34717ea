"""Columns with a list of records in each row, such as spans. `datasets` turns such a list into a dict of lists."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.messages import excerpt, listing, number
from tokdata.core.ragged import Array, bounds_of, lengths_of
from tokdata.source.lists import missing_in, read_lists
from tokdata.source.values import Column, is_list_type, is_missing, python_values


class Records(NamedTuple):
    fields: list[Column]
    """For each key that was asked for, its values in all the rows' records."""
    bounds: Array
    """Each row's first record, and the one past its last."""
    missing: Array
    """For each row, whether it has no value at all, as against an empty list."""


def record_keys(column: Column) -> set[str]:
    """The keys that any of a column's records has. There are none if it holds no records."""
    if not isinstance(column, list):
        kind = column.type.value_type if is_list_type(column.type) else column.type
        return {field.name for field in kind} if pa.types.is_struct(kind) else set()
    keys: set[str] = set()
    for row in column:
        first = row[0] if isinstance(row, list | tuple | np.ndarray) and len(row) else row
        if isinstance(first, Mapping):
            keys.update(first)
    return keys


def read_records(column: Column, keys: Sequence[str], where: str) -> Records:
    """Reads either form. `where` (see `Table.where`) is for the error about a row that is neither."""
    if not isinstance(column, list) and record_keys(column).issuperset(keys):
        if is_list_type(column.type):
            records, bounds, missing = read_lists(column, where, "dicts")
            return Records([pc.struct_field(records, key) for key in keys], bounds, missing)
        lists = [pc.struct_field(column, key) for key in keys]
    else:
        rows = [_as_lists(row, keys, position, where) for position, row in enumerate(python_values(column))]
        lists = [[row[place] for row in rows] for place in range(len(keys))]

    fields = [read_lists(own, where, f"values under {key!r}") for own, key in zip(lists, keys, strict=True)]
    counts = np.array([lengths_of(bounds) for _, bounds, _ in fields])
    is_unequal = (counts != counts[0]).any(axis=0)
    if is_unequal.any():
        row = is_unequal.argmax()
        raise ValueError(
            f"Row {number(row)}{where} has {listing(counts[:, row].tolist())} values under {listing(keys)}. Give each "
            "key equally many."
        )
    return Records([values for values, _, _ in fields], bounds_of(counts[0]), missing_in(lists[0]))


def _as_lists(row: Any, keys: Sequence[str], position: int, where: str) -> list[Any]:
    """One row's values under each key."""
    try:
        if type(row) is not list and is_missing(row):
            return [None] * len(keys)
        if type(row) is not list and isinstance(row, Mapping):
            return [row[key] for key in keys]
        return [[record[key] for record in row] for key in keys]
    except (KeyError, TypeError, IndexError):
        raise ValueError(
            f"Row {number(position)}{where} is {excerpt(row)}. It must be a list of dicts with {listing(keys)}, or a "
            "dict with a list under each of those. A transform= can reshape it."
        ) from None
