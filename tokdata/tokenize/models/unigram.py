"""Unigram's best path.

Exact because it adds the same doubles in the same order as the library, and takes the earlier of two equal
paths, as it does. The scores are the library's own: its JSON parser rounds some differently from Python's.
"""

import numpy as np

from tokdata.config.library import Library
from tokdata.core.jit import char_at, inlined, kernel, load_word, signed, store_word, unsigned
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.models.words import Answers, byte_fallback_ids
from tokdata.tokenize.pieces import NoFastPath, longest_span, span_at
from tokdata.tokenize.trie import LEAF, ROOT, build_trie, descend, longest_match

_UNKNOWN_PENALTY = 10.0
_START, _TOKEN = range(2)


@inlined
def _offer(best: Array, steps: Array, start: int, end: int, token: int, score: float) -> None:
    """Make `token`, from `start` to `end`, the last step of the best path to `end` if it scores better."""
    total = score + best[unsigned(start)]
    # Which path wins cannot be predicted, so the step is chosen by a mask and not by a branch.
    wins = -signed(total > best[unsigned(end)])
    step = signed(load_word(steps, 2 * end)) & ~wins | (token << 32 | start) & wins
    store_word(steps, 2 * end, unsigned(step))
    best[unsigned(end)] = max(total, best[unsigned(end)])


@inlined
def _search(
    word: Array, size: int, trie: Array, scores: Array, unknown: int, unknown_score: float, best: Array, steps: Array
) -> None:
    """For each byte position, fill `best` with the best path's score and `steps` with its last (start, token)."""
    best[0] = 0
    for end in range(1, size + 1):
        best[end] = -np.inf
    start = 0
    while start < size:
        char_end = start + char_at(word, start)[1]
        end, node, is_known = start, ROOT, False
        while end < size and node != LEAF:
            node, token = descend(trie, node, word[unsigned(end)])
            end += 1
            _offer(best, steps, start, end, token, scores[unsigned(token + 1)])
            is_known |= (end == char_end) & (token >= 0)
        if not is_known:
            _offer(best, steps, start, char_end, unknown, unknown_score)
        start = char_end


@inlined
def _can_fall_back(word: Array, start: int, end: int, fallback: Array) -> bool:
    """Whether every byte from `start` to `end` has a token of its own."""
    while start < end and fallback[word[start]] >= 0:
        start += 1
    return start == end


@kernel
def _encode(
    data: Array, words: Array, trie: Array, scores: Array, unknown: int, unknown_score: float, fallback: Array,
    best: Array, steps: Array, ids: Array, counts: Array,
) -> int:  # fmt: skip
    """Fill `ids` and `counts` as `Answers` holds them, and return the number of ids.

    Each word's best path is read from its end, and its ids are then reversed. `best` and `steps` are scratch space.
    """
    written = 0
    for index in range(len(words)):
        word_start, word_end = span_at(words, index)
        word, end = data[word_start:], word_end - word_start
        first = written
        _search(word, end, trie, scores, unknown, unknown_score, best, steps)
        while end > 0:
            start, token = steps[unsigned(end), _START], steps[unsigned(end), _TOKEN]
            as_bytes = False
            if token == unknown:  # Neighbouring unknowns fuse, and the whole is looked up once more.
                while start > 0 and steps[start, _TOKEN] == unknown:
                    start = steps[start, _START]
                whole, stop = longest_match(trie, ROOT, word, start, end)
                if stop == end:
                    token = whole
                else:
                    as_bytes = _can_fall_back(word, start, end, fallback)
            if as_bytes:
                for at in range(end - 1, start - 1, -1):
                    ids[written] = fallback[word[at]]
                    written += 1
            else:
                ids[written] = token
                written += 1
            end = start
        count = written - first
        counts[index] = count
        for step in range(count // 2):
            ids[first + step], ids[written - 1 - step] = ids[written - 1 - step], ids[first + step]
    return written


class Unigram:
    """A `WordModel` for Unigram."""

    def __init__(self, library: Library, unknown: int) -> None:
        vocab = library.model["vocab"]
        self._trie = build_trie(Texts.of([token for token, _ in vocab]), np.arange(len(vocab)))
        scores = np.array([score for _, score in vocab], np.float64)
        if np.abs(scores).max() > 1e290:
            raise NoFastPath("scores so large that a path's sum can overflow")
        self._scores = np.concatenate([[-np.inf], scores])  # The first is for the id -1, no token, which never wins.
        self._unknown = unknown
        self._unknown_score = scores.min() - _UNKNOWN_PENALTY
        self._fallback = byte_fallback_ids(library)

    def __call__(self, data: Array, words: Array) -> Answers:
        ids, counts, vanished = Answers.room(data, words)
        positions = longest_span(words) + 1
        best = np.empty(positions)
        steps = np.empty((positions, 2), np.int32)
        written = _encode(
            data, words, self._trie, self._scores, self._unknown, self._unknown_score, self._fallback,
            best, steps, ids, counts,
        )  # fmt: skip
        return Answers(ids[:written], counts, vanished)
