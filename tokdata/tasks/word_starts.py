"""Where words start, told from the spelling of two neighbouring tokens, so that stored ids are enough."""

import re
from collections.abc import Sequence

import numpy as np

from tokdata.config.library import Library
from tokdata.config.spelling import BYTE_SYMBOLS, Spelling
from tokdata.core.ragged import Array

_NEW, _INSIDE, _LETTER, _SIGN, _BLANK, _APOSTROPHE = range(6)
"""What a token begins or ends with. _NEW always parts two words, and _INSIDE never does."""
EVERY_TOKEN = np.array([_NEW, _NEW]), np.ones((6, 6), np.bool_)
# The first bytes of Thai, Lao, kana and ideographs, whose words no space parts.
_UNSPACED = re.compile(rb"[\xe3-\xe9]|\xe0[\xb8-\xbb]")


def _kind(byte: bytes) -> int:
    if byte.isspace():
        return _BLANK if byte == b" " else _NEW
    return _APOSTROPHE if byte == b"'" else _LETTER if byte.isalnum() or not byte.isascii() else _SIGN


def _kinds(spelling: bytes) -> tuple[int, int]:
    # A lone blank belongs to the word after it, and one after other text ends that text's word.
    last = _NEW if spelling.endswith(b" ") and spelling.strip() else _kind(spelling[-1:])
    if spelling[:1].isspace() or _UNSPACED.match(spelling):
        return _NEW, last
    return _INSIDE if b"\x80" <= spelling[:1] < b"\xc0" else _kind(spelling[:1]), last


def word_rule(library: Library, tokens: Sequence[str]) -> tuple[Array, Array]:
    """Each token's first and last kind, and whether a word starts between a last kind and a first."""
    starts = np.zeros((6, 6), np.bool_)
    starts[_NEW], starts[:, _NEW] = True, True
    prefix, suffix = map(library.option, ("continuing_subword_prefix", "end_of_word_suffix"))
    spelling = Spelling(library)
    if prefix:
        kinds = [(_INSIDE if token.startswith(prefix) else _NEW, _LETTER) for token in tokens]
    elif suffix:
        kinds = [(_LETTER, _NEW if token.endswith(suffix) else _LETTER) for token in tokens]
    elif spelling.is_byte_level and BYTE_SYMBOLS[32] in tokens:
        kinds = [_kinds(spelling(token)) for token in tokens]
        starts[_LETTER, [_SIGN, _APOSTROPHE]] = starts[_SIGN, _LETTER] = True  # As their patterns split.
    elif spelling.space_marker or " " in tokens:
        kinds = [_kinds(spelling(token)) for token in tokens]
    elif library.model_type == "WordLevel":
        return EVERY_TOKEN
    else:
        raise ValueError("whole_word=True needs tokens that show where words start, and this tokenizer's do not.")
    kinds_array = np.array(kinds)
    added = {token.content for token in library.added_tokens}
    kinds_array[[token in added for token in tokens]] = _NEW
    return kinds_array, starts
