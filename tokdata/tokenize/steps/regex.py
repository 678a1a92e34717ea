"""Split and Replace with any pattern that has an automaton.

Exact because the library's loop is followed step by step: the leftmost match is taken, the search goes on from its end,
and an empty match does not count where the last match ended. The text then falls into matches and gaps, and the
behaviour says which of those are dropped and which are joined.
"""

import numpy as np

from tokdata.core.jit import char_at, char_before, inlined, kernel, signed, unsigned
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.pieces import Pieces, put, span_at
from tokdata.tokenize.regex.automaton import DEAD, EDGE, automaton
from tokdata.tokenize.regex.syntax import Tree, can_be_empty, unsupported
from tokdata.tokenize.steps.edit import splice

_GAP, _MATCH = 0, 1
_JOIN, _CUT, _DROP = 0, 1, 2
# What becomes of a stretch of text: the row is the kind of stretch before it, and the column is its own kind.
_ACTIONS = {
    "Isolated": [[_CUT, _CUT], [_CUT, _CUT]],
    "Removed": [[_CUT, _DROP], [_CUT, _DROP]],
    "MergedWithPrevious": [[_CUT, _JOIN], [_CUT, _CUT]],
    "MergedWithNext": [[_CUT, _CUT], [_JOIN, _CUT]],
    "Contiguous": [[_JOIN, _CUT], [_CUT, _JOIN]],
}
_NO_MATCH = -1
_BLOCK = 64


@inlined
def _was_here(visits: Array, at: int, state: int) -> bool:
    """Note that a search has entered the block of text at `at` in this state, and say whether one did before."""
    block, byte, bit = at // _BLOCK, state // 8, 1 << state % 8
    was_here: bool = visits[block, byte] & bit != 0
    visits[block, byte] |= bit
    return was_here


@inlined
def _match_end(data: Array, start: int, end: int, classes: Array, moves: Array, state: int, visits: Array) -> int:
    """Where the match that begins at `start` ends, or _NO_MATCH.

    A search can read far and find nothing, as that for a closing bracket does, and doing so from every place would take
    quadratic time. So a long search stops where an earlier one passed in the same state. That one found no match beyond
    there, or this one would have started later.
    """
    at, stop = start, _NO_MATCH
    while at < end:
        code, size = char_at(data, at)
        move = signed(moves[unsigned(state), classes[unsigned(code)]])
        if move & 1:
            stop = at
        state = move >> 1
        if state == DEAD:
            return stop
        at += size
        if at - start > _BLOCK and at % _BLOCK < size and _was_here(visits, at, state):
            return stop
    return end if moves[unsigned(state), EDGE] & 1 else stop


@inlined
def _take(out: Array, count: int, opened: int, start: int, end: int, action: int) -> tuple[int, int]:
    """Act on the stretch from `start` to `end`, which follows a piece that has been open since `opened`.

    Returns the number of spans in `out`, and where the piece that is now open starts.
    """
    if action == _JOIN:
        return count, opened
    if opened < start:
        count = put(out, count, opened, start)
    return count, end if action == _DROP else start


@kernel
def _split(
    data: Array, spans: Array, classes: Array, moves: Array, starts: Array, actions: Array, visits: Array, out: Array
) -> int:
    """Split each piece, write the new spans to `out`, and return their number."""
    count = 0
    for index in range(len(spans)):
        first, end = span_at(spans, index)
        if first < 0:
            count = put(out, count, first, end)
            continue
        at = opened = done = first  # The text up to `done` has been acted on, and `previous` is its last stretch.
        previous = _GAP
        # An empty match at the very end would change no piece, so it is not looked for.
        while at < end:
            before = EDGE
            if len(starts) > 1 and at > first:
                before = signed(classes[char_at(data, char_before(data, at))[0]])
            stop = _match_end(data, at, end, classes, moves, signed(starts[unsigned(before)]), visits)
            if stop == _NO_MATCH or (stop == done and previous == _MATCH):
                at += char_at(data, at)[1]
                continue
            if done < at:
                count, opened = _take(out, count, opened, done, at, actions[unsigned(previous), _GAP])
                previous = _GAP
            count, opened = _take(out, count, opened, at, stop, actions[unsigned(previous), _MATCH])
            previous, done = _MATCH, stop
            at = stop if stop > at else at + char_at(data, at)[1]
        if done < end:
            count, opened = _take(out, count, opened, done, end, actions[unsigned(previous), _GAP])
        if opened < end:
            count = put(out, count, opened, end)
    return count


class SplitByRegex:
    """The step for a Split pre-tokenizer. With `invert`, matches and gaps change places.

    `is_local` says that clipping a row changes only the pieces next to the clip. With most patterns it can change any:
    an opening bracket may lose its partner, or groups of three may shift.
    """

    def __init__(self, tree: Tree, behavior: str, *, invert: bool = False, is_local: bool = False) -> None:
        self.is_local = is_local
        self._automaton = automaton(tree)
        actions = np.array(_ACTIONS[behavior], np.uint8)
        self._actions = np.flip(actions).copy() if invert else actions

    def __call__(self, pieces: Pieces) -> Pieces:
        classes, (moves, starts) = self._automaton.covering(pieces)
        visits = np.zeros((len(pieces.data) // _BLOCK + 1, len(moves) // 8 + 1), np.uint8)
        out = pieces.room_for_spans()
        count = _split(pieces.data, pieces.spans, classes, moves, starts, self._actions, visits, out)
        return pieces.cut_into(out[:count])


class ReplaceRegex:
    """Replaces each match by `content`. `is_local` is as for `SplitByRegex`."""

    def __init__(self, tree: Tree, content: str, *, is_local: bool) -> None:
        self.is_local = is_local
        if can_be_empty(tree):  # The library loses its place in the text when it replaces nothing by something.
            raise unsupported("empty matches in Replace")
        self._keep_matches = SplitByRegex(tree, "Removed", invert=True)
        self._content = Texts.of([content])

    def __call__(self, pieces: Pieces) -> Pieces:
        spans = self._keep_matches(pieces).spans
        places = spans[spans[:, 0] >= 0]
        if not len(places):
            return pieces
        return splice(pieces.data, pieces.spans, places, self._content.take(np.zeros(len(places), np.int64)))
