"""The template and the padding: what each tensor holds for a text, a special token and a pad."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tokdata.compat.lazy_torch import tensor_of
from tokdata.config.settings import Settings
from tokdata.config.template import FIRST, SECOND, Template
from tokdata.core.jit import kernel
from tokdata.core.planes import IGNORED, MARKS, OFFSETS
from tokdata.core.ragged import (
    Array,
    Segments,
    Templated,
    Tokens,
    bounds_of,
    lengths_of,
    offsets_as_int64,
    offsets_as_pairs,
)
from tokdata.layout.write import POSITIONS, VALUES, Writer, joined

if TYPE_CHECKING:
    import torch

_IMPLIED = {"attention_mask", "position_ids"}


def pad_values(settings: Settings) -> dict[str, int]:
    """What a pad holds in each tensor that has one entry a token."""
    return {
        "input_ids": settings.padding.id,
        "token_type_ids": settings.padding.type_id,
        "attention_mask": 0,
        "special_tokens_mask": 1,
        # The RoBERTa family keeps the position before its first for pads.
        "position_ids": max(settings.first_position - 1, 0),
        OFFSETS: 0,
        "labels": IGNORED,
    }


class _Planes:
    """Writes some planes by name, each from what it holds for each slot of a template."""

    def __init__(self, settings: Settings, slots: Sequence[int], contents: Mapping[str, Sequence[int]]) -> None:
        self._recipe = settings, slots, contents
        self._names, self._are_offsets = list(contents), OFFSETS in contents
        self._made: Writer | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _Planes, self._recipe

    def _make(self) -> Writer:
        """On first use, since most planes are never asked for."""
        settings, slots, contents = self._recipe
        planes = [[*values, pad_values(settings).get(name, 0)] for name, values in contents.items()]
        self._made = Writer(slots, planes, settings.padding, settings.first_position)
        return self._made

    def padded(self, first: Tokens, second: Tokens | None = None) -> tuple[dict[str, "torch.Tensor"], int]:
        out, width, longest = (self._made or self._make()).padded(first, second)
        out = out.reshape(len(out), len(first.bounds), width)
        if self._are_offsets:
            out = offsets_as_pairs(out).astype(np.int64)
        tensors = {}
        for plane, name in enumerate(self._names):
            tensors[name] = tensor_of(out[plane])
        return tensors, longest

    def write_alone(self, first: Tokens, second: Tokens | None, item: dict[str, "torch.Tensor"]) -> int:
        """Put the planes of a single row into `item`, and return the row's length."""
        out, _, length = (self._made or self._make()).padded(first, second)
        for plane, name in enumerate(self._names):
            item[name] = tensor_of(out[plane])
        return length

    def lengths(self, first: Tokens, second: Tokens | None) -> Array:
        return (self._made or self._make()).lengths(first, second)[0]

    def flat(self, first: Tokens, second: Tokens | None = None, width: int = 0) -> dict[str, Tokens]:
        dtype = np.int64 if self._are_offsets else np.int32
        planes = (self._made or self._make()).flat(first, second, width=width, dtype=dtype)
        return dict(zip(self._names, planes, strict=True))


@kernel
def _unscore_first_tokens(labels: Array, mask: Array, bounds: Array, in_every_row: bool) -> None:
    """Take the label from each row's first real token if a pad comes before it, or else if `in_every_row`.

    A causal model would predict that token from the pad. Rows that are padded on the left all lose the label, so
    that an item is the same whatever shares its batch. With no pad before it, the model never scores it anyway.
    """
    for row in range(len(bounds)):
        at = bounds[row, 0]
        while at < bounds[row, 1] and mask[at] == 0:
            at += 1
        if at < bounds[row, 1] and (in_every_row or at > bounds[row, 0]):
            labels[at] = IGNORED


