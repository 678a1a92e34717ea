"""A column's values in their two forms, a Python list or an Arrow array, and conversions to and between them."""

import sys
from collections import UserList
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.compat.optional import is_a

Column = Any
"""A list of Python values, or a `pyarrow.ChunkedArray`."""
_NOT_COLUMNS = (str, bytes, Mapping, set, frozenset, pa.Table, pa.RecordBatch)
"""These can be iterated over, but do not give one value for each row, in order."""


def is_data_frame(value: object) -> bool:
    return is_a(value, "pandas", "DataFrame") or is_a(value, "polars", "DataFrame")


def as_column(values: Any, what: str) -> Column:
    """A user's sequence, array, series or tensor as a `Column`. `what` names it in the error for anything else."""
    if isinstance(values, UserList):  # First, since a mapper's lazy column also passes for an Arrow one.
        return list(values)
    if isinstance(values, list | pa.ChunkedArray):
        return values
    if isinstance(values, pa.Array):
        return pa.chunked_array([values])
    if is_a(values, "pandas", "Series") and values.dtype != object:
        return as_column(pa.array(values, from_pandas=True), what)
    if is_a(values, "polars", "Series"):
        return as_column(values.to_arrow(), what)
    if is_data_frame(values):
        return values.to_numpy().tolist()
    if isinstance(values, np.ndarray) or is_a(values, "torch", "Tensor"):
        return values.tolist()
    if isinstance(values, _NOT_COLUMNS) or not isinstance(values, Iterable):
        raise TypeError(f"{what} must be a sequence with a value for each row; got {type(values).__name__}.")
    return list(values)


def python_values(column: Column) -> list[Any]:
    """The column as a list. One that is a list already is not copied."""
    if isinstance(column, list):
        return column
    return list(column.to_pylist())


def plain_value(value: Any) -> Any:
    """A numpy or torch value as a Python number or list. Any other value is returned as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def is_missing(value: object) -> bool:
    """Whether a value is None, NaN or `pandas.NA`."""
    if isinstance(value, float | np.floating):
        return bool(value != value)  # Only NaN differs from itself.
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None)


def null_column(count: int, kind: pa.DataType | None = None) -> pa.ChunkedArray:
    """A column in which all `count` values are missing."""
    return pa.chunked_array([pa.nulls(count, kind)])


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A categorical column with each code replaced by its value. Any other column is returned as it is."""
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    return column


def with_wide_offsets(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The same values, in a type that can hold more than 2 GB in one array. The values themselves are not copied."""
    return column.cast(_wide_type(column.type))


def _wide_type(kind: pa.DataType) -> pa.DataType:
    """The type with 64-bit offsets in place of 32-bit ones, at every depth."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_wide_type(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_wide_type(kind.value_type))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_wide_type(kind.value_type), kind.list_size)
    if pa.types.is_binary(kind):
        return pa.large_binary()
    if pa.types.is_string(kind):
        return pa.large_string()
    return kind


def is_string_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_list_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))
