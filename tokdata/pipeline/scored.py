"""A row with no label to learn from makes a batch's loss NaN if it is alone, and wastes a place if not."""

import numpy as np

from tokdata.core.jit import kernel
from tokdata.core.messages import number
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Templated, Tokens


@kernel
def _mark_scored(labels: Array, bounds: Array, scored: Array) -> None:
    """Set `scored` for each row that has a label after its first token."""
    for row in range(len(bounds)):
        at = bounds[row, 1] - 1
        while at > bounds[row, 0] and labels[at] == IGNORED:
            at -= 1
        scored[row] = at > bounds[row, 0]  # Nothing comes before the first token to predict it.


def has_a_label(labels: Tokens) -> Array:
    """Whether each row has a token that a decoder can learn from."""
    scored = np.empty(len(labels.bounds), np.bool_)
    _mark_scored(labels.ids, labels.bounds, scored)
    return scored


def scored_only(items: Templated, rows: Array, on_missing: str) -> Templated:
    """Less the windows that have nothing to score. One of `rows` that is then left with none follows `on_missing`."""
    scored = has_a_label(items.planes["labels"])
    if scored.all() or on_missing == "keep":
        return items
    items = items.take(np.flatnonzero(scored))
    lost = rows[~np.isin(rows, items.rows)]
    if len(lost) and on_missing != "skip":
        raise ValueError(
            f"Row {number(lost[0])} has no token left to score. Raise max_length if it was cut, or pass "
            "on_missing='skip' to leave such rows out."
        )
    return items
