"""BPE: spells each word in the vocabulary's symbols, and merges them."""

import operator
from collections.abc import Sequence

import numpy as np

from tokdata.config.library import Library
from tokdata.config.spelling import BYTE_SYMBOLS
from tokdata.core.jit import copy, inlined, kernel, signed, unsigned
from tokdata.core.ragged import Array, Texts, bounds_of, lengths_of
from tokdata.tokenize.chars import codes_of
from tokdata.tokenize.models.alphabet import symbol_at, symbol_ids
from tokdata.tokenize.models.merges import EDGE, GROUP, index_merges, merge_group, scratch
from tokdata.tokenize.models.short_merges import byte_grid, encode_short, short_scratch
from tokdata.tokenize.models.words import Answers, byte_fallback_ids
from tokdata.tokenize.pieces import NoFastPath, gather, longest_span, span_at
from tokdata.tokenize.steps.seams import CutAtSeams
from tokdata.tokenize.trie import ROOT, build_trie, longest_match

_GROUP_BYTES = 1024


@inlined
def _spell(
    data: Array, at: int, end: int, symbols: Array, by_byte: bool, fallback: Array, unknown: int, fuse: bool,
    links: Array, count: int,
) -> tuple[int, bool]:  # fmt: skip
    """Write the ids of a word's symbols to `links`, from index `count` on.

    A symbol with no id becomes its bytes' `fallback` ids, or else `unknown` (once for a run, if `fuse`), or else
    vanishes. Returns the index after the last one written, and whether any vanished.
    """
    vanished = after_unknown = False
    while at < end:
        code, size = symbol_at(data, at, by_byte)
        symbol = symbols[unsigned(min(code, len(symbols) - 1))]
        if symbol < 0 and fallback[0] >= 0:
            for place in range(at, at + size):
                links[count].symbol = fallback[data[place]]
                count += 1
        elif symbol >= 0 or (unknown >= 0 and not (fuse and after_unknown)):
            links[unsigned(count)].symbol = symbol if symbol >= 0 else unknown
            count += 1
        elif unknown < 0:
            vanished = True
        at, after_unknown = at + size, symbol < 0
    return count, vanished


@kernel
def _encode(
    data: Array, words: Array, merges: Array, whole_words: Array, symbols: Array, by_byte: bool, fallback: Array,
    unknown: int, fuse: bool, starts: Array, links: Array, keys: Array, queue: Array, trees: Array,
    active: Array, ids: Array, counts: Array, vanished: Array,
) -> int:  # fmt: skip
    """Fill `ids`, `counts` and `vanished` as `Answers` holds them, and return the number of ids.

    Words are spelt and merged a group at a time. One that is in the trie `whole_words` is a single token. The arrays
    from `starts` to `active` are scratch space for `merge_group`.
    """
    written = done = 0
    while done < len(words):
        size = row = starts[0] = 0
        while size < min(GROUP, len(words) - done) and row < _GROUP_BYTES:
            start, end = span_at(words, done + size)
            token, stop = longest_match(whole_words, ROOT, data, start, end)
            links[row].symbol, links[row + 1].symbol = EDGE, token
            if stop == end:
                row += 2
            else:
                row, vanished[done + size] = _spell(
                    data, start, end, symbols, by_byte, fallback, unknown, fuse, links, row + 1
                )
            links[row].symbol = EDGE
            row, size = row + 1, size + 1
            starts[size] = row
        merge_group(merges, starts, size, links, keys, queue, trees, active)
        for word in range(size):
            first, place = written, signed(links[starts[word]].after)
            while links[place].symbol != EDGE:
                ids[written], written, place = links[place].symbol, written + 1, signed(links[place].after)
            counts[done + word] = written - first
        done += size
    return written


@kernel
def _fill_in(ids: Array, counts: Array, other_ids: Array, other_counts: Array, all_ids: Array) -> None:
    """Write every word's ids to `all_ids`. The words whose count is 0 take theirs, in turn, from the other arrays."""
    written = taken = others = 0
    for word in range(len(counts)):
        if counts[word]:
            written = copy(ids, written - taken, counts[word], all_ids, written)
        else:
            counts[word] = other_counts[others]
            written = copy(other_ids, taken, counts[word], all_ids, written)
            taken += counts[word]
            others += 1


_BYTE_OF = np.full(0x200, -1)
_BYTE_OF[codes_of(BYTE_SYMBOLS)] = np.arange(256)


def _symbols_of(text: str, byte_level: bool) -> Array:
    """Code points, or under a byte-level vocabulary the bytes that they stand for (-1 for none)."""
    return _BYTE_OF.take(codes_of(text), mode="clip") if byte_level else codes_of(text)