def _unscore_first_tokens_of(tensors: Mapping[str, "torch.Tensor"], in_every_row: bool) -> None:
    labels, mask = tensors["labels"].numpy(), tensors["attention_mask"].numpy()
    count, width = labels.shape
    _unscore_first_tokens(labels.reshape(-1), mask.reshape(-1), bounds_of(np.full(count, width)), in_every_row)


class Padder:
    """Puts singles, or pairs, in their template."""

    def __init__(self, settings: Settings, template: Template, *, is_causal: bool = False) -> None:
        self._unscores_first_tokens = is_causal and settings.padding.on_left
        slots, ids = template.slots, [slot.id for slot in template.slots]
        contents = {"input_ids": [max(slot.id, VALUES) for slot in slots]}
        for_singles, for_pairs = settings.type_ids
        if for_pairs if SECOND in template.texts else for_singles:
            contents["token_type_ids"] = [slot.type_id for slot in slots]
        contents["attention_mask"] = [1] * len(slots)
        if settings.special_tokens_mask:
            contents["special_tokens_mask"] = [int(slot.id >= 0) for slot in slots]
        if settings.position_ids:
            contents["position_ids"] = [POSITIONS] * len(slots)
        self._all = _Planes(settings, ids, contents)
        self._stored = _Planes(settings, ids, {name: contents[name] for name in contents if name not in _IMPLIED})
        self._labels = _Planes(settings, ids, {"labels": [VALUES if id < 0 else IGNORED for id in ids]})
        offsets = {OFFSETS: [VALUES if id < 0 else 0 for id in ids]}
        self._offsets = _Planes(settings, ids, offsets) if settings.offsets else None

    def __call__(self, sequences: Segments) -> tuple[dict[str, "torch.Tensor"], int]:
        """The tensors, and the longest row's length."""
        first, second, _ = sequences
        tensors, longest = self._all.padded(first, second)
        if self._offsets:
            tensors |= self._offsets.padded(_offsets(first), _offsets(second) if second else None)[0]
        if first.labels is not None:
            tensors |= self._labels.padded(_labels(first), _labels(second) if second else None)[0]
            if self._unscores_first_tokens:
                _unscore_first_tokens_of(tensors, in_every_row=True)
        return tensors, longest

    def write_alone(self, row: Segments, item: dict[str, "torch.Tensor"]) -> int:
        """Put the tensors of a single row without labels or offsets into `item`, and return the row's length."""
        return self._all.write_alone(row.first, row.second, item)

    def lengths(self, sequences: Segments) -> Array:
        """As the rows will be written, which holds also for a template that repeats a text."""
        return self._all.lengths(sequences.first, sequences.second)

    def templated(self, sequences: Segments) -> Templated:
        first, second, rows = sequences
        planes = self._stored.flat(first, second)
        if self._offsets:
            planes |= self._offsets.flat(_offsets(first), _offsets(second) if second else None)
        if first.labels is not None:
            planes |= self._labels.flat(_labels(first), _labels(second) if second else None)
        return Templated(planes, rows)


def _labels(tokens: Tokens) -> Tokens:
    assert tokens.labels is not None
    return Tokens(tokens.labels, tokens.bounds)


def _offsets(tokens: Tokens) -> Tokens:
    """The tokens' offsets, in place of their ids."""
    assert tokens.offsets is not None
    both = offsets_as_int64(tokens.offsets).reshape(-1, 2)
    places = joined([FIRST], Tokens(both[:, 0], tokens.bounds), dtype=np.int64)
    _put_firsts(both[:, 1], tokens.bounds, places.ids, places.bounds)
    return places


@kernel
def _put_firsts(values: Array, bounds: Array, out: Array, out_bounds: Array) -> None:
    """Overwrite the first entry of each row in `out` with that row's first entry in `values`."""
    for row in range(len(bounds)):
        if bounds[row, 0] < bounds[row, 1]:
            out[out_bounds[row, 0]] = values[bounds[row, 0]]


