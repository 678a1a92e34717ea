"""A task's outputs together: how their planes share one `Templated`, and how each is padded under its own name."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tokdata.core.planes import IDS
from tokdata.core.ragged import Array, Segments, Sequences, Templated, Tokens
from tokdata.pipeline.choices_layout import ungrouped
from tokdata.pipeline.output_layout import OutputLayout

if TYPE_CHECKING:
    import torch


class Outputs:
    def __init__(self, layouts: Sequence[OutputLayout]) -> None:
        self.layouts, self._first, self._later = layouts, layouts[0], layouts[1:]
        self.input_layouts = [layout for layout in layouts if not layout.output.ids_only]
        self.has_choices = self._first.output.has_choices
        self.has_several_inputs = len(self.input_layouts) > 1 or self.has_choices
        """Whether an item gives the model more than one sequence."""
        self._later_names = [layout.output.tensor_names for layout in self._later]
        self._is_plain = len(layouts) == 1 and not self._first.output.name
        """Whether there is just one output, with the plain names. That case takes no extra step."""
        self.owners = {name: layout for layout in layouts for name in layout.output.tensor_names}
        """The output that each tensor belongs to."""

    def merge(self, parts: Sequence[Sequences]) -> Templated:
        """The outputs' rows, given in the outputs' order, as one. A row that any output lacks is left out of all."""
        templated = [layout.templated(part) for layout, part in zip(self.layouts, parts, strict=True)]
        first, *later = templated
        if any(len(part.rows) != len(first.rows) or (part.rows != first.rows).any() for part in later):
            first, later = _matched(first, later)
        planes = dict(first.planes)
        for part, names in zip(later, self._later_names, strict=True):
            planes |= {name: part.planes[plain] for name, plain in names.items() if plain in part.planes}
        return Templated(planes, first.rows)

    def split(self, sequences: Sequences) -> Iterator[tuple[OutputLayout, Sequences]]:
        """Each output's own rows, with the planes under their plain names."""
        if not self._later or isinstance(sequences, Segments):
            yield self._first, sequences
            return
        rest = dict(sequences.planes)
        later = [
            {plain: rest.pop(name) for name, plain in names.items() if name in rest} for names in self._later_names
        ]
        for layout, planes in zip(self.layouts, [rest, *later], strict=True):
            yield layout, Templated(planes, sequences.rows)

    def templated(self, sequences: Sequences) -> Templated:
        """The rows in their templates, in arrays that hold nothing else."""
        if not self._later:
            return self._first.templated(sequences)
        return self.merge([part for _, part in self.split(sequences)])

    def pad(self, sequences: Sequences) -> tuple[dict[str, "torch.Tensor"], int]:
        """The tensors, and the length of the longest input among them."""
        if self._is_plain:
            return self._first.pad(sequences)
        tensors, longest = {}, 0
        for layout, part in self.split(sequences):
            if layout.output.ids_only:
                assert isinstance(part, Templated)
                tensors[layout.output.name] = layout.padder.pad_labels(part.planes[IDS])
                continue
            own, own_longest = layout.pad(part)
            tensors |= {layout.output.prefix + name: tensor for name, tensor in own.items()}
            longest = max(longest, own_longest)
        return tensors, longest

    def flat(self, templated: Templated) -> dict[str, Tokens]:
        """Every plane of compact rows under its name in a batch, padded only if the width is fixed.

        Where items have choices, a plane has a row for each choice.
        """
        if self.has_choices:
            return self._first.padder.flat(ungrouped(templated)[0])
        planes = {}
        for layout, part in self.split(templated):
            assert isinstance(part, Templated)
            if layout.output.ids_only:
                planes[layout.output.name] = layout.padder.flat_labels(part.planes[IDS])
            else:
                planes |= {layout.output.prefix + name: plane for name, plane in layout.padder.flat(part).items()}
        return planes


def _matched(first: Templated, later: list[Templated]) -> tuple[Templated, list[Templated]]:
    """Only the rows that every output has. Where the first has windows, the others' rows are repeated for each."""
    is_in_all = np.logical_and.reduce([np.isin(first.rows, part.rows) for part in later])
    first = first.take(np.flatnonzero(is_in_all))
    return first, [part.take(_places_of(first.rows, part.rows)) for part in later]


def _places_of(wanted: Array, rows: Array) -> Array:
    order = np.argsort(rows, kind="stable")
    places: Array = order[rows.searchsorted(wanted, sorter=order)]
    return places
