"""Rows that hold ids with TRL's masks, which say which tokens to score."""

import numpy as np

from tokdata.core.planes import IDS, IGNORED, SCORING_MASKS
from tokdata.core.ragged import Tokens, bounds_of, lengths_of, positions_in


def with_masks_as_labels(planes: dict[str, Tokens]) -> dict[str, Tokens]:
    """The planes with labels in place of those masks. A token is scored only if every mask lets it be."""
    scored = planes.get("labels", planes[IDS])
    labels = scored.ids[positions_in(scored.bounds)].astype(np.int32)
    for name in (*SCORING_MASKS, "attention_mask"):
        if name in planes:
            labels[planes[name].ids[positions_in(planes[name].bounds)] == 0] = IGNORED
    others = {name: plane for name, plane in planes.items() if name not in SCORING_MASKS}
    return others | {"labels": Tokens(labels, bounds_of(lengths_of(scored.bounds)))}
