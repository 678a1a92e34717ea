"""Best fit, longest first: each document goes to the fullest pack that still has room for it."""

from typing import NamedTuple

import numpy as np

from tokdata.core.jit import inlined, kernel
from tokdata.core.ragged import Array, positions_in
from tokdata.planning.order import numbered, sorted_by


class PackPlan(NamedTuple):
    """Pieces are documents, or the parts of split ones. Those of a pack are together, in the source's order."""

    documents: Array
    starts: Array
    """Where in its document each piece begins."""
    sizes: Array
    edges: Array
    """The first piece of each pack, and one past the last."""

    def take(self, packs: Array) -> "PackPlan":
        bounds = np.stack([self.edges[:-1].take(packs), self.edges[1:].take(packs)], axis=1)
        pieces, edges = positions_in(bounds), np.append(0, np.diff(bounds).cumsum())
        return PackPlan(self.documents[pieces], self.starts[pieces], self.sizes[pieces], edges)


@inlined
def _least_room(occupied: Array, size: int) -> int:
    """The first set bit from `size` on, or -1."""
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
    """Packs with the same room form a stack, from `tops` through `below`. `occupied` has a bit for each stack."""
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
    """By their first pieces, so that a pass in order does not go from the longest documents to the shortest."""
    count = 0
    for piece in range(len(packs)):
        if numbers[packs[piece]] < 0:
            numbers[packs[piece]], count = count, count + 1
        packs[piece] = numbers[packs[piece]]


def _pieces(lengths: Array, length: int, overflow: str) -> tuple[Array, Array, Array]:
    documents, lengths = numbered(len(lengths)), lengths.astype(np.int32, copy=False)
    if overflow == "split" and lengths.max(initial=0) > length:
        counts = -(-lengths // length)
        documents = np.repeat(documents, counts)
        starts = numbered(len(documents))
        starts -= np.repeat(counts.cumsum(dtype=starts.dtype) - counts, counts)
        starts *= length
        return documents, starts, np.minimum(lengths[documents] - starts, length).astype(np.int32, copy=False)
    documents = documents[(lengths > 0) & ((lengths <= length) | (overflow != "drop"))]
    return documents, np.zeros(len(documents), np.int32), np.minimum(lengths[documents], length)


def plan_packs(lengths: Array, length: int, overflow: str) -> PackPlan:
    documents, starts, sizes = _pieces(lengths, length, overflow)
    order, _ = sorted_by(numbered(len(sizes)), length - sizes)
    packs, below = np.empty_like(order), np.empty_like(order)
    tops, occupied = np.full(length + 1, -1, order.dtype), np.zeros((length >> 5) + 1, np.int64)
    count = _fit(order, sizes, length, tops, occupied, below, packs)
    del order, below
    _renumber(packs, np.full(count, -1, packs.dtype))
    order, edges = sorted_by(numbered(len(sizes)), packs)
    del packs
    documents = documents[order]
    starts = starts[order]
    return PackPlan(documents, starts, sizes[order], edges)
