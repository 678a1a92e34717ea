"""Numbers the different values of a column, for `stratify=` and `groups=`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.core.messages import excerpt
from tokdata.core.ragged import Array
from tokdata.source.values import Column, is_missing, plain_value, python_values


def numbered_values(column: Column) -> Array:
    """For each row, a number that is the same for equal values. All missing values count as one."""
    numbers: dict[Hashable, int] = {}
    try:
        keys = (value if type(value) is str else _key(value) for value in python_values(column))
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    except TypeError as error:
        raise TypeError(f"A split's classes and groups must be numbers, strings or lists: {excerpt(error)}.") from None


def _key(value: Any) -> Any:
    value = plain_value(value)
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    return None if is_missing(value) else value


def as_numbers(column: Column) -> Array | None:
    """The column as floats, or as a matrix of them, with NaN for a gap. None if it holds anything else."""
    try:
        array = pa.array(column, from_pandas=True) if isinstance(column, list) else column.combine_chunks()
        if pa.types.is_floating(array.type):
            return np.asarray(array.to_numpy(zero_copy_only=False))
        if pa.types.is_nested(array.type) and not pa.types.is_string(array.type.field(0).type):
            return np.array(array.to_pylist(), np.float64)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return None
    return None


def numbered_rows(matrix: Array) -> Array:
    """A number for each different row of a matrix of labels. Rows that share the rarest labels get near numbers."""
    matrix = np.nan_to_num(matrix.reshape(len(matrix), -1), nan=-1)
    rarest_first = np.argsort((matrix > 0).sum(axis=0), kind="stable")
    return np.unique(matrix[:, rarest_first], axis=0, return_inverse=True)[1].reshape(-1)
