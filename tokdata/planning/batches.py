"""One epoch's batches for all ranks. Every rank makes the same plan, and takes its own place in each step."""

from typing import NamedTuple

import numpy as np

from tokdata.core.jit import kernel
from tokdata.core.ragged import Array, positions_in
from tokdata.pipeline.batch import Filler
from tokdata.planning.order import draw_below, seed_of, shuffle, sorted_by


class Options(NamedTuple):
    """What decides an epoch's batches. The names of the fields are keys in saved states."""

    batch_size: int | None
    max_tokens: int | None
    by_length: bool
    shuffle: bool
    seed: int
    drop_last: bool
    world_size: int
    same_count: bool = True
    """Whether the epoch has as many batches as epoch 0. States from tokdata 0.1 describe epochs that do not."""

    @property
    def needs_widths(self) -> bool:
        return self.by_length or self.max_tokens is not None

    @property
    def count_depends_on_order(self) -> bool:
        """Whether filling batches in each epoch's own order would give some epochs more batches than others."""
        return self.shuffle and self.max_tokens is not None


class Plan(NamedTuple):
    """The batches of one epoch. In each step, every rank takes one batch."""

    items: Array
    """Indices into the dataset, with those of a batch side by side."""
    bounds: Array
    """Shape (steps, ranks, 2): where each batch starts and ends in `items`."""
    batch_count: int
    """How many batches there were before some were split or dropped to give every rank as many."""

    def batch(self, step: int, rank: int) -> list[int]:
        """The indices of one batch. A rank that has none gets a filler, so that it still takes part in the step."""
        start, end = self.bounds[step, rank].tolist()
        if start == end:
            return [Filler(self.items[start - 1])]
        indices: list[int] = self.items[start:end].tolist()
        return indices

    def items_from(self, step: int) -> Array:
        """The items that the steps before `step` do not use, in the dataset's order."""
        is_left = np.zeros(self.items.max(initial=0) + 1, np.bool_)
        is_left[self.items] = True
        used = self.items[positions_in(self.bounds[:step].reshape(-1, 2))]
        is_left[used] = False
        return np.flatnonzero(is_left).astype(self.items.dtype)


