"""Which text becomes the unknown token, or vanishes."""

from collections import Counter
from typing import Any

import numpy as np

from tokdata.core.jit import char_at, kernel
from tokdata.core.ragged import Array, Texts
from tokdata.pipeline.remedies import unknown_pieces
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.fates import fates_of, lost_characters

_CODE_POINTS = 0x110000
_ROWS_OF_WORDS = 2000
"""The most rows that `LostWords` reads."""
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
"""All that `str.strip` removes. The last is the ideographic space."""
_NO_SPACE, _KEPT_SPACE, _LOST_SPACE = range(3)


@kernel
def _tally(data: Array, bounds: Array, rows: Array, counts: Array, examples: Array) -> None:
    """Add the texts' characters to `counts`, and note in `examples` the first row with each. Both go by code point."""
    for place in range(len(bounds)):
        at = bounds[place, 0]
        while at < bounds[place, 1]:
            code, size = char_at(data, at)
            if counts[code] == 0:
                examples[code] = rows[place]
            counts[code], at = counts[code] + 1, at + size


@kernel
def _tally_whitespace(data: Array, bounds: Array, kinds: Array, outer: Array, inner: Array, has_outer: Array) -> None:
    """Mark in `outer` each space that starts or ends a text, and in `inner` each one within. Both go by code point.

    So does `kinds`. `has_outer` is set for each text that has a lost space at either end.
    """
    for row in range(len(bounds)):
        start, end = bounds[row, 0], bounds[row, 1]
        inner_start, inner_end, at = end, start, start
        while at < end:
            code, size = char_at(data, at)
            if code >= len(kinds) or kinds[code] == _NO_SPACE:
                inner_start, inner_end = min(inner_start, at), at + size
            at += size
        at = start
        while at < end:
            code, size = char_at(data, at)
            if code < len(kinds) and kinds[code] != _NO_SPACE:
                if inner_start <= at < inner_end:
                    inner[code] = True
                else:
                    outer[code] = True
                    has_outer[row] |= kinds[code] == _LOST_SPACE
            at += size


class LostWhitespace:
    """Tells lost whitespace at the ends of a text, which should be stripped, from that within it."""

    def __init__(self, engine: Engine) -> None:
        self._kinds = np.full(ord(_WHITESPACE[-1]) + 1, _NO_SPACE, np.int8)
        self._kinds[list(map(ord, _WHITESPACE))] = _KEPT_SPACE
        self._kinds[list(map(ord, lost_characters(engine, _WHITESPACE)))] = _LOST_SPACE
        self._outer, self._inner = np.zeros((2, len(self._kinds)), np.bool_)

    def add(self, texts: Texts) -> Array:
        """Returns whether each text starts or ends with whitespace that is lost."""
        has_outer = np.zeros(len(texts.bounds), np.bool_)
        _tally_whitespace(texts.data, texts.bounds, self._kinds, self._outer, self._inner, has_outer)
        return has_outer

    def is_only_outer(self, piece: str) -> bool:
        return piece.isspace() and not any(self._inner[ord(char)] for char in piece)

    def to_strip(self) -> str | None:
        """The argument for `str.strip`. It names the lost characters if the ends also have whitespace that is kept."""
        if not (self._outer & (self._kinds == _KEPT_SPACE)).any():
            return None
        return "".join(map(chr, np.flatnonzero(self._outer & (self._kinds == _LOST_SPACE)).tolist()))


class LostCharacters:
    """Finds the characters whose `fate` is "unknown" or "vanished".

    It counts every character of the rows that it is given, and at the end tokenizes each distinct one.
    """

    def __init__(self, engine: Engine, fate: str) -> None:
        self._engine = engine
        self._fate = fate
        # These have an entry for each code point, and so are allocated only once there is a row.
        self._counts = np.zeros(0, np.int64)
        self._examples = np.zeros(0, np.int64)

    def add(self, texts: Texts, rows: Array) -> None:
        if len(rows) and not len(self._counts):
            self._counts = np.zeros(_CODE_POINTS, np.int64)
            self._examples = np.zeros(_CODE_POINTS, np.int64)
        _tally(texts.data, texts.bounds, rows, self._counts, self._examples)

    def found(self) -> dict[str, Any]:
        """Each lost character with its count and a row that has it, the most frequent first."""
        seen = "".join(map(chr, np.flatnonzero(self._counts).tolist()))
        lost = fates_of(self._engine, seen)[self._fate] if seen else ""
        lost_codes = sorted(map(ord, lost), key=lambda code: -self._counts[code])
        texts = [
            {"text": chr(code), "count": int(self._counts[code]), "row": int(self._examples[code])}
            for code in lost_codes
        ]
        return {"texts": texts, "counted_rows": None}


class LostWords:
    """Finds the words that become the unknown token, under a vocabulary of whole words.

    It needs the library's offsets, which are slow, so only the first rows are read.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._rows_read = 0
        self._is_partial = False
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, int] = {}

    def add(self, texts: Texts, rows: Array) -> None:
        library = self._engine.library
        room = _ROWS_OF_WORDS - self._rows_read
        strings = Texts(texts.data, texts.bounds[:room]).strings()
        self._rows_read += len(strings)
        if len(rows) > room:
            self._is_partial = True
        for row, text, encoding in zip(rows.tolist(), strings, library.encode(strings, offsets=True), strict=False):
            for word in unknown_pieces(library, text, encoding):
                self._counts[word] += 1
                self._examples.setdefault(word, row)

    def found(self) -> dict[str, Any]:
        """Each lost word with its count and a row that has it, and how many rows were read if not all."""
        found = [{"text": word, "count": n, "row": self._examples[word]} for word, n in self._counts.most_common()]
        return {"texts": found, "counted_rows": self._rows_read if self._is_partial else None}
