"""Which text becomes the unknown token, or vanishes."""

from collections import Counter
from itertools import compress
from typing import Any

import numpy as np

from tokdata.core.jit import char_at, kernel
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.whole_rows import RowError

_CODE_POINTS = 0x110000
_ROWS_OF_WORDS = 2000
"""The most rows that `LostWords` reads."""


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


def fates_of(engine: Engine, chars: str) -> dict[str, str]:
    """Tokenize each character alone. Returns those that give the unknown token, and those that vanish."""
    try:
        tokens = engine.tokenize(Texts.of(chars))
    except RowError as error:  # A model that lacks its unknown token fails on an unknown character.
        fates = fates_of(engine, chars[: error.position] + chars[error.position + 1 :])
        return fates | {"unknown": chars[error.position] + fates["unknown"]}
    is_unknown = [engine.library.unknown_id in tokens.ids[start:end].tolist() for start, end in tokens.bounds.tolist()]
    vanished = "" if tokens.vanished is None else "".join(compress(chars, tokens.vanished))
    return {"unknown": "".join(compress(chars, is_unknown)), "vanished": vanished}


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
            for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
                if token == library.unknown_id:
                    self._counts[text[start:end]] += 1
                    self._examples.setdefault(text[start:end], row)

    def found(self) -> dict[str, Any]:
        """Each lost word with its count and a row that has it, and how many rows were read if not all."""
        found = [{"text": word, "count": n, "row": self._examples[word]} for word, n in self._counts.most_common()]
        return {"texts": found, "counted_rows": self._rows_read if self._is_partial else None}
