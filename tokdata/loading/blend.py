"""What a mix of datasets and a mix of streams share: their weights, and how the parts' items come to share a batch."""

import copy
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from tokdata.core.messages import excerpt, listing
from tokdata.core.planes import IDS, PART, SOURCE_ROW
from tokdata.core.ragged import Array, Templated
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.likeness import are_one_tokenizer
from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.row_data import ColumnPicker

Unit = Literal["tokens", "rows"]


class Weights(NamedTuple):
    """How a mix is made of its parts."""

    names: list[Any]
    shares: list[float]
    """They add up to 1."""
    by: Unit
    seed: int
    packing: tuple[int, str] | None = None
    """The length and the `overflow` of the packs that the mix goes into, if it does."""

    @classmethod
    def of(cls, names: list[Any], weights: Any, by: Unit, seed: int) -> "Weights":
        """From the options as a user gave them."""
        if by not in ("tokens", "rows"):
            raise ValueError(f"by takes 'tokens' or 'rows'; got {excerpt(by)}.")
        if isinstance(weights, Mapping):
            if weights.keys() != set(names):
                raise ValueError(f"The weights are for {listing(weights)}, and the parts are {listing(names)}.")
            weights = [weights[name] for name in names]
        weights = weights.tolist() if hasattr(weights, "tolist") else list(weights)
        if len(weights) != len(names):
            raise ValueError(f"There are {len(names)} parts and {len(weights)} weights. Give one for each part.")
        if not all(isinstance(weight, Real) and 0 <= float(weight) < math.inf for weight in weights) or not any(
            weights
        ):
            raise ValueError(f"Weights must be numbers from 0 up, and not all 0; got {excerpt(weights)}.")
        return cls(names, [float(weight / sum(weights)) for weight in weights], by, int(seed))

    def tokens_of(self, lengths: Array) -> Array:
        """How many tokens of items of these lengths reach the model."""
        match self.packing:
            case length, "truncate":
                return np.minimum(lengths, length)
            case length, "drop":
                return np.where(lengths > length, 0, lengths)
        return lengths

    def sizes_of(self, lengths: Array) -> Array:
        """What items of these lengths count for. An empty one counts too, or its part would always be next."""
        tokens = self.tokens_of(np.maximum(lengths, 1))
        return tokens if self.by == "tokens" else np.minimum(tokens, 1)

    def table(self, tokens: Sequence[int], rows: Sequence[int], passes: Sequence[str]) -> str:
        """For a `repr`: a line for each part."""
        counted = tokens if self.by == "tokens" else rows
        lines = [["part", "weight", "tokens", "rows", f"share of {self.by}", "passes"]]
        for part, name in enumerate(self.names):
            figures = f"{tokens[part]:,}", f"{rows[part]:,}", f"{counted[part] / max(sum(counted), 1):.1%}"
            lines.append([excerpt(name), f"{self.shares[part]:.1%}", *figures, passes[part]])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  " + "  ".join(map(str.rjust, line, widths)) for line in lines)


class Blend:
    """Joins items of several parts. One pipeline pads them all, so it refuses parts that would be padded unalike."""

    def __init__(self, names: Sequence[Any], pipelines: Sequence[Pipeline]) -> None:
        self._names, first = names, pipelines[0]
        self.pipeline = copy.copy(first)
        self.pipeline.origin = first.origin._replace()  # A collator tells the mix's items by this very object.
        self._tensors: dict[int, dict[str, str]] = {}
        for part, other in enumerate(pipelines[1:], 1):
            if not are_one_tokenizer(first.config.library, other.config.library):
                raise self._unlike(0, part, "have different tokenizers, so the same id would mean different tokens")
            if first.spec.holds_packs != other.spec.holds_packs:
                raise self._unlike(0, part, "cannot share a batch, since only one keeps its documents apart in packs")
            if _last_steps(first) != _last_steps(other):
                tasks = " and ".join(repr(own.task) for own in (first, other))
                raise self._unlike(0, part, f"have the tasks {tasks}, whose batches are made in different ways")
            if _padding(first) != _padding(other):
                raise self._unlike(0, part, "are padded by different rules")
            if first.origin.classes != other.origin.classes:
                raise self._unlike(0, part, "have different classes, so one number would mean different classes")

    def _unlike(self, first: int, second: int, difference: str) -> ValueError:
        names = f"{excerpt(self._names[first])} and {excerpt(self._names[second])}"
        return ValueError(f"The parts {names} {difference}. Build them alike, or give each a loader of its own.")

    def check_tensors(self, part: int, items: Encoded) -> None:
        """Compare the tensors of a part's first item with those of the other parts."""
        if part in self._tensors or items.size == 0:
            return
        first = items.take(np.array([0]))
        batch, row_data = first.batch(finished=False), first.row_data
        of_rows = {*(row_data.inputs or ()), *([] if row_data.labels is None else [items.pipeline.spec.label_name])}
        own = {
            name: f"{name} ({tensor.dtype}, shape {tuple(tensor.shape[1:])})" if name in of_rows else name
            for name, tensor in batch.items()
        }
        for other, tensors in list(self._tensors.items())[:1]:
            if tensors != own:
                given = " and ".join(f"[{', '.join(found.values())}]" for found in (tensors, own))
                raise self._unlike(other, part, f"give different tensors, {given}")
        self._tensors[part] = own

    def join(self, by_part: Mapping[int, Encoded], places: Sequence[Array]) -> Encoded:
        """The items of some parts as one. `places` has, for every part, where its items go."""
        compact = {part: items.compact() for part, items in by_part.items()}
        kept_names = dict.fromkeys(name for items in compact.values() for name in items.row_data.kept)
        has_labels = any("labels" in items.templated.planes for items in compact.values())
        parts = []
        for part, items in compact.items():
            planes, row_data = items.templated.planes, items.row_data
            if has_labels:  # Whole documents have labels only if those were stored with them.
                planes = {"labels": planes[IDS]} | planes
            kept = {name: row_data.kept.get(name) or _missing(name, items) for name in kept_names}
            kept[PART] = ColumnPicker([self._names[part]] * items.size)
            parts.append(Encoded(self.pipeline, row_data._replace(kept=kept), Templated(planes, items.templated.rows)))
        return Encoded.join(parts).take(np.concatenate([places[part] for part in by_part]).argsort())


def _missing(name: str, items: Encoded) -> ColumnPicker:
    """A kept column that only other parts have. Beside blocks, a row too has a list of source rows."""
    if name == SOURCE_ROW:
        return ColumnPicker(items.row_data.numbers_of(items.templated.rows)[:, None].tolist())
    return ColumnPicker([None] * items.size)


def _last_steps(pipeline: Pipeline) -> list[Any]:
    """All that a task decides after its items are made."""
    spec, bound = pipeline.spec, type(pipeline.bound)
    outputs = [(output.name, output.ids_only, output.has_choices, output.is_causal) for output in spec.outputs]
    options = pipeline.task if spec.holds_packs else spec.batch_options
    return [bound.after_padding, bound.finish, pipeline.bound.draws_alike_each_time, outputs, options]


def _padding(pipeline: Pipeline) -> list[Any]:
    settings = [layout.settings for layout in pipeline.outputs.layouts]
    return [(own.padding, own.position_ids, own.first_position) for own in settings]
