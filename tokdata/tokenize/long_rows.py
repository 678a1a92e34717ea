"""Reads no more of a long row than truncation can keep.

The row is clipped beside a plain letter or digit, where no added token can straddle the place or end at it.
Normalizing then gives the same text up to there, and pieces are cut by their near neighbours alone. So,
less a few pieces at the edge, the tokens are those of the whole row. If they are too few, more is read.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tokdata.config.library import Library, normalizer
from tokdata.core.jit import kernel
from tokdata.core.ragged import Array, Texts, Tokens, lengths_of
from tokdata.tokenize.bulk import Group
from tokdata.tokenize.pieces import ROW_END, Pieces, put

_BYTES_A_TOKEN, _SEARCHED_BYTES = 6, 256
# Letters can join their neighbour too: Hangul jamo, Thai and Lao AM, halfwidth voicing marks.
_PLAIN = r"(?:[ -~]|[^\W\u0d4e\u0e33\u0eb3\u1100-\u11ff\u3130-\u318f\ua960-\ua97f\ud7b0-\ud7ff\uff9e-\U0010ffff])"
_BETWEEN_PLAIN = re.compile(f"(?<={_PLAIN}{{2}})(?={_PLAIN}{{2}})")


class TokenLimit(NamedTuple):
    """Truncation keeps at most `tokens` tokens, from the row's start or its end."""

    tokens: int
    from_end: bool

    @property
    def long_row(self) -> int:
        """The size in bytes from which clipping pays."""
        return 2 * _BYTES_A_TOKEN * self.tokens + 4096


@kernel
def _drop(spans: Array, leading: int, trailing: int, out: Array) -> int:
    count = first = 0
    for last in range(len(spans)):
        if spans[last, 0] == ROW_END:
            for index in range(first + leading, last - trailing):
                count = put(out, count, spans[index, 0], spans[index, 1])
            count, first = put(out, count, ROW_END, 0), last + 1
    return count


class Clipper:
    def __init__(self, library: Library) -> None:
        self._normalize = normalize = normalizer(library.normalizers)
        literals = [spec["pattern"].get("String", "") for spec in library.normalizers if "pattern" in spec]
        # A literal is matched halfway through the normalizers, where other letters may spell it.
        self._possible = not any(map(str.isalnum, "".join(literals)))
        self._in_literals = {char for literal in literals if len(literal) > 1 for char in literal}
        self._keeps_blanks = all(re.search("a[ ▁]+a$", normalize(text)) for text in ("a a", "a  a"))
        # Three for the cut's own window, and one for each character that may be put before a row.
        self._edge = 3 + len(normalize("a")) + len(library.pre_tokenizers)
        contents = [token.content for token in library.added_tokens]
        patterns = {*contents, *map(self._bare, contents), *(normalize(c).replace("▁", " ") for c in contents)} - {""}
        self._inside = {pattern[at : at + 2] for pattern in patterns for at in range(len(pattern))}
        self._firsts, self._lasts = ({pattern[side] for pattern in patterns} for side in (0, -1))

    def drop_edge(self, keep: TokenLimit, pieces: Pieces) -> Pieces:
        out = np.empty_like(pieces.spans)
        sides = (self._edge, 0) if keep.from_end else (0, self._edge)
        return pieces.cut_into(out[: _drop(pieces.spans, *sides, out)])

    def _bare(self, text: str) -> str:
        """The normal form, less the spaces and word marks that a normalizer may put around it."""
        return text if text == " " and self._keeps_blanks else self._normalize(text).replace(" ", "").replace("▁", "")

    def _is_safe(self, left: str, right: str, from_end: bool) -> bool:
        """Asked of two characters as they are, and again of their normal forms."""
        if not left or not right or left[-1] + right[0] in self._inside or self._in_literals & {*left, *right}:
            return False
        if from_end:  # Digits are grouped from the start of their run, which would be unread.
            return right.isalpha() and right[0] not in self._firsts
        return left.isalnum() and left[-1] not in self._lasts

    def _place(self, data: Array, near: int, from_end: bool) -> int:
        """A safe place in the bytes from `near` on, or -1."""
        while data[near] & 0xC0 == 0x80:
            near += 1
        window = str(data.data[near : near + _SEARCHED_BYTES - 4], "utf-8", "ignore")
        for match in _BETWEEN_PLAIN.finditer(window):
            left, right = window[match.start() - 1], window[match.start()]
            if self._is_safe(left, right, from_end) and self._is_safe(self._bare(left), self._bare(right), from_end):
                return near + len(window[: match.start()].encode())
        return -1

    def settle(self, texts: Texts, keep: TokenLimit, tokenize: Callable[[Texts], Tokens]) -> list[Group]:
        """Groups of the rows that could be clipped, with more than `keep.tokens` true tokens for each."""
        groups = []
        sizes = lengths_of(texts.bounds)
        rows = np.flatnonzero(sizes > keep.long_row)
        reach = _BYTES_A_TOKEN * keep.tokens + _SEARCHED_BYTES
        while self._possible and len(rows := rows[sizes[rows] > 2 * reach]):
            bounds = texts.bounds[rows]
            nears = bounds[:, 1] - reach if keep.from_end else bounds[:, 0] + reach - _SEARCHED_BYTES
            places = np.array([self._place(texts.data, near, keep.from_end) for near in nears.tolist()])
            bounds[:, 0 if keep.from_end else 1] = places
            bounds[places < 0] = 0
            tokens = tokenize(Texts(texts.data, bounds))
            enough = lengths_of(tokens.bounds) > keep.tokens
            groups.append((rows[enough], tokens.take(np.flatnonzero(enough))))
            rows, reach = rows[~enough], 3 * reach
        return groups