@kernel
def _stir(items: Array, widths: Array, most_rows: int, most_tokens: int, seed: int) -> None:
    """Swap sorted items with others about a batch away, so that batches change even if no two lengths are equal.

    An item can be carried far along, so they come shortest first: a short row among long ones costs little.
    """
    for at in range(len(items) - 1):
        reach = min(most_rows, most_tokens // max(widths[at], 1), len(items) - at - 1)
        reach = min(reach, most_tokens // max(widths[at + reach], 1))  # A batch of the longer rows is smaller.
        other = at + draw_below(seed, at, reach + 1)
        items[at], items[other] = items[other], items[at]
        widths[at], widths[other] = widths[other], widths[at]


@kernel
def _cut(widths: Array, most_rows: int, most_tokens: int, edges: Array) -> int:
    """Fill batches in order, write to `edges` where each starts and the last ends, and return how many there are."""
    count = rows = widest = edges[0] = 0
    for at in range(len(widths)):
        if rows == most_rows or (rows + 1) * max(widest, widths[at], 1) > most_tokens:
            count, rows, widest = count + 1, 0, 0
            edges[count] = at
        rows, widest = rows + 1, max(widest, widths[at])
    edges[count + 1] = len(widths)
    return count + 1 if len(widths) else 0


def _evened(edges: Array, world_size: int) -> Array:
    """Halve the fullest batches until their number is a multiple of `world_size`.

    Halving a batch of one row makes an empty one, which happens only if no batch has more.
    """
    lacking = -(len(edges) - 1) % world_size
    for _ in range(lacking):
        sizes = np.diff(edges)
        last_fullest = len(sizes) - 1 - sizes[::-1].argmax()
        edges = np.insert(edges, last_fullest + 1, edges[last_fullest] + (sizes[last_fullest] + 1) // 2)
    return edges


def _edges(widths: Array, most_rows: int, most_tokens: int) -> Array:
    """Fill each batch in turn. Batch b holds the items from `edges[b]` up to `edges[b + 1]`."""
    edges = np.empty(len(widths) + 2, np.int64)
    return edges[: _cut(widths, most_rows, most_tokens, edges) + 1]


def _edges_of_at_most(count: int, items: Array, widths: Array, most_rows: int, most_tokens: int) -> Array:
    """The edges of at most `count` batches, found by sorting ever more of the first `items` and `widths` in place.

    No order needs fewer batches than the wholly sorted one, so this reaches any count that some order has given.
    """
    edges = _edges(widths, most_rows, most_tokens)
    sorted_count = len(items) // 1024 + 1
    while len(edges) - 1 > count and sorted_count < 2 * len(items):
        sorted_count *= 2
        order = np.argsort(-widths[:sorted_count], kind="stable")
        items[:sorted_count] = items[order]
        widths[:sorted_count] = widths[order]
        edges = _edges(widths, most_rows, most_tokens)
    return edges


def _split_to(count: int, edges: Array) -> Array:
    """Halve the fullest batches until there are `count`, which must not be more than the items."""
    while (lacking := count - (len(edges) - 1)) > 0:
        sizes = np.diff(edges)
        fullest = np.argsort(-sizes, kind="stable")[:lacking]
        edges = np.union1d(edges, edges[fullest] + sizes[fullest] // 2)
    return edges


def plan(items: Array, widths: Array | None, options: Options, epoch: int, batch_count: int | None = None) -> Plan:
    """Plan one epoch's batches of `items`, which are indices into the dataset and may be reordered in place.

    `widths` holds the padded width of every item of the dataset, or is None if the options do not need it. Under
    `max_tokens`, `batch_count` is how many batches to make, so that this epoch has as many as another.
    """
    world_size = options.world_size
    item_seed, stir_seed, step_seed = (seed_of(options.seed, epoch, use) for use in range(3))
    most_rows = options.batch_size or len(items)
    most_tokens = options.max_tokens or 2**62
    if most_rows < 0 or most_tokens < 0 or world_size < 1:  # A sampler checks its own, but not those of a saved state.
        raise ValueError(f"The saved state is damaged: it holds {options}. Start without the state.")
    if options.shuffle:
        shuffle(items, item_seed)
    if options.drop_last and options.max_tokens is None:
        items = items[: len(items) - len(items) % max(most_rows * world_size, 1)]
    if widths is None:
        edges = np.append(np.arange(0, len(items), max(most_rows, 1)), len(items))
    else:
        if options.by_length:  # Longest first.
            items, _ = sorted_by(items, widths.max(initial=0) - widths[items])
        widths = widths[items]
        if options.by_length and options.shuffle:
            _stir(items[::-1], widths[::-1], most_rows, most_tokens, stir_seed)
        if batch_count is None:
            edges = _edges(widths, most_rows, most_tokens)
        else:
            edges = _split_to(batch_count, _edges_of_at_most(batch_count, items, widths, most_rows, most_tokens))
    return Plan(items, _steps(edges, options, drop_seed=stir_seed, order_seed=step_seed), len(edges) - 1)


def _steps(edges: Array, options: Options, *, drop_seed: int, order_seed: int) -> Array:
    """Group the batches into steps of one for each rank, and return `Plan.bounds`."""
    world_size = options.world_size
    if not options.drop_last:
        edges = _evened(edges, world_size)
    bounds = np.stack([edges[:-1], edges[1:]], axis=1)
    spare = len(bounds) % world_size
    if spare:
        # Dropping the last batches every time would always lose the shortest rows, if they are sorted by length.
        start = drop_seed % (len(bounds) - spare + 1) if options.shuffle else len(bounds) - spare
        bounds = np.delete(bounds, slice(start, start + spare), axis=0)
    steps = np.arange(len(bounds) // world_size)
    if options.by_length and options.shuffle:
        shuffle(steps, order_seed)
    # Neighbouring batches make a step, which gives the ranks similar amounts of work.
    return bounds.reshape(-1, world_size, 2)[steps]
