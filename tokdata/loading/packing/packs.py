"""The task whose items are packs. It only collates them: the packer makes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tokdata.compat.data_parallel import guarded
from tokdata.config.rules import Rules
from tokdata.core.jit import kernel
from tokdata.core.planes import IDS, IGNORED
from tokdata.core.ragged import Array, Templated
from tokdata.pipeline.spec import TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader

PACK_PLANES = ("input_ids", "position_ids", "labels")
"""A pack has no attention mask, which would hide its documents' boundaries from the model."""


@kernel
def _count_before_pads(ids: Array, id_bounds: Array, labels: Array, label_bounds: Array, pad: int, out: Array) -> None:
    for pack in range(len(out)):
        count = id_bounds[pack, 1] - id_bounds[pack, 0]
        last_id, last_label = id_bounds[pack, 0] - 1, label_bounds[pack, 0] - 1
        while count and ids[last_id + count] == pad and labels[last_label + count] == IGNORED:
            count -= 1
        out[pack] = count


def pack_lengths(packs: Templated, pad: int) -> Array:
    """The real tokens in each pack. An end token that is also the pad token is told by its label."""
    ids, labels, lengths = packs.planes[IDS], packs.planes["labels"], np.empty(len(packs.rows), np.int64)
    _count_before_pads(ids.ids, ids.bounds, labels.ids, labels.bounds, pad, lengths)
    return lengths


@dataclass(frozen=True)
class Packs(Task):
    flash: bool
    """Whether batches hold the cumulative lengths that flash attention needs."""
    gpus: int = 1
    """How many GPUs `DataParallel` may cut a batch for."""

    def spec(self, tools: Tools) -> TaskSpec:
        rules: Rules = {
            "padding": False, "padding_side": "right", "pad_to_multiple_of": 1, "truncation": False,
            "return_overflowing_tokens": False,
        }  # fmt: skip
        return TaskSpec(fixed_rules=rules, holds_packs=True)

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundPacks(self, tools, spec)


class _BoundPacks(BoundTask):
    task: Packs

    def read(self, reader: ColumnReader) -> None:
        raise ValueError("These rows hold text, so they cannot share a batch with packs.")

    def from_stored(self, stored: Templated) -> Templated:
        if "position_ids" not in stored.planes:
            raise ValueError(
                "These packs have lost their position_ids, so their documents would see each other. `Trainer` removes "
                "them if the model's forward does not name them."
            )
        return stored

    def after_padding(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {name: tensor for name, tensor in tensors.items() if name in PACK_PLANES}

    def finish(self, tensors: dict[str, Any]) -> dict[str, Any]:
        tensors["use_cache"] = False  # With a cache, `transformers` does not look for the documents' boundaries.
        if self.task.flash:
            positions = tensors["position_ids"].numpy().ravel()
            edges = np.append(np.flatnonzero(positions == 0), len(positions)).astype(np.int32)
            lengths = torch.from_numpy(edges)
            if self.task.gpus > 1:
                lengths = guarded(lengths, len(tensors["position_ids"]), self.task.gpus)
            tensors["cu_seq_lens_q"] = tensors["cu_seq_lens_k"] = lengths
            tensors["max_length_q"] = tensors["max_length_k"] = int(np.diff(edges).max(initial=0))
        return tensors
