"""What every model answers about the words that the piece table has not met."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tokdata.config.library import Library
from tokdata.config.spelling import BYTE_SYMBOLS
from tokdata.core.jit import kernel
from tokdata.core.ragged import Array, Texts, Tokens, lengths_of
from tokdata.tokenize.pieces import ROW_END, Step, gather


class Answers(NamedTuple):
    ids: Array
    """Of all the words, back to back."""
    counts: Array
    vanished: Array

    @classmethod
    def room(cls, data: Array, words: Array) -> "Answers":
        """Enough for a model that gives a word no more ids than bytes."""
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
        vanished = np.array([size < len(word.encode()) for size, word in zip(covered, strings, strict=True)], bool)
        return Answers(tokens.ids, lengths_of(tokens.bounds).astype(np.int32), vanished)


@kernel
def _without_markers(spans: Array, words: Array, owners: Array) -> int:
    count = piece = 0
    for index in range(len(spans)):
        words[count, 0], words[count, 1], owners[count] = spans[index, 0], spans[index, 1], piece
        count += spans[index, 0] != ROW_END
        piece += spans[index, 0] == ROW_END
    return count


@kernel
def _add_up(owners: Array, counts: Array, vanished: Array, piece_counts: Array, piece_vanished: Array) -> None:
    for word in range(len(counts)):
        piece_counts[owners[word]] += counts[word]
        piece_vanished[owners[word]] |= vanished[word]


class AfterSteps:
    """A model for pieces that have still to be split into words."""

    def __init__(self, steps: Sequence[Step], model: WordModel) -> None:
        self._steps, self._model = steps, model

    def __call__(self, data: Array, spans: Array) -> Answers:
        pieces = gather(Texts(data, spans))
        for step in self._steps:
            pieces = step(pieces)
        words, owners = np.empty_like(pieces.spans), np.empty(len(pieces.spans), np.int32)
        answers = self._model(pieces.data, words[: _without_markers(pieces.spans, words, owners)])
        counts, vanished = np.zeros(len(spans), np.int32), np.zeros(len(spans), np.bool_)
        _add_up(owners, answers.counts, answers.vanished, counts, vanished)
        return Answers(answers.ids, counts, vanished)
