"""A row with no label to learn from makes a batch's loss NaN if it is alone, and wastes a place if not."""

import numpy as np

from tokdata.config.template import opening
from tokdata.core.jit import kernel
from tokdata.core.messages import number
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Templated, Tokens
from tokdata.layout.overlap import unscore_overlaps
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.tools import Tools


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


def scored_items(rows: Rows, tokens: Tokens, tools: Tools) -> Templated:
    """The tokens cut and in their template, less the windows that hold no token to score.

    A row that is then left with no item follows `on_missing`.
    """
    on_missing = tools.settings.on_missing
    cut = tools.truncate(rows, Segments(tokens, None, rows.numbers), tools.first_layout)
    items = tools.templated(cut)
    # Saved states count items, so which windows are kept must not depend on which of two scores a shared token.
    labels = items.planes["labels"]
    scored = has_a_label(labels)
    if len(cut.rows) > len(rows):
        text_starts = labels.bounds[:, 0] + opening(tools.first_layout.template(pair=False)).special_count
        unscore_overlaps(labels.ids, text_starts, cut.first.bounds, cut.rows)
    if scored.all() or on_missing == "keep":
        return items
    items = items.take(np.flatnonzero(scored))
    lost = rows.numbers[~np.isin(rows.numbers, items.rows)]
    if len(lost) and on_missing != "skip":
        raise ValueError(
            f"Row {number(lost[0])} has no token left to score. Raise max_length if it was cut, or pass "
            "on_missing='skip' to leave such rows out."
        )
    return items
