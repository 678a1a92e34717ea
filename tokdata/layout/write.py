"""The kernels that lay texts and constants out in rows, as a matrix or back to back."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

from tokdata.config.settings import Padding
from tokdata.config.template import SECOND
from tokdata.core.jit import copy, inlined, kernel, prefetch, unsigned
from tokdata.core.ragged import Array, Tokens
from tokdata.layout.truncate import NO_ROWS

VALUES, POSITIONS = -1, -2
"""What a slot can write besides a constant: its text's own values, or each token's position."""
_NO_PADDING = Padding(None, 1, False, 0, 0)


@kernel
def _longest(slots: Array, first: Array, second: Array, lengths: Array) -> int:
    """Fill `lengths` with each row's length under the template `slots`, and return the longest."""
    longest = 0
    for row in range(len(first)):
        length = 0
        for slot in slots:
            bounds = second if slot == SECOND else first
            length += 1 if slot >= 0 else bounds[row, 1] - bounds[row, 0]
        lengths[row] = length
        longest = max(longest, length)
    return longest


@kernel
def _place(lengths: Array, width: int, bounds: Array) -> int:
    """Fill `bounds` for rows that lie back to back, each padded to at least `width`. Return their total size."""
    at = 0
    for row in range(len(lengths)):
        bounds[row, 0], at = at, at + max(lengths[row], width)
        bounds[row, 1] = at
    return at


@inlined
def _fill(line: Array, at: int, count: int, value: int) -> None:
    """Write `value` `count` times, from `line[at]` on."""
    if value == 0 and count > 1:  # A constant zero compiles to memset, which is faster on long stretches.
        for step in range(count):
            line[unsigned(at + step)] = 0
    else:
        for step in range(count):
            line[unsigned(at + step)] = value


@inlined
def _is_constant(plane: Array) -> bool:
    """Whether every slot writes the value that the plane is padded with."""
    is_constant = plane[-1] != VALUES and plane[-1] != POSITIONS
    for value in plane:
        is_constant &= value == plane[-1]
    return bool(is_constant)


@kernel
def _write(
    slots: Array, planes: Array, first_ids: Array, first: Array, second_ids: Array, second: Array,
    lengths: Array, width: int, on_left: bool, first_position: int, out: Array,
) -> None:  # fmt: skip
    """Write every row to each line of `out`, back to back, padded to `width`.

    `planes[p]` holds what each slot writes to `out[p]`, and then that plane's pad. `first` and `second` are the bounds
    of each row's texts in `first_ids` and `second_ids`, and `lengths` has its length before padding.
    """
    # The ids come last, which gives rows that lie far apart in memory time to arrive.
    for row in range(len(first)):
        prefetch(first_ids, first[row, 0])
        prefetch(first_ids, first[row, 1])
    is_mostly_pads = 2 * lengths.sum() < out.shape[1]
    for plane in range(len(planes) - 1, -1, -1):
        line, pad, at = out[plane], planes[plane, len(slots)], 0
        is_constant = _is_constant(planes[plane])  # As the type ids of single texts are.
        if is_constant or is_mostly_pads:  # One long stretch is filled faster than many short ones.
            _fill(line, 0, len(line), pad)
        if is_constant:
            continue
        for row in range(len(first)):
            pads, pads_at = max(width - lengths[row], 0), at if on_left else at + lengths[row]
            at = start = at + pads * on_left
            for index in range(len(slots)):
                slot, value = slots[index], planes[plane, index]
                bounds = second if slot == SECOND else first
                count = 1 if slot >= 0 else bounds[row, 1] - bounds[row, 0]
                if value == VALUES and slot == SECOND:
                    copy(second_ids, bounds[row, 0], count, line, at)
                elif value == VALUES:
                    copy(first_ids, bounds[row, 0], count, line, at)
                elif value == POSITIONS:
                    for step in range(count):
                        line[unsigned(at + step)] = first_position + at - start + step
                else:
                    _fill(line, at, count, value)
                at += count
            if not is_mostly_pads:
                _fill(line, pads_at, pads, pad)
            at = max(at, pads_at + pads)


