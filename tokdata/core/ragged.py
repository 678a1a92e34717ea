"""How rows travel between stages: all their values in one flat array, and each row's (start, end) in it.

Those pairs are called bounds. They form an array of shape (rows, 2).
"""

import mmap
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokdata.core.planes import IDS, IMPLIED_VALUES, OFFSETS

Array = NDArray[Any]

_STRINGS_AT_ONCE = 128


def bounds_of(lengths: Array) -> Array:
    """The (start, end) of rows that lie back to back."""
    bounds = np.empty((len(lengths), 2), np.int64)
    bounds[:, 1] = lengths.cumsum()
    bounds[:, 0] = bounds[:, 1] - lengths
    return bounds


def lengths_of(bounds: Array) -> Array:
    lengths: Array = bounds[:, 1] - bounds[:, 0]
    return lengths


def positions_in(bounds: Array) -> Array:
    """Every position within the bounds, row after row."""
    lengths = lengths_of(bounds)
    positions: Array = np.arange(lengths.sum()) + np.repeat(bounds[:, 0] - (lengths.cumsum() - lengths), lengths)
    return positions


def with_room(pool: Array, used: int, more: int) -> Array:
    """`pool`, or a larger copy if `more` elements do not fit after the first `used`."""
    if used + more <= len(pool):
        return pool
    grown = np.empty(2 * used + more, pool.dtype)
    grown[:used] = pool[:used]
    return grown


def zeroed_pages(count: int, dtype: np.dtype[Any]) -> Array:
    """An array of zeros in which only the pages that are written take memory.

    numpy would ask for huge pages, which virtual machines are slow to give.
    """
    return np.frombuffer(mmap.mmap(-1, count * dtype.itemsize, access=mmap.ACCESS_COPY), dtype)


class _Span:
    """The memory behind an array that `spanning` has made."""

    def __init__(self, address: int, count: int, dtype: np.dtype[Any], owner: object) -> None:
        is_read_only = True
        self.__array_interface__ = {"data": (address, is_read_only), "shape": (count,), "typestr": dtype.str}
        self._owner = owner


def spanning(address: int, count: int, dtype: np.dtype[Any], owner: object) -> Array:
    """One array over rows that lie apart in memory, so that they need not be copied. It keeps `owner` alive.

    What lies between the rows may belong to anything, or be unreadable. So the array is read only within their bounds.
    """
    return np.asarray(_Span(address, count, dtype, owner))


def offsets_as_int64(pairs: Array) -> Array:
    """Each (start, end) as one number, so that offsets travel as ids do."""
    return np.ascontiguousarray(pairs, np.int32).reshape(-1).view(np.int64)


def offsets_as_pairs(numbers: Array) -> Array:
    return numbers[..., None].view(np.int32)


class Texts(NamedTuple):
    """Rows of valid UTF-8: row `i` is `data[bounds[i, 0]:bounds[i, 1]]`."""

    data: Array
    bounds: Array

    @classmethod
    def of_bytes(cls, rows: Sequence[bytes]) -> "Texts":
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(np.frombuffer(b"".join(rows), np.uint8), bounds_of(lengths))

    @classmethod
    def of(cls, strings: Sequence[str]) -> "Texts":
        if len(strings) <= _STRINGS_AT_ONCE:
            return cls.of_bytes(list(map(str.encode, strings)))
        # Encoded all at once, a large corpus would be in memory three times.
        data, lengths = bytearray(), list[int]()
        for start in range(0, len(strings), _STRINGS_AT_ONCE):
            rows = list(map(str.encode, strings[start : start + _STRINGS_AT_ONCE]))
            data += b"".join(rows)
            lengths += map(len, rows)
        return cls(np.frombuffer(memoryview(data).toreadonly(), np.uint8), bounds_of(np.array(lengths, np.int64)))

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.data.base, _Span):  # Only the rows themselves may be read.
            return Texts.of, (self.strings(),)
        return Texts, tuple(self)

    def take(self, rows: Array) -> "Texts":
        return Texts(self.data, self.bounds.take(rows, axis=0))

    def sizes(self, rows: Array) -> Array:
        """The bytes in each of some rows."""
        return lengths_of(self.bounds.take(rows, axis=0))

    def strings(self) -> list[str]:
        data = self.data.data
        return [str(data[start:end], "utf-8") for start, end in self.bounds.tolist()]

    def string(self, row: int) -> str:
        return Texts(self.data, self.bounds[row : row + 1]).strings()[0]


