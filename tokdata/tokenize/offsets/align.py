"""Lays a row's tokens along its traced text, which gives each token the characters that it came from.

Every token must spell the text where it is laid, and the tokens must use up the text. A row where either fails, or
where anything else is in doubt, is marked as unsure.
"""

from functools import cached_property

import numpy as np

from tokdata.config.library import Library
from tokdata.config.template import Trim
from tokdata.core.jit import char_at, inlined, kernel, load_word, signed, unsigned
from tokdata.core.ragged import Array, Texts, Tokens
from tokdata.tokenize.chars import APART, REMOVED, split_kinds
from tokdata.tokenize.offsets.edits import read_edits
from tokdata.tokenize.offsets.spellings import (
    ADDED,
    IN_NO_TOKEN,
    IS_A_TOKEN,
    KIND,
    MARKED,
    SIZE,
    START,
    UNKNOWN_CHAR,
    UNKNOWN_RUN,
    UNKNOWN_WORD,
    UNSURE,
    read_spellings,
)  # fmt: skip
from tokdata.tokenize.offsets.trace import Tracer
from tokdata.tokenize.offsets.trims import outer_spaces, trim
from tokdata.tokenize.pieces import ROW_END, TOKEN, span_at
from tokdata.tokenize.steps.edit import starts_with, utf8

_SPACE = ord(" ")
_WORD_MARK = utf8("▁")
_IN_DOUBT = -1


@inlined
def _spells(text: Array, at: int, end: int, spelt: Array, start: int, size: int) -> bool:
    """Whether `text[at:end]` begins with the `size` bytes of `spelt` from `start` on."""
    if at + size > end:
        return False
    while size >= 8:
        if load_word(text, at) != load_word(spelt, start):
            return False
        at, start, size = at + 8, start + 8, size - 8
    mask = (unsigned(1) << unsigned(8 * size)) - unsigned(1)
    return bool((load_word(text, at) ^ load_word(spelt, start)) & mask == 0)


@inlined
def _word_end(text: Array, at: int, end: int, kinds: Array, isolates: bool) -> int:
    """Where the word that starts at `at` ends, by the splitter's kinds of character."""
    code, size = char_at(text, at)
    kind = kinds[code]
    if kind == REMOVED:
        return _IN_DOUBT
    at += size
    while at < end and not (isolates and kind == APART):
        code, size = char_at(text, at)
        if kinds[code] != kind:
            break
        at += size
    return at


@inlined
def _run_end(text: Array, at: int, end: int, chars: Array, drops_spaces: bool) -> int:
    """Where the run of unknown characters that starts at `at` ends."""
    code, size = char_at(text, at)
    if chars[code] == IS_A_TOKEN:
        return _IN_DOUBT
    at += size
    while at < end:
        code, size = char_at(text, at)
        if chars[code] == IS_A_TOKEN or (drops_spaces and code == _SPACE):
            break
        if chars[code] != IN_NO_TOKEN:
            return _IN_DOUBT
        at += size
    return at


@inlined
def _unknown_end(
    text: Array, at: int, end: int, spelt: Array, tokens: Array, token: int, chars: Array, drops_spaces: bool,
    isolates: bool,
) -> int:  # fmt: skip
    """Where the text of a token ends, if it is the unknown one. It is in doubt where its own name is typed out."""
    start, size, kind = signed(tokens[token, START]), signed(tokens[token, SIZE]), tokens[token, KIND]
    is_inside_a_character = text[at] & 0xC0 == 0x80
    if is_inside_a_character or _spells(text, at, end, spelt, start, size):
        return _IN_DOUBT
    if kind == UNKNOWN_CHAR:
        return at + char_at(text, at)[1]
    if kind == UNKNOWN_WORD:
        return _word_end(text, at, end, chars, isolates)
    if kind == UNKNOWN_RUN:
        stop = _run_end(text, at, end, chars, drops_spaces)
        if stop != _IN_DOUBT and not _spells(text, stop, end, spelt, start, size):
            return stop
    return _IN_DOUBT


@inlined
def _is_blank(text: Array, at: int, end: int, word_mark: Array) -> bool:
    """Whether `text[at:end]` is only what whitespace usually becomes."""
    while at < end:
        if starts_with(text, at, end, word_mark):
            at += len(word_mark)
        elif text[at] <= _SPACE:
            at += 1
        else:
            return False
    return True


@inlined
def _place(offsets: Array, token: int, start: int, end: int) -> None:
    offsets[unsigned(token), 0] = offsets[unsigned(token), 2] = start
    offsets[unsigned(token), 1] = offsets[unsigned(token), 3] = end


