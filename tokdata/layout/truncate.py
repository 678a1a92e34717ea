"""Truncation and windows, as arithmetic on the bounds of rows."""

import numpy as np

from tokdata.config.settings import Truncation
from tokdata.config.template import SECOND, Template
from tokdata.core.jit import kernel
from tokdata.core.messages import number
from tokdata.core.ragged import Array, Segments, Tokens, lengths_of

_STRATEGIES = {"longest_first": 0, "error": 0, "only_first": 1, "only_second": 2}
NO_ROWS = np.empty((0, 2), np.int64)


@kernel
def _cut(first: Array, second: Array, budget: int, strategy: int, from_left: bool, kept: Array) -> tuple[int, int]:
    """Fill `kept` with the new bounds; return the first row cut and the first that cannot be, or -1."""
    first_cut = -1
    for row in range(len(first)):
        a = first[row, 1] - first[row, 0]
        b = second[row, 1] - second[row, 0] if len(second) else 0
        if a + b > budget:
            first_cut = row if first_cut < 0 else first_cut
            if strategy == 0 and a > b:
                b = min(b, budget // 2)
                a = budget - b
            elif strategy == 0:
                a = min(a, budget // 2)
                b = budget - a
            elif strategy == 1:
                a = budget - b
            else:
                b = budget - a
            if (strategy == 1 and a < 1) or (strategy == 2 and b < 1):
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
        """The rows as they are kept, and the position of the first that lost tokens (-1 for none)."""
        first, second, rows = whole
        rule = self.rule
        kept = np.empty((2, len(rows), 2), np.int64)
        first_cut, failed = _cut(
            first.bounds, second.bounds if second else NO_ROWS,
            self.budget, _STRATEGIES[rule.strategy], rule.from_left, kept,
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
        cut = Segments(first.within(kept[0]), second and second.within(kept[1]), rows)
        return (self._windows(whole, cut), -1) if rule.windows else (cut, first_cut)

    def count_cut(self, whole: Segments) -> int:
        """How many rows lose tokens."""
        lengths = sum(lengths_of(tokens.bounds) for tokens in whole[:2] if tokens)
        return 0 if self.rule.windows else int(np.count_nonzero(lengths > self.budget))

    def needs_full_lengths(self, sequences: Segments) -> bool:
        """Whether an odd token is left over for the longer of two texts that both pass the budget."""
        first, second, _ = sequences
        if second is None or self.budget % 2 == 0 or self.rule.strategy != "longest_first":
            return False
        return bool((np.minimum(lengths_of(first.bounds), lengths_of(second.bounds)) > self.budget).any())

    def _windows(self, whole: Segments, cut: Segments) -> Segments:
        texts = [(full, kept) for full, kept in zip(whole[:2], cut[:2], strict=True) if full and kept]
        counts = [self._window_count(full, kept, whole.rows) for full, kept in texts]
        outer, inner = (counts[::-1] if self._second_leads else [*counts, np.ones_like(counts[0])])[:2]

        totals = outer * inner
        source = np.repeat(np.arange(len(totals)), totals)
        place = np.arange(len(source)) - (totals.cumsum() - totals)[source]
        # After the main row come the later outer windows, and only then the rest of the first one.
        total, width = totals[source], inner[source]
        cell = np.where(place > total - width, place - (total - width), place + width - 1) * (place > 0)
        numbers = np.divmod(cell, width)[:: -1 if self._second_leads else 1]

        windows = [self._slide(*text, source, number) for text, number in zip(texts, numbers, strict=False)]
        return Segments(windows[0], windows[1] if whole.second else None, whole.rows[source])

    def _step(self, size: Array) -> Array:
        step: Array = size - (np.minimum(self.rule.stride, size // 2) if self.rule.stride_yields else self.rule.stride)
        return step

    def _window_count(self, full: Tokens, kept: Tokens, rows: Array) -> Array:
        size = lengths_of(kept.bounds)
        rest, step = lengths_of(full.bounds) - size, self._step(size)
        for stuck in np.flatnonzero((rest > 0) & (step < 1))[:1]:
            raise ValueError(
                f"Row {number(rows[stuck])} keeps {size[stuck]} tokens of one text, so its windows cannot overlap by "
                f"stride={self.rule.stride}. Lower stride or raise max_length."
            )
        counts: Array = 1 - (-rest // np.maximum(step, 1))
        return counts

    def _slide(self, full: Tokens, kept: Tokens, source: Array, number: Array) -> Tokens:
        shift = number * self._step(lengths_of(kept.bounds))[source]
        moved = kept.bounds[source] + (-shift if self.rule.from_left else shift)[:, None]
        limits = full.bounds[source]
        return full.within(moved.clip(limits[:, :1], limits[:, 1:]))