class Tokens(NamedTuple):
    """The ids of many rows. Choosing, cutting or windowing rows changes only their `bounds`.

    >>> Tokens.of([[5, 6], [7]]).to_lists()
    [[5, 6], [7]]
    """

    ids: Array
    bounds: Array
    vanished: Array | None = None
    """For each row, whether the model dropped characters. None where no row is affected."""
    offsets: Array | None = None
    """Shape (ids, 4), in code points. Columns 0-1 are the token's (start, end). Columns 2-3 are used in their place
    when the token opens a window, where `tokenizers` trims a leading space differently."""
    labels: Array | None = None
    """A label for each id. It lies at the same position as its id, and so follows it through every cut."""

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]], labels: Sequence[Sequence[int]] | None = None) -> "Tokens":
        """From a list of ids for each row, and perhaps an equally long list of labels."""
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        tokens = cls(np.fromiter(chain.from_iterable(rows), np.int32, lengths.sum()), bounds_of(lengths))
        if labels is None:
            return tokens
        if list(map(len, labels)) != lengths.tolist():
            raise ValueError("Tokens.of needs one label for each id. Give -100 to the ids that are not scored.")
        return tokens._replace(labels=cls.of(labels).ids)

    def to_lists(self) -> list[list[int]]:
        return [self.ids[start:end].tolist() for start, end in self.bounds.tolist()]

    def scored(self) -> "Tokens":
        """The same tokens, each with its own id as its label."""
        return self._replace(labels=self.ids)

    @classmethod
    def one_each(cls, values: Array) -> "Tokens":
        """Rows of one value each."""
        return cls(values, np.arange(len(values))[:, None] + [0, 1])

    def take(self, rows: Array) -> "Tokens":
        ids, bounds, vanished, offsets, labels = self
        return Tokens(ids, bounds.take(rows, 0), None if vanished is None else vanished.take(rows), offsets, labels)

    def within(self, bounds: Array) -> "Tokens":
        """Other stretches of the same ids."""
        return Tokens(self.ids, bounds, None, self.offsets, self.labels)

    def narrowed(self) -> "Tokens":
        """With the ids in a smaller integer type, if one holds them."""
        if self.ids.itemsize <= 2:
            return self
        if self.ids.min(initial=0) < 0 or (largest := self.ids.max(initial=0)) >= 2**16:
            return self
        return self._replace(ids=self.ids.astype(np.int8 if largest < 2**7 else np.uint16))

    def cut_to(self, lengths: Array, from_left: bool) -> "Tokens":
        starts = self.bounds[:, 1] - lengths if from_left else self.bounds[:, 0]
        return self.within(np.stack([starts, starts + lengths], axis=1))


class Segments(NamedTuple):
    """Rows before their template: the tokens of each one's text, and of its second text if they are pairs."""

    first: Tokens
    second: Tokens | None
    rows: Array
    """The source row that each came from. The windows of one row have the same number."""

    def take(self, items: Array) -> "Segments":
        first, second, rows = self
        return Segments(first.take(items), None if second is None else second.take(items), rows.take(items))


class Templated(NamedTuple):
    """Rows that have their template, and lack only padding."""

    planes: dict[str, Tokens]
    """By the tensor's name. The attention mask and the positions are implied unless they are here.

    Where a task has several outputs, the first one's planes go by the plain names, such as "input_ids", and those of
    the others by the names that they have in a batch.
    """
    rows: Array

    @classmethod
    def join(cls, parts: Sequence["Templated"]) -> "Templated":
        """Parts whose rows lie back to back, as one. Its rows are numbered from 0."""
        if any(part.planes.keys() != parts[0].planes.keys() for part in parts):
            stored = [name for name in IMPLIED_VALUES if any(name in part.planes for part in parts)]
            parts = [part._with_implied(stored) for part in parts]
        planes = parts[0].planes
        if any(part.planes.keys() != planes.keys() for part in parts):
            names = " and ".join(sorted({str(list(part.planes)) for part in parts}))
            raise ValueError(f"Every row must have the same inputs, but some have {names}.")
        if len(parts) > 1:
            planes = {name: _back_to_back([part.planes[name] for part in parts]) for name in planes}
        return cls(planes, np.arange(sum(len(part.rows) for part in parts)))

    def _with_implied(self, names: Sequence[str]) -> "Templated":
        ids, bounds, *_ = self.planes[IDS]
        implied = {name: Tokens(np.full(len(ids), IMPLIED_VALUES[name], np.int8), bounds) for name in names}
        return Templated(implied | self.planes, self.rows)

    def narrowed(self) -> "Templated":
        """In as little memory as will hold them."""
        planes = {name: plane if name.endswith(OFFSETS) else plane.narrowed() for name, plane in self.planes.items()}
        return Templated(planes, self.rows)

    @property
    def nbytes(self) -> int:
        return sum(plane.ids.nbytes for plane in self.planes.values())

    def take(self, items: Array) -> "Templated":
        return Templated({name: plane.take(items) for name, plane in self.planes.items()}, self.rows.take(items))


Sequences = Segments | Templated
"""Truncated rows in either form. `Segments` get their template and their padding in one step, which is faster."""


def _back_to_back(parts: Sequence[Tokens]) -> Tokens:
    lengths = np.concatenate([lengths_of(part.bounds) for part in parts])
    return Tokens(np.concatenate([part.ids for part in parts]), bounds_of(lengths))
