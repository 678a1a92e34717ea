"""A row with no label to learn from makes a batch's loss NaN if it is alone, and wastes a place if not."""

import numpy as np

from tokdata.core.jit import kernel
from tokdata.core.messages import number
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Templated

_IN_A_PACK = "Pack to a greater length, pass max_length=, or pass overflow='drop'."


@kernel
def _mark_scored(labels: Array, bounds: Array, scored: Array) -> None:
    for row in range(len(bounds)):
        at = bounds[row, 1] - 1
        while at > bounds[row, 0] and labels[at] == IGNORED:
            at -= 1
        scored[row] = at > bounds[row, 0]  # Nothing comes before the first token to predict it.


def scored_only(ready: Templated, rows: Array, on_missing: str | None) -> Templated:
    """Less the windows that have nothing to score. One of `rows` that is then left with none is an error."""
    labels, scored = ready.planes["labels"], np.empty(len(ready.rows), np.bool_)
    _mark_scored(labels.ids, labels.bounds, scored)
    if scored.all() or on_missing == "keep":
        return ready
    ready = ready.take(np.flatnonzero(scored))
    lost = rows[~np.isin(rows, ready.rows)]
    if len(lost) and on_missing != "skip":
        remedy = "Raise max_length if it was cut, or pass on_missing='skip' to leave such rows out."
        raise ValueError(f"Row {number(lost[0])} has no token left to score. {remedy if on_missing else _IN_A_PACK}")
    return ready
