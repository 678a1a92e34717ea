"""An output with a sequence for each of an item's choices, whose tensors are (rows, choices, width).

Between stages, an item's sequences lie end to end as one row, and one more plane has their lengths. So whatever picks,
joins or caches rows keeps an item's choices together without knowing of them.
"""

from typing import TYPE_CHECKING

import numpy as np

from tokdata.config.template import FIRST
from tokdata.core.planes import IDS
from tokdata.core.ragged import Array, Sequences, Templated, Tokens, bounds_of, lengths_of, positions_in
from tokdata.layout.write import joined
from tokdata.pipeline.output_layout import OutputLayout

if TYPE_CHECKING:
    import torch

CHOICE_LENGTHS = "choice_lengths"
EQUAL_COUNTS = (
    "A tensor needs as many for every row. MultipleChoice(..., pad_to={}) fills the shorter rows with empty choices."
)


def grouped(choices: dict[str, Tokens], count: int, rows: Array) -> Templated:
    """Planes whose rows lie back to back, with every `count` of those rows as one item."""
    planes = {}
    for name, plane in choices.items():
        bounds = np.stack([plane.bounds[::count, 0], plane.bounds[count - 1 :: count, 1]], axis=1)
        planes[name] = Tokens(plane.ids, bounds)
    lengths = lengths_of(choices[IDS].bounds).astype(np.int32)
    return Templated(planes | {CHOICE_LENGTHS: Tokens(lengths, bounds_of(np.full(len(rows), count)))}, rows)


def choice_lengths(items: Sequences) -> Array:
    """A matrix of shape (items, choices)."""
    assert isinstance(items, Templated)
    lengths, bounds, *_ = items.planes[CHOICE_LENGTHS]
    counts = lengths_of(bounds)
    most = counts.max(initial=1)
    if (counts != most).any():  # They come from different parts of a stream, or from different datasets.
        raise ValueError(
            f"Some of these rows have {counts.min()} choices, and some {most}. {EQUAL_COUNTS.format(most)}"
        )
    matrix: Array = lengths[positions_in(bounds)].astype(np.int64).reshape(len(counts), most)
    return matrix


def ungrouped(items: Sequences) -> tuple[Templated, int]:
    """A row for each choice, and how many of those make an item."""
    assert isinstance(items, Templated)
    lengths = choice_lengths(items)
    ends = lengths.cumsum(axis=1)
    within_item = np.stack([ends - lengths, ends], axis=2)
    planes = {
        name: Tokens(plane.ids, (within_item + plane.bounds[:, :1, None]).reshape(-1, 2))
        for name, plane in items.planes.items()
        if name != CHOICE_LENGTHS
    }
    return Templated(planes, items.rows.repeat(lengths.shape[1])), lengths.shape[1]


class ChoicesLayout(OutputLayout):
    def pad(self, sequences: Sequences) -> tuple[dict[str, "torch.Tensor"], int]:
        choices, count = ungrouped(sequences)
        tensors, longest = self.padder(choices)
        shape = len(sequences.rows), count, tensors[IDS].shape[1]
        return {name: tensor.view(shape) for name, tensor in tensors.items()}, longest

    def templated(self, sequences: Sequences) -> Templated:
        assert isinstance(sequences, Templated)
        return Templated({name: joined([FIRST], plane) for name, plane in sequences.planes.items()}, sequences.rows)

    def lengths(self, sequences: Sequences) -> Array:
        """That of each item's longest choice."""
        longest: Array = choice_lengths(sequences).max(axis=1)
        return longest
