"""Finds added tokens as the library does: leftmost first, then longest, then by the token's flags."""

from collections.abc import Sequence

import numpy as np

from tokdata.compat.vectors import WIDTH, load_vector, where_equal
from tokdata.config.library import AddedToken
from tokdata.core.jit import char_at, char_before, inlined, kernel, load_word, lowest_bit, unsigned
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.chars import JOINED, REMOVED, split_kinds
from tokdata.tokenize.pieces import TOKEN, NoFastPath, Pieces, put, span_at
from tokdata.tokenize.trie import ROOT, build_trie, longest_match

_ID, _AS_TEXT, _SINGLE_WORD, _LSTRIP, _RSTRIP = range(5)
"""The columns of `tokens`, which has a row for each added token. One that is _AS_TEXT stays ordinary text."""
_NO_KINDS = np.empty(0, np.uint8)


@inlined
def _kind_before(data: Array, kinds: Array, at: int) -> int:
    """The kind of the character that ends at `at`."""
    return int(kinds[char_at(data, char_before(data, at))[0]])


@inlined
def _next_opener(data: Array, first_bytes: Array, openers: Array, at: int, end: int) -> int:
    """The next position whose two bytes can begin an added token, or one from `end` on if there is none."""
    for block in range(at, end, WIDTH):
        text = load_vector(data, block)
        candidates = unsigned(0)
        for byte in first_bytes:
            candidates |= where_equal(text, byte)
        while candidates:
            place = block + lowest_bit(candidates)
            if place >= end or openers[load_word(data, place) & unsigned(0xFFFF)]:
                return place
            candidates &= candidates - unsigned(1)
    return end


@kernel
def _find(
    data: Array, spans: Array, first_bytes: Array, openers: Array, trie: Array, tokens: Array, kinds: Array, out: Array
) -> int:
    """Split the pieces around added tokens, write the spans and TOKEN markers to `out`, and return their number.

    `trie` maps a token's text to its row of `tokens`. `kinds` tells word characters (JOINED) and spaces (REMOVED).
    """
    count = 0
    for index in range(len(spans)):
        first, end = span_at(spans, index)
        if first < 0:
            count = put(out, count, first, end)
            continue
        done = at = first
        while at < end:
            start = _next_opener(data, first_bytes, openers, at, end)
            token, stop = longest_match(trie, ROOT, data, start, end)
            at = max(stop, start + 1)
            if token < 0 or tokens[token, _AS_TEXT]:
                continue
            if tokens[token, _SINGLE_WORD] and (
                (start > first and _kind_before(data, kinds, start) == JOINED)
                or (stop < end and kinds[char_at(data, stop)[0]] == JOINED)
            ):
                continue
            while tokens[token, _LSTRIP] and start > done and _kind_before(data, kinds, start) == REMOVED:
                start = char_before(data, start)
            while tokens[token, _RSTRIP] and stop < end and kinds[char_at(data, stop)[0]] == REMOVED:
                stop += char_at(data, stop)[1]
            if done < start:
                count = put(out, count, done, start)
            count = put(out, count, TOKEN, tokens[token, _ID])
            done = stop
        if done < end:
            count = put(out, count, done, end)
    return count


class FindAddedTokens:
    """The step that finds `tokens`. `patterns` has the text to look for, for each of them."""

    def __init__(self, tokens: Sequence[AddedToken], patterns: Sequence[str], split_special_tokens: bool) -> None:
        if "" in patterns or len(set(patterns)) < len(patterns):
            raise NoFastPath("added tokens that normalize to nothing, or to the same text")
        spaced = [token for token, pattern in zip(tokens, patterns, strict=True) if pattern[0].isspace()]
        if any(token.rstrip for token in tokens) and any(token.lstrip or token.rstrip for token in spaced):
            raise NoFastPath("added tokens that strip each other's spaces")
        self._trie = build_trie(Texts.of(patterns), np.arange(len(patterns)))
        rows = [
            (token.id, token.special and split_special_tokens, token.single_word, token.lstrip, token.rstrip)
            for token in tokens
        ]
        self._tokens = np.array(rows, np.int64)
        # Which two bytes can begin a token: one look-up rules out nearly every position.
        openers = np.zeros((256, 256), np.bool_)
        for pattern in patterns:
            openers[tuple(pattern.encode()[:2])] = True
        self._first_bytes = np.flatnonzero(openers.any(axis=1))
        self._openers = openers.T.flatten()  # The kernel reads the two bytes as one little-endian number.
        # Word characters and spaces mean the same to added tokens as to the Whitespace splitter.
        self._kinds = split_kinds({"type": "Whitespace"}) if self._tokens[:, _SINGLE_WORD:].any() else None

    def __call__(self, pieces: Pieces) -> Pieces:
        kinds = self._kinds.covering(pieces) if self._kinds else _NO_KINDS
        out = pieces.room_for_spans()
        count = _find(pieces.data, pieces.spans, self._first_bytes, self._openers, self._trie, self._tokens, kinds, out)
        return pieces.cut_into(out[:count])
