"""WordPiece, and WordLevel as a WordPiece whose words cannot continue.

Exact because the library tries each prefix from the longest down, which finds what one walk down a trie
finds last. A word with any part that nothing matches is one unknown token.
"""

import numpy as np

from tokdata.config.library import Library
from tokdata.core.jit import inlined, kernel
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.models.words import Answers
from tokdata.tokenize.pieces import span_at
from tokdata.tokenize.steps.edit import utf8
from tokdata.tokenize.trie import ROOT, build_trie, descend, longest_match


@inlined
def _char_count(data: Array, start: int, end: int) -> int:
    """How many characters a stretch of UTF-8 has."""
    count = 0
    for at in range(start, end):
        count += data[at] & 0xC0 != 0x80
    return count


@inlined
def _node_after(trie: Array, prefix: Array) -> int:
    """The node that `prefix` leads to."""
    node = ROOT
    for byte in prefix:
        node = descend(trie, node, byte)[0]
    return node


@kernel
def _match(
    data: Array, words: Array, trie: Array, prefix: Array, most_chars: int, unknown: int, ids: Array, counts: Array
) -> int:
    """Fill `ids` and `counts` as `Answers` holds them, and return the number of ids.

    A word's first token is matched from the trie's root, and each later one from the node after `prefix`.
    """
    later_node = _node_after(trie, prefix)
    written = 0
    for word in range(len(words)):
        at, end = span_at(words, word)
        first, node = written, ROOT
        token = -1 if end - at > most_chars and _char_count(data, at, end) > most_chars else 0
        while at < end and token >= 0:
            token, at = longest_match(trie, node, data, at, end)
            ids[written] = token
            written, node = written + 1, later_node
        if token < 0:
            ids[first], written = unknown, first + 1
        counts[word] = written - first
    return written


class WordPiece:
    """A `WordModel` for WordPiece and WordLevel."""

    def __init__(self, library: Library, unknown: int) -> None:
        vocab = library.model["vocab"]
        self._trie = build_trie(Texts.of(list(vocab)), np.fromiter(vocab.values(), np.int64, len(vocab)))
        self._unknown = unknown
        if library.model_type == "WordLevel":
            self._prefix = np.frombuffer(b"\xff", np.uint8)  # No UTF-8 holds this byte, so no token continues a word.
            self._most_chars = 2**31
        else:
            self._prefix = utf8(library.option("continuing_subword_prefix"))
            self._most_chars = min(library.option("max_input_chars_per_word"), 2**31)

    def __call__(self, data: Array, words: Array) -> Answers:
        ids, counts, vanished = Answers.room(data, words)
        written = _match(data, words, self._trie, self._prefix, self._most_chars, self._unknown, ids, counts)
        return Answers(ids[:written], counts, vanished)
