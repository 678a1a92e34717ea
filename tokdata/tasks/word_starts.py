"""Where words start, told from the spelling of two neighbouring tokens, so that stored ids are enough."""

import re
from collections.abc import Sequence

import numpy as np

from tokdata.config.library import Library
from tokdata.config.spelling import BYTE_SYMBOLS, Spelling
from tokdata.core.ragged import Array

_NEW, _INSIDE, _LETTER, _SIGN, _BLANK, _APOSTROPHE = range(6)
"""The kinds of thing that a token begins or ends with. _NEW is always a word's edge, and _INSIDE continues a word."""
EVERY_TOKEN = np.array([_NEW, _NEW]), np.ones((6, 6), np.bool_)
"""The result of `word_rule` under which every token is a word of its own."""
# The first bytes of Thai, Lao, kana and ideographs, which are written with no spaces between words.
_UNSPACED = re.compile(rb"[\xe3-\xe9]|\xe0[\xb8-\xbb]")


def _kind(byte: bytes) -> int:
    if byte == b" ":
        return _BLANK
    if byte.isspace():
        return _NEW
    if byte == b"'":
        return _APOSTROPHE
    if byte.isalnum() or not byte.isascii():
        return _LETTER
    return _SIGN


def _kinds(spelling: bytes) -> tuple[int, int]:
    """The kinds of a token's start and of its end, from its text as UTF-8."""
    if spelling[:1].isspace() or _UNSPACED.match(spelling):
        first = _NEW
    elif b"\x80" <= spelling[:1] < b"\xc0":  # It starts in the middle of a character.
        first = _INSIDE
    else:
        first = _kind(spelling[:1])
    # A lone blank belongs to the word after it, and one after other text ends that text's word.
    ends_a_word = spelling.endswith(b" ") and not spelling.isspace()
    return first, _NEW if ends_a_word else _kind(spelling[-1:])


def word_rule(library: Library, tokens: Sequence[str]) -> tuple[Array, Array]:
    """Two tables that say where words start: `kinds` and `starts`.

    `kinds` has shape (tokens, 2), with the kind of each token's start and of its end. A word starts between the tokens
    a and b if `starts[kinds[a, 1], kinds[b, 0]]` is true.
    """
    starts = np.zeros((6, 6), np.bool_)
    starts[_NEW, :] = True
    starts[:, _NEW] = True
    prefix = library.option("continuing_subword_prefix")
    suffix = library.option("end_of_word_suffix")
    spelling = Spelling(library)
    if prefix:
        kinds = [(_INSIDE if token.startswith(prefix) else _NEW, _LETTER) for token in tokens]
    elif suffix:
        kinds = [(_LETTER, _NEW if token.endswith(suffix) else _LETTER) for token in tokens]
    elif spelling.is_byte_level and BYTE_SYMBOLS[ord(" ")] in tokens:
        kinds = [_kinds(spelling(token)) for token in tokens]
        # The patterns of byte-level tokenizers also split letters from signs.
        starts[_LETTER, [_SIGN, _APOSTROPHE]] = True
        starts[_SIGN, _LETTER] = True
    elif spelling.space_marker or " " in tokens:
        kinds = [_kinds(spelling(token)) for token in tokens]
    elif library.model_type == "WordLevel":
        return EVERY_TOKEN
    else:
        raise ValueError(
            "whole_word=True needs tokens that show where words start, and this tokenizer's do not. Leave it out."
        )
    kinds_array = np.array(kinds)
    added = {token.content for token in library.added_tokens}
    kinds_array[[token in added for token in tokens]] = _NEW
    return kinds_array, starts
