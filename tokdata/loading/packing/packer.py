"""From documents to packs."""

from collections.abc import Sequence
from numbers import Integral
from typing import Literal, get_args

import numpy as np

from tokdata.compat.data_parallel import gpus_that_may_share_a_batch
from tokdata.config.settings import MAX_WIDTH
from tokdata.core.jit import copy, kernel
from tokdata.core.messages import number
from tokdata.core.planes import IDS, IGNORED
from tokdata.core.ragged import Array, Templated, Tokens, bounds_of, lengths_of
from tokdata.layout.unpadded import real_tokens
from tokdata.loading.lengths import real_lengths
from tokdata.loading.packing.packs import PACK_PLANES, Packs
from tokdata.loading.packing.pieces import listed_row_data, pieces_of
from tokdata.loading.packing.safety import check_isolation, may_use_flash_attention
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.scored import has_a_label
from tokdata.planning.packs import plan_packs
from tokdata.source.columns import Columns

Overflow = Literal["split", "truncate", "drop", "error"]


@kernel
def _write(
    ids: Array, id_bounds: Array, labels: Array, label_bounds: Array, edges: Array, pad: int, most_positions: int,
    out: Array,
) -> None:  # fmt: skip
    """Copy each pack's pieces into `out`, whose shape is (3, packs, length): the ids, the positions and the labels.

    What is left of a pack becomes one more document, of pads, so that no real token attends to it.
    """
    for pack in range(len(edges) - 1):
        at, own_ids, positions, own_labels = 0, out[0, pack], out[1, pack], out[2, pack]
        for piece in range(edges[pack], edges[pack + 1]):
            size = id_bounds[piece, 1] - id_bounds[piece, 0]
            copy(ids, id_bounds[piece, 0], size, own_ids, at)
            copy(labels, label_bounds[piece, 0], size, own_labels, at)
            own_labels[at] = IGNORED  # Or the document before would be scored on it.
            for position in range(size):
                positions[at + position] = position
            at += size
        for place in range(at, len(own_ids)):
            own_ids[place], positions[place], own_labels[place] = pad, (place - at) % most_positions, IGNORED


def check_length(length: object) -> int:
    if not isinstance(length, Integral) or not 2 <= int(length) <= MAX_WIDTH:
        raise ValueError(f"length must be an integer from 2 to {MAX_WIDTH:,}, the widest row; got {length!r}.")
    return int(length)


def check_plain_documents(columns: Columns) -> None:
    row_data = columns.sample.row_data
    if row_data.labels is not None or row_data.inputs or columns.is_pair:
        raise ValueError("A pack or a block holds several documents, so it takes neither labels=, inputs= nor pairs.")


class Packer:
    length: int
    overflow: Overflow
    pipeline: Pipeline

    def __init__(
        self, sources: Sequence[Pipeline], length: int, overflow: Overflow, flash: bool | None, allow_leaks: bool
    ) -> None:
        """`sources` make the documents. A mix has several."""
        self.length, self.overflow = check_length(length), overflow
        if overflow not in get_args(Overflow):
            raise ValueError(f"overflow takes {', '.join(map(repr, get_args(Overflow)))}; got {overflow!r}.")
        if flash is None:
            flash = may_use_flash_attention()
        for source in sources:
            if source.spec.holds_packs:
                raise ValueError("These rows are packed already.")
            if not source.spec.packable:
                raise ValueError(f"Packing is for CausalLM, Completion and Chat, not {source.task_name}.")
            if not allow_leaks:
                check_isolation(source.config, flash=flash)
        self._all_have_prompts = not any(source.spec.scores_every_token for source in sources)
        self._all_are_windows = all(source.makes_windows for source in sources)
        self.pipeline = sources[0].with_task(Packs(flash, gpus_that_may_share_a_batch()))

    def check_overlong(self, documents: Encoded) -> None:
        """Refuse these documents, which are longer than a pack, unless `overflow` has a way that harms nothing."""
        if self.overflow == "drop" or documents.size == 0:
            return
        templated = documents.pipeline.outputs.templated(documents.sequences)
        numbers = documents.row_data.numbers_of(templated.rows)
        labels = real_tokens(templated, "labels" if "labels" in templated.planes else IDS)
        if self.overflow == "truncate":
            is_scored = has_a_label(labels.cut_to(np.full(documents.size, self.length), from_left=False))
            if not is_scored.all():
                raise ValueError(
                    f"Row {number(numbers[is_scored.argmin()])} has no token left to score. Pack to a greater length, "
                    "pass max_length=, or pass overflow='drop'."
                )
            return
        has_prompt = np.full(documents.size, self._all_have_prompts)
        # Stored rows and mixed ones have no task to go by, but a prompt shows as unscored tokens after their first.
        if not self._all_are_windows or "attention_mask" in templated.planes:  # An overlap is no prompt.
            has_prompt |= [(labels.ids[start + 1 : end] == IGNORED).any() for start, end in labels.bounds.tolist()]
        if self.overflow == "error" or has_prompt.any():
            why = "" if self.overflow == "error" else ", and a prompt is never split from its answer"
            place = 0 if self.overflow == "error" else has_prompt.argmax()
            raise ValueError(
                f"Row {number(numbers[place])} has {lengths_of(labels.bounds)[place]} tokens, more than a pack of "
                f"{self.length}{why}. Pack to a greater length, pass max_length=, or pass overflow='drop' or "
                "'truncate'."
            )

    def rows_of(self, pieces: Encoded, edges: Array) -> Encoded:
        """A pack of the pieces between each two edges."""
        ids = pieces.templated.planes[IDS]
        labels = pieces.templated.planes.get("labels", ids)
        count, most_positions = len(edges) - 1, self.pipeline.config.model.max_length or self.length
        out = np.empty((len(PACK_PLANES), count, self.length), np.int32)
        pad = self.pipeline.settings.padding.id
        _write(ids.ids, ids.bounds, labels.ids, labels.bounds, edges, pad, most_positions, out)
        bounds = bounds_of(np.full(count, self.length))
        planes = {name: Tokens(plane.reshape(-1), bounds) for name, plane in zip(PACK_PLANES, out, strict=True)}
        return Encoded(self.pipeline, listed_row_data(pieces, edges), Templated(planes, np.arange(count)))

    def pack_all(self, documents: Encoded) -> Encoded:
        lengths = real_lengths(documents.pipeline, documents.sequences)
        self.check_overlong(documents.take(np.flatnonzero(lengths > self.length)))
        plan = plan_packs(lengths, self.length, self.overflow)
        return self.rows_of(pieces_of(documents, plan, lengths), plan.edges)