@kernel
def pad_planes(values: Array, lengths: Array, pads: Array, on_left: bool, largest_id: int, out: Array) -> bool:
    """Fill `out`, of shape (planes, rows, width), from `values`, where the rows lie back to back, plane after plane.

    Returns whether the first plane holds only ids from 0 to `largest_id`.
    """
    start = 0
    for plane in range(len(pads)):
        for row in range(len(lengths)):
            line, length = out[plane, row], lengths[row]
            pad_count = len(line) - length
            copy(values, start, length, line, pad_count if on_left else 0)
            _fill(line, 0 if on_left else length, pad_count, pads[plane])
            start += length
    is_outside = False
    for token in values[: start // len(pads)]:
        is_outside |= (token < 0) | (token > largest_id)
    return not is_outside


@kernel
def unpad(padded: Array, starts: Array, lengths: Array, out: Array) -> None:
    """Copy a stretch of each row of a matrix into `out`, back to back."""
    at = 0
    for row in range(len(padded)):
        at = copy(padded[row], starts[row], lengths[row], out, at)


class Writer:
    """Applies a template and pads, for several planes at once. A plane is one output, such as the ids or the mask.

    Each of `slots` is FIRST, SECOND, or a number from 0 up for a single token. Each of `planes` lists what each slot
    writes (VALUES, POSITIONS or a constant), and then the value to pad with. Positions count from `start`.
    """

    def __init__(
        self, slots: Sequence[int], planes: Sequence[Sequence[int]], padding: Padding = _NO_PADDING, start: int = 0
    ) -> None:
        self._slots = np.array(slots, np.int64)
        self._planes = np.array(planes, np.int64)
        self._padding = padding
        self._first_position = start

    def lengths(self, first: Tokens, second: Tokens | None) -> tuple[Array, int]:
        """Each row's length before padding, and the longest."""
        lengths = np.empty(len(first.bounds), np.int64)
        return lengths, _longest(self._slots, first.bounds, second.bounds if second else NO_ROWS, lengths)

    def padded(self, first: Tokens, second: Tokens | None = None) -> tuple[Array, int, int]:
        """An array with a line for each plane, the width of the rows in it, and the longest row's own length."""
        # This runs for every batch, so it calls the kernels itself.
        slots, padding, bounds = self._slots, self._padding, first.bounds
        second_ids, second_bounds = (first.ids, NO_ROWS) if second is None else (second.ids, second.bounds)
        lengths = np.empty(len(bounds), np.int64)
        longest = _longest(slots, bounds, second_bounds, lengths)
        width = padding.width(longest)
        out = np.empty((len(self._planes), len(bounds) * width), np.int64)
        _write(
            slots, self._planes, first.ids, bounds, second_ids, second_bounds,
            lengths, width, padding.on_left, self._first_position, out,
        )  # fmt: skip
        return out, width, longest

    def flat(
        self, first: Tokens, second: Tokens | None = None, *, width: int = 0, dtype: DTypeLike = np.int32
    ) -> list[Tokens]:
        """Each plane with its rows back to back, and padded only up to `width`."""
        lengths, _ = self.lengths(first, second)
        bounds = np.empty((len(lengths), 2), np.int64)
        size = _place(lengths, width, bounds)
        out = np.empty((len(self._planes), size), dtype)
        second_ids, second_bounds = (first.ids, NO_ROWS) if second is None else (second.ids, second.bounds)
        _write(
            self._slots, self._planes, first.ids, first.bounds, second_ids, second_bounds,
            lengths, width, self._padding.on_left, self._first_position, out,
        )  # fmt: skip
        return [Tokens(out[plane], bounds) for plane in range(len(out))]


def joined(slots: Sequence[int], first: Tokens, second: Tokens | None = None, *, dtype: DTypeLike = np.int32) -> Tokens:
    """New rows, back to back, each made of the slots: FIRST, SECOND or a constant."""
    return _joiner(*slots).flat(first, second, dtype=dtype)[0]


@lru_cache(64)
def _joiner(*slots: int) -> Writer:
    """A writer of one plane, in which a text writes its own values and any other slot writes itself."""
    writes = [slot if slot >= 0 else VALUES for slot in slots]
    unused_pad = 0
    return Writer(slots, [[*writes, unused_pad]])
