"""Cuts text into pieces for the table, at places where a splitter is sure to end a word.

Splitting exactly takes a hard-to-predict branch for each word. This takes none, and leaves the exact
splitter only the pieces that the table has not met. A rule sees the classes of the character before a
place and of the two after it. It may say "cut" only if the splitter gives both sides, each taken alone,
the words that it gives them together.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from tokdata.compat.vectors import WIDTH, following, load_vector, look_up, where_equal
from tokdata.core.jit import bit_count, char_at, char_before, inlined, kernel, lowest_bit, signed, store_word, unsigned
from tokdata.core.ragged import Array
from tokdata.tokenize.chars import CharTable
from tokdata.tokenize.pieces import Pieces, put, span_at

Rule = Callable[[int, int, int], bool]
CLASS_COUNT = 8
END = CLASS_COUNT
"""The class beyond either end of a piece."""
_PLACES = WIDTH - 2
"""The places that one vector of text decides, since each needs the character before it and two after it."""


@inlined
def cut_if(out: Array, count: int, at: int, wanted: int) -> int:
    """If `wanted`, end piece `count` at `at` and start the next there. Return the index of the piece that is now open.

    Both numbers are written in any case, which avoids a branch. If they are not wanted, they are overwritten later.
    """
    store_word(out, 2 * count + 1, unsigned(at * 0x100000001))
    return count + wanted


@inlined
def _cut_at_bits(out: Array, count: int, at: int, bits: Any) -> int:
    """Cut at `at + n` for each bit n that is set. Return the index of the piece that is now open."""
    last = count + bit_count(bits)
    while count < last:
        # A loop that ended at the last bit would be mispredicted each time, so this one writes a few cuts too many.
        for _ in range(8):
            count = cut_if(out, count, at + lowest_bit(bits), 1)
            bits &= bits - unsigned(1)
    return last


@inlined
def _ascii_cuts(text: Any, classes: Array, rule_bits: Array) -> Any:
    """For a vector of ASCII, a number whose bit n says whether to cut after byte n."""
    before = look_up(classes, 128, text)
    after = following(before)
    then = following(after)
    return where_equal(look_up(rule_bits, 64, before << 3 | after) >> then & 1, 1)


@inlined
def _cut_by_character(
    data: Array, at: int, stop: int, end: int, classes: Array, rule: Array, out: Array, count: int
) -> tuple[int, int]:
    """Decide the places from `at` up to `stop`, in a piece that ends at `end`.

    Returns the first place that is still undecided, and the index of the open piece.
    """
    before = signed(classes[unsigned(char_at(data, char_before(data, at))[0])])
    code, size = char_at(data, at)
    window = before << 4 | signed(classes[unsigned(code)])  # The latest classes, four bits each.
    while at < stop:
        if at + size == end:
            return end, cut_if(out, count, at, rule[unsigned((window << 4 | END) & 0xFFF)])
        code, next_size = char_at(data, at + size)
        window = window << 4 | signed(classes[unsigned(code)])
        count = cut_if(out, count, at, rule[unsigned(window & 0xFFF)])
        at, size = at + size, next_size
    return at, count


@kernel
def _cut(data: Array, spans: Array, classes: Array, rule: Array, rule_bits: Array, out: Array) -> int:
    """Cut the pieces, write the new spans to `out`, and return their number.

    `classes` is indexed by code point, and `rule` by three classes of four bits each. `rule_bits` is the same rule,
    indexed by two classes of three bits each, with a bit for each third class but END.
    """
    count = 0
    for index in range(len(spans)):
        start, end = span_at(spans, index)
        put(out, count, start, end)
        at = start + char_at(data, start)[1] if start >= 0 else end
        while at < end:
            text = load_vector(data, at - 1)
            places = min(_PLACES, end - 1 - at)  # The piece's last place is followed by END, so it is left out.
            if places > 0 and where_equal(text & 0x80, 0x80) << unsigned(_PLACES - places) == 0:
                wanted = (unsigned(1) << unsigned(places)) - unsigned(1)
                count = _cut_at_bits(out, count, at, _ascii_cuts(text, classes, rule_bits) & wanted)
                at += places
            else:
                at, count = _cut_by_character(data, at, at + _PLACES, end, classes, rule, out, count)
        out[count, 1] = end
        count += 1
    return count


class Cut:
    """The step that cuts wherever `rule` says, given the `classes` of the characters around a place."""

    def __init__(self, classes: CharTable, rule: Rule) -> None:
        self.classes = classes
        self.rule = rule
        table = np.zeros((16, 16, 16), np.uint8)
        for window in product(range(CLASS_COUNT), range(CLASS_COUNT), range(CLASS_COUNT + 1)):
            table[window] = rule(*window)
        self._rule_table = table.ravel()
        self._rule_bits = np.packbits(table[:CLASS_COUNT, :CLASS_COUNT, :CLASS_COUNT], bitorder="little")

    def __call__(self, pieces: Pieces) -> Pieces:
        out = pieces.room_for_spans()
        count = _cut(pieces.data, pieces.spans, self.classes.covering(pieces), self._rule_table, self._rule_bits, out)
        return pieces.cut_into(out[:count])
