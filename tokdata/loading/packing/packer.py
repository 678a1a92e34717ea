"""From documents to packs, and from packs to a batch."""

from itertools import pairwise
from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np
import torch

from tokdata.config.rules import Rules
from tokdata.config.settings import MAX_WIDTH
from tokdata.core.jit import copy, kernel
from tokdata.core.messages import number, numbered_by
from tokdata.core.planes import IGNORED, SOURCE_ROW
from tokdata.core.ragged import Array, Segments, Templated, Tokens, bounds_of, lengths_of, positions_in
from tokdata.loading.lengths import lengths_in, real_spans
from tokdata.loading.packing.safety import check_isolation, may_use_flash_attention
from tokdata.pipeline.checks import check_same_lengths
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.scored import scored_only
from tokdata.pipeline.task import DecoderPipeline
from tokdata.planning.packs import PackPlan, plan_packs
from tokdata.source.columns import Columns, Inputs
from tokdata.source.row_data import ColumnPicker, RowData
from tokdata.source.selection import Selection
from tokdata.source.table import Table
from tokdata.tasks.causal import CausalLM

Overflow = Literal["split", "truncate", "drop", "error"]
_PLANES = ("input_ids", "position_ids", "labels")


@kernel
def _write(
    ids: Array, id_starts: Array, labels: Array, label_starts: Array, sizes: Array, edges: Array, pad: int,
    most_positions: int, out: Array,
) -> None:  # fmt: skip
    """What is left of a pack is one more document, of pads, so that it too is kept apart."""
    for pack in range(len(edges) - 1):
        at, own_ids, positions, own_labels = 0, out[0, pack], out[1, pack], out[2, pack]
        for piece in range(edges[pack], edges[pack + 1]):
            copy(ids, id_starts[piece], sizes[piece], own_ids, at)
            copy(labels, label_starts[piece], sizes[piece], own_labels, at)
            own_labels[at] = IGNORED  # Or the document before would be scored on it.
            for position in range(sizes[piece]):
                positions[at + position] = position
            at += sizes[piece]
        for place in range(at, len(own_ids)):
            own_ids[place], positions[place], own_labels[place] = pad, (place - at) % most_positions, IGNORED


class PackedPipeline(Pipeline):
    """Pads nothing, and gives no attention mask, which would hide the documents' boundaries from the model."""

    is_packed = True

    def __init__(self, plain: Pipeline, flash: bool) -> None:
        rules: Rules = {"padding": False, "padding_side": "right", "pad_to_multiple_of": 1, "truncation": False}
        super().__init__(plain.config, plain.engine, plain.rules | rules | {"return_overflowing_tokens": False})
        self.plain, self.flash = plain, flash

    def _read_text(self, table: Table, selection: Selection, validate: bool) -> Inputs:
        raise ValueError("A packed collator takes packs, and these rows are not.")

    def _read_ready(self, table: Table, selection: Selection) -> Inputs:
        if "position_ids" not in table.names:
            raise ValueError(
                "These packs have lost their position_ids, so their documents would see each other. `Trainer` removes "
                "them if the model's forward does not name them."
            )
        return super()._read_ready(table, selection)

    def pad(self, sequences: Segments | Templated, numbers: Array) -> dict[str, torch.Tensor]:
        return {name: tensor for name, tensor in super().pad(sequences, numbers).items() if name in _PLANES}

    def finish(self, tensors: dict[str, Any]) -> dict[str, Any]:
        tensors["use_cache"] = False
        if self.flash:
            positions = tensors["position_ids"].numpy().ravel()
            edges = np.append(np.flatnonzero(positions == 0), len(positions)).astype(np.int32)
            tensors["cu_seq_lens_q"] = tensors["cu_seq_lens_k"] = torch.from_numpy(edges)
            tensors["max_length_q"] = tensors["max_length_k"] = int(np.diff(edges).max(initial=0))
        return tensors


