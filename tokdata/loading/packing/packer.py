"""From documents to packs."""

from itertools import pairwise
from numbers import Integral
from typing import Literal, get_args

import numpy as np

from tokdata.compat.data_parallel import gpus_that_may_share_a_batch
from tokdata.config.settings import MAX_WIDTH
from tokdata.core.jit import copy, kernel
from tokdata.core.messages import number
from tokdata.core.planes import IGNORED, SOURCE_ROW
from tokdata.core.ragged import Array, Templated, Tokens, bounds_of, lengths_of, positions_in
from tokdata.loading.lengths import real_lengths, real_spans
from tokdata.loading.packing.packs import PACK_PLANES, Packs
from tokdata.loading.packing.safety import check_isolation, may_use_flash_attention
from tokdata.pipeline.checks import check_same_lengths
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.scored import has_a_label
from tokdata.planning.packs import PackPlan, plan_packs
from tokdata.source.columns import Columns
from tokdata.source.row_data import ColumnPicker, RowData

Overflow = Literal["split", "truncate", "drop", "error"]


@kernel
def _write(
    ids: Array, id_starts: Array, labels: Array, label_starts: Array, sizes: Array, edges: Array, pad: int,
    most_positions: int, out: Array,
) -> None:  # fmt: skip
    """Copy each pack's pieces into `out`, whose shape is (3, packs, length): the ids, the positions and the labels.

    What is left of a pack becomes one more document, of pads, so that no real token attends to it.
    """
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


class Packer:
    length: int
    overflow: Overflow
    pipeline: Pipeline
    scores_every_token: bool

    def __init__(
        self, source: Pipeline, length: int, overflow: Overflow, flash: bool | None, allow_leaks: bool
    ) -> None:
        if not isinstance(length, Integral) or not 2 <= length <= MAX_WIDTH:
            raise ValueError(f"length must be an integer from 2 to {MAX_WIDTH:,}, the widest row; got {length!r}.")
        if overflow not in get_args(Overflow):
            raise ValueError(f"overflow takes {', '.join(map(repr, get_args(Overflow)))}; got {overflow!r}.")
        if not source.spec.packable:
            raise ValueError(f"Packing is for CausalLM, Completion and Chat, not {source.task_name}.")
        if flash is None:
            flash = may_use_flash_attention()
        if not allow_leaks:
            check_isolation(source.config, flash=flash)
        self.length, self.overflow = int(length), overflow
        self.scores_every_token = source.spec.scores_every_token
        self.pipeline = source.with_task(Packs(flash, gpus_that_may_share_a_batch()))

    def check_columns(self, columns: Columns) -> None:
        row_data = columns.sample.row_data
        if row_data.labels is not None or row_data.inputs or columns.is_pair:
            raise ValueError("Packing is for next-token prediction, so it takes neither labels=, inputs= nor pairs.")

    def check_overlong(self, documents: Encoded) -> None:
        """Refuse these documents, which are longer than a pack, unless `overflow` has a way that harms nothing."""
        if self.overflow == "drop" or documents.size == 0:
            return
        templated = documents.pipeline.outputs.templated(documents.sequences)
        numbers = documents.row_data.numbers_of(templated.rows)
        labels = templated.planes.get("labels", templated.planes["input_ids"])
        labels = labels.within(real_spans(templated) + labels.bounds[:, :1])
        if self.overflow == "truncate":
            is_scored = has_a_label(labels.cut_to(np.full(documents.size, self.length), from_left=False))
            if not is_scored.all():
                raise ValueError(
                    f"Row {number(numbers[is_scored.argmin()])} has no token left to score. Pack to a greater length, "
                    "pass max_length=, or pass overflow='drop'."
                )
            return
        # Stored rows have no task to go by, but a prompt shows as unscored tokens after their first.
        after_first_tokens = positions_in(labels.bounds + np.array([1, 0]))
        has_unscored = (labels.ids[after_first_tokens] == IGNORED).any()
        are_own_windows = documents.pipeline.makes_windows and "attention_mask" not in templated.planes
        has_prompts = not self.scores_every_token or (has_unscored and not are_own_windows)  # An overlap is no prompt.
        if self.overflow == "error" or has_prompts:
            why = "" if self.overflow == "error" else ", and a prompt is never split from its answer"
            raise ValueError(
                f"Row {number(numbers[0])} has {lengths_of(labels.bounds)[0]} tokens, more than a pack of {self.length}"
                f"{why}. Pack to a greater length, pass max_length=, or pass overflow='drop' or 'truncate'."
            )

    def packs(self, documents: Encoded, plan: PackPlan, lengths: Array) -> Encoded:
        """`plan.documents` are positions among `documents`, and `lengths` are those that it was made from."""
        sequences, places = documents.sequences, plan.documents
        templated = sequences if isinstance(sequences, Templated) else documents.pipeline.outputs.templated(sequences)
        ids, spans = templated.planes["input_ids"], real_spans(templated)
        numbers = documents.row_data.numbers_of(templated.rows)
        check_same_lengths(lengths_of(spans), lengths, numbers)  # The kernel copies as much as the plan says.
        labels, starts = templated.planes.get("labels", ids), spans[places, 0] + plan.starts
        count, most_positions = len(plan.edges) - 1, self.pipeline.config.model.max_length or self.length
        out = np.empty((len(PACK_PLANES), count, self.length), np.int32)
        _write(
            ids.ids, ids.bounds[places, 0] + starts, labels.ids, labels.bounds[places, 0] + starts,
            plan.sizes, plan.edges, self.pipeline.settings.padding.id, most_positions, out,
        )  # fmt: skip
        bounds = bounds_of(np.full(count, self.length))
        planes = {name: Tokens(plane.reshape(-1), bounds) for name, plane in zip(PACK_PLANES, out, strict=True)}

        # In each kept column, a pack has the list of its documents' values.
        rows, numbers, edges = templated.rows[places], numbers[places], plan.edges.tolist()
        columns = {name: column.take(rows) for name, column in documents.row_data.kept.items()}
        columns[SOURCE_ROW] = numbers.tolist()
        kept = {name: ColumnPicker([values[a:b] for a, b in pairwise(edges)]) for name, values in columns.items()}
        row_data = RowData(None, kept, numbers[plan.edges[:-1]])
        return Encoded(self.pipeline, row_data, Templated(planes, np.arange(count)))

    def pack_all(self, documents: Encoded) -> Encoded:
        lengths = real_lengths(documents.pipeline, documents.sequences)
        self.check_overlong(documents.take(np.flatnonzero(lengths > self.length)))
        return self.packs(documents, plan_packs(lengths, self.length, self.overflow), lengths)
