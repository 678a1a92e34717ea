"""BPE's merge loop.

Exact because it applies the library's order: always the pair of lowest rank, the leftmost among equals.
A tournament tree holds that minimum, so a word of n symbols takes n log n steps however long it is.
"""

from collections.abc import Sequence

import numpy as np

from tokdata.config.library import Library
from tokdata.jit import inlined, kernel, signed, unsigned
from tokdata.ragged import Array, Texts, bounds_of
from tokdata.tokenize.chars import codes_of
from tokdata.tokenize.models.alphabet import BYTE_SYMBOLS, symbol_at, symbol_ids
from tokdata.tokenize.models.words import Answers, byte_fallback_ids
from tokdata.tokenize.pieces import NoFastPath, longest_span, span_at
from tokdata.tokenize.steps.seams import CutAtSeams
from tokdata.tokenize.trie import ROOT, ROOT_HASH, build_trie, longest_match

_NO_MERGE = 2**31 - 1
_SYMBOL, _BEFORE, _AFTER, _MERGED = range(4)


@inlined
def _slot(merges: Array, left: int, right: int) -> int:
    """Where a pair is, or belongs. A slot holds left, right, rank and result."""
    slot = signed(unsigned(signed(left) << 32 | right) * unsigned(0x9E3779B97F4A7C15) >> unsigned(36))
    while True:
        slot &= len(merges) - 1
        entry = merges[unsigned(slot)]
        if ((entry[0] == left) & (entry[1] == right)) | (entry[2] == _NO_MERGE):
            return slot
        slot += 1


@kernel
def _index(merges: Array, lefts: Array, rights: Array, results: Array) -> None:
    for rank in range(len(lefts)):
        entry = merges[_slot(merges, lefts[rank], rights[rank])]
        entry[0], entry[1], entry[2], entry[3] = lefts[rank], rights[rank], rank, results[rank]


@inlined
def _rank(merges: Array, links: Array, place: int, count: int) -> int:
    """Look up the pair that starts at `place`. Ranks compare first, and then places."""
    link = links[unsigned(place)]
    if link[_AFTER] >= count:
        return _NO_MERGE << 32
    entry = merges[unsigned(_slot(merges, link[_SYMBOL], links[unsigned(link[_AFTER]), _SYMBOL]))]
    link[_MERGED] = entry[3]
    return signed(entry[2]) << 32 | place


@inlined
def _replay(tree: Array, node: int, key: int) -> None:
    tree[unsigned(node)] = key
    while node > 1:
        key = min(key, tree[unsigned(node ^ 1)])
        node >>= 1
        tree[unsigned(node)] = key


@inlined
def _merge(merges: Array, links: Array, tree: Array, count: int) -> None:
    for place in range(count):
        links[place, _BEFORE], links[place, _AFTER] = place - 1, place + 1
        tree[count + place] = _rank(merges, links, place, count)
    for node in range(count - 1, 0, -1):
        tree[unsigned(node)] = min(tree[unsigned(2 * node)], tree[unsigned(2 * node + 1)])
    while count > 1 and tree[1] < _NO_MERGE << 32:
        place = tree[1] & 0xFFFFFFFF
        link = links[unsigned(place)]
        before, gone = signed(link[_BEFORE]), signed(link[_AFTER])
        link[_SYMBOL], link[_AFTER] = link[_MERGED], links[unsigned(gone), _AFTER]
        links[unsigned(link[_AFTER]), _BEFORE] = place
        key = _rank(merges, links, place, count)
        if before >= 0:
            _replay(tree, count + before, _rank(merges, links, before, count))
        _replay(tree, count + gone, _NO_MERGE << 32)
        _replay(tree, count + place, key)


@inlined
def _spell(
    data: Array, at: int, end: int, symbols: Array, by_byte: bool, fallback: Array, unknown: int, fuse: bool,
    links: Array,
) -> tuple[int, bool]:  # fmt: skip
    """Write a word's symbols, and return their count and whether any vanished."""
    count, vanished, after_unknown = 0, False, False
    while at < end:
        code, size = symbol_at(data, at, by_byte)
        symbol = symbols[unsigned(min(code, len(symbols) - 1))]
        if symbol < 0 and fallback[0] >= 0:
            for place in range(at, at + size):
                links[count, _SYMBOL] = fallback[data[place]]
                count += 1
        elif symbol >= 0 or (unknown >= 0 and not (fuse and after_unknown)):
            links[unsigned(count), _SYMBOL] = symbol if symbol >= 0 else unknown
            count += 1
        elif unknown < 0:
            vanished = True
        at, after_unknown = at + size, symbol < 0
    return count, vanished


