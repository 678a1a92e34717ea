"""Which rows of a stream's parts fall to each of several readers."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tokdata.core.ragged import Array
from tokdata.source.files import limits

_ALIKE = 0.9
"""Shares count as equal if the smallest has at least this fraction of the largest's bytes."""
_NEAR = 0.02
"""Of a range. A compressed file must be read whole even for a sliver of it."""
_MOST_RANGES, _LEAST_RANGE_BYTES, _LEAST_RANGE_PARTS = 16, 128 << 10, 4
"""Saved states depend on these."""
GOLDEN_RATIO = 0x9E3779B9
"""Its fraction, times 2**32. Its multiples spread evenly, and so do every second or third of them."""


def runs_of(sizes: Sequence[int], least: int) -> tuple[list[list[int]], list[int]]:
    """Group consecutive parts into runs of at least `least` bytes, and at least half a chunk. The last may be smaller.

    `sizes` has each part's bytes. Returns the parts of each run, and each run's bytes.
    """
    runs: list[list[int]] = []
    totals: list[int] = []
    for part, size in enumerate(sizes):
        if not runs or totals[-1] >= max(least, limits.CHUNK_BYTES // 2):
            runs.append([])
            totals.append(0)
        runs[-1].append(part)
        totals[-1] += size
    return runs, totals


class Share(NamedTuple):
    """The rows (or the blocks) of a run that the slice `[start::step]` selects."""

    run: int
    start: int = 0
    step: int = 1


def deal(shares: Sequence[Share], sizes: Sequence[int], index: int, count: int) -> list[Share]:
    """Divide `shares` evenly among `count` readers, and return what reader `index` gets. `sizes` has each run's bytes.

    The shares are taken `count` at a time, the largest first. If those are about equal, each reader gets one whole.
    Otherwise every reader gets every `count`th row of each.
    """

    def size(share: Share) -> float:
        return sizes[share.run] / share.step

    own = []
    by_size = sorted(shares, key=size, reverse=True)
    for turn, at in enumerate(range(0, len(by_size), count)):
        group = by_size[at : at + count]
        # Adding `turn` or `run` to the index rotates the readers, so that the same one does not always get the most.
        if len(group) == count and size(group[-1]) >= _ALIKE * size(group[0]):
            own.append(group[(index + turn) % count])
        else:
            own += [Share(run, start + step * ((index + run) % count), step * count) for run, start, step in group]
    return sorted(own)


class Stretch(NamedTuple):
    """What lies from `start` up to `stop` in a part of this `size`. All three count bytes, or all count rows."""

    part: int
    start: int
    stop: int
    size: int

    @property
    def is_whole(self) -> bool:
        return self.stop - self.start == self.size

    def scaled(self, size: int) -> tuple[int, int]:
        """Its start and stop in another unit, in which the part has this size."""
        return self.start * size // self.size, self.stop * size // self.size

    def holds(self, rows: Array) -> Array:
        """Which of these rows fall to it, in a part whose rows cannot be counted ahead. They are spread evenly."""
        start, stop = self.scaled(2**32)
        places = rows.astype(np.int64) * GOLDEN_RATIO & 0xFFFFFFFF
        return (start <= places) & (places < stop)


def stretches_between(sizes: Sequence[int], start: int, stop: int) -> list[Stretch]:
    """What lies between two places, when parts of these sizes are laid end to end."""
    stretches, first = [], 0
    for part, size in enumerate(sizes):
        if max(start, first) < min(stop, first + size):
            stretches.append(Stretch(part, max(start - first, 0), min(stop - first, size), size))
        first += size
    return stretches


def equal_share(sizes: Sequence[int], index: int, count: int, *, can_seek: bool) -> list[Stretch]:
    """One of `count` equal shares of the parts. A border that is very near a part's end moves there.

    A share has several ranges from all over the source, so that readers meet like text and end a pass together. Unless
    one `can_seek` in the parts, each range must span several, since those at its ends are read whole.
    """
    ends = [0, *accumulate(sizes)]
    room_for = ends[-1] // _LEAST_RANGE_BYTES if can_seek else len(sizes) // _LEAST_RANGE_PARTS
    ranges = count * min(max(room_for // count, 1), _MOST_RANGES) if count > 1 else 1

    def border(number: int) -> int:
        exact = ends[-1] * number // ranges
        after = bisect_left(ends, exact)
        nearest = min(ends[max(after - 1, 0) : after + 1], key=lambda end: abs(end - exact))
        return nearest if abs(nearest - exact) <= _NEAR * ends[-1] / ranges else exact

    own = [stretches_between(sizes, border(number), border(number + 1)) for number in range(index, ranges, count)]
    return [stretch for stretches in own for stretch in stretches]
