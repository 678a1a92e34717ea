"""One epoch's batches for all ranks. Every rank makes the same plan, and takes its own place in each step."""

from typing import NamedTuple

import numpy as np

from tokdata.core.jit import kernel
from tokdata.core.ragged import Array, positions_in
from tokdata.pipeline.batch import Filler
from tokdata.planning.order import draw_below, seed_of, shuffle, sorted_by


class Options(NamedTuple):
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
    items: Array
    bounds: Array
    """For each step and rank, its stretch of `items`. An empty one calls for a filler."""
    batch_count: int
    """Before the batches were shared among the ranks."""

    def batch(self, step: int, rank: int) -> list[int]:
        start, end = self.bounds[step, rank].tolist()
        return self.items[start:end].tolist() or [Filler(self.items[start - 1])]

    def items_from(self, step: int) -> Array:
        """Those that are left after some steps, in the dataset's order."""
        is_left = np.zeros(self.items.max(initial=0) + 1, np.bool_)
        is_left[self.items] = True
        is_left[self.items[positions_in(self.bounds[:step].reshape(-1, 2))]] = False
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
    count = rows = widest = edges[0] = 0
    for at in range(len(widths)):
        if rows == most_rows or (rows + 1) * max(widest, widths[at], 1) > most_tokens:
            count, rows, widest = count + 1, 0, 0
            edges[count] = at
        rows, widest = rows + 1, max(widest, widths[at])
    edges[count + 1] = len(widths)
    return count + 1 if len(widths) else 0


def _evened(edges: Array, world_size: int) -> Array:
    """Halve the fullest batches until the last step has one for each rank. Only single rows leave a rank short."""
    for _ in range(-(len(edges) - 1) % world_size):
        sizes = np.diff(edges)
        batch = len(sizes) - 1 - sizes[::-1].argmax()
        edges = np.insert(edges, batch + 1, edges[batch] + (sizes[batch] + 1) // 2)
    return edges


def _edges(widths: Array, most_rows: int, most_tokens: int) -> Array:
    """Where batches begin and end if each is filled in turn."""
    edges = np.empty(len(widths) + 2, np.int64)
    return edges[: _cut(widths, most_rows, most_tokens, edges) + 1]


def _edges_of_at_most(count: int, items: Array, widths: Array, most_rows: int, most_tokens: int) -> Array:
    """Sorts ever more of the first items by width, until the batches are few enough. Changes `items` and `widths`.

    No order needs fewer batches than the wholly sorted one, so this reaches any count that some order has given.
    """
    edges, sorted_count = _edges(widths, most_rows, most_tokens), len(items) // 1024 + 1
    while len(edges) - 1 > count and sorted_count < 2 * len(items):
        sorted_count *= 2
        order = np.argsort(-widths[:sorted_count], kind="stable")
        items[:sorted_count], widths[:sorted_count] = items[order], widths[order]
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
    """Changes `items`. `widths` has each item of the dataset's padded width, if the options need it.

    Under `max_tokens`, `batch_count` is how many batches to make: the number that another epoch has.
    """
    world_size, seeds = options.world_size, [seed_of(options.seed, epoch, use) for use in range(3)]
    most_rows, most_tokens = options.batch_size or len(items), options.max_tokens or 2**62
    if most_rows < 0 or most_tokens < 0 or world_size < 1:  # A sampler checks its own, but not those of a saved state.
        raise ValueError(f"The saved state is damaged: it holds {options}. Start without the state.")
    if options.shuffle:
        shuffle(items, seeds[0])
    if options.drop_last and options.max_tokens is None:
        items = items[: len(items) - len(items) % max(most_rows * world_size, 1)]
    if widths is None:
        edges = np.append(np.arange(0, len(items), max(most_rows, 1)), len(items))
    else:
        if options.by_length:  # Longest first.
            items, _ = sorted_by(items, widths.max(initial=0) - widths[items])
        widths = widths[items]
        if options.by_length and options.shuffle:
            _stir(items[::-1], widths[::-1], most_rows, most_tokens, seeds[1])
        if batch_count is None:
            edges = _edges(widths, most_rows, most_tokens)
        else:
            edges = _split_to(batch_count, _edges_of_at_most(batch_count, items, widths, most_rows, most_tokens))
    return Plan(items, _steps(edges, options, seeds), len(edges) - 1)


def _steps(edges: Array, options: Options, seeds: list[int]) -> Array:
    """For each step and rank, where its batch begins and ends."""
    world_size = options.world_size
    if not options.drop_last:
        edges = _evened(edges, world_size)
    # Neighbouring batches make a step, which gives the ranks like work.
    bounds = np.stack([edges[:-1], edges[1:]], axis=1)
    if spare := len(bounds) % world_size:
        start = seeds[1] % (len(bounds) - spare + 1) if options.shuffle else len(bounds) - spare
        bounds = np.delete(bounds, slice(start, start + spare), axis=0)
    steps = np.arange(len(bounds) // world_size)
    if options.by_length and options.shuffle:
        shuffle(steps, seeds[2])
    return bounds.reshape(-1, world_size, 2)[steps]
