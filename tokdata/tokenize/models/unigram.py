"""Unigram's best path.

Exact because it adds the same doubles in the same order as the library, and keeps the earlier of two equal
paths, as it does. The scores are the library's own: its JSON parser rounds some differently from Python's.
"""

from operator import itemgetter

import numpy as np

from tokdata.config.library import Library
from tokdata.core.jit import char_at, inlined, kernel, unsigned
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.models.words import Answers, byte_fallback_ids
from tokdata.tokenize.pieces import NoFastPath, longest_span, span_at
from tokdata.tokenize.trie import ROOT, ROOT_HASH, build_trie, descend, longest_match

_UNKNOWN_PENALTY = 10.0
_START, _TOKEN = range(2)


@inlined
def _offer(best: Array, steps: Array, start: int, end: int, token: int, score: float) -> None:
    total = score + best[unsigned(start)]
    if total > best[unsigned(end)]:
        best[unsigned(end)], steps[unsigned(end), _START], steps[unsigned(end), _TOKEN] = total, start, token


@inlined
def _search(
    word: Array, size: int, trie: Array, scores: Array, unknown: int, unknown_score: float, best: Array, steps: Array
) -> None:
    """For each position, the best score of a path that ends there, and that path's last step."""
    best[0] = 0
    for end in range(1, size + 1):
        best[end] = -np.inf
    start = 0
    while start < size:
        char_end = start + char_at(word, start)[1]
        end, node, path_hash, is_known = start, ROOT, ROOT_HASH, False
        while end < size and node >= 0:
            node, path_hash, token = descend(trie, node, path_hash, word[unsigned(end)])
            end += 1
            if token >= 0:
                _offer(best, steps, start, end, token, scores[unsigned(token)])
                is_known |= end == char_end
        if not is_known:
            _offer(best, steps, start, char_end, unknown, unknown_score)
        start = char_end


@inlined
def _can_fall_back(word: Array, start: int, end: int, fallback: Array) -> bool:
    while start < end and fallback[word[start]] >= 0:
        start += 1
    return start == end


@kernel
def _encode(
    data: Array, words: Array, trie: Array, scores: Array, unknown: int, unknown_score: float, fallback: Array,
    best: Array, steps: Array, ids: Array, counts: Array,
) -> int:  # fmt: skip
    written = 0
    for index in range(len(words)):
        word_start, word_end = span_at(words, index)
        word, end, first = data[word_start:], word_end - word_start, written
        _search(word, end, trie, scores, unknown, unknown_score, best, steps)
        while end > 0:
            start, token = span_at(steps, end)
            if token == unknown:  # Neighbouring unknowns fuse, and the whole is looked up once more.
                while start > 0 and steps[start, _TOKEN] == unknown:
                    start = steps[start, _START]
                whole, stop = longest_match(trie, ROOT, ROOT_HASH, word, start, end)
                token = whole if stop == end else -1 if _can_fall_back(word, start, end, fallback) else unknown
            for at in range(end - 1, start - 1 if token < 0 else end - 2, -1):
                ids[written], written = fallback[word[at]] if token < 0 else token, written + 1
            end = start
        counts[index] = count = written - first
        for step in range(count // 2):
            ids[first + step], ids[written - 1 - step] = ids[written - 1 - step], ids[first + step]
    return written


class Unigram:
    def __init__(self, library: Library, unknown: int) -> None:
        vocab = library.model["vocab"]
        trie = build_trie(Texts.of(list(map(itemgetter(0), vocab))), np.arange(len(vocab)))
        scores = np.fromiter(map(itemgetter(1), vocab), np.float64, len(vocab))
        if np.abs(scores).max() > 1e290:
            raise NoFastPath("scores so large that a path's sum can overflow")
        self._tables = trie, scores, unknown, scores.min() - _UNKNOWN_PENALTY, byte_fallback_ids(library)

    def __call__(self, data: Array, words: Array) -> Answers:
        ids, counts, vanished = Answers.room(data, words)
        room = longest_span(words) + 1
        written = _encode(data, words, *self._tables, np.empty(room), np.empty((room, 2), np.int32), ids, counts)
        return Answers(ids[:written], counts, vanished)
