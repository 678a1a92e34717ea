"""The template and the padding: what each tensor holds for a text, a special token and a pad."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from tokdata.config.settings import Settings
from tokdata.config.template import FIRST, SECOND, Template
from tokdata.core.jit import kernel
from tokdata.core.planes import IGNORED, MARKS, OFFSETS
from tokdata.core.ragged import Array, Segments, Templated, Tokens, lengths_of, offsets_as_int64, offsets_as_pairs
from tokdata.layout.write import POSITIONS, VALUES, Writer, joined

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

    def padded(self, first: Tokens, second: Tokens | None = None) -> tuple[dict[str, torch.Tensor], int]:
        out, longest = (self._made or self._make()).padded(first, second)
        if self._are_offsets:
            out = offsets_as_pairs(out).astype(np.int64)
        return {name: torch.from_numpy(out[plane]) for plane, name in enumerate(self._names)}, longest

    def lengths(self, first: Tokens, second: Tokens | None) -> Array:
        return (self._made or self._make()).lengths(first, second)[0]

    def flat(self, first: Tokens, second: Tokens | None = None, width: int = 0) -> dict[str, Tokens]:
        dtype = np.int64 if self._are_offsets else np.int32
        planes = (self._made or self._make()).flat(first, second, width=width, dtype=dtype)
        return dict(zip(self._names, planes, strict=True))


class Padder:
    """Puts singles, or pairs, in their template."""

    def __init__(self, settings: Settings, template: Template) -> None:
        slots, ids = template.slots, [slot.id for slot in template.slots]
        wanted = {
            "input_ids": [max(slot.id, VALUES) for slot in slots],
            "token_type_ids": settings.type_ids[SECOND in template.texts] and [slot.type_id for slot in slots],
            "attention_mask": [1] * len(slots),
            "special_tokens_mask": settings.special_tokens_mask and [int(slot.id >= 0) for slot in slots],
            "position_ids": settings.position_ids and [POSITIONS] * len(slots),
        }
        contents = {name: values for name, values in wanted.items() if values}
        self._all = _Planes(settings, ids, contents)
        self._stored = _Planes(settings, ids, {name: contents[name] for name in contents if name not in _IMPLIED})
        self._labels = _Planes(settings, ids, {"labels": [VALUES if id < 0 else IGNORED for id in ids]})
        self._offsets = settings.offsets and _Planes(settings, ids, {OFFSETS: [VALUES * (id < 0) for id in ids]})

    def __call__(self, sequences: Segments) -> tuple[dict[str, torch.Tensor], int]:
        """The tensors, and the longest row's length."""
        first, second, _ = sequences
        tensors, longest = self._all.padded(first, second)
        if self._offsets:
            tensors |= self._offsets.padded(_places(first), second and _places(second))[0]
        if first.labels is not None:
            tensors |= self._labels.padded(_labels(first), second and _labels(second))[0]
        return tensors, longest

    def lengths(self, sequences: Segments) -> Array:
        """As the rows will be written, which holds also for a template that repeats a text."""
        return self._all.lengths(sequences.first, sequences.second)

    def ready(self, sequences: Segments) -> Templated:
        first, second, rows = sequences
        planes = self._stored.flat(first, second)
        if self._offsets:
            planes |= self._offsets.flat(_places(first), second and _places(second))
        if first.labels is not None:
            planes |= self._labels.flat(_labels(first), second and _labels(second))
        return Templated(planes, rows)


def _labels(tokens: Tokens) -> Tokens:
    assert tokens.labels is not None
    return Tokens(tokens.labels, tokens.bounds)


def _places(tokens: Tokens) -> Tokens:
    """The kept tokens' offsets, in place of their ids."""
    assert tokens.offsets is not None
    both = offsets_as_int64(tokens.offsets).reshape(-1, 2)
    places = joined([FIRST], Tokens(both[:, 0], tokens.bounds), dtype=np.int64)
    _put_firsts(both[:, 1], tokens.bounds, places.ids, places.bounds)
    return places


@kernel
def _put_firsts(values: Array, bounds: Array, out: Array, out_bounds: Array) -> None:
    for row in range(len(bounds)):
        if bounds[row, 0] < bounds[row, 1]:
            out[out_bounds[row, 0]] = values[bounds[row, 0]]


class TemplatedPadder:
    """Pads rows that have their template, and adds the planes that they imply."""

    def __init__(self, settings: Settings, label_settings: Settings | None = None) -> None:
        """`label_settings` are for labels that are a sequence of their own."""
        self._settings, self._order = settings, [*pad_values(settings), *MARKS]
        own = dict.fromkeys(self._order, settings) | {"labels": label_settings or settings}
        self._copiers = {name: _Planes(own[name], [FIRST], {name: [VALUES]}) for name in own}
        self._fixed_widths = {name: own[name].padding.width(0) for name in own}
        implied = {"attention_mask": [1]} | ({"position_ids": [POSITIONS]} if settings.position_ids else {})
        self._implied = _Planes(settings, [FIRST], implied)

    def __call__(self, ready: Templated) -> tuple[dict[str, torch.Tensor], int]:
        tensors, longest = self._implied.padded(ready.planes["input_ids"])
        for name, plane in ready.planes.items():
            if name in MARKS:
                tensors[name] = torch.from_numpy(self._moved(ready, name, tensors["attention_mask"].shape[1]))
            else:
                tensors |= self._copiers[name].padded(plane)[0]
        if "position_ids" in tensors and ready.planes.keys() & _IMPLIED == {"attention_mask"}:  # Padded before.
            mask, pad = tensors["attention_mask"], pad_values(self._settings)["position_ids"]
            tensors["position_ids"] = torch.where(mask > 0, mask.cumsum(1) - 1 + self._settings.first_position, pad)
        return {name: tensors[name] for name in self._order if name in tensors}, longest

    def _moved(self, ready: Templated, name: str, width: int) -> Array:
        """Positions in their rows, once those are padded."""
        positions, bounds, *_ = ready.planes[name]
        pads = np.maximum(width - lengths_of(ready.planes["input_ids"].bounds), 0)
        moved: Array = positions[bounds[:, 0]].astype(np.int64) + pads * self._settings.padding.on_left
        return moved

    def compact(self, ready: Templated) -> Templated:
        """A copy that holds only these rows, back to back."""
        return Templated(
            {name: self._copiers[name].flat(plane)[name] for name, plane in ready.planes.items()}, ready.rows
        )

    def flat(self, ready: Templated) -> dict[str, Tokens]:
        """Every plane of compact rows, padded only if the width is fixed."""
        planes = self._implied.flat(ready.planes["input_ids"], width=self._fixed_widths["input_ids"])
        for name, plane in ready.planes.items():
            width = self._fixed_widths[name]
            if name in MARKS:
                planes[name] = Tokens.one_each(self._moved(ready, name, width))
            else:
                planes |= self._copiers[name].flat(plane, width=width) if width else {name: plane}
        return {name: planes[name] for name in self._order if name in planes}
