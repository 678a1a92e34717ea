"""Which text becomes the unknown token, or vanishes."""

from collections import Counter
from itertools import compress
from typing import Any

import numpy as np

from tokdata.core.jit import char_at, kernel
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.whole_rows import RowError

_CODE_POINTS, _ROWS_OF_WORDS = 0x110000, 2000


@kernel
def _tally(data: Array, bounds: Array, rows: Array, counts: Array, examples: Array) -> None:
    for place in range(len(bounds)):
        at = bounds[place, 0]
        while at < bounds[place, 1]:
            code, size = char_at(data, at)
            if counts[code] == 0:
                examples[code] = rows[place]
            counts[code], at = counts[code] + 1, at + size


def fates_of(engine: Engine, chars: str) -> dict[str, str]:
    """Those of some characters that, each alone, are "unknown" and that have "vanished"."""
    try:
        ids, bounds, vanished, *_ = engine.tokenize(Texts.of(chars))
    except RowError as error:  # A model with no unknown token fails on them.
        fates = fates_of(engine, chars[: error.position] + chars[error.position + 1 :])
        return fates | {"unknown": chars[error.position] + fates["unknown"]}
    unknown = [engine.library.unknown_id in ids[start:end].tolist() for start, end in bounds.tolist()]
    marks = {"unknown": unknown, "vanished": () if vanished is None else vanished}
    return {fate: "".join(compress(chars, own)) for fate, own in marks.items()}


class LostCharacters:
    """Counts the characters of the rows that lose some, and asks about each distinct one at the end."""

    def __init__(self, engine: Engine, fate: str) -> None:
        self._engine, self._fate = engine, fate
        self._counts = self._examples = np.zeros(0, np.int64)

    def add(self, texts: Texts, rows: Array) -> None:
        if len(rows) and not len(self._counts):
            self._counts, self._examples = np.zeros((2, _CODE_POINTS), np.int64)
        _tally(texts.data, texts.bounds, rows, self._counts, self._examples)

    def found(self) -> dict[str, Any]:
        chars = "".join(map(chr, np.flatnonzero(self._counts).tolist()))
        codes = map(ord, fates_of(self._engine, chars)[self._fate]) if chars else ()
        found = [{"text": chr(c), "count": int(self._counts[c]), "row": int(self._examples[c])} for c in codes]
        return {"texts": sorted(found, key=lambda entry: -entry["count"]), "counted_rows": None}


class LostWords:
    """For a vocabulary of whole words. It takes the library's offsets, which are slow, so only some rows are read."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._rows_read, self._is_partial = engine, 0, False
        self._counts, self._examples = Counter[str](), dict[str, int]()

    def add(self, texts: Texts, rows: Array) -> None:
        library, room = self._engine.library, _ROWS_OF_WORDS - self._rows_read
        strings = Texts(texts.data, texts.bounds[:room]).strings()
        self._rows_read, self._is_partial = self._rows_read + len(strings), self._is_partial or len(rows) > room
        for row, text, encoding in zip(rows.tolist(), strings, library.encode(strings, offsets=True), strict=False):
            for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
                if token == library.unknown_id:
                    self._counts[text[start:end]] += 1
                    self._examples.setdefault(text[start:end], row)

    def found(self) -> dict[str, Any]:
        found = [{"text": word, "count": n, "row": self._examples[word]} for word, n in self._counts.most_common()]
        return {"texts": found, "counted_rows": self._rows_read if self._is_partial else None}
