"""Finds the real tokens of rows that were stored with their pads."""

import numpy as np

from tokdata.core.jit import kernel
from tokdata.core.planes import IDS
from tokdata.core.ragged import Array, Templated, Tokens, lengths_of


@kernel
def _attended(mask: Array, bounds: Array, spans: Array) -> None:
    """Fill `spans` with each row's first attended position, and the one past its last."""
    for row in range(len(bounds)):
        first, start, end = bounds[row, 0], bounds[row, 0], bounds[row, 1]
        while start < end and not mask[start]:
            start += 1
        while start < end and not mask[end - 1]:
            end -= 1
        spans[row, 0], spans[row, 1] = start - first, end - first


def real_spans(items: Templated) -> Array:
    """Where each row's tokens start and end within it, since rows may have been padded before."""
    spans = np.zeros((len(items.rows), 2), np.int64)
    spans[:, 1] = lengths_of(items.planes["input_ids"].bounds)
    if mask := items.planes.get("attention_mask"):
        _attended(mask.ids, mask.bounds, spans)
    return spans


def real_tokens(items: Templated, name: str = IDS) -> Tokens:
    """One plane of the rows, less any pads. Nothing is copied."""
    plane = items.planes[name]
    return plane.within(real_spans(items) + plane.bounds[:, :1]) if "attention_mask" in items.planes else plane
