"""Arrow arrays as Python lists that `datasets` can store without a Python object for each token.

`Dataset.map` insists that a function returns lists or the like. Making those lists and reading them back takes several
times as long as tokenizing. So the lists are made only if somebody reads them, and `datasets` takes the array.
"""

import pickle
from collections import UserList
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa

from tokdata.compat.datasets import stored_unread_class
from tokdata.core.ragged import Array


class LazyList(UserList[Any]):
    """A list of an array's values, or of those at `rows`, whose Python objects are made only when they are read.

    `datasets` takes it for an Arrow column, through `__class__`, `type` and `chunks`. It does not inherit from `list`:
    code in C reads the storage of a real list directly, and would find that empty.
    """

    def __init__(self, array: pa.Array | pa.ChunkedArray, rows: Array | None = None) -> None:
        self._source = array
        self._rows = rows

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return stored_unread_class()

    @cached_property
    def _array(self) -> pa.Array | pa.ChunkedArray:
        """The values in Arrow.

        They are picked only now, since `map` may remove the column, and a long text repeated for each window is large.
        """
        return self._source if self._rows is None else self._source.take(self._rows)

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        """The real list, on which every method of `UserList` works."""
        return list(self._array.to_pylist())

    @property
    def _is_made(self) -> bool:
        """Whether the real list exists yet."""
        return "data" in vars(self)

    def __len__(self) -> int:
        return len(self.data if self._is_made else self._array)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data)

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array | pa.ChunkedArray:
        """What `pyarrow.array` gives for this list: the original array, unless the list was edited."""
        is_edited = self._is_made and not _same(self.data, self._array.to_pylist())
        if is_edited or type not in (None, self._array.type):
            return pa.array(self.data, type)
        return self._array

    @property
    def chunks(self) -> list[pa.Array]:
        array = self.__arrow_array__()
        return list(array.chunks) if isinstance(array, pa.ChunkedArray) else [array]

    # `UserList` would make the results of these with `self.__class__`. Here they are real lists.

    def __getitem__(self, index: Any) -> Any:
        return self.data[index]

    def __add__(self, other: Iterable[Any]) -> Any:
        return [*self.data, *other]

    def __radd__(self, other: Iterable[Any]) -> Any:
        return [*other, *self.data]

    def __mul__(self, times: SupportsIndex) -> Any:
        return self.data * times

    def copy(self) -> Any:
        return self.data.copy()

    __rmul__, __copy__ = __mul__, copy

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    @property
    def type(self) -> pa.DataType:
        return self.__arrow_array__().type


def _same(first: list[Any], second: list[Any]) -> bool:
    """Whether two lists hold the same values. Unlike `==`, this finds NaN equal to itself, and tells 1 from 1.0."""
    return pickle.dumps(first) == pickle.dumps(second)


class LazyColumns(dict[str, Any]):
    """A dict of `LazyList`s, in which `columns[name]` gives a real list, for a user's code that expects one.

    `datasets` merges the whole dict into its batch, which does not call `__getitem__`, so no real list is made.
    """

    def __getitem__(self, name: str) -> Any:
        column = super().__getitem__(name)
        return column.data if isinstance(column, LazyList) else column


class EmptyRow(list[int]):
    """A row with no tokens. `datasets` fixes a column's type by its first rows, and `[]` would not tell it one."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if len(self) > 0:  # Somebody has appended to it.
            return np.array(list(self), dtype)
        return np.empty(0, np.int32 if dtype is None else dtype)
