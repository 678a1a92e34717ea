"""Cuts long BPE words where no merge can join the two sides, so that their parts recur in the piece table.

Exact because a token that spans two neighbouring symbols must come from a merge whose left side ends in
the first and whose right side starts with the second. Without such a merge the two sides never interact.
"""

import numpy as np

from tokdata.core.jit import inlined, kernel, unsigned
from tokdata.core.ragged import Array
from tokdata.tokenize.models.alphabet import symbol_at
from tokdata.tokenize.pieces import Pieces, put, span_at
from tokdata.tokenize.steps.cut import cut_if

_SHORTEST = 16
_PAIR_MASK = (1 << 20) - 1


@inlined
def _pair(left: int, right: int) -> int:
    """A hash of two neighbouring symbols. Two pairs may share one, which only loses a cut."""
    return (left * 1031 + right) & _PAIR_MASK


@kernel
def _cut(data: Array, spans: Array, joined: Array, sticky: Array, by_byte: bool, out: Array) -> int:
    """Cut each long piece at its seams, write the spans to `out`, and return their number.

    `joined` says, by `_pair`, whether a merge joins two symbols. `sticky` says, by symbol, that no cut may touch it.
    """
    count = 0
    for index in range(len(spans)):
        start, end = span_at(spans, index)
        put(out, count, start, end)
        if start >= 0 and end - start >= _SHORTEST:
            at, previous, was_sticky = start, 0, True
            while at < end:
                code, size = symbol_at(data, at, by_byte)
                is_sticky = sticky[unsigned(min(code, len(sticky) - 1))]
                count = cut_if(out, count, at, not (joined[unsigned(_pair(previous, code))] | was_sticky | is_sticky))
                at, previous, was_sticky = at + size, code, is_sticky
            out[count, 1] = end
        count += 1
    return count


class CutAtSeams:
    def __init__(self, lefts: Array, rights: Array, sticky: Array, by_byte: bool) -> None:
        """Merge i joins the symbols `lefts[i]` and `rights[i]`. No cut touches a symbol that `sticky` marks."""
        self._joined = np.zeros(_PAIR_MASK + 1, np.bool_)
        self._joined[_pair(lefts, rights)] = True  # type: ignore[arg-type]
        self._sticky = sticky
        self._by_byte = by_byte

    def __call__(self, pieces: Pieces) -> Pieces:
        out = pieces.room_for_spans()
        count = _cut(pieces.data, pieces.spans, self._joined, self._sticky, self._by_byte, out)
        return pieces.cut_into(out[:count])
