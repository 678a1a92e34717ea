"""Pre-tokenizers that decide by each character's class alone."""

import numpy as np

from tokdata.config.library import Spec
from tokdata.core.jit import char_at, kernel, unsigned
from tokdata.core.ragged import Array
from tokdata.tokenize.chars import APART, REMOVED, split_kinds
from tokdata.tokenize.pieces import PAGE_BITS, Pieces, put, span_at
from tokdata.tokenize.steps.cut import END, Cut
from tokdata.tokenize.steps.edit import starts_with, utf8


@kernel
def _split(data: Array, spans: Array, kinds: Array, alone: int, out: Array) -> int:
    """Split where the kind of character changes, and around each one of the kind `alone`. Drop those that are REMOVED.

    `kinds` is indexed by code point. Writes the spans to `out`, and returns their number.
    """
    count = 0
    for index in range(len(spans)):
        start, end = span_at(spans, index)
        if start < 0:
            count = put(out, count, start, end)
            continue
        at, previous = start, REMOVED
        while at < end:
            code, size = char_at(data, at)
            kind = kinds[unsigned(code)]
            if kind != previous or kind == alone:
                if previous != REMOVED:
                    count = put(out, count, start, at)
                start, previous = at, kind
            at += size
        if previous != REMOVED:
            count = put(out, count, start, end)
    return count


class SplitByClass:
    """The step for a pre-tokenizer such as Whitespace or Digits.

    With `isolates`, each character that is set apart is a piece, and otherwise each run of them is. `makes_words` is
    false for one that leaves most text whole, whose pieces would seldom recur in the piece table.
    """

    def __init__(self, spec: Spec, *, isolates: bool, makes_words: bool = True) -> None:
        self.kinds = split_kinds(spec)
        self._alone = APART if isolates else -1
        self.isolates = isolates
        self.splits_digits = spec["type"] == "Digits"
        self.cut = Cut(self.kinds, self._is_word_end) if makes_words else None

    def _is_word_end(self, before: int, after: int, then: int) -> bool:
        """The rule for `Cut`. The last removed character goes with the next word, which halves the pieces."""
        if before == REMOVED:
            return after == REMOVED and then not in (REMOVED, END)
        return before != after or after == self._alone

    def __call__(self, pieces: Pieces) -> Pieces:
        out = pieces.room_for_spans()
        count = _split(pieces.data, pieces.spans, self.kinds.covering(pieces), self._alone, out)
        return pieces.cut_into(out[:count])


class CutWithDigits:
    """Stands for the step `digits`, which splits digits off, followed by `cut`. It reads the text once, not twice.

    Text is cut wherever `digits` splits it, and elsewhere as `cut` would if the next digit ended the text.
    """

    def __init__(self, digits: SplitByClass, cut: Cut) -> None:
        self._digits = digits
        self._cut = cut
        self._digit_class = int(cut.classes.common[ord("0")])
        self._both = Cut(cut.classes, self._rule)
        self._common_agree = self._agree(digits.kinds.common, cut.classes.common)

    def _rule(self, before: int, after: int, then: int) -> bool:
        if self._digit_class in (before, after):
            return before != after or self._digits.isolates
        return self._cut.rule(before, after, END if then == self._digit_class else then)

    def _agree(self, kinds: Array, classes: Array) -> bool:
        """Whether both steps take the same characters for digits. They may know different versions of Unicode."""
        return np.array_equal(kinds == APART, classes == self._digit_class)

    def __call__(self, pieces: Pieces) -> Pieces:
        agree = self._common_agree
        for page in pieces.rare_pages:
            codes = slice(page << PAGE_BITS, page + 1 << PAGE_BITS)
            agree &= self._agree(self._digits.kinds.covering(pieces)[codes], self._cut.classes.covering(pieces)[codes])
        return self._both(pieces) if agree else self._cut(self._digits(pieces))


@kernel
def _split_before(data: Array, spans: Array, marker: Array, out: Array) -> int:
    """Start a new piece at each `marker`. Write the spans to `out`, and return their number."""
    count = 0
    for index in range(len(spans)):
        start, end = span_at(spans, index)
        for at in range(start + 1, end if start >= 0 else start):
            if data[unsigned(at)] == marker[0] and starts_with(data, at, end, marker):
                count, start = put(out, count, start, at), at
        count = put(out, count, start, end)
    return count


class SplitBefore:
    """Each occurrence of one character starts a piece."""

    def __init__(self, marker: str) -> None:
        self._marker = utf8(marker)

    def __call__(self, pieces: Pieces) -> Pieces:
        out = pieces.room_for_spans()
        count = _split_before(pieces.data, pieces.spans, self._marker, out)
        return pieces.cut_into(out[:count])
