"""The template and the padding: one pass that writes every tensor of a batch."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from tokdata.config.settings import Settings
from tokdata.config.template import FIRST, SECOND, Template
from tokdata.jit import copy, inlined, kernel, prefetch, unsigned
from tokdata.layout.truncate import NO_ROWS
from tokdata.ragged import OFFSETS, Array, Examples, Ready, Tokens, bounds_of, lengths_of, packed, unpacked

IGNORED = -100
"""The label that PyTorch's losses skip."""
# What a slot of the template can write, besides a constant.
_IDS, _POSITIONS = -1, -2
_IMPLIED = {"attention_mask", "position_ids"}


@kernel
def _longest(slots: Array, first: Array, second: Array, lengths: Array) -> int:
    longest = 0
    for row in range(len(first)):
        length = 0
        for slot in slots:
            bounds = second if slot == SECOND else first
            length += 1 if slot >= 0 else bounds[row, 1] - bounds[row, 0]
        lengths[row] = length
        longest = max(longest, length)
    return longest


@inlined
def _fill(line: Array, at: int, count: int, value: int) -> None:
    if value == 0 and count > 1:  # A constant zero compiles to memset, which is faster on long stretches.
        for step in range(count):
            line[unsigned(at + step)] = 0
    else:
        for step in range(count):
            line[unsigned(at + step)] = value


@kernel
def _write(
    slots: Array, planes: Array, first_ids: Array, first: Array, second_ids: Array, second: Array,
    lengths: Array, width: int, on_left: bool, first_position: int, out: Array,
) -> None:  # fmt: skip
    """`planes[p]` holds what each slot writes to `out[p]`, and then that plane's pad. Rows lie back to back."""
    # The ids come last, which gives rows that lie far apart in memory time to arrive.
    for row in range(len(first)):
        prefetch(first_ids, first[row, 0])
        prefetch(first_ids, first[row, 1])
    for plane in range(len(planes) - 1, -1, -1):
        line, pad, at = out[plane], planes[plane, len(slots)], 0
        for row in range(len(first)):
            pads, pads_at = max(width - lengths[row], 0), at if on_left else at + lengths[row]
            at = start = at + pads * on_left
            for index in range(len(slots)):
                slot, value = slots[index], planes[plane, index]
                bounds = second if slot == SECOND else first
                count = 1 if slot >= 0 else bounds[row, 1] - bounds[row, 0]
                if value == _IDS and slot == SECOND:
                    copy(second_ids, bounds[row, 0], count, line, at)
                elif value == _IDS:
                    copy(first_ids, bounds[row, 0], count, line, at)
                elif value == _POSITIONS:
                    for step in range(count):
                        line[unsigned(at + step)] = first_position + at - start + step
                else:
                    _fill(line, at, count, value)
                at += count
            _fill(line, pads_at, pads, pad)
            at = max(at, pads_at + pads)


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


class Writer:
    """Writes some planes, each by what it holds for each slot of a template."""

    def __init__(self, settings: Settings, slots: Sequence[int], contents: Mapping[str, Sequence[int]]) -> None:
        pads = pad_values(settings)
        self._padding, self._first_position = settings.padding, settings.first_position
        self._names, self._slots = list(contents), np.array(slots, np.int64)
        self._planes = np.array([[*values, pads[name]] for name, values in contents.items()], np.int64)

    def _lengths(self, first: Tokens, second: Tokens | None = None) -> tuple[Array, int]:
        """Each row's length before padding, and the longest."""
        lengths = np.empty(len(first.bounds), np.int64)
        return lengths, _longest(self._slots, first.bounds, second.bounds if second else NO_ROWS, lengths)

    def _write(self, first: Tokens, second: Tokens | None, lengths: Array, width: int, out: Array) -> None:
        second_ids, second_bounds = (second.ids, second.bounds) if second else (first.ids, NO_ROWS)
        _write(
            self._slots, self._planes, first.ids, first.bounds, second_ids, second_bounds,
            lengths, width, self._padding.on_left, self._first_position, out,
        )  # fmt: skip

    def padded(self, first: Tokens, second: Tokens | None = None) -> tuple[dict[str, torch.Tensor], int]:
        """A matrix for each plane, and the longest row's length."""
        lengths, longest = self._lengths(first, second)
        width = self._padding.width(longest)
        out = np.empty((len(self._names), len(lengths), width), np.int64)
        self._write(first, second, lengths, width, out.reshape(len(out), len(lengths) * width))
        if self._names == [OFFSETS]:
            out = unpacked(out).astype(np.int64)
        return {name: torch.from_numpy(out[plane]) for plane, name in enumerate(self._names)}, longest

    def flat(self, first: Tokens, second: Tokens | None = None, width: int = 0) -> dict[str, Tokens]:
        """Each plane with its rows back to back, and padded only up to `width`."""
        lengths, _ = self._lengths(first, second)
        sizes = np.maximum(lengths, width)
        out = np.empty((len(self._names), sizes.sum()), np.int64 if self._names == [OFFSETS] else np.int32)
        self._write(first, second, lengths, width, out)
        bounds = bounds_of(sizes)
        return {name: Tokens(plane, bounds) for name, plane in zip(self._names, out, strict=True)}