class TemplatedPadder:
    """Pads rows that have their template, and adds the planes that they imply."""

    def __init__(self, settings: Settings, *, is_causal: bool = False) -> None:
        self._settings, self._order = settings, [*pad_values(settings), *MARKS]
        self._is_causal = is_causal
        self._copiers = {name: _Planes(settings, [FIRST], {name: [VALUES]}) for name in self._order}
        self._fixed_width = settings.padding.width(0)
        implied = {"attention_mask": [1]} | ({"position_ids": [POSITIONS]} if settings.position_ids else {})
        self._implied = _Planes(settings, [FIRST], implied)

    def __call__(self, templated: Templated) -> tuple[dict[str, "torch.Tensor"], int]:
        ids = templated.planes["input_ids"]
        tensors, longest = self._copiers["input_ids"].padded(ids)
        if self._settings.position_ids or "attention_mask" not in templated.planes:
            tensors |= self._implied.padded(ids)[0]
        for name, plane in templated.planes.items():
            if name in MARKS:
                tensors[name] = tensor_of(self._moved(templated, name, tensors["input_ids"].shape[1]))
            elif name != "input_ids":
                tensors |= self._copiers[name].padded(plane)[0]
        # Rows that were stored with their pads have a mask, and their positions must skip those pads.
        if "position_ids" in tensors and templated.planes.keys() & _IMPLIED == {"attention_mask"}:
            mask, pad = tensors["attention_mask"], pad_values(self._settings)["position_ids"]
            tensors["position_ids"] = (mask.cumsum(1) - 1 + self._settings.first_position).where(mask > 0, pad)
        if self._may_predict_from_a_pad(templated):
            _unscore_first_tokens_of(tensors, self._settings.padding.on_left)
        return {name: tensors[name] for name in self._order if name in tensors}, longest

    def _may_predict_from_a_pad(self, templated: Templated) -> bool:
        """Rows that have a mask were stored with their pads, which may be on the left whatever the rules now say."""
        if not self._is_causal or "labels" not in templated.planes:
            return False
        return self._settings.padding.on_left or "attention_mask" in templated.planes

    def _moved(self, templated: Templated, name: str, width: int) -> Array:
        """A plane of positions in rows, moved along by the pads that go on the left of each row."""
        positions, bounds, *_ = templated.planes[name]
        moved: Array = positions[bounds[:, 0]].astype(np.int64)
        if self._settings.padding.on_left:
            moved += np.maximum(width - lengths_of(templated.planes["input_ids"].bounds), 0)
        return moved

    def compact(self, rows: Templated) -> Templated:
        """A copy that holds only these rows, back to back."""
        planes = {name: self._copiers[name].flat(plane)[name] for name, plane in rows.planes.items()}
        return Templated(planes, rows.rows)

    def pad_labels(self, labels: Tokens) -> "torch.Tensor":
        """For labels that are a sequence of their own, and so have no ids or mask beside them."""
        return self._copiers["labels"].padded(labels)[0]["labels"]

    def flat_labels(self, labels: Tokens) -> Tokens:
        return self._copiers["labels"].flat(labels, width=self._fixed_width)["labels"]

    def flat(self, templated: Templated) -> dict[str, Tokens]:
        """Every plane of compact rows, padded only if the width is fixed."""
        width = self._fixed_width
        planes = self._implied.flat(templated.planes["input_ids"], width=width)
        for name, plane in templated.planes.items():
            if name in MARKS:
                planes[name] = Tokens.one_each(self._moved(templated, name, width))
            else:
                planes |= self._copiers[name].flat(plane, width=width) if width else {name: plane}
        if self._may_predict_from_a_pad(templated):
            labels = planes["labels"] = planes["labels"]._replace(ids=planes["labels"].ids.astype(np.int32))
            mask = planes["attention_mask"].ids
            _unscore_first_tokens(labels.ids, mask, labels.bounds, self._settings.padding.on_left)
        return {name: planes[name] for name in self._order if name in planes}
