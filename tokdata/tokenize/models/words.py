"""What every model answers about the words that the piece table has not met."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tokdata.config.library import Library
from tokdata.ragged import Array, Texts, Tokens, lengths_of
from tokdata.tokenize.models.alphabet import BYTE_SYMBOLS


class Answers(NamedTuple):
    ids: Array
    """Of all the words, back to back. A word has no more ids than bytes."""
    counts: Array
    vanished: Array

    @classmethod
    def room(cls, data: Array, words: Array) -> "Answers":
        return cls(np.empty(len(data), np.int32), np.empty(len(words), np.int32), np.zeros(len(words), np.bool_))


WordModel = Callable[[Array, Array], Answers]
"""Takes text and the spans of words in it."""


def byte_fallback_ids(library: Library) -> Array:
    """For each byte the token that spells it when its character has none, or -1."""
    enabled = library.model.get("byte_fallback")
    found = [library.model_id(f"<0x{byte:02X}>") if enabled else None for byte in range(256)]
    return np.array([-1 if token_id is None else token_id for token_id in found], np.int32)


class AskLibrary:
    """For a model that no kernel covers."""

    def __init__(self, library: Library, byte_level: bool) -> None:
        self._library, self._byte_level = library, byte_level

    def __call__(self, data: Array, words: Array) -> Answers:
        if self._byte_level:
            strings = [str(data.data[start:end], "latin-1").translate(BYTE_SYMBOLS) for start, end in words.tolist()]
        else:
            strings = Texts(data, words).strings()
        rows, covered = self._library.encode_words(strings)
        tokens = Tokens.of(rows)
        vanished = np.array([size < len(word.encode()) for size, word in zip(covered, strings, strict=True)])
        return Answers(tokens.ids, lengths_of(tokens.bounds).astype(np.int32), vanished)