class Padder:
    """Puts singles, or pairs, in their template."""

    def __init__(self, settings: Settings, template: Template) -> None:
        slots, ids = template.slots, [slot.id for slot in template.slots]
        wanted = {
            "input_ids": [max(slot.id, _IDS) for slot in slots],
            "token_type_ids": settings.type_ids[SECOND in template.texts] and [slot.type_id for slot in slots],
            "attention_mask": [1] * len(slots),
            "special_tokens_mask": settings.special_tokens_mask and [int(slot.id >= 0) for slot in slots],
            "position_ids": settings.position_ids and [_POSITIONS] * len(slots),
        }
        contents = {name: values for name, values in wanted.items() if values}
        self._all = Writer(settings, ids, contents)
        self._stored = Writer(settings, ids, {name: contents[name] for name in contents if name not in _IMPLIED})
        self._offsets = settings.offsets and Writer(settings, ids, {OFFSETS: [_IDS * (id < 0) for id in ids]})

    def __call__(self, examples: Examples) -> tuple[dict[str, torch.Tensor], int]:
        """The tensors, and the longest row's length."""
        first, second, _ = examples
        tensors, longest = self._all.padded(first, second)
        if self._offsets:
            tensors |= self._offsets.padded(_places(first), second and _places(second))[0]
        return tensors, longest

    def ready(self, examples: Examples) -> Ready:
        first, second, rows = examples
        planes = self._stored.flat(first, second)
        if self._offsets:
            planes |= self._offsets.flat(_places(first), second and _places(second))
        return Ready(planes, rows)


def _places(tokens: Tokens) -> Tokens:
    """The kept tokens' offsets, in place of their ids."""
    assert tokens.offsets is not None
    lengths = lengths_of(tokens.bounds)
    bounds = bounds_of(lengths)
    place = np.arange(lengths.sum()) - np.repeat(bounds[:, 0], lengths)
    source = place + np.repeat(tokens.bounds[:, 0], lengths)
    return Tokens(packed(tokens.offsets).reshape(-1, 2)[source, (place == 0).view(np.int8)], bounds)


class ReadyPadder:
    """Pads rows that have their template, and adds the planes that they imply."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._order = list(pad_values(settings))
        self._copiers = {name: Writer(settings, [FIRST], {name: [_IDS]}) for name in self._order}
        implied = {"attention_mask": [1]} | ({"position_ids": [_POSITIONS]} if settings.position_ids else {})
        self._implied = Writer(settings, [FIRST], implied)

    def __call__(self, ready: Ready) -> tuple[dict[str, torch.Tensor], int]:
        tensors, longest = self._implied.padded(ready.planes["input_ids"])
        for name, plane in ready.planes.items():
            tensors |= self._copiers[name].padded(plane)[0]
        if "position_ids" in tensors and ready.planes.keys() & _IMPLIED == {"attention_mask"}:  # Padded before.
            mask, pad = tensors["attention_mask"], pad_values(self._settings)["position_ids"]
            tensors["position_ids"] = torch.where(mask > 0, mask.cumsum(1) - 1 + self._settings.first_position, pad)
        return {name: tensors[name] for name in self._order if name in tensors}, longest

    def compact(self, ready: Ready) -> Ready:
        """A copy that holds only these rows, back to back."""
        return Ready({name: self._copiers[name].flat(plane)[name] for name, plane in ready.planes.items()}, ready.rows)

    def flat(self, ready: Ready) -> dict[str, Tokens]:
        """Every plane of compact rows, padded only if the width is fixed."""
        width = self._settings.padding.width(0)
        planes = self._implied.flat(ready.planes["input_ids"], width=width)
        for name, plane in ready.planes.items():
            planes |= self._copiers[name].flat(plane, width=width) if width else {name: plane}
        return {name: planes[name] for name in self._order if name in planes}
