"""Truncation and windows, as arithmetic on the bounds of rows."""

import numpy as np

from tokdata.config.settings import Truncation
from tokdata.config.template import SECOND, Template
from tokdata.core.jit import kernel
from tokdata.core.messages import number
from tokdata.core.ragged import Array, Segments, Tokens, lengths_of

_LONGEST_FIRST, _ONLY_FIRST, _ONLY_SECOND = range(3)
_STRATEGIES = {
    "longest_first": _LONGEST_FIRST,
    "error": _LONGEST_FIRST,
    "only_first": _ONLY_FIRST,
    "only_second": _ONLY_SECOND,
}
NO_ROWS = np.empty((0, 2), np.int64)
"""The bounds that a kernel is given for a second text where there is none."""


@kernel
def _cut(first: Array, second: Array, budget: int, strategy: int, from_left: bool, kept: Array) -> tuple[int, int]:
    """Cut each row to `budget` tokens. `first` and `second` are the bounds of its texts, with shape (rows, 2).

    The new bounds go to `kept`, with shape (2 texts, rows, 2). `strategy` is a value of `_STRATEGIES`. Returns the
    first row that was cut and the first that cannot be, each -1 if there is none.
    """
    first_cut = -1
    for row in range(len(first)):
        # The lengths of the two texts. Under _LONGEST_FIRST, the shorter keeps up to half of the budget.
        a = first[row, 1] - first[row, 0]
        b = second[row, 1] - second[row, 0] if len(second) else 0
        if a + b > budget:
            first_cut = row if first_cut < 0 else first_cut
            if strategy == _LONGEST_FIRST and a > b:
                b = min(b, budget // 2)
                a = budget - b
            elif strategy == _LONGEST_FIRST:
                a = min(a, budget // 2)
                b = budget - a
            elif strategy == _ONLY_FIRST:
                a = budget - b
            else:
                b = budget - a
            if (strategy == _ONLY_FIRST and a < 1) or (strategy == _ONLY_SECOND and b < 1):
                return first_cut, row
        for text in range(2 if len(second) else 1):
            bounds, length = (second, b) if text else (first, a)
            start = bounds[row, 1] - length if from_left else bounds[row, 0]
            kept[text, row, 0] = start
            kept[text, row, 1] = start + length
    return first_cut, -1


class Truncator:
    """Fits singles, or pairs, into the room that their template leaves."""

    def __init__(self, truncation: Truncation, template: Template) -> None:
        self.rule = truncation
        self._second_leads = template.texts[0] == SECOND
        self.budget = truncation.max_length - template.special_count
        """How many tokens of text a row may have."""
        kind = "pair" if SECOND in template.texts else "row"
        if self.budget < 1:
            raise ValueError(
                f"max_length={truncation.max_length} leaves no room for text: the template adds "
                f"{template.special_count} special tokens to a {kind}. Raise max_length."
            )
        if truncation.stride >= self.budget:
            raise ValueError(
                f"stride={truncation.stride} must be below the {self.budget} tokens of text that a {kind} "
                f"keeps at max_length={truncation.max_length}. Lower stride or raise max_length."
            )

    def __call__(self, whole: Segments) -> tuple[Segments, int]:
        """The rows after truncation, or their windows, and the position of the first that lost tokens (or -1)."""
        first, second, rows = whole
        rule = self.rule
        bounds = np.empty((2, len(rows), 2), np.int64)
        first_cut, failed = _cut(
            first.bounds, second.bounds if second else NO_ROWS,
            self.budget, _STRATEGIES[rule.strategy], rule.from_left, bounds,
        )  # fmt: skip
        if failed >= 0:
            other = "first" if rule.strategy == "only_second" else "second"
            cause = f"its {other} text alone fills it" if second else "it has no second text"
            raise ValueError(
                f"Row {number(rows[failed])} cannot be cut to max_length={rule.max_length} under "
                f"truncation={rule.strategy!r}: {cause}. Raise max_length or use truncation='longest_first'."
            )
        if first_cut < 0:
            return whole, -1
        cut = Segments(first.within(bounds[0]), None if second is None else second.within(bounds[1]), rows)
        if rule.windows:
            return self._windows(whole, cut), -1
        return cut, first_cut

    def count_cut(self, whole: Segments) -> int:
        """How many rows lose tokens."""
        if self.rule.windows:
            return 0
        lengths = lengths_of(whole.first.bounds)
        if whole.second is not None:
            lengths = lengths + lengths_of(whole.second.bounds)
        return int(np.count_nonzero(lengths > self.budget))

    def needs_full_lengths(self, sequences: Segments) -> bool:
        """Whether both texts of a pair must be tokenized in full.

        "longest_first" gives the last token of an odd budget to the longer text. If tokenizing stopped early in both,
        we cannot tell which that is.
        """
        first, second, _ = sequences
        if second is None or self.budget % 2 == 0 or self.rule.strategy != "longest_first":
            return False
        return bool((np.minimum(lengths_of(first.bounds), lengths_of(second.bounds)) > self.budget).any())

    def _windows(self, whole: Segments, cut: Segments) -> Segments:
        """Every window of every row. `cut` has each row's first window, and a pair gives every combination of two."""
        first_counts = self._window_count(whole.first, cut.first, whole.rows)
        if whole.second is None or cut.second is None:
            source, first_numbers, _ = _combinations(first_counts, np.ones_like(first_counts))
            return Segments(self._slide(whole.first, cut.first, source, first_numbers), None, whole.rows[source])

        second_counts = self._window_count(whole.second, cut.second, whole.rows)
        if self._second_leads:
            source, second_numbers, first_numbers = _combinations(second_counts, first_counts)
        else:
            source, first_numbers, second_numbers = _combinations(first_counts, second_counts)
        first = self._slide(whole.first, cut.first, source, first_numbers)
        second = self._slide(whole.second, cut.second, source, second_numbers)
        return Segments(first, second, whole.rows[source])

    def _step(self, size: Array) -> Array:
        """For windows of each `size`, how many tokens one starts after the one before."""
        overlap = np.minimum(self.rule.stride, size // 2) if self.rule.stride_yields else self.rule.stride
        step: Array = size - overlap
        return step

    def _window_count(self, full: Tokens, cut: Tokens, rows: Array) -> Array:
        """For each row, how many windows as long as `cut` it takes to cover `full`."""
        size = lengths_of(cut.bounds)
        rest = lengths_of(full.bounds) - size
        step = self._step(size)
        stuck = np.flatnonzero((rest > 0) & (step < 1))
        if len(stuck):
            raise ValueError(
                f"Row {number(rows[stuck[0]])} keeps {size[stuck[0]]} tokens of one text, so its windows cannot "
                f"overlap by stride={self.rule.stride}. Lower stride or raise max_length."
            )
        later_windows: Array = -(-rest // np.maximum(step, 1))  # Rounded up.
        return 1 + later_windows

    def _slide(self, full: Tokens, cut: Tokens, source: Array, numbers: Array) -> Tokens:
        """For each i, window `numbers[i]` of the row at position `source[i]`. Window 0 is `cut`."""
        shift = numbers * self._step(lengths_of(cut.bounds))[source]
        if self.rule.from_left:
            shift = -shift
        moved = cut.bounds[source] + shift[:, None]
        limits = full.bounds[source]
        return full.within(moved.clip(limits[:, :1], limits[:, 1:]))


def _combinations(outer_counts: Array, inner_counts: Array) -> tuple[Array, Array, Array]:
    """Combine each window of a row's outer text with each of its inner text, in the order of `tokenizers`.

    The outer text is the one that comes first in the template. With two windows of each, the order of (outer, inner)
    is (0, 0), (1, 0), (1, 1), (0, 1): the rest of the first outer window comes last. Returns three arrays with an
    entry for each combination: the position of its row, its outer window and its inner window.
    """
    totals = outer_counts * inner_counts
    source = np.repeat(np.arange(len(totals)), totals)
    place = np.arange(len(source)) - (totals.cumsum() - totals)[source]  # It counts from 0 within each row.
    # A row's combinations form a grid, with a line for each outer window. Its cells are numbered line by line.
    width = inner_counts[source]
    later_cells = totals[source] - width
    cell = np.where(place > later_cells, place - later_cells, place + width - 1)
    cell[place == 0] = 0
    outer, inner = np.divmod(cell, width)
    return source, outer, inner
