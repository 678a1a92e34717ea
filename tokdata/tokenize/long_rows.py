"""Reads no more of a long row than truncation can keep.

The row is clipped in the middle of six plain letters that no added token can straddle. Nothing that a
normalizer or a splitter does reaches past the words around such a place, so those words are dropped and
the rest is what the whole row would give. If that is too few tokens, more is read.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tokdata.config.library import Library, normalizer
from tokdata.jit import kernel
from tokdata.ragged import Array, Texts, Tokens, lengths_of
from tokdata.tokenize.pieces import ROW_END, Pieces, put

_EDGE_WORDS = 3
_BYTES_A_TOKEN, _SEARCHED_BYTES = 6, 512
# Letters, less those that can join their neighbour: Hangul jamo, Thai and Lao AM, halfwidth voicing marks.
_SIX_LETTERS = re.compile(
    r"(?=([^\W\d_\u0d4e\u0e33\u0eb3\u1100-\u11ff\u3130-\u318f\ua960-\ua97f\ud7b0-\ud7ff\uff9e-\U0010ffff]{6}))"
)


class Keep(NamedTuple):
    """Truncation keeps at most `count` tokens, from the row's start or its end."""

    count: int  # type: ignore[assignment]
    from_end: bool

    @property
    def long_row(self) -> int:
        """The size in bytes from which clipping pays."""
        return 2 * _BYTES_A_TOKEN * self.count + 8 * _SEARCHED_BYTES


@kernel
def _drop(spans: Array, at_start: bool, out: Array) -> int:
    count = first = 0
    for last in range(len(spans)):
        if spans[last, 0] == ROW_END:
            for index in range(first + _EDGE_WORDS * at_start, last - _EDGE_WORDS * (not at_start)):
                count = put(out, count, spans[index, 0], spans[index, 1])
            count, first = put(out, count, ROW_END, 0), last + 1
    return count


def drop_edge_words(keep: Keep, pieces: Pieces) -> Pieces:
    out = np.empty_like(pieces.spans)
    return pieces.cut_into(out[: _drop(pieces.spans, keep.from_end, out)])


class Clipper:
    def __init__(self, library: Library) -> None:
        self._normalize = normalizer(library.normalizers)
        literals = [spec["pattern"].get("String", "") for spec in library.normalizers if "pattern" in spec]
        self._possible = not any(map(str.isalpha, "".join(literals)))
        contents = [token.content for token in library.added_tokens]
        patterns = [*contents, *map(self._letters, contents)]
        self._inside = {pattern[at : at + 2] for pattern in patterns for at in range(len(pattern))}
        self._firsts, self._lasts = ({pattern[side] for pattern in patterns if pattern} for side in (0, -1))

    def _letters(self, text: str) -> str:
        return self._normalize(text).replace(" ", "").replace("▁", "")

    def _is_safe(self, left: str, right: str) -> bool:
        return (
            len(left) >= 3 and len(right) >= 3 and (left + right).isalpha()
            and left[-1] + right[0] not in self._inside and left[-1] not in self._lasts and right[0] not in self._firsts
        )  # fmt: skip

    def _place(self, data: Array, near: int) -> int:
        """A safe place in the bytes from `near` on, or -1."""
        while data[near] & 0xC0 == 0x80:
            near += 1
        window = str(data.data[near : near + _SEARCHED_BYTES - 4], "utf-8", "ignore")
        for match in _SIX_LETTERS.finditer(window):
            left, right = match[1][:3], match[1][3:]
            if self._is_safe(left, right) and self._is_safe(self._letters(left), self._letters(right)):
                return near + len(window[: match.start() + 3].encode())
        return -1

    def settle(self, texts: Texts, keep: Keep, tokenize: Callable[[Texts], Tokens]) -> list[tuple[Array, Tokens]]:
        """Groups of the rows that could be clipped, with more than `keep.count` true tokens for each."""
        groups = []
        sizes = lengths_of(texts.bounds)
        rows = np.flatnonzero(sizes > keep.long_row)
        reach = _BYTES_A_TOKEN * keep.count + _SEARCHED_BYTES
        while self._possible and len(rows := rows[sizes[rows] > 2 * reach]):
            bounds = texts.bounds[rows]
            nears = bounds[:, 1] - reach if keep.from_end else bounds[:, 0] + reach - _SEARCHED_BYTES
            places = np.array([self._place(texts.data, near) for near in nears.tolist()])
            bounds[:, 0 if keep.from_end else 1] = places
            bounds[places < 0] = 0
            tokens = tokenize(Texts(texts.data, bounds))
            enough = lengths_of(tokens.bounds) > keep.count
            groups.append((rows[enough], tokens.take(np.flatnonzero(enough))))
            rows, reach = rows[~enough], 3 * reach
        return groups
