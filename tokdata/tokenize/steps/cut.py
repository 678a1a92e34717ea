"""Cuts text into pieces for the table, at places where a splitter is sure to end a word.

Splitting exactly takes a hard-to-predict branch for each word. This takes none, and leaves the exact
splitter only the pieces that the table has not met. A rule sees the classes of the character before a
place and of the two after it. It may say "cut" only if the splitter gives both sides, each taken alone,
the words that it gives them together.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from tokdata.core.jit import char_at, inlined, kernel, load_word, signed, store_word, unsigned
from tokdata.core.ragged import Array
from tokdata.tokenize.chars import CharTable
from tokdata.tokenize.pieces import Pieces, put, span_at

Rule = Callable[[int, int, int], bool]
_NOT_ASCII = np.uint64(0x8080808080808080)
CLASS_COUNT = 8
END = CLASS_COUNT
"""The class beyond either end of a piece."""


@inlined
def cut_if(out: Array, count: int, at: int, wanted: int) -> int:
    """If `wanted`, end piece `count` at `at` and start the next there. Return the index of the piece that is now open.

    Both numbers are written in any case, which avoids a branch. If they are not wanted, they are overwritten later.
    """
    store_word(out, 2 * count + 1, unsigned(at * 0x100000001))
    return count + wanted


@inlined
def _advance(classes: Array, rule: Array, window: int, code: int, out: Array, count: int, last: int) -> tuple[int, int]:
    """Take in one more character, and decide whether to cut before the previous one, which starts at `last`.

    `window` holds the classes of the latest characters, four bits each. Returns it and the open piece's index.
    """
    window = window << 4 | signed(classes[unsigned(code)])
    return window, cut_if(out, count, last, rule[unsigned(window & 0xFFF)])


@kernel
def _cut(data: Array, spans: Array, classes: Array, rule: Array, out: Array) -> int:
    """Cut the pieces, write the new spans to `out`, and return their number.

    `classes` is indexed by code point, and `rule` by three classes of four bits each.
    """
    count = 0
    for index in range(len(spans)):
        at, end = span_at(spans, index)
        put(out, count, at, end)
        window, last = END << 4 | END, at
        while 0 <= at < end:
            if at + 8 <= end and load_word(data, at) & _NOT_ASCII == 0:
                for step in range(8):
                    window, count = _advance(classes, rule, window, data[unsigned(at + step)], out, count, last)
                    last = at + step
                at += 8
                continue
            stop = min(at + 8, end)
            while at < stop:
                code, size = char_at(data, at)
                window, count = _advance(classes, rule, window, code, out, count, last)
                last, at = at, at + size
        if at >= 0:
            count = cut_if(out, count, last, rule[(window << 4 | END) & 0xFFF])
        out[count, 1] = end
        count += 1
    return count


class Cut:
    """The step that cuts wherever `rule` says, given the `classes` of the characters around a place."""

    def __init__(self, classes: CharTable, rule: Rule) -> None:
        self._classes = classes
        table = np.zeros((16, 16, 16), np.uint8)
        for window in product(range(CLASS_COUNT), range(CLASS_COUNT), range(CLASS_COUNT + 1)):
            table[window] = rule(*window)
        self._rule = table.ravel()

    def __call__(self, pieces: Pieces) -> Pieces:
        out = pieces.room_for_spans()
        count = _cut(pieces.data, pieces.spans, self._classes.covering(pieces), self._rule, out)
        return pieces.cut_into(out[:count])
