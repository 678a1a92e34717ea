"""WordPiece, and WordLevel as a WordPiece whose words cannot continue.

Exact because the library tries each prefix from the longest down, which finds what one walk down a trie
finds last. A word with any part that nothing matches is one unknown token.
"""

from typing import Any

import numpy as np

from tokdata.config.library import Library
from tokdata.core.jit import inlined, kernel
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.models.words import Answers
from tokdata.tokenize.pieces import span_at
from tokdata.tokenize.steps.edit import utf8
from tokdata.tokenize.trie import ROOT, ROOT_HASH, build_trie, descend, longest_match


@inlined
def _char_count(data: Array, start: int, end: int) -> int:
    count = 0
    for at in range(start, end):
        count += data[at] & 0xC0 != 0x80
    return count


@inlined
def _node_after(trie: Array, prefix: Array) -> tuple[int, Any]:
    node, path_hash = ROOT, ROOT_HASH
    for byte in prefix:
        if node >= 0:
            node, path_hash, _ = descend(trie, node, path_hash, byte)
    return node, path_hash


@kernel
def _match(
    data: Array, words: Array, trie: Array, prefix: Array, most_chars: int, unknown: int, ids: Array, counts: Array
) -> int:
    later_node, later_hash = _node_after(trie, prefix)
    written = 0
    for word in range(len(words)):
        at, end = span_at(words, word)
        first, node, path_hash = written, ROOT, ROOT_HASH
        token = -1 if end - at > most_chars and _char_count(data, at, end) > most_chars else 0
        while at < end and token >= 0:
            token, at = longest_match(trie, node, path_hash, data, at, end)
            ids[written] = token
            written, node, path_hash = written + 1, later_node, later_hash
        if token < 0:
            ids[first], written = unknown, first + 1
        counts[word] = written - first
    return written


class WordPiece:
    def __init__(self, library: Library, unknown: int) -> None:
        vocab = library.model["vocab"]
        self._trie = build_trie(Texts.of(list(vocab)), np.fromiter(vocab.values(), np.int64, len(vocab)))
        if library.model_type == "WordLevel":
            # No UTF-8 holds this byte, so no token continues a word.
            self._options = np.frombuffer(b"\xff", np.uint8), 2**31, unknown
        else:
            prefix, most_chars = map(library.option, ("continuing_subword_prefix", "max_input_chars_per_word"))
            self._options = utf8(prefix), min(most_chars, 2**31), unknown

    def __call__(self, data: Array, words: Array) -> Answers:
        ids, counts, vanished = Answers.room(data, words)
        return Answers(ids[: _match(data, words, self._trie, *self._options, ids, counts)], counts, vanished)
