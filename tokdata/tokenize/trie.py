"""A trie over bytes, stored as a hash table of its edges.

An edge's slot follows from the bytes that lead to it, not from the slot before, so the processor can
fetch several steps of a walk at once. Each slot names its parent and its byte, so a hit is exact.

A slot is an int64, and 0 if it is free. From the top it holds a 1, the parent's slot (30 bits), the byte (8 bits), and
one more than the value of the key that ends there (24 bits). A node is known by the slot of the edge that leads to it.
"""

from typing import Any

import numpy as np

from tokdata.core.jit import inlined, kernel, prefetch, signed, unsigned
from tokdata.core.ragged import Array, Texts

_VALUE_BITS = 24
LARGEST_VALUE = (1 << _VALUE_BITS) - 2
_VALUE_MASK = (1 << _VALUE_BITS) - 1
ROOT = (1 << 30) - 1
ROOT_HASH = np.uint64(0)
_PREFETCHED_STEPS = 12


@inlined
def _step(trie: Array, path_hash: Any, byte: int) -> tuple[int, Any]:
    """The slot at which the search for a path's next edge starts, and the hash of the longer path."""
    path_hash = (path_hash + unsigned(byte) + unsigned(1)) * unsigned(0x9E3779B97F4A7C15)
    return signed(path_hash >> unsigned(36)) & len(trie) - 1, path_hash


@inlined
def prefetch_path(trie: Array, path_hash: Any, data: Array, start: int, end: int) -> None:
    """Start to fetch the first edges that a later walk over `data[start:end]` will need."""
    for at in range(start, min(end, start + _PREFETCHED_STEPS)):
        slot, path_hash = _step(trie, path_hash, data[unsigned(at)])
        prefetch(trie, slot)


@inlined
def _find(trie: Array, node: int, path_hash: Any, byte: int) -> tuple[int, Any, int]:
    """The slot of the edge from `node` by `byte`, or the free one where it belongs; the new hash; the edge's bits."""
    slot, path_hash = _step(trie, path_hash, byte)
    edge = 1 << 38 | node << 8 | signed(byte)
    while trie[unsigned(slot)] >> _VALUE_BITS != edge and trie[unsigned(slot)] != 0:
        slot = slot + 1 & len(trie) - 1
    return slot, path_hash, edge


@inlined
def descend(trie: Array, node: int, path_hash: Any, byte: int) -> tuple[int, Any, int]:
    """Follow one byte. Return the next node, its hash, and the value of the key that ends there; -1 means none."""
    slot, path_hash, _ = _find(trie, node, path_hash, byte)
    entry = trie[unsigned(slot)]
    return slot if entry else -1, path_hash, (entry & _VALUE_MASK) - 1


@inlined
def longest_match(trie: Array, node: int, path_hash: Any, data: Array, start: int, end: int) -> tuple[int, int]:
    """The value of the longest key that `data[start:end]` begins with (-1 for none), and where it ends."""
    best, best_end = -1, start
    while start < end and node >= 0:
        node, path_hash, value = descend(trie, node, path_hash, data[unsigned(start)])
        start += 1
        if value >= 0:
            best, best_end = value, start
    return best, best_end


@kernel
def _insert(trie: Array, data: Array, bounds: Array, values: Array) -> bool:
    """Put the keys that `bounds` marks in `data` into an empty trie. Return False if it gets half full."""
    free = len(trie) // 2
    for key in range(len(bounds)):
        node, path_hash = ROOT, ROOT_HASH
        for at in range(bounds[key, 0], bounds[key, 1]):
            node, path_hash, edge = _find(trie, node, path_hash, data[at])
            if trie[node] == 0:
                trie[node] = edge << _VALUE_BITS
                free -= 1
                if free == 0:
                    return False
        if node != ROOT:
            trie[node] = trie[node] & ~_VALUE_MASK | values[key] + 1
    return True


def build_trie(keys: Texts, values: Array) -> Array:
    """A trie that maps each key to its value. Where a key occurs twice, the later value wins."""
    size = 1 << (4 * len(values) + 64).bit_length()
    while True:
        trie = np.zeros(size, np.int64)
        if _insert(trie, keys.data, keys.bounds, values.astype(np.int64)):
            return trie
        size *= 2
