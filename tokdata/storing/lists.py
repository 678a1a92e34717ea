"""Arrow arrays as Python lists that `datasets` can store without a Python object for each token.

`Dataset.map` insists that a function returns lists, and then calls `pyarrow.array` on each. Making those lists and
reading them back takes several times as long as tokenizing. So the lists are made only if somebody reads them. If
`datasets` came to read them itself, `map` would be slower but still right.
"""

import pickle
from collections import UserList
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.core.ragged import Array


class LazyList(UserList[Any]):
    """A list of an array's values, or of those at `rows`.

    It claims to be a `list` but does not inherit from it. Code in C reads the storage of a real list directly, and
    would find that empty.
    """

    def __init__(self, array: pa.Array | pa.ChunkedArray, rows: Array | None = None) -> None:
        self._source, self._rows = array, rows

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @cached_property
    def _array(self) -> pa.Array | pa.ChunkedArray:
        """Put off, since `map` may remove this column, and a long text repeated for each window is large."""
        return self._source if self._rows is None else self._source.take(self._rows)

    @cached_property
    def _first(self) -> list[Any]:
        """The first value, if there is one. `datasets` looks at it to learn the column's type."""
        return list(self._array[:1].to_pylist())

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        """The real list, on which every method of `UserList` works."""
        return [*self._first, *self._array[1:].to_pylist()]

    @property
    def _is_made(self) -> bool:
        return "data" in vars(self)

    def __len__(self) -> int:
        return len(self.data if self._is_made else self._array)

    def __iter__(self) -> Iterator[Any]:
        if self._is_made:
            yield from self.data
        elif self._first:
            yield self._first[0]
            yield from islice(self.data, 1, None)

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array | pa.ChunkedArray:
        """What `pyarrow.array` gives for this list: the original array, unless the list was edited."""
        if self._is_made:
            is_unchanged = _same(self.data, self._array.to_pylist())
        else:
            is_unchanged = _same(self._first, self._array[:1].to_pylist())
        if is_unchanged and type is None:
            return self._array
        return pa.array(self.data, type)

    def __copy__(self) -> list[Any]:  # type: ignore[override]
        return self.data.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)


def _same(first: list[Any], second: list[Any]) -> bool:
    """Unlike `==`, this finds NaN equal to itself, and tells 1 from 1.0."""
    return pickle.dumps(first) == pickle.dumps(second)


class LazyColumns(dict[str, Any]):
    """Whoever asks for a column by name gets the real list. `datasets` takes them all at once, and so makes none."""

    def __getitem__(self, name: str) -> Any:
        column = super().__getitem__(name)
        return column.data if isinstance(column, LazyList) else column


class EmptyRow(list[int]):
    """A row with no tokens. `datasets` fixes a column's type by its first rows, and `[]` would not tell it one."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(list(self), dtype) if self else np.empty(0, dtype or np.int32)
