"""The end token of documents that `tokdata encode` stored without one."""

from collections.abc import Collection

import numpy as np

from tokdata.core.jit import kernel
from tokdata.core.ragged import Array, Templated, Tokens, lengths_of
from tokdata.layout.unpadded import real_tokens
from tokdata.pipeline.tools import Tools


@kernel
def _count_end_tokens(ids: Array, bounds: Array, end: int, lengths: Array) -> None:
    """Fill `lengths` with each row's length, and one more if its last token is not `end`."""
    for row in range(len(bounds)):
        start, stop = bounds[row, 0], bounds[row, 1]
        lengths[row] = stop - start + (stop == start or ids[stop - 1] != end)


def ended_lengths(ids: Tokens, cut_lengths: Collection[int], end: int) -> Array:
    """Each row's length once it has its end token. A row that was cut gets none, since its text goes on."""
    lengths = np.empty(len(ids.bounds), np.int64)
    _count_end_tokens(ids.ids, ids.bounds, end, lengths)
    for length in cut_lengths:
        lengths[lengths_of(ids.bounds) == length] = length
    return lengths


def with_end_tokens(stored: Templated, cut_lengths: frozenset[int], tools: Tools) -> Tokens:
    """The rows' ids as their text would have given them."""
    ids, truncation = real_tokens(stored), tools.settings.truncation
    if truncation:
        cut_lengths |= {truncation.max_length}
    return tools.join(ids, tools.end_id).cut_to(ended_lengths(ids, cut_lengths, tools.end_id), from_left=False)
