"""A trie over bytes, stored in one array.

A node is a number, and its edge for a byte lies in the slot `node + byte`. No two nodes have the same number, so a slot
that names the byte asked for belongs to that node. A step is thus one load and one comparison.

A slot is an int64, and 0 if it is free. From the top it holds the node that it leads to (30 bits), one more than its
byte (9 bits), and one more than the value of the key that ends there (24 bits).
"""

import numpy as np

from tokdata.core.jit import copy, inlined, kernel, signed, unsigned
from tokdata.core.ragged import Array, Texts, lengths_of

_VALUE_BITS = 24
LARGEST_VALUE = (1 << _VALUE_BITS) - 2
_VALUE_MASK = (1 << _VALUE_BITS) - 1
_NODE_SHIFT = _VALUE_BITS + 9
ROOT = 1
LEAF = 0
"""The node without edges, at which every walk ends."""


@inlined
def descend(trie: Array, node: int, byte: int) -> tuple[int, int]:
    """Follow one byte. Return the next node, and the value of the key that ends there or -1."""
    entry = trie[unsigned(node + byte)]
    entry *= entry >> _VALUE_BITS & 0x1FF == byte + 1  # Another node's edge counts as a free slot.
    return entry >> _NODE_SHIFT, (entry & _VALUE_MASK) - 1


@inlined
def longest_match(trie: Array, node: int, data: Array, start: int, end: int) -> tuple[int, int]:
    """The value of the longest key that `data[start:end]` begins with (-1 for none), and where it ends."""
    best, best_end = -1, start
    while start < end and node != LEAF:
        node, value = descend(trie, node, data[unsigned(start)])
        start += 1
        if value >= 0:
            best, best_end = value, start
    return best, best_end


@inlined
def _group(keys: Array, first: int, last: int, data: Array, spare: Array, ends: Array, edges: Array) -> int:
    """Reorder `keys[first:last]` so that those with the same next byte stand together, and move each past that byte.

    Lists the distinct bytes in `edges` and returns their number. `ends`, all 0 before, says where each byte's keys end.
    """
    count = 0
    for key in range(first, last):
        byte = data[keys[key, 0]]
        edges[count] = byte
        count += ends[byte] == 0
        ends[byte] += 1
    place = first
    for byte in edges[:count]:
        ends[byte], place = place, place + ends[byte]
    for key in range(first, last):
        byte = data[keys[key, 0]]
        copy(keys[key], 0, 3, spare[ends[byte]], 0)
        ends[byte] += 1
    for key in range(first, last):
        keys[key, 0], keys[key, 1], keys[key, 2] = spare[key, 0] + 1, spare[key, 1], spare[key, 2]
    return count


@inlined
def _fits(trie: Array, is_node: Array, node: int, edges: Array) -> bool:
    """Whether a number is still free to be a node's, with a free slot for each of these edges."""
    checked = 0
    while checked < len(edges) and trie[node + edges[checked]] == 0:
        checked += 1
    return checked == len(edges) and not is_node[node]


@kernel
def _build(
    trie: Array, is_node: Array, data: Array, keys: Array, spare: Array, stack: Array, ends: Array, edges: Array
) -> int:
    """Fill an empty trie. Return how much of it is needed, or 0 if it is too small.

    A row of `keys` has the start and end in `data` of what is left of a key, and its value. A row of `stack` is a node
    to be made: the first and last of its keys, and the slot that leads to it. Nodes are made depth first, each with its
    first edge in the next slot that fits, so the slots of one walk tend to share cache lines.
    """
    stack[0, 0], stack[0, 1], stack[0, 2] = 0, len(keys), -1
    waiting, slot = 1, 256
    while waiting:
        if slot + 2048 > len(trie):
            return 0
        waiting -= 1
        first, last, parent = stack[waiting]
        count = _group(keys, first, last, data, spare, ends, edges)
        node = ROOT
        if parent >= 0:
            while not _fits(trie, is_node, slot - edges[0], edges[:count]):
                slot += 1
            node = slot - edges[0]
            trie[parent] |= node << _NODE_SHIFT
        is_node[node] = True
        for byte in edges[:count]:
            value, kept = -1, first
            for key in range(first, ends[byte]):
                if keys[key, 0] == keys[key, 1]:
                    value = keys[key, 2]
                else:
                    copy(keys[key], 0, 3, keys[kept], 0)
                    kept += 1
            trie[node + byte] = signed(byte) + 1 << _VALUE_BITS | value + 1
            if kept > first:
                stack[waiting, 0], stack[waiting, 1], stack[waiting, 2] = first, kept, node + byte
                waiting += 1
            first, ends[byte] = ends[byte], 0
    return slot + 257


def build_trie(keys: Texts, values: Array) -> Array:
    """A trie that maps each key to its value. Where a key occurs twice, the later value wins."""
    lengths = lengths_of(keys.bounds)
    rows = np.column_stack([keys.bounds, values]).astype(np.int64)[lengths > 0]
    size = int(lengths.sum()) + 4096
    while True:
        trie = np.zeros(size, np.int64)
        is_node = np.zeros(size, np.bool_)
        stack = np.empty((len(rows) + 1, 3), np.int64)
        ends, edges = np.zeros(256, np.int64), np.empty(257, np.int64)
        if used := _build(trie, is_node, keys.data, rows.copy(), np.empty_like(rows), stack, ends, edges):
            return trie[:used].copy()
        size *= 2
