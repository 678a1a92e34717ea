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

_BYTES_A_TOKEN = 6
"""A generous guess, which decides how much of a row is read at first."""
_SEARCHED_BYTES = 256
"""How far to look for a safe place to clip."""
# A plain character is one that normalizing never joins to a neighbour. That rules out marks, and also some letters:
# Hangul jamo, Thai and Lao AM, and halfwidth voicing marks.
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
    """Copy `spans` to `out` without each row's first `leading` and last `trailing` pieces. Return the count."""
    count = first = 0
    for last in range(len(spans)):
        if spans[last, 0] == ROW_END:
            for index in range(first + leading, last - trailing):
                count = put(out, count, spans[index, 0], spans[index, 1])
            count, first = put(out, count, ROW_END, 0), last + 1
    return count


class Clipper:
    """Finds where the long rows of one tokenizer can be clipped without changing the tokens that survive."""

    def __init__(self, library: Library) -> None:
        normalize = normalizer(library.normalizers)
        self._normalize = normalize
        # The strings that Replace steps look for. One with a letter or digit in it rules clipping out: it is matched
        # halfway through the normalizers, where other letters may have come to spell it.
        literals = [spec["pattern"].get("String", "") for spec in library.normalizers if "pattern" in spec]
        self._possible = not any(char.isalnum() for char in "".join(literals))
        self._in_literals = {char for literal in literals if len(literal) > 1 for char in literal}
        self._blanks_survive = all(re.search("a[ ▁]+a$", normalize(text)) for text in ("a a", "a  a"))
        # How many pieces next to a clip may be wrong: three because a cut goes by three characters, and one for each
        # character that a step may put before a row.
        self._edge = 3 + len(normalize("a")) + len(library.pre_tokenizers)

        # Every way in which an added token may be spelt, before or after normalizing.
        spellings = set()
        for token in library.added_tokens:
            spellings |= {token.content, self._bare(token.content), normalize(token.content).replace("▁", " ")}
        spellings.discard("")
        self._added_pairs = {spelling[at : at + 2] for spelling in spellings for at in range(len(spelling))}
        self._added_firsts = {spelling[0] for spelling in spellings}
        self._added_lasts = {spelling[-1] for spelling in spellings}

    def drop_edge(self, limit: TokenLimit, pieces: Pieces) -> Pieces:
        """A step that drops each row's pieces next to the clip, which the whole row might have cut differently."""
        out = np.empty_like(pieces.spans)
        leading = self._edge if limit.from_end else 0
        trailing = 0 if limit.from_end else self._edge
        count = _drop(pieces.spans, leading, trailing, out)
        return pieces.cut_into(out[:count])

    def _bare(self, text: str) -> str:
        """The normal form, less the spaces and word marks that a normalizer may put around it."""
        if text == " " and self._blanks_survive:
            return text
        return self._normalize(text).replace(" ", "").replace("▁", "")

    def _is_safe(self, left: str, right: str, from_end: bool) -> bool:
        """Whether a row may be clipped between two characters, or between their normal forms."""
        if not left or not right:
            return False
        if left[-1] + right[0] in self._added_pairs or self._in_literals & {*left, *right}:
            return False
        if from_end:  # No digit will do: digits are grouped from the start of their run, which would be unread.
            return right.isalpha() and right[0] not in self._added_firsts
        return left.isalnum() and left[-1] not in self._added_lasts

    def _place(self, data: Array, near: int, from_end: bool) -> int:
        """The position in `data` of a safe place to clip, at `near` or soon after it. -1 if there is none."""
        while data[near] & 0xC0 == 0x80:  # Move on to the start of a character.
            near += 1
        window = str(data.data[near : near + _SEARCHED_BYTES - 4], "utf-8", "ignore")
        for match in _BETWEEN_PLAIN.finditer(window):
            left, right = window[match.start() - 1], window[match.start()]
            if self._is_safe(left, right, from_end) and self._is_safe(self._bare(left), self._bare(right), from_end):
                return near + len(window[: match.start()].encode())
        return -1

    def settle(self, texts: Texts, limit: TokenLimit, tokenize: Callable[[Texts], Tokens]) -> list[Group]:
        """Tokenize a part of each long row, reading three times as much whenever that gives too few tokens.

        Returns the rows that got more than `limit.tokens` tokens in this way. The others have to be read whole.
        """
        if not self._possible:
            return []
        groups = []
        sizes = lengths_of(texts.bounds)
        reach = _BYTES_A_TOKEN * limit.tokens + _SEARCHED_BYTES
        rows = np.flatnonzero(sizes > max(limit.long_row, 2 * reach))
        while len(rows):
            tokens = tokenize(self._clipped(texts.data, texts.bounds[rows], reach, limit.from_end))
            enough = lengths_of(tokens.bounds) > limit.tokens
            groups.append((rows[enough], tokens.take(np.flatnonzero(enough))))
            reach *= 3
            rows = rows[~enough & (sizes[rows] > 2 * reach)]
        return groups

    def _clipped(self, data: Array, bounds: Array, reach: int, from_end: bool) -> Texts:
        """About `reach` bytes from one end of each row, or nothing if it has no safe place there. Changes `bounds`."""
        nears = bounds[:, 1] - reach if from_end else bounds[:, 0] + reach - _SEARCHED_BYTES
        places = np.array([self._place(data, near, from_end) for near in nears.tolist()])
        if from_end:
            bounds[:, 0] = places
        else:
            bounds[:, 1] = places
        bounds[places < 0] = 0
        return Texts(data, bounds)
