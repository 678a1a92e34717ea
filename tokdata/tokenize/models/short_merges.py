"""A quicker merge loop for the usual word of a byte-level BPE: one of up to 64 bytes that all have tokens.

The order of merges is that of merges.py, and a group of words merges in rounds in the same way. But a word this short
needs neither a linked list nor a tree. A token stays at the place of its first byte, one 64-bit number says at which
places tokens start, and the first ranks come from a grid of all pairs of bytes.
"""

import numpy as np

from tokdata.core.jit import (
    LANES,
    highest_bit,
    inlined,
    kernel,
    least,
    load_word,
    lowest_bit,
    prefetch,
    signed,
    unsigned,
)
from tokdata.core.ragged import Array
from tokdata.tokenize.models.merges import LANE_BITS, NO_MERGE, home_of, probe
from tokdata.tokenize.pieces import span_at
from tokdata.tokenize.trie import ROOT, longest_match

_GROUP = 64
_NO_KEY = NO_MERGE << LANE_BITS
_ONE = np.uint64(1)
_SYMBOL, _MERGED = range(2)
"""The columns of `tokens`: the token that starts at a place, and what it and the next one merge into."""
_PLACE, _LEFT, _RIGHT, _SLOT = range(4)
"""The columns of `queue`, which lists the pairs to look up."""


@kernel
def _fill_grid(merges: Array, symbols: Array, grid: Array) -> None:
    for second in range(256):
        for first in range(256):
            left, right = symbols[first], symbols[second]
            entry = merges[probe(merges, home_of(merges, left, right), left, right)]
            grid[second << 8 | first, 0], grid[second << 8 | first, 1] = entry.rank << LANE_BITS, entry.result


def byte_grid(merges: Array, symbols: Array) -> Array:
    """For each two bytes, read as one little-endian number: the key of their merge, and its result."""
    grid = np.empty((1 << 16, 2), np.int32)
    _fill_grid(merges, symbols, grid)
    return grid


def short_scratch() -> tuple[Array, Array, Array, Array, Array]:
    """`tokens`, `keys`, `starts`, `queue` and `active`. Word w of a group has the 64 places from `64 * w` on.

    A place's key holds the rank of the pair that starts there, and the place in its low bits, so a word's least key is
    its leftmost best pair. Bit n of `starts[w]` says whether a token starts at the word's nth place.
    """
    tokens = np.empty((_GROUP * LANES, 2), np.int32)
    keys = np.empty(_GROUP * LANES, np.int32)
    return tokens, keys, np.empty(_GROUP, np.uint64), np.empty((2 * _GROUP, 4), np.int32), np.empty(_GROUP, np.int64)


@inlined
def _spell(data: Array, at: int, size: int, symbols: Array, grid: Array, tokens: Array, keys: Array, base: int) -> bool:
    """Fill in the places from `base` on, for a word with a token for each byte. Return whether each byte has one."""
    for lane in range(LANES):
        keys[unsigned(base + lane)] = _NO_KEY
    signs = 0
    for lane in range(size):
        place, pair = unsigned(base + lane), load_word(data, at + lane) & unsigned(0xFFFF)
        tokens[place, _SYMBOL] = symbol = symbols[pair & unsigned(0xFF)]
        keys[place], tokens[place, _MERGED] = grid[pair, 0] | lane, grid[pair, 1]
        signs |= symbol
    keys[unsigned(base + size - 1)] = _NO_KEY  # The last byte is in no pair.
    return signs >= 0


@inlined
def _ask(merges: Array, queue: Array, queued: int, place: int, left: int, right: int) -> None:
    """Write a pair to the queue, and start to fetch its slot."""
    request, slot = queue[unsigned(queued)], home_of(merges, left, right)
    request[_PLACE], request[_LEFT], request[_RIGHT], request[_SLOT] = place, left, right, slot
    prefetch(merges, slot)


@inlined
def _merge(merges: Array, tokens: Array, keys: Array, starts: Array, queue: Array, active: Array, count: int) -> None:
    """Merge the first `count` words of `active` until none can merge further."""
    while count:
        merging, count, queued = count, 0, 0
        for turn in range(merging):
            word = unsigned(active[turn])
            base = signed(word) * LANES
            best = least(keys, base)
            if best >= _NO_KEY:
                continue
            lane = best & LANES - 1
            earlier = starts[word] & (_ONE << unsigned(lane)) - _ONE
            later = starts[word] & ~_ONE << unsigned(lane)
            keys[unsigned(base + lane)] = keys[unsigned(base + lowest_bit(later))] = _NO_KEY
            later &= later - _ONE  # The next token is swallowed.
            starts[word] = earlier | _ONE << unsigned(lane) | later
            tokens[unsigned(base + lane), _SYMBOL] = merged = tokens[unsigned(base + lane), _MERGED]
            # To avoid branches, both new pairs are written, and each is counted only if that neighbour exists.
            before, after = base + highest_bit(earlier | _ONE), base + lowest_bit(later) % LANES
            _ask(merges, queue, queued, before, tokens[unsigned(before), _SYMBOL], merged)
            queued += earlier != 0
            _ask(merges, queue, queued, base + lane, merged, tokens[unsigned(after), _SYMBOL])
            queued += later != 0
            active[unsigned(count)] = word
            count += 1
        for index in range(queued):
            request = queue[index]
            entry = merges[probe(merges, signed(request[_SLOT]), request[_LEFT], request[_RIGHT])]
            place = request[_PLACE]
            keys[unsigned(place)] = entry.rank << LANE_BITS | place & LANES - 1
            tokens[unsigned(place), _MERGED] = entry.result


@kernel
def encode_short(
    data: Array, words: Array, merges: Array, grid: Array, symbols: Array, whole_words: Array, ignores_merges: bool,
    tokens: Array, keys: Array, starts: Array, queue: Array, active: Array, ids: Array, counts: Array,
) -> tuple[int, int]:  # fmt: skip
    """Fill `ids` and `counts` as `Answers` holds them, except that a word which this loop cannot take gets no ids.

    Returns the number of ids, and of such words. With `ignores_merges`, a word in the trie `whole_words` is one token.
    """
    written = skipped = 0
    for first in range(0, len(words), _GROUP):
        group, count = words[first : first + _GROUP], 0
        for word in range(len(group)):
            start, end = span_at(group, word)
            if ignores_merges:
                token, stop = longest_match(whole_words, ROOT, data, start, end)
                if stop == end:
                    tokens[word * LANES, _SYMBOL], starts[word] = token, 1
                    continue
            if end - start <= LANES and _spell(data, start, end - start, symbols, grid, tokens, keys, word * LANES):
                starts[word] = ~unsigned(0) >> unsigned(LANES - (end - start))
                active[count] = word
                count += 1
            else:
                starts[word] = 0
                skipped += 1
        _merge(merges, tokens, keys, starts, queue, active, count)
        for word in range(len(group)):
            remaining, before = starts[word], written
            while remaining:
                ids[unsigned(written)] = tokens[unsigned(word * LANES + lowest_bit(remaining)), _SYMBOL]
                remaining &= remaining - _ONE
                written += 1
            counts[first + word] = written - before
    return written, skipped
