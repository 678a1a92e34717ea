"""BPE's merge loop.

Exact because it applies the library's order: always the pair of lowest rank, the leftmost among equals.

Looking a pair up waits on memory, so a group of words merges in rounds, one merge each, and a round's
look-ups overlap. A word's ranks are the leaves of a tree with 64 children to a node. For nearly every word
that is a single node, whose minimum takes a few instructions; the longest take n log n steps.
"""

from typing import Any

import numpy as np

from tokdata.core.jit import LANES, inlined, kernel, least, prefetch, signed, unsigned
from tokdata.core.ragged import Array

GROUP = 64
EDGE = -1
"""The symbol of the links on either side of a word."""
NO_MERGE = 2**25 - 1
LANE_BITS, _LANE = LANES.bit_length() - 1, LANES - 1


def _record(*fields: str) -> np.dtype[Any]:
    """A record of 32-bit fields. Those used as indices are unsigned, so that numba does not check for negative ones."""
    indices = ("after", "before", "word", "place")
    return np.dtype([(field, np.uint32 if field in indices else np.int32) for field in fields])


# An entry of the hash table `merges`: the ids of a pair, its rank, and the id that it merges into.
_MERGE = _record("left", "right", "rank", "result")
# An entry of `links`, where each word is a linked list: a symbol, its neighbours, and what it and the next merge into.
_LINK = _record("symbol", "after", "before", "merged")
# An entry of `queue`: a pair to look up, by its word, its left link, its first slot in `merges` and its right symbol.
_REQUEST = _record("word", "place", "slot", "right")
# An entry of `trees`: where a word's keys start, the first of them that is a leaf, and a link's distance from its leaf.
_TREE = _record("keys", "leaves", "shift")


@inlined
def home_of(merges: Array, left: int, right: int) -> int:
    """The slot at which the search for a pair starts."""
    pair = unsigned((signed(left) << 32) + right)
    return signed(pair * unsigned(0x9E3779B97F4A7C15) >> unsigned(36)) & len(merges) - 1


@inlined
def probe(merges: Array, slot: int, left: int, right: int) -> Any:
    """Search from `slot` on, and return the slot of a pair's entry, or the free one where it belongs."""
    while True:
        entry = merges[unsigned(slot)]
        if min(unsigned(entry.left ^ left | entry.right ^ right), unsigned(entry.rank ^ NO_MERGE)) == 0:
            return unsigned(slot)
        slot = slot + 1 & len(merges) - 1


@kernel
def _index(merges: Array, lefts: Array, rights: Array, results: Array) -> None:
    """Put each merge into the empty hash table `merges`."""
    for rank in range(len(lefts)):
        left, right = lefts[rank], rights[rank]
        entry = merges[probe(merges, home_of(merges, left, right), left, right)]
        entry.left, entry.right, entry.rank, entry.result = left, right, rank, results[rank]


def index_merges(lefts: Array, rights: Array, results: Array) -> Array:
    """A hash table of the merges. Where a pair stands twice, the later rank wins."""
    merges = np.full(4 << (3 * len(lefts)).bit_length(), NO_MERGE, np.int32).view(_MERGE)
    _index(merges, lefts, rights, results)
    return merges


def scratch(size: int) -> tuple[Array, Array, Array, Array, Array]:
    """`links`, `keys`, `queue`, `trees` and `active`, for a group whose words have at most `size` bytes together."""
    places = size + 2 * GROUP
    links = np.empty(places, _LINK)
    keys = np.empty(3 * places + LANES * GROUP, np.int32)
    queue = np.empty(places, _REQUEST)
    trees = np.empty(GROUP, _TREE)
    active = np.empty(GROUP, np.uint32)
    return links, keys, queue, trees, active