class Packer:
    length: int
    overflow: Overflow
    is_plain: bool
    """Whether the task scores every token."""
    pipeline: PackedPipeline

    def __init__(
        self, source: Pipeline, length: int, overflow: Overflow, flash: bool | None, allow_leaks: bool
    ) -> None:
        if not isinstance(length, Integral) or not 2 <= length <= MAX_WIDTH:
            raise ValueError(f"length must be an integer from 2 to {MAX_WIDTH:,}, the widest row; got {length!r}.")
        if overflow not in get_args(Overflow):
            raise ValueError(f"overflow takes {', '.join(map(repr, get_args(Overflow)))}; got {overflow!r}.")
        if source.task is not None and not isinstance(source, DecoderPipeline):
            raise ValueError(f"Packing is for CausalLM, Completion and Chat, not {type(source.task).__name__}.")
        if not allow_leaks:
            check_isolation(source.config)
        self.length, self.overflow = int(length), overflow
        self.is_plain = source.task is None or isinstance(source.task, CausalLM)
        self.pipeline = PackedPipeline(source.plain, may_use_flash_attention() if flash is None else flash)

    def check_columns(self, columns: Columns, source: Pipeline) -> None:
        if columns.row_data.labels is not None or source.is_pair(columns):
            raise ValueError("Packing is for next-token prediction, so it takes neither labels= nor pairs.")

    def check_overlong(self, documents: Encoded) -> None:
        """Refuse documents that are longer than a pack, unless `overflow` has a way that harms nothing."""
        if self.overflow == "drop" or not len(documents.sequences.rows):
            return
        ready = documents.pipeline.ready(documents.sequences)
        spans, places = real_spans(ready), np.arange(len(ready.rows))
        labels = ready.planes.get("labels", ready.planes["input_ids"])
        spans += labels.bounds[:, :1]
        with numbered_by(documents.row_data.numbers_of(ready.rows)):
            if self.overflow == "truncate":
                cut = labels.within(spans).cut_to(np.full(len(spans), self.length), False)
                scored_only(Templated({"labels": cut}, places), places, None)
                return
            # Stored rows have no task to go by, but a prompt shows in their labels.
            has_prompts = not self.is_plain or (labels.ids[positions_in(spans + np.array([1, 0]))] == IGNORED).any()
            if self.overflow == "error" or has_prompts:
                why = "" if self.overflow == "error" else ", and a prompt is never split from its answer"
                raise ValueError(
                    f"Row {number(0)} has {lengths_of(spans)[0]} tokens, more than a pack of {self.length}{why}. Pack "
                    "to a greater length, pass max_length=, or pass overflow='drop' or 'truncate'."
                )

    def packs(self, documents: Encoded, plan: PackPlan, lengths: Array) -> Encoded:
        """`plan.documents` are positions among `documents`, and `lengths` are those that it was made from."""
        sequences, places = documents.sequences, plan.documents
        ready = sequences if isinstance(sequences, Templated) else documents.pipeline.ready(sequences)
        ids, spans = ready.planes["input_ids"], real_spans(ready)
        check_same_lengths(lengths_of(spans), lengths, ready.rows)  # The kernel copies as much as the plan says.
        labels, starts = ready.planes.get("labels", ids), spans[places, 0] + plan.starts
        count, most_positions = len(plan.edges) - 1, self.pipeline.config.model.max_length or self.length
        out = np.empty((len(_PLANES), count, self.length), np.int32)
        _write(
            ids.ids, ids.bounds[places, 0] + starts, labels.ids, labels.bounds[places, 0] + starts,
            plan.sizes, plan.edges, self.pipeline.settings.padding.id, most_positions, out,
        )  # fmt: skip
        bounds = bounds_of(np.full(count, self.length))
        planes = {name: Tokens(plane.reshape(-1), bounds) for name, plane in zip(_PLANES, out, strict=True)}

        row_data, rows = documents.row_data, ready.rows[places]
        numbers, edges = row_data.numbers_of(rows), plan.edges.tolist()
        columns = {name: kept.take(rows) for name, kept in row_data.kept.items()} | {SOURCE_ROW: numbers.tolist()}
        kept = {name: ColumnPicker([values[a:b] for a, b in pairwise(edges)]) for name, values in columns.items()}
        return Encoded(
            self.pipeline, RowData(None, kept, numbers[plan.edges[:-1]]), Templated(planes, np.arange(count))
        )

    def pack_all(self, documents: Encoded) -> Encoded:
        lengths = lengths_in(documents.pipeline, documents.sequences)
        self.check_overlong(documents.take(np.flatnonzero(lengths > self.length)))
        return self.packs(documents, plan_packs(lengths, self.length, self.overflow), lengths)
