"""Best fit, longest first: each document goes to the fullest pack that still has room for it."""

from typing import NamedTuple

import numpy as np

from tokdata.core.jit import inlined, kernel
from tokdata.core.ragged import Array, positions_in
from tokdata.planning.order import numbered, sorted_by

PACKS_AT_ONCE = 200
"""How many packs are planned together where not all can be. Saved states depend on it."""


class PackPlan(NamedTuple):
    """Which pieces make up each pack. A piece is a document, or one part of a document that is split.

    `documents`, `starts` and `sizes` have an entry for each piece. The pieces of a pack lie together, in the source's
    order.
    """

    documents: Array
    starts: Array
    """Where in its document each piece begins."""
    sizes: Array
    edges: Array
    """The first piece of each pack, and one past the last."""

    def take(self, packs: Array) -> "PackPlan":
        """The plan of only these packs, in the order given."""
        bounds = np.stack([self.edges[:-1].take(packs), self.edges[1:].take(packs)], axis=1)
        pieces = positions_in(bounds)
        edges = np.append(0, np.diff(bounds).cumsum())
        return PackPlan(self.documents[pieces], self.starts[pieces], self.sizes[pieces], edges)


@inlined
def _least_room(occupied: Array, size: int) -> int:
    """The least room of at least `size` that some pack has, or -1. `occupied` holds 32 bits in each entry."""
    word, bits = size >> 5, occupied[size >> 5] & -1 << (size & 31)
    while bits == 0 and word + 1 < len(occupied):
        word += 1
        bits = occupied[word]
    room = word << 5 if bits else -1
    while bits and not bits >> (room & 31) & 1:
        room += 1
    return room


@kernel
def _fit(order: Array, sizes: Array, length: int, tops: Array, occupied: Array, below: Array, packs: Array) -> int:
    """Put each piece in a pack, in the given `order`, write its pack to `packs`, and return the number of packs.

    Packs with the same room left form a stack: `tops[room]` is its top pack, or -1, and `below[pack]` is the next one
    down. Bit `room` of `occupied` says whether that stack has any pack.
    """
    count = at = 0
    while at < len(order):
        size = sizes[order[at]]
        room = _least_room(occupied, size)
        if room < 0:
            pack, room, count = count, length, count + 1
        else:
            pack = tops[room]
            tops[room] = below[pack]
            occupied[room >> 5] &= ~(int(tops[room] < 0) << (room & 31))
        # It stays the best fit for as long as pieces of this size go in.
        while at < len(order) and sizes[order[at]] == size and size <= room:
            packs[order[at]], room, at = pack, room - size, at + 1
        below[pack], tops[room] = tops[room], pack
        occupied[room >> 5] |= 1 << (room & 31)
    return count


@kernel
def _renumber(packs: Array, numbers: Array) -> None:
    """Number the packs by their first pieces, in place. `numbers` comes as -1 for each pack.

    Otherwise an unshuffled pass would go from the longest documents to the shortest.
    """
    count = 0
    for piece in range(len(packs)):
        if numbers[packs[piece]] < 0:
            numbers[packs[piece]], count = count, count + 1
        packs[piece] = numbers[packs[piece]]


def _pieces(lengths: Array, length: int, overflow: str) -> tuple[Array, Array, Array]:
    """Each piece's document, start and size. A document longer than `length` is split, dropped or cut short."""
    documents = numbered(len(lengths))
    lengths = lengths.astype(np.int32, copy=False)
    if overflow == "split" and lengths.max(initial=0) > length:
        counts = -(-lengths // length)  # Rounded up.
        documents = np.repeat(documents, counts)
        # Each piece's number within its document, times the length. It is worked out in place to save memory.
        starts = numbered(len(documents))
        starts -= np.repeat(counts.cumsum(dtype=starts.dtype) - counts, counts)
        starts *= length
        return documents, starts, np.minimum(lengths[documents] - starts, length).astype(np.int32, copy=False)
    is_packed = lengths > 0
    if overflow == "drop":
        is_packed &= lengths <= length
    documents = documents[is_packed]
    return documents, np.zeros(len(documents), np.int32), np.minimum(lengths[documents], length)


def plan_packs(lengths: Array, length: int, overflow: str) -> PackPlan:
    """Plan packs of at most `length` tokens for documents of the given `lengths`."""
    documents, starts, sizes = _pieces(lengths, length, overflow)
    order, _ = sorted_by(numbered(len(sizes)), length - sizes)
    packs = np.empty_like(order)
    below = np.empty_like(order)
    tops = np.full(length + 1, -1, order.dtype)
    occupied = np.zeros(length // 32 + 1, np.int64)
    count = _fit(order, sizes, length, tops, occupied, below, packs)
    del order, below  # These have an entry for each piece, so freeing them early lowers the peak of memory.
    _renumber(packs, np.full(count, -1, packs.dtype))
    order, edges = sorted_by(numbered(len(sizes)), packs)
    del packs
    documents = documents[order]
    starts = starts[order]
    return PackPlan(documents, starts, sizes[order], edges)


def plan_packs_in_order(lengths: Array, length: int, overflow: str) -> PackPlan:
    """Like `plan_packs`, but a few hundred packs at a time, so that the packs keep the order of their documents."""
    group_numbers = (lengths.cumsum(dtype=np.int64) - lengths) // (PACKS_AT_ONCE * length)
    firsts = [0, *(np.flatnonzero(np.diff(group_numbers)) + 1).tolist()]
    plans = [plan_packs(group, length, overflow) for group in np.split(lengths, firsts[1:])]
    return PackPlan(
        documents=np.concatenate([plan.documents + first for plan, first in zip(plans, firsts, strict=True)]),
        starts=np.concatenate([plan.starts for plan in plans]),
        sizes=np.concatenate([plan.sizes for plan in plans]),
        edges=np.concatenate([[0], *(np.diff(plan.edges) for plan in plans)]).cumsum(),
    )
