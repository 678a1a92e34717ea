"""The order of a mix: each item comes from the part that is furthest behind its share.

A part's *progress* is the tokens or rows that it has given, divided by its weight. The part with the least progress is
next, so the order is that of all items by their part's progress before them. Saved states depend on it.
"""

from collections.abc import Sequence

import numpy as np

from tokdata.core.jit import kernel
from tokdata.core.ragged import Array
from tokdata.planning.order import numbered, seed_of, shuffle

MOST_ITEMS = 2**31 - 1


def interleave(sizes: Sequence[Array], given: Sequence[int], weights: Sequence[float]) -> Array:
    """The part of each next item, until the part whose turn it is has no item left.

    `sizes` has what each part's next items count for, and `given` what the part has given before them.
    """
    parts = [part for part, weight in enumerate(weights) if weight > 0]
    # Each part gets one more entry, which stands for the item that it does not have.
    progress = [np.append(given[part], sizes[part]).cumsum() / weights[part] for part in parts]
    horizon, first_to_end = min((own[-1], place) for place, own in enumerate(progress))
    # Of parts with equal progress, the earlier goes first.
    progress = [
        own[: own[:-1].searchsorted(horizon, "right" if place <= first_to_end else "left")]
        for place, own in enumerate(progress)
    ]
    owners = np.repeat(np.array(parts, np.int32), list(map(len, progress)))
    order: Array = owners[np.concatenate(progress).argsort(kind="stable")]
    return order


@kernel
def _shuffle_each(passes: Array, seed: int) -> None:
    for number in range(len(passes)):
        shuffle(passes[number], seed ^ number)


def plan_mix(sizes: Sequence[Array], weights: Sequence[float], size: int, seed: int) -> tuple[Array, Array]:
    """Each item's part and its number there, for a mix of at least `size`. The weights add up to 1.

    `sizes` has what every item of each part counts for. A part gives all its items, in a new order, in each pass.
    """
    pass_counts = [
        int(weight * size / own.sum()) + 1 if weight else 0 for own, weight in zip(sizes, weights, strict=True)
    ]
    if sum(count * len(own) for count, own in zip(pass_counts, sizes, strict=True)) > MOST_ITEMS:
        raise ValueError(f"A mix of size={size:,} would have more than {MOST_ITEMS:,} items. Mix streams instead.")
    orders, ordered_sizes = [], []
    for part, (own, count) in enumerate(zip(sizes, pass_counts, strict=True)):
        passes = np.tile(numbered(len(own)), (count, 1))
        _shuffle_each(passes, seed_of(seed, part))
        orders.append(passes.reshape(-1))
        ordered_sizes.append(own[orders[-1]])
    parts = interleave(ordered_sizes, [0] * len(sizes), weights)
    items, item_sizes = np.empty(len(parts), np.int32), np.empty(len(parts), np.int64)
    for part, places in enumerate(places_by_part(parts, len(sizes))):
        items[places], item_sizes[places] = orders[part][: len(places)], ordered_sizes[part][: len(places)]
    end = item_sizes.cumsum().searchsorted(size) + 1
    return parts[:end].copy(), items[:end].copy()


def places_by_part(parts: Array, count: int) -> list[Array]:
    """For each of `count` parts, where `parts` has its number."""
    return np.split(parts.argsort(kind="stable"), np.bincount(parts, minlength=count).cumsum()[:-1])
