"""Labels for windows that overlap, under a model that predicts each token from those before it.

A token keeps its label in just one window: the one that shows the most text before it. In the others it is only
context. The windows of a row must lie together, as truncation leaves them.
"""

import numpy as np

from tokdata.config.template import FIRST
from tokdata.core.jit import inlined, kernel
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Tokens, positions_in
from tokdata.layout.write import joined


def starts_a_row(rows: Array) -> Array:
    """For each window, whether it is the first that is listed for its row."""
    is_first: Array = np.diff(rows, prepend=-1) != 0
    return is_first


def unscore_overlaps(labels: Array, copies: Array, windows: Array, rows: Array) -> None:
    """Change `labels`, in which each window has a copy of its own, from the position in `copies` on.

    `windows` are the bounds that say where each was taken from, and `rows` which row.
    """
    # This puts each row's windows in the order of its text, whichever side was cut.
    order = np.lexsort((windows[:, 0], np.cumsum(starts_a_row(rows))))
    _unscore(labels, copies[order], windows[order], rows[order])


def scored_once(windows: Segments) -> Segments:
    """For windows that still share their ids and labels: a copy with the overlaps unscored."""
    first, second, rows = windows
    return Segments(_scored_once(first, rows), None if second is None else _scored_once(second, rows), rows)


def _scored_once(windows: Tokens, rows: Array) -> Tokens:
    assert windows.labels is not None
    ids, bounds, *_ = joined([FIRST], windows)
    labels = joined([FIRST], Tokens(windows.labels, windows.bounds)).ids
    unscore_overlaps(labels, bounds[:, 0], windows.bounds, rows)
    offsets = None if windows.offsets is None else windows.offsets[positions_in(windows.bounds)]
    return Tokens(ids, bounds, None, offsets, labels)


@inlined
def _last_label(labels: Array, start: int, end: int) -> int:
    """The last position from `start` up to `end` that has a label, or -1."""
    for at in range(end - 1, start - 1, -1):
        if labels[at] != IGNORED:
            return at
    return -1


@kernel
def _unscore(labels: Array, copies: Array, windows: Array, rows: Array) -> None:
    """`unscore_overlaps`, for windows that are in the order of their text."""
    for later in range(1, len(rows)):
        earlier = later - 1
        overlap = min(windows[earlier, 1], windows[later, 1]) - windows[later, 0]
        if rows[earlier] != rows[later] or overlap <= 0:
            continue
        start, end = copies[later], copies[later] + windows[later, 1] - windows[later, 0]
        labels[start : start + overlap] = IGNORED
        if _last_label(labels, start, end) >= 0:
            continue
        # All of its labels lay in the overlap, as when a chat's turn ends there. With none its loss would be NaN, and
        # leaving it out would change which items a saved state stands for. So it takes the last label of the window
        # before, if that has another. A label on a window's first token does not count, since nothing predicts it.
        overlap_start = copies[earlier] + windows[later, 0] - windows[earlier, 0]
        last = _last_label(labels, overlap_start + 1, overlap_start + overlap)
        if last >= 0 and _last_label(labels, copies[earlier] + 1, last) >= 0:
            labels[start + last - overlap_start] = labels[last]
            labels[last] = IGNORED