@inlined
def _set_rank(keys: Array, tree: Any, place: int, rank: int) -> None:
    """Record in a word's tree the rank of the pair that starts at link `place`.

    A key holds a rank and, in its low bits, its own position in its node, so a node's least key is its leftmost best
    pair. The children of key k are node k + 1. A parent is only ever lowered here, so it may be less than all its
    children; `_best_place` corrects that.
    """
    key = signed(place) + tree.shift
    keys[unsigned(tree.keys + key)] = rank << LANE_BITS | key & _LANE
    while key >= LANES:
        key = (key >> LANE_BITS) - 1
        keys[unsigned(tree.keys + key)] = min(keys[unsigned(tree.keys + key)], rank << LANE_BITS | key & _LANE)


@inlined
def _best_place(keys: Array, tree: Any) -> int:
    """The link at which the word's next merge starts, or -1 if no pair can merge."""
    best = least(keys, tree.keys)
    key = best & _LANE
    while key < tree.leaves and best < NO_MERGE << LANE_BITS:
        child = least(keys, tree.keys + (key + 1 << LANE_BITS))
        if child >> LANE_BITS == best >> LANE_BITS:
            key = key + 1 << LANE_BITS | child & _LANE
        else:
            keys[tree.keys + key] = child & ~_LANE | key & _LANE
            best = least(keys, tree.keys)
            key = best & _LANE
    return key - signed(tree.shift) if best < NO_MERGE << LANE_BITS else -1


@inlined
def _ask(merges: Array, links: Array, queue: Array, queued: int, word: int, place: int) -> int:
    """Queue the pair that starts at link `place`, unless it has a word's edge in it. Return the queue's length."""
    left, right = links[unsigned(place)].symbol, links[links[unsigned(place)].after].symbol
    request = queue[unsigned(queued)]
    request.word, request.place, request.slot, request.right = word, place, home_of(merges, left, right), right
    prefetch(merges, signed(request.slot))
    return queued + (signed(left | right) >= 0)


@inlined
def merge_group(
    merges: Array, starts: Array, count: int, links: Array, keys: Array, queue: Array, trees: Array, active: Array
) -> None:
    """Merge `count` words in place. Word w has the links from `starts[w]` up to `starts[w + 1]`.

    The first and last of those are EDGE. Afterwards a word's tokens are found by following `after` from its first link.
    The other arrays are scratch space, in which `active` lists the words that may still merge.
    """
    queued = used = 0
    for word in range(count):
        first, last = starts[word], starts[word + 1] - 1
        leaves, capacity = 0, LANES
        while capacity < last - first:
            leaves, capacity = leaves + capacity, capacity * LANES
        tree = trees[word]
        tree.keys, tree.leaves, tree.shift, active[word] = used, leaves, leaves - first, word
        used += leaves + (last - first + _LANE & ~_LANE)
        links[first].after, links[first + 1].before = first + 1, first
        for place in range(first + 1, last):
            links[unsigned(place)].after, links[unsigned(place + 1)].before = place + 1, place
            queued = _ask(merges, links, queue, queued, word, place)
    for key in range(used):
        keys[key] = NO_MERGE << LANE_BITS

    while count:
        for index in range(queued):
            request = queue[index]
            link = links[request.place]
            entry = merges[probe(merges, signed(request.slot), link.symbol, request.right)]
            link.merged = entry.result
            _set_rank(keys, trees[request.word], request.place, signed(entry.rank))
        merging, count, queued = count, 0, 0
        for turn in range(merging):
            word = active[turn]
            tree = trees[word]
            place = _best_place(keys, tree)
            if place >= 0:
                link = links[unsigned(place)]
                _set_rank(keys, tree, place, NO_MERGE)
                _set_rank(keys, tree, link.after, NO_MERGE)
                link.symbol, link.after = link.merged, links[link.after].after
                links[link.after].before = place
                queued = _ask(merges, links, queue, queued, word, signed(link.before))
                queued = _ask(merges, links, queue, queued, word, place)
                active[unsigned(count)], count = word, count + 1