@kernel
def _encode(
    data: Array, words: Array, merges: Array, whole_words: Array, symbols: Array, by_byte: bool, fallback: Array,
    unknown: int, fuse: bool, links: Array, tree: Array, ids: Array, counts: Array, vanished: Array,
) -> int:  # fmt: skip
    written = 0
    for word in range(len(words)):
        start, end = span_at(words, word)
        first = written
        token, stop = longest_match(whole_words, ROOT, ROOT_HASH, data, start, end)
        if stop == end:
            ids[written], written = token, written + 1
        else:
            count, vanished[word] = _spell(data, start, end, symbols, by_byte, fallback, unknown, fuse, links)
            _merge(merges, links, tree, count)
            place = 0
            while place < count:
                ids[written], written, place = links[place, _SYMBOL], written + 1, links[place, _AFTER]
        counts[word] = written - first
    return written


_BYTE_OF = np.full(0x200, -1)
_BYTE_OF[codes_of(BYTE_SYMBOLS)] = np.arange(256)


def _symbols_of(text: str, byte_level: bool) -> Array:
    """Code points, or under a byte-level vocabulary the bytes that they stand for (-1 for none)."""
    return _BYTE_OF.take(codes_of(text), mode="clip") if byte_level else codes_of(text)


def _vocab_trie(tokens: Sequence[str], ids: Array, byte_level: bool) -> Array:
    if not byte_level:
        return build_trie(Texts.of(tokens), ids)
    symbols = _symbols_of("".join(tokens), byte_level)
    bounds = bounds_of(np.fromiter(map(len, tokens), np.int64, len(tokens)))
    strays = np.concatenate([[0], np.cumsum(symbols < 0)])[bounds]
    reachable = strays[:, 0] == strays[:, 1]
    return build_trie(
        Texts(np.frombuffer(symbols.astype(np.uint8).tobytes(), np.uint8), bounds[reachable]), ids[reachable]
    )


def has_kernel(library: Library, byte_level: bool) -> bool:
    if library.option("continuing_subword_prefix") or library.option("end_of_word_suffix"):
        return False
    # With only some bytes to fall back on, the library reorders a word's unknown tokens.
    return not library.option("byte_fallback") or (not byte_level and byte_fallback_ids(library).min() >= 0)


class Bpe:
    def __init__(self, library: Library, byte_level: bool) -> None:
        vocab = library.model["vocab"]
        lefts, rights = library.merges()
        ids = np.fromiter(vocab.values(), np.int64, len(vocab))
        if len(np.unique(ids)) < len(ids):
            raise NoFastPath("two tokens share an id")
        sides = [lefts, rights, map(str.__add__, lefts, rights)]
        self._merges = np.full((1 << (3 * len(lefts)).bit_length(), 4), _NO_MERGE, np.int32)
        _index(self._merges, *(np.fromiter(map(vocab.__getitem__, side), np.int32, len(lefts)) for side in sides))

        whole = len(ids) if library.option("ignore_merges") else 0
        self._whole_words = _vocab_trie(list(vocab)[:whole], ids[:whole], byte_level)
        symbols, fallback = symbol_ids(library, byte_level, -1), byte_fallback_ids(library)
        unknown = -1 if library.unknown_id is None else library.unknown_id
        self._spelling = symbols, byte_level, fallback, unknown, bool(library.option("fuse_unk"))

        self.seams = None
        """The step that cuts long words for this model. None where a part must not pass for a whole word."""
        # Stand-in tokens hide the characters that they stand for, so they must take no part in merges.
        stand_ins = np.append(fallback, unknown)
        if not whole and not np.isin(self._merges[:, [0, 1, 3]], stand_ins).any():
            ends = _symbols_of("".join(left[-1:] or " " for left in lefts), byte_level)
            starts = _symbols_of("".join(right[:1] or " " for right in rights), byte_level)
            self.seams = CutAtSeams(ends, starts, (symbols < 0) & (fallback[0] < 0), byte_level)

    def __call__(self, data: Array, words: Array) -> Answers:
        ids, counts, vanished = Answers.room(data, words)
        room = longest_span(words) + 1
        links, tree = np.empty((room, 4), np.int32), np.empty(2 * room, np.int64)
        written = _encode(
            data, words, self._merges, self._whole_words, *self._spelling, links, tree, ids, counts, vanished
        )
        return Answers(ids[:written], counts, vanished)
