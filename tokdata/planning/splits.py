"""Which rows go to each part of a split. RandomState's streams are frozen, so a seed gives the same split for ever."""

from collections.abc import Iterable
from numbers import Real

import numpy as np

from tokdata.core.jit import kernel
from tokdata.core.ragged import Array, bounds_of

_LARGE_GROUP = 1 / 20
"""A group is placed early if it has more than this share of the smallest part's rows."""


def checked_fractions(fractions: float | Iterable[float]) -> list[float]:
    if isinstance(fractions, Real):
        if not 0 < float(fractions) < 1:
            raise ValueError(f"fraction is the first dataset's share, between 0 and 1; got {fractions}.")
        return [float(fractions), 1 - float(fractions)]
    if not isinstance(fractions, Iterable):
        raise TypeError(f"split takes a fraction, or a list of them; got {type(fractions).__name__}.")
    shares = [float(share) for share in fractions]
    if len(shares) < 2 or not min(shares) > 0 or not abs(sum(shares) - 1) < 1e-6:
        raise ValueError(f"Give a fraction above 0 for each dataset, so that they add up to 1; got {shares}.")
    return shares


def plan_split(count: int, fractions: list[float], seed: int, strata: Array | None, groups: Array | None) -> Array:
    """For each of `count` rows, the number of its part. `strata` and `groups` number each row's class and group.

    With groups, `strata` may instead be a matrix that says which of several labels each row has.
    """
    sizes = np.diff([0, *(round(share * count) for share in np.cumsum(fractions[:-1]).tolist()), count])
    if not sizes.all():
        raise ValueError(f"Splitting {count} rows into the fractions {fractions} would leave one dataset empty.")
    random = np.random.RandomState(seed)
    if groups is not None:
        return _by_groups(sizes, *_memberships(sizes, strata), groups, random)
    order = random.permutation(count)
    turns = np.repeat(np.arange(len(sizes)), sizes)
    if strata is not None:
        # The rows are lined up by class, and the parts take turns evenly along that line.
        order = order[np.argsort(strata[order], kind="stable")]
        phase = random.uniform()
        places = np.concatenate([(np.arange(size) + phase) / size for size in sizes])
        turns = turns[np.argsort(places, kind="stable")]
    parts = np.empty(count, np.int64)
    parts[order] = turns
    return parts


def strata_of_numbers(values: Array, fractions: list[float]) -> Array:
    """Ranges of values as classes, each with about two rows for the smallest part. Equal values share a class."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    strata: Array = ((counts.cumsum() - counts) // round(2 / min(fractions)))[places]
    return strata


@kernel
def _place_groups(strata: Array, bounds: Array, wanted: Array, held: Array, counts: Array, parts: Array) -> None:
    """Give each group in turn to the part that is least full of that group's classes.

    `strata[bounds[g, 0]:bounds[g, 1]]` are the classes of group g's rows. `wanted` has the rows that each part should
    get of each class, and `held` those that it has. `counts` is scratch space for a group's rows in each class.
    """
    for group in range(len(bounds)):
        own = strata[bounds[group, 0] : bounds[group, 1]]
        for stratum in own:
            counts[stratum] += 1
        best, least_fill = 0, np.inf
        for part in range(len(wanted)):
            fill = 0.0
            for stratum in own:
                fill += (held[part, stratum] + counts[stratum] / 2) / wanted[part, stratum]
            if fill < least_fill:
                best, least_fill = part, fill
        parts[group] = best
        for stratum in own:
            held[best, stratum] += 1
            counts[stratum] = 0


def _memberships(sizes: Array, strata: Array | None) -> tuple[Array, Array]:
    """Pairs of a row and a class that it is in, for the classes that are to be balanced."""
    count = sizes.sum()
    if strata is None:
        return np.arange(count), np.zeros(count, np.int64)
    if strata.ndim == 2:  # The class of all rows keeps the parts' sizes right.
        rows, classes = np.nonzero(np.column_stack([np.ones(count, np.bool_), strata]))
        return rows, classes
    # A class with less than a row for the smallest part would always go to the largest, so such classes count as one.
    _, classes, class_sizes = np.unique(strata, return_inverse=True, return_counts=True)
    return np.arange(count), np.where(class_sizes[classes] * sizes.min() < count, -1, classes)


def _by_groups(sizes: Array, rows: Array, strata: Array, groups: Array, random: np.random.RandomState) -> Array:
    _, groups, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    _, strata, stratum_sizes = np.unique(strata, return_inverse=True, return_counts=True)
    # Large groups go first, so that the small ones can make up the right sizes.
    noise = random.uniform(0.5, 1, len(group_sizes))
    order = np.argsort(-noise * np.where(group_sizes > _LARGE_GROUP * sizes.min(), group_sizes, 0.5), kind="stable")
    bounds = bounds_of(np.bincount(groups[rows]))[order]
    wanted = np.outer(sizes / sizes.sum(), stratum_sizes)
    placed, counts = np.empty(len(order), np.int64), np.zeros(len(stratum_sizes), np.int64)
    strata = strata[np.argsort(groups[rows], kind="stable")]
    _place_groups(strata, bounds, wanted, np.zeros_like(wanted), counts, placed)
    if len(np.unique(placed)) < len(sizes):
        raise ValueError(
            f"These rows form {len(order):,} groups, the largest of {group_sizes.max():,} rows, and keeping each whole "
            "would leave one dataset empty. Use finer groups, or more even fractions."
        )
    parts = np.empty(len(order), np.int64)
    parts[order] = placed
    row_parts: Array = parts[groups]
    return row_parts