@inlined
def _lay_spelt(
    text: Array, at: int, end: int, origins: Array, ids: Array, token: int, last: int, spelt: Array, tokens: Array,
    marker: Array, drops_spaces: bool, offsets: Array,
) -> tuple[int, int]:  # fmt: skip
    """Place the tokens from `token` on for as long as each spells the text. Return where both have got to."""
    marker_size = len(marker)
    while True:
        if drops_spaces:
            at += (text[unsigned(at)] == _SPACE) & (at < end)  # The usual single space takes no branch.
            while text[unsigned(at)] == _SPACE and at < end:
                at += 1
        if at == end or token == last:
            return at, token
        own = unsigned(ids[unsigned(token)])
        start, size, kind = signed(tokens[own, START]), signed(tokens[own, SIZE]), tokens[own, KIND]
        if kind == MARKED and not starts_with(text, at, end, marker):
            # The pre-tokenizer has put a marker before this word, and gave it the place of the first letter.
            start, size = start + marker_size, size - marker_size
        if kind > ADDED or not _spells(text, at, end, spelt, start, size):
            return at, token
        _place(offsets, token, origins[unsigned(at)], origins[unsigned(at + max(size - 1, 0))] + 1)
        at, token = at + size, token + 1


@kernel
def _align(
    text: Array, spans: Array, origins: Array, places: Array, ids: Array, bounds: Array, spelt: Array, tokens: Array,
    chars: Array, marker: Array, word_mark: Array, drops_spaces: bool, strips_right: bool, isolates: bool,
    is_trimmed: bool, offsets: Array, unsure: Array,
) -> None:  # fmt: skip
    """Write the tokens' `offsets`, and mark the rows that are `unsure`.

    The first four arrays come from `Traced`. `chars` tells, by code point, how far an unknown token reaches.
    """
    row = 0
    token = -1
    for index in range(len(spans)):
        at, end = span_at(spans, index)
        if token < 0:
            token = bounds[row, 0]
        last = bounds[row, 1]
        if at == ROW_END:
            unsure[row] |= token != last
            row, token = row + 1, -1
            continue
        if unsure[row]:
            continue
        if at == TOKEN:
            if token < last and ids[token] == end:
                _place(offsets, token, places[index, 0], places[index, 1])
                token += 1
            else:
                unsure[row] = True
            continue

        while True:
            at, token = _lay_spelt(
                text, at, end, origins, ids, token, last, spelt, tokens, marker, drops_spaces, offsets
            )
            if at == end or token == last or is_trimmed:  # Trimming goes by a token's id, which an unknown one hides.
                break
            stop = _unknown_end(text, at, end, spelt, tokens, ids[token], chars, drops_spaces, isolates)
            may_be_cut_short = token + 1 < last and tokens[ids[token + 1], KIND] in (ADDED, UNSURE)
            if stop == _IN_DOUBT or may_be_cut_short:
                break
            _place(offsets, token, origins[at], origins[stop - 1] + 1)
            at, token = stop, token + 1
        if at < end and not (strips_right and _is_blank(text, at, end, word_mark)):
            unsure[row] = True


class Aligner:
    """Finds offsets for the ids of one config's fast path. Making it raises NoFastPath if the config is not listed."""

    def __init__(self, library: Library) -> None:
        self._edits = read_edits(library)
        self._trace = Tracer(library, self._edits)
        self._spellings = read_spellings(library, self._edits)
        self._marker = utf8(self._edits.marker)
        self._word_kinds, self._isolates = None, False
        if library.unknown_id is not None and self._spellings.tokens[library.unknown_id, KIND] == UNKNOWN_WORD:
            (splitter,) = library.pre_tokenizers
            self._word_kinds, self._isolates = split_kinds(splitter), splitter["type"] == "BertPreTokenizer"

    @cached_property
    def _outer_spaces(self) -> Array:
        return outer_spaces(self._spellings.strings)

    def __call__(
        self, texts: Texts, tokens: Tokens, trims: tuple[Trim, ...], *, unshifted: bool = False
    ) -> tuple[Array, Array]:
        """`Tokens.offsets` for the texts' tokens, and the numbers of the rows whose offsets are not to be used."""
        pieces, origins, places, unsure = self._trace(texts, is_trimmed=bool(trims), unshifted=unshifted)
        if tokens.vanished is not None:
            unsure |= tokens.vanished
        spellings, edits = self._spellings, self._edits
        chars = self._word_kinds.covering(pieces) if self._word_kinds else spellings.chars
        offsets = np.zeros((len(tokens.ids), 4), np.int32)
        _align(
            pieces.data, pieces.spans, origins, places, tokens.ids, tokens.bounds, spellings.data, spellings.tokens,
            chars, self._marker, _WORD_MARK, edits.drops_spaces, edits.strips_right, self._isolates, bool(trims),
            offsets, unsure,
        )  # fmt: skip
        if trims:
            trim(offsets, self._outer_spaces.take(tokens.ids, axis=0), trims)
        return offsets, np.flatnonzero(unsure)
