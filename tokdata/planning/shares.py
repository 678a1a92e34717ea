"""Which rows of a stream's parts fall to each of several readers."""

from collections.abc import Sequence
from typing import NamedTuple

from tokdata.source.files import limits

_ALIKE = 0.9


def runs_of(sizes: Sequence[int], least: int) -> tuple[list[list[int]], list[int]]:
    """Consecutive parts, with small ones together, and each run's bytes."""
    runs, totals = list[list[int]](), list[int]()
    for part, size in enumerate(sizes):
        if not runs or totals[-1] >= max(least, limits.CHUNK_BYTES // 2):
            runs.append([])
            totals.append(0)
        runs[-1].append(part)
        totals[-1] += size
    return runs, totals


class Share(NamedTuple):
    """Of a run, the rows (or the blocks) whose number leaves `start` when divided by `step`."""

    run: int
    start: int = 0
    step: int = 1


def deal(shares: Sequence[Share], sizes: Sequence[int], index: int, count: int) -> list[Share]:
    """One of `count` even hands. Runs of like size go out whole, and the others row by row."""

    def size(share: Share) -> float:
        return sizes[share.run] / share.step

    hand, by_size = [], sorted(shares, key=size, reverse=True)
    for turn, at in enumerate(range(0, len(by_size), count)):
        group = by_size[at : at + count]
        if len(group) == count and size(group[-1]) >= _ALIKE * size(group[0]):
            hand.append(group[(index + turn) % count])
        else:
            hand += [Share(run, start + step * ((index + run) % count), step * count) for run, start, step in group]
    return sorted(hand)
