"""What the steps of the fast path hand to each other: text, cut into pieces."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tokdata.compat.vectors import WIDTH, load_vector, store_vector
from tokdata.core.jit import copy, inlined, kernel, load_word, signed
from tokdata.core.ragged import Array, Texts

ROW_END, TOKEN = -1, -2
"""In place of a piece's start: a row ends here, or this is an added token with the piece's end as its id."""
SLACK = WIDTH
"""Spare bytes after the text, so that kernels can read and write whole vectors at its end."""
PAGE_BITS = 8
"""Code points are grouped in pages of 256, so that facts about rare ones are learned only when needed."""
_MEMORY_PAGE = 4096
"""The smallest size that any system gives to a page of memory."""
_NO_PAGES: frozenset[int] = frozenset()


class NoFastPath(Exception):
    """Something is not on the allow-list, so whole rows go to the library. The message says what."""


class Pieces(NamedTuple):
    """The text of several rows, and the pieces that it has been cut into so far."""

    data: Array
    """UTF-8, followed by `SLACK` bytes of anything."""
    spans: Array
    """Shape (entries, 2), int32. An entry is a piece's (start, end), never empty, or (TOKEN, id) or (ROW_END, 0)."""
    rare_pages: frozenset[int]
    """The pages of code points above U+FFFF that occur in `data`."""

    @classmethod
    def of(cls, data: Array, size: int, spans: Array) -> "Pieces":
        """Pieces of newly written text, which fills the first `size` bytes of `data`."""
        data = data[: size + SLACK]
        # A character above U+FFFF starts with a byte from 0xF0 up, and its first three bytes give its page.
        if _largest(data, size) < 0xF0:
            return cls(data, spans, _NO_PAGES)
        leads = np.flatnonzero(data[:size] >= 0xF0)
        first, second, third = (data[leads + step].astype(np.int64) for step in range(3))
        pages = ((first & 0x07) << 18 | (second & 0x3F) << 12 | (third & 0x3F) << 6) >> PAGE_BITS
        return cls(data, spans, frozenset(np.unique(pages).tolist()))

    def room_for_spans(self) -> Array:
        """An empty array with room for one piece for each byte. Only the part that is written takes memory."""
        return np.empty((len(self.data) + len(self.spans), 2), np.int32)

    def cut_into(self, spans: Array) -> "Pieces":
        """The same text, with other pieces."""
        return Pieces(self.data, spans, self.rare_pages)


Step = Callable[[Pieces], Pieces]


def room_for_text(size: int) -> Array:
    """An empty array for `size` bytes and the slack after them."""
    if size + SLACK >= 2**31:
        raise NoFastPath("a row is too long")
    return np.empty(size + SLACK, np.uint8)


@inlined
def span_at(spans: Array, index: int) -> tuple[int, int]:
    """Both numbers of `spans[index]`, read in one load. The array must be int32."""
    both = signed(load_word(spans, 2 * signed(index)))
    return both << 32 >> 32, both >> 32


@inlined
def put(spans: Array, count: int, start: int, end: int) -> int:
    """Write a span at index `count`, and return the next index."""
    spans[count, 0] = start
    spans[count, 1] = end
    return count + 1


@kernel
def _largest(data: Array, size: int) -> int:
    """The largest of the first `size` bytes."""
    largest = np.uint8(0)
    for at in range(size):
        largest = max(largest, data[at])
    return int(largest)


@kernel
def byte_count(bounds: Array) -> int:
    """The total size of the rows that `bounds` marks."""
    total = 0
    for row in range(len(bounds)):
        total += bounds[row, 1] - bounds[row, 0]
    return total


@kernel
def longest_span(bounds: Array) -> int:
    """The size of the longest row that `bounds` marks."""
    longest = 0
    for row in range(len(bounds)):
        longest = max(longest, bounds[row, 1] - bounds[row, 0])
    return longest


@kernel
def _gather(source: Array, bounds: Array, data: Array, spans: Array) -> int:
    """Copy the rows to `data`, write a piece and a ROW_END for each to `spans`, and return the number of spans."""
    count = at = 0
    for row in range(len(bounds)):
        start, size = bounds[row, 0], bounds[row, 1] - bounds[row, 0]
        # Whole vectors reach past the row's end, and the page of memory after that one may be unreadable.
        page_offset = (signed(source.ctypes.data) + start + size - 1) % _MEMORY_PAGE
        if start + size + WIDTH <= len(source) and page_offset + WIDTH <= _MEMORY_PAGE:
            for step in range(0, size, WIDTH):
                store_vector(data, at + step, load_vector(source, start + step))
        else:
            copy(source, start, size, data, at)
        end = at + size
        if end > at:
            count = put(spans, count, at, end)
        count = put(spans, count, ROW_END, 0)
        at = end
    return count


def gather(texts: Texts) -> Pieces:
    """The input of the first step: a copy of the rows, back to back, each as one piece."""
    size = byte_count(texts.bounds)
    data = room_for_text(size)
    spans = np.empty((2 * len(texts.bounds), 2), np.int32)
    count = _gather(texts.data, texts.bounds, data, spans)
    return Pieces.of(data, size, spans[:count])
