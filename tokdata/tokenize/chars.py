"""Facts about characters, learned by asking the library, so that they hold for its version of Unicode."""

import json
from collections.abc import Callable
from functools import cache

import numpy as np

from tokdata.config.library import Spec, splitter
from tokdata.core.ragged import Array
from tokdata.tokenize.pieces import PAGE_BITS, Pieces

REMOVED, JOINED, APART = 0, 1, 2
"""What a splitter does with a character that stands between two letters."""


class CharTable:
    """A value for each code point, which `learn` gives for an array of code points.

    Those up to U+FFFF are learned at once, and each page above that when text first uses it.
    """

    def __init__(self, learn: Callable[[Array], Array]) -> None:
        self._learn = learn
        self._pages: set[int] = set()
        codes = np.concatenate([np.arange(0xD800), np.arange(0xE000, 0x10000)])  # Text never holds the surrogates.
        common = learn(codes)
        self._values = np.zeros((0x110000, *common.shape[1:]), common.dtype)
        self._values[codes] = common
        self.common = self._values[:0x10000]

    def covering(self, pieces: Pieces) -> Array:
        """The values, indexed by code point, once every character in the pieces has been learned."""
        if pieces.rare_pages and (pages := pieces.rare_pages - self._pages):
            codes = np.concatenate([np.arange(page << PAGE_BITS, (page + 1) << PAGE_BITS) for page in sorted(pages)])
            self._values[codes] = self._learn(codes)
            self._pages |= pages
        return self._values


def text_of(codes: Array) -> str:
    """The string with these code points."""
    return codes.astype("<u4").tobytes().decode("utf-32-le")


def codes_of(text: str) -> Array:
    """The code points of a string."""
    return np.frombuffer(text.encode("utf-32-le"), "<u4").astype(np.int64)


def _word_numbers(spec: Spec, text: str) -> Array:
    """For each character, which word the splitter puts it in, counting from 1; 0 where it is removed."""
    edges = np.array([place for _, place in splitter(spec)(text)], np.int64).reshape(-1, 2)
    numbers = np.arange(1, len(edges) + 1)
    steps = np.zeros(len(text) + 1, np.int64)
    steps[edges[:, 0]] += numbers
    steps[edges[:, 1]] -= numbers
    return steps.cumsum()[:-1]


def split_kinds(spec: Spec) -> CharTable:
    """REMOVED, JOINED or APART for each character, under a splitter that does not split "aa"."""
    return _split_kinds(json.dumps(spec))


@cache
def _split_kinds(spec: str) -> CharTable:
    """Takes the splitter as JSON text, which can be the key of a cache."""

    def learn(codes: Array) -> Array:
        between_letters = np.full(2 * len(codes) + 1, ord("a"))
        between_letters[1::2] = codes
        words = _word_numbers(json.loads(spec), text_of(between_letters))
        own = words[1::2]
        before = words[:-1:2]
        return np.select([own == 0, own == before], [REMOVED, JOINED], APART).astype(np.uint8)

    return CharTable(learn)


def matches(member: str, codes: Array) -> Array:
    """Which code points a regex for one character matches, in the engine that runs a config's patterns."""
    spec = {"type": "Split", "pattern": {"Regex": f"{member}+"}, "behavior": "Removed", "invert": False}
    removed: Array = _word_numbers(spec, text_of(codes)) == 0
    return removed


@cache
def class_bits(members: tuple[str, ...]) -> CharTable:
    """For each character, bit n says whether the nth regex matches it."""

    def learn(codes: Array) -> Array:
        bits: Array = np.packbits([matches(member, codes) for member in members], axis=0, bitorder="little")[0]
        return bits

    return CharTable(learn)
