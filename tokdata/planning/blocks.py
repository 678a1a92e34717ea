"""Documents laid end to end, and cut into blocks of one length."""

import numpy as np

from tokdata.core.jit import kernel
from tokdata.core.ragged import Array
from tokdata.planning.packs import PackPlan


@kernel
def _list_pieces(ends: Array, length: int, blocks: Array, firsts: Array, pieces: Array, edges: Array) -> int:
    """Fill `pieces`, whose lines are those of a `PackPlan`, as far as it has room. Returns how many there are.

    `ends` has where each document ends, and `firsts` the document in which each of `blocks` starts.
    """
    count = 0
    for place in range(len(blocks)):
        document, at = firsts[place], blocks[place] * length
        stop = min(at + length, ends[-1])
        while at < stop:
            size = min(ends[document], stop) - at
            if size and count < pieces.shape[1]:
                pieces[0, count], pieces[2, count] = document, size
                pieces[1, count] = at - ends[document - 1] if document else at
            count, at, document = count + (size > 0), at + size, document + 1
        edges[place + 1] = count
    return count


class BlockPlan:
    """It holds one number for each document, and works out the pieces of a block when they are asked for."""

    def __init__(self, lengths: Array, length: int) -> None:
        self._ends, self._length = lengths.cumsum(dtype=np.int64), length
        self.token_count = int(self._ends[-1]) if len(lengths) else 0

    def __len__(self) -> int:
        return -(-self.token_count // self._length)

    def take(self, blocks: Array) -> PackPlan:
        """The pieces of these blocks, whose numbers must be from 0 up to `len(self)`."""
        firsts, edges = self._ends.searchsorted(blocks * self._length, "right"), np.zeros(len(blocks) + 1, np.int64)
        count = _list_pieces(self._ends, self._length, blocks, firsts, np.empty((3, 0), np.int64), edges)
        pieces = np.empty((3, count), np.int64)
        _list_pieces(self._ends, self._length, blocks, firsts, pieces, edges)
        return PackPlan(pieces[0], pieces[1], pieces[2], edges)

    def lengths(self) -> Array:
        """The real tokens in each block. Only the last may have fewer than the others."""
        return np.minimum(self.token_count - self._length * np.arange(len(self)), self._length)
