"""The labels of rows that have choices, whether those hold text or ids."""

import numpy as np

from tokdata.core.messages import excerpt, number
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array
from tokdata.source.labels import Labels


def checked_labels(labels: Labels, counts: Array, width: int) -> Labels:
    """Each is the place of one of its row's own choices, as an integer, or else a score for each choice."""
    values = labels.values
    if values.ndim == 2:
        if values.shape[1] != width:
            raise ValueError(f"Each row has {values.shape[1]} labels and {width} choices. Give one, or one for each.")
        return labels
    is_given = ~labels.missing & (values != IGNORED) & (counts > 0)
    is_outside = is_given & ((values < 0) | (values >= counts) | (values % 1 != 0))
    if is_outside.any():
        row = is_outside.argmax()
        shown = values[row] if labels.classes is None else f"{excerpt(labels.classes[values[row]])} ({values[row]})"
        raise ValueError(
            f"The label of row {number(row)} is {shown}, but its {counts[row]} choices are numbered 0 to "
            f"{counts[row] - 1}. Correct it, or if the labels count from 1, pass classes=[1, 2, ...]."
        )
    return labels._replace(values=np.where(is_given, values, IGNORED).astype(np.int64))
