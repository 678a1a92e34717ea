"""Which rows of a stream's parts fall to each of several readers."""

from collections.abc import Sequence
from typing import NamedTuple

from tokdata.source.files import limits

_ALIKE = 0.9
"""Shares count as equal if the smallest has at least this fraction of the largest's bytes."""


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
