"""Batches of the two commonest kinds of rows, bare strings and dicts of ids, for a pipeline with no task.

Opening rows as a table costs more than encoding a few of them. These shortcuts give the batch that the table would.
For rows that are unusual or faulty they return None, and the table then deals with those.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tokdata.core.planes import IDS, SCORING_MASKS
from tokdata.core.ragged import Array, Sequences, Texts
from tokdata.layout.pad import pad_values
from tokdata.layout.write import pad_planes
from tokdata.pipeline.batch import Batch
from tokdata.pipeline.checks import check_size
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.rows import Rows
from tokdata.source.labels import LabelType
from tokdata.source.row_data import RowData
from tokdata.source.selection import USUAL_LABELS
from tokdata.source.stored import joined_rows
from tokdata.source.table import TEXT

_NO_ROW_DATA = RowData(None, {})
_MASK = "attention_mask"
_PLANE_SETS = ((IDS, _MASK), (IDS, "token_type_ids", _MASK))
"""What a tokenizer gives by default, in the order of a batch."""


def batch_of_strings(pipeline: Pipeline, rows: Any) -> Batch | None:
    if pipeline.task is not None or type(rows) is not list or not rows or not isinstance(rows[0], str):
        return None
    try:
        texts = Texts.of(rows)
    except (TypeError, UnicodeEncodeError):
        return None
    check_size(texts, pipeline.settings)
    sequences = pipeline.bound.encode(Rows({TEXT: texts}, np.arange(len(rows))))
    assert isinstance(sequences, Sequences)
    return Encoded(pipeline, _NO_ROW_DATA, sequences).batch()


class _Form(NamedTuple):
    """What rows with a certain set of keys hold."""

    planes: tuple[str, ...]
    pads: Array
    """The value that pads each plane."""
    label: str | None


class ReadyRows:
    """Pads plain dicts of a tokenizer's planes, perhaps a label, and `inputs`, as `Trainer` hands them over."""

    def __init__(self, pipeline: Pipeline, inputs: Sequence[str], label_type: LabelType) -> None:
        self._pipeline, self._inputs, self._label_type = pipeline, inputs, label_type
        self._largest_id = pipeline.config.library.largest_id
        self._forms: dict[tuple[str, ...], _Form] = {}
        """By the keys in sorted order. It is empty if the pipeline does more to such rows than pad them."""
        has_plain_inputs = all(isinstance(name, str) and name not in (*USUAL_LABELS, *SCORING_MASKS) for name in inputs)
        if pipeline.task is not None or pipeline.settings.position_ids or not has_plain_inputs:
            return
        pad_of = pad_values(pipeline.settings)
        for planes in _PLANE_SETS:
            pads = np.array([pad_of[name] for name in planes], np.int64)
            self._forms[tuple(sorted([*planes, *inputs]))] = _Form(planes, pads, None)
            for label in USUAL_LABELS:
                self._forms[tuple(sorted([*planes, *inputs, label]))] = _Form(planes, pads, label)

    def batch(self, rows: Any) -> Batch | None:
        if not self._forms or type(rows) is not list or set(map(type, rows)) != {dict}:
            return None
        try:
            form = self._forms[tuple(sorted(rows[0]))]
            cells = [row[name] for name in form.planes for row in rows]
            others = {name: [row[name] for row in rows] for name in (form.label, *self._inputs) if name is not None}
        except (KeyError, TypeError):
            return None
        has_other_keys = max(map(len, rows)) > len(rows[0])
        tensors = None if has_other_keys else self._padded(cells, form, len(rows))
        if tensors is None:
            return None
        columns = {}
        for name, column in others.items():
            if (numbers := _numbers(column)) is None:
                return None
            columns[name] = numbers
        if form.label is not None:
            tensors["labels"] = torch.from_numpy(self._label_type(columns.pop(form.label)))
        for name, numbers in columns.items():
            tensors[name] = torch.from_numpy(numbers)
        # A column that the batch has under another name is among its extras too.
        extras = {"label": others["label"]} if form.label == "label" else {}
        return Batch(tensors, extras, self._pipeline.origin)

    def _padded(self, cells: list[Any], form: _Form, count: int) -> dict[str, torch.Tensor] | None:
        """`cells` has every row of the first plane, then every row of the second, and so on."""
        joined = joined_rows(cells)
        if joined is None:
            return None
        values, all_lengths = joined
        lengths = all_lengths[:count]
        longest, settings = max(lengths), self._pipeline.settings
        if all_lengths != lengths * len(form.planes) or self._pipeline.tools.loss.is_too_long(longest):
            return None
        limit = settings.truncation
        if limit and not limit.set_by_file and longest > limit.max_length:
            return None
        out = np.empty((len(form.planes), count, settings.padding.width(longest)), np.int64)
        if not pad_planes(values, np.array(lengths), form.pads, settings.padding.on_left, self._largest_id, out):
            return None
        return {name: torch.from_numpy(out[place]) for place, name in enumerate(form.planes)}


def _numbers(cells: list[Any]) -> Array | None:
    """A column whose cells are all integers or all finite floats, as Python's numbers or as an item's tensors."""
    if set(map(type, cells)) == {torch.Tensor}:
        cells = list(map(torch.Tensor.tolist, cells))
    kinds = set(map(type, cells))
    if kinds != {int} and kinds != {float}:
        return None
    numbers = np.array(cells)
    if numbers.dtype == np.int64:
        return numbers
    # The comparison is false for NaN, which is a missing value.
    is_usable = kinds == {float} and (np.abs(numbers) <= np.finfo(np.float32).max).all()
    return numbers.astype(np.float32) if is_usable else None
