"""The template and the padding: one pass that writes every tensor of a batch."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from tokdata.config.settings import Padding, Settings
from tokdata.config.template import FIRST, SECOND, Template
from tokdata.jit import copy, inlined, kernel, prefetch, unsigned
from tokdata.layout.truncate import NO_ROWS
from tokdata.ragged import Array, Examples, Tokens, bounds_of

IGNORED = -100
"""The label that PyTorch's losses skip."""
# What a slot of the template can write, besides a constant.
_IDS, _POSITIONS = -1, -2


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
    lengths: Array, on_left: bool, first_position: int, out: Array,
) -> None:  # fmt: skip
    """`planes[p]` holds what each slot writes to `out[p]`, and then that plane's pad."""
    width = out.shape[2]
    # The ids come last, which gives rows that lie far apart in memory time to arrive.
    for row in range(len(first)):
        prefetch(first_ids, first[row, 0])
        prefetch(first_ids, first[row, 1])
    for plane in range(len(planes) - 1, -1, -1):
        pad = planes[plane, len(slots)]
        for row in range(len(first)):
            line = out[plane, row]
            pads = width - lengths[row]
            at = start = pads if on_left else 0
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
            at = 0 if on_left else at
            _fill(line, at, pads, pad)


def _lay_out(
    slots: Array, planes: Array, first: Tokens, second: Tokens | None, padding: Padding, first_position: int = 0
) -> tuple[Array, Array, int]:
    """A matrix for each plane, each row's length, and the longest."""
    second_ids, second_bounds = (second.ids, second.bounds) if second else (first.ids, NO_ROWS)
    lengths = np.empty(len(first.bounds), np.int64)
    longest = _longest(slots, first.bounds, second_bounds, lengths)
    out = np.empty((len(planes), len(lengths), padding.width(longest)), np.int64)
    _write(
        slots, planes, first.ids, first.bounds, second_ids, second_bounds,
        lengths, padding.on_left, first_position, out,
    )  # fmt: skip
    return out, lengths, longest


def pad_values(settings: Settings) -> dict[str, int]:
    """What a pad holds in each tensor that has one entry a token."""
    return {
        "input_ids": settings.padding.id,
        "token_type_ids": settings.padding.type_id,
        "attention_mask": 0,
        "special_tokens_mask": 1,
        # The RoBERTa family keeps the position before its first for pads.
        "position_ids": max(settings.first_position - 1, 0),
        "offset_mapping": 0,
    }


class Padder:
    """Writes the tensors of singles, or of pairs."""

    def __init__(self, settings: Settings, template: Template) -> None:
        slots = template.slots
        contents = {
            "input_ids": [max(slot.id, _IDS) for slot in slots],
            "token_type_ids": settings.type_ids[SECOND in template.texts] and [slot.type_id for slot in slots],
            "attention_mask": [1] * len(slots),
            "special_tokens_mask": settings.special_tokens_mask and [int(slot.id >= 0) for slot in slots],
            "position_ids": settings.position_ids and [_POSITIONS] * len(slots),
        }
        pads = pad_values(settings)
        planes = {name: [*values, pads[name]] for name, values in contents.items() if values}
        self._settings = settings
        self._names = list(planes)
        self._slots = np.array([slot.id for slot in slots], np.int64)
        self._planes = np.array(list(planes.values()), np.int64)

    def __call__(self, examples: Examples) -> tuple[dict[str, torch.Tensor], Array, int]:
        """The tensors, each row's length before padding, and the longest."""
        first, second, _ = examples
        settings = self._settings
        out, lengths, longest = _lay_out(
            self._slots, self._planes, first, second, settings.padding, settings.first_position
        )
        tensors = {name: torch.from_numpy(out[plane]) for plane, name in enumerate(self._names)}
        if settings.offsets:
            tensors["offset_mapping"] = torch.from_numpy(self._offsets(first, second))
        return tensors, lengths, longest

    def _offsets(self, first: Tokens, second: Tokens | None) -> Array:
        planes = np.array([[*np.where(self._slots < 0, _IDS, 0), 0]], np.int64)
        edges = [
            _lay_out(self._slots, planes, _edges(first, side), second and _edges(second, side), self._settings.padding)
            for side in (0, 1)
        ]
        return np.stack([out[0] for out, _, _ in edges], axis=-1)


def _edges(tokens: Tokens, side: int) -> Tokens:
    """The kept tokens' starts (side 0) or ends (side 1), in place of their ids."""
    assert tokens.offsets is not None
    lengths = tokens.bounds[:, 1] - tokens.bounds[:, 0]
    bounds = bounds_of(lengths)
    place = np.arange(lengths.sum()) - np.repeat(bounds[:, 0], lengths)
    source = place + np.repeat(tokens.bounds[:, 0], lengths)
    return Tokens(tokens.offsets[source, side + 2 * (place == 0)], bounds)


def pad_rows(columns: Mapping[str, Sequence[Array]], settings: Settings) -> dict[str, torch.Tensor]:
    """Pad rows that already have their template. Each column has one entry a token."""
    pads = pad_values(settings) | {"labels": IGNORED}
    slots = np.array([FIRST], np.int64)
    tensors = {}
    for name, rows in columns.items():
        bounds = bounds_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        planes = np.array([[_IDS, pads[name]]], np.int64)
        sides = 2 if name == "offset_mapping" else 1
        flat = np.concatenate(rows, axis=None, dtype=np.int32, casting="unsafe")
        padded = [
            _lay_out(slots, planes, Tokens(flat[side::sides].copy(), bounds), None, settings.padding)[0][0]
            for side in range(sides)
        ]
        tensors[name] = torch.from_numpy(np.stack(padded, axis=-1) if sides > 1 else padded[0])
    return tensors