def _spellings(tokens: Sequence[str], ids: Array, byte_level: bool) -> tuple[Texts, Array]:
    """The bytes that each token stands for, and its id. Tokens that can match no text are left out."""
    if not byte_level:
        texts = Texts.of(tokens)
        is_reachable = lengths_of(texts.bounds) > 0
        return Texts(texts.data, texts.bounds[is_reachable]), ids[is_reachable]
    symbols = _symbols_of("".join(tokens), byte_level)
    bounds = bounds_of(np.fromiter(map(len, tokens), np.int64, len(tokens)))
    strays_before = np.concatenate([[0], np.cumsum(symbols < 0)])  # Such a character stands for no byte.
    is_reachable = (strays_before[bounds[:, 0]] == strays_before[bounds[:, 1]]) & (lengths_of(bounds) > 0)
    data = np.frombuffer(symbols.astype(np.uint8).tobytes(), np.uint8)
    return Texts(data, bounds[is_reachable]), ids[is_reachable]


def has_kernel(library: Library, byte_level: bool) -> bool:
    """Whether `Bpe` reproduces a BPE model with these options."""
    if library.option("continuing_subword_prefix") or library.option("end_of_word_suffix"):
        return False
    # With only some bytes to fall back on, the library reorders a word's unknown tokens.
    return not library.option("byte_fallback") or (not byte_level and byte_fallback_ids(library).min() >= 0)


class Bpe:
    """A `WordModel` for BPE."""

    def __init__(self, library: Library, byte_level: bool) -> None:
        vocab = library.model["vocab"]
        lefts, rights = library.merges()
        ids = np.fromiter(vocab.values(), np.int64, len(vocab))
        if (np.diff(np.sort(ids)) == 0).any():
            raise NoFastPath("two tokens share an id")
        results = map(operator.add, lefts, rights)
        merges = [np.fromiter(map(vocab.__getitem__, side), np.int32, len(lefts)) for side in (lefts, rights, results)]
        self._merges = index_merges(*merges)
        self._byte_level = byte_level
        self._symbols = symbol_ids(library, byte_level, -1)
        self._grid = byte_grid(self._merges, self._symbols) if byte_level else None
        self._fallback = byte_fallback_ids(library)
        self._unknown = -1 if library.unknown_id is None else library.unknown_id
        self._fuses_unknown = bool(library.option("fuse_unk"))
        # Whether a merge involves a fallback byte or the unknown token, either of which can stand for many characters.
        self._merges_stand_ins = np.isin(merges, [*self._fallback, self._unknown]).any()

        # Under ignore_merges, a word that is in the vocabulary is one token whatever the merges say.
        self._ignores_merges = bool(library.option("ignore_merges"))
        self._whole_words = build_trie(Texts.of([]), ids[:0])
        if self._ignores_merges:
            self._whole_words = self._trie_of_exceptions(*_spellings(list(vocab), ids, byte_level))

    def _trie_of_exceptions(self, tokens: Texts, ids: Array) -> Array:
        """A trie of the tokens that merging their own text would not give. They are few, so it is quick to search."""
        pieces = gather(tokens)
        merged = self(pieces.data, np.ascontiguousarray(pieces.spans[::2]))  # Every other span ends a row.
        is_given = (merged.counts == 1) & ~merged.vanished
        is_given[is_given] = merged.ids[merged.counts.cumsum()[is_given] - 1] == ids[is_given]
        return build_trie(tokens.take(np.flatnonzero(~is_given)), ids[~is_given])

    def seams(self, library: Library) -> CutAtSeams | None:
        """The step that cuts long words where no merge can join the two sides, or None if that could change the ids."""
        # Under ignore_merges, a part of a word could be mistaken for a whole one.
        if self._ignores_merges or self._merges_stand_ins:
            return None
        lefts, rights = library.merges()
        ends = _symbols_of("".join(left[-1] if left else " " for left in lefts), self._byte_level)
        starts = _symbols_of("".join(right[0] if right else " " for right in rights), self._byte_level)
        # The neighbours of a symbol that vanishes can merge, and unknown ones can fuse, so no cut may touch either.
        has_no_token = (self._symbols < 0) & (self._fallback[0] < 0)
        return CutAtSeams(ends, starts, has_no_token, self._byte_level)

    def __call__(self, data: Array, words: Array) -> Answers:
        if self._grid is None:
            return self._encode_any(data, words)
        ids, counts, vanished = Answers.room(data, words)
        written, skipped = encode_short(
            data, words, self._merges, self._grid, self._symbols, self._whole_words, self._ignores_merges,
            *short_scratch(), ids, counts,
        )  # fmt: skip
        if not skipped:
            return Answers(ids[:written], counts, vanished)
        is_skipped = counts == 0
        others = self._encode_any(data, words.compress(is_skipped, axis=0))
        vanished[is_skipped] = others.vanished
        all_ids = np.empty(written + len(others.ids), np.int32)
        _fill_in(ids, counts, others.ids, others.counts, all_ids)
        return Answers(all_ids, counts, vanished)

    def _encode_any(self, data: Array, words: Array) -> Answers:
        """The answers of the general merge loop, which takes words of any length and any symbols."""
        ids, counts, vanished = Answers.room(data, words)
        starts = np.empty(GROUP + 1, np.int64)
        written = _encode(
            data, words, self._merges, self._whole_words,
            self._symbols, self._byte_level, self._fallback, self._unknown, self._fuses_unknown,
            starts, *scratch(_GROUP_BYTES + longest_span(words)), ids, counts, vanished,
        )  # fmt: skip
        return Answers(ids[:written], counts, vanished)
