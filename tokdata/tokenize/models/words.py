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
    """A model's tokens for some words."""

    ids: Array
    """The ids of all the words, back to back."""
    counts: Array
    """For each word, how many ids it has."""
    vanished: Array
    """For each word, whether some of its text has no token."""

    @classmethod
    def room(cls, data: Array, words: Array) -> "Answers":
        """Arrays to fill in, large enough for a model that gives a word no more ids than it has bytes."""
        return cls(np.empty(len(data), np.int32), np.empty(len(words), np.int32), np.zeros(len(words), np.bool_))


WordModel = Callable[[Array, Array], Answers]
"""Takes UTF-8 and the (start, end) of each word in it, and gives the words' tokens."""


def byte_fallback_ids(library: Library) -> Array:
    """For each byte the token that spells it when its character has none, or -1."""
    enabled = library.model.get("byte_fallback")
    found = [library.model_id(f"<0x{byte:02X}>") if enabled else None for byte in range(256)]
    return np.array([-1 if token_id is None else token_id for token_id in found], np.int32)


class AskLibrary:
    """A `WordModel` that calls the library, for a model that no kernel covers."""

    def __init__(self, library: Library, byte_level: bool) -> None:
        self._library = library
        self._byte_level = byte_level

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
    """Copy the spans other than ROW_END to `words`, and each one's row to `owners`. Return their number."""
    count = piece = 0
    for index in range(len(spans)):
        words[count, 0], words[count, 1], owners[count] = spans[index, 0], spans[index, 1], piece
        count += spans[index, 0] != ROW_END
        piece += spans[index, 0] == ROW_END
    return count


@kernel
def _add_up(owners: Array, counts: Array, vanished: Array, piece_counts: Array, piece_vanished: Array) -> None:
    """Add each word's count of ids, and whether any of it vanished, to those of the piece that owns it."""
    for word in range(len(counts)):
        piece_counts[owners[word]] += counts[word]
        piece_vanished[owners[word]] |= vanished[word]


class AfterSteps:
    """A `WordModel` for whole pieces: `steps` split each into words, and `model` tokenizes those."""

    def __init__(self, steps: Sequence[Step], model: WordModel) -> None:
        self._steps = steps
        self._model = model

    def __call__(self, data: Array, spans: Array) -> Answers:
        pieces = gather(Texts(data, spans))  # Each piece goes through the steps as a row of its own.
        for step in self._steps:
            pieces = step(pieces)
        words = np.empty_like(pieces.spans)
        owners = np.empty(len(pieces.spans), np.int32)
        word_count = _without_markers(pieces.spans, words, owners)
        answers = self._model(pieces.data, words[:word_count])
        counts = np.zeros(len(spans), np.int32)
        vanished = np.zeros(len(spans), np.bool_)
        _add_up(owners, answers.counts, answers.vanished, counts, vanished)
        return Answers(answers.ids, counts, vanished)
