"""BPE: spells each word in the vocabulary's symbols, and merges them."""

from collections.abc import Sequence

import numpy as np

from tokdata.config.library import Library
from tokdata.config.spelling import BYTE_SYMBOLS
from tokdata.core.jit import inlined, kernel, signed, unsigned
from tokdata.core.ragged import Array, Texts, bounds_of
from tokdata.tokenize.chars import codes_of
from tokdata.tokenize.models.alphabet import symbol_at, symbol_ids
from tokdata.tokenize.models.merges import EDGE, GROUP, index_merges, merge_group, scratch
from tokdata.tokenize.models.words import Answers, byte_fallback_ids
from tokdata.tokenize.pieces import NoFastPath, longest_span, span_at
from tokdata.tokenize.steps.seams import CutAtSeams
from tokdata.tokenize.trie import ROOT, ROOT_HASH, build_trie, longest_match

_GROUP_BYTES = 1024


@inlined
def _spell(
    data: Array, at: int, end: int, symbols: Array, by_byte: bool, fallback: Array, unknown: int, fuse: bool,
    links: Array, count: int,
) -> tuple[int, bool]:  # fmt: skip
    """Write a word's symbols from row `count` on. Return the row after them, and whether any vanished."""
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
    written = done = 0
    while done < len(words):
        size = row = starts[0] = 0
        while size < min(GROUP, len(words) - done) and row < _GROUP_BYTES:
            start, end = span_at(words, done + size)
            token, stop = longest_match(whole_words, ROOT, ROOT_HASH, data, start, end)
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
        if not np.diff(np.sort(ids)).all():
            raise NoFastPath("two tokens share an id")
        sides = [lefts, rights, map(str.__add__, lefts, rights)]
        merges = np.array([np.fromiter(map(vocab.__getitem__, side), np.int32, len(lefts)) for side in sides])
        self._merges = index_merges(*merges)

        whole = len(ids) if library.option("ignore_merges") else 0
        self._whole_words = _vocab_trie(list(vocab)[:whole], ids[:whole], byte_level)
        symbols, fallback = symbol_ids(library, byte_level, -1), byte_fallback_ids(library)
        unknown = -1 if library.unknown_id is None else library.unknown_id
        self._spelling = symbols, byte_level, fallback, unknown, bool(library.option("fuse_unk"))
        # A token that stands in for a character hides from the seams which character it is.
        self._merges_stand_ins = np.isin(merges, [*fallback, unknown]).any()

    def seams(self, library: Library) -> CutAtSeams | None:
        """The step that cuts unsplit text for this model. None where a part must not pass for a whole word."""
        symbols, byte_level, fallback, _, _ = self._spelling
        if library.option("ignore_merges") or self._merges_stand_ins:
            return None
        lefts, rights = library.merges()
        ends = _symbols_of("".join(left[-1:] or " " for left in lefts), byte_level)
        starts = _symbols_of("".join(right[:1] or " " for right in rights), byte_level)
        return CutAtSeams(ends, starts, (symbols < 0) & (fallback[0] < 0), byte_level)

    def __call__(self, data: Array, words: Array) -> Answers:
        ids, counts, vanished = Answers.room(data, words)
        room = np.empty(GROUP + 1, np.int64), *scratch(_GROUP_BYTES + longest_span(words))
        written = _encode(data, words, self._merges, self._whole_words, *self._spelling, *room, ids, counts, vanished)
        return Answers(ids[:written], counts, vanished)
