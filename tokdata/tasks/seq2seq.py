"""A source text for the encoder, and a target text for the decoder."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from tokdata.compat.trainer import calling_trainer, takes_labels_away
from tokdata.config.model import LAST_LABEL, decoder_start_of
from tokdata.config.rules import Rules
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Tokens
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools


@dataclass(frozen=True)
class Seq2Seq(Task):
    """`column` is the target. It gets the template and an end token, and is cut only to its own `max_length`.

    A batch also has `decoder_input_ids` if the model's files, or `decoder_start`, say how the decoder starts.
    `decoder_start` is the model's `config.decoder_start_token_id`, or "last_label" for mBART.

    >>> from tokdata import Collator
    >>> collate = Collator("wordlevel", text="x", task=Seq2Seq("y"))
    >>> collate([{"x": "a", "y": "b b"}, {"x": "a", "y": "b"}])["labels"].tolist()
    [[6, 6, 1], [6, 1, -100]]
    """

    column: str
    max_length: int | None = None
    decoder_start: int | Literal["last_label"] | None = None

    def __post_init__(self) -> None:
        start = self.decoder_start
        if start not in (None, "last_label") and not (isinstance(start, int) and start >= 0):
            raise ValueError(f"decoder_start takes a token's id or 'last_label'; got {start!r}.")

    def spec(self, tools: Tools) -> TaskSpec:
        rules: Rules = {
            "max_length": self.max_length, "truncation": False, "padding": "longest",
            # A decoder starts from its first position.
            "padding_side": "right", "truncation_side": "right", "stride": 0,
            "return_overflowing_tokens": False, "return_offsets_mapping": False, "add_special_tokens": True,
        }  # fmt: skip
        if self.max_length is not None:
            rules["truncation"] = "error" if tools.rules.get("truncation") == "error" else "longest_first"
            rules["padding"] = "max_length" if tools.settings.padding.length else "longest"
        return TaskSpec(
            columns={"target": self.column},
            outputs=[Output(), Output("labels", column="target", template="ended", rules=rules, ids_only=True)],
            default_rules={"return_token_type_ids": False},
            has_alignment=True,
        )

    def encode(self, rows: Rows, tools: Tools) -> dict[str, Tokens]:
        return {
            "": tools.tokenize(rows, limit=tools.token_limit()),
            "labels": tools.tokenize(rows, "target", limit=tools.token_limit("labels")),
        }

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundSeq2Seq(self, tools, spec)


class _BoundSeq2Seq(BoundTask):
    def __init__(self, task: Seq2Seq, tools: Tools, spec: TaskSpec) -> None:
        super().__init__(task, tools, spec)
        self._start = tools.config.model.decoder_start
        if task.decoder_start is not None:
            self._start = LAST_LABEL if task.decoder_start == "last_label" else task.decoder_start

    def finish(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """The model makes the decoder's input from the labels, but not if the loss is computed outside it."""
        self._check_suits_trainer()
        labels = tensors["labels"].numpy()
        if self._start is None or labels.size == 0:
            return tensors
        is_real = labels != IGNORED
        shifted = np.empty_like(labels)
        shifted[:, 1:] = np.where(is_real[:, :-1], labels[:, :-1], self.tools.settings.padding.id)
        if self._start == LAST_LABEL:
            shifted[:, 0] = labels[np.arange(len(labels)), is_real.sum(1) - 1]
        else:
            shifted[:, 0] = self._start
        return tensors | {"decoder_input_ids": torch.from_numpy(shifted)}

    def _check_suits_trainer(self) -> None:
        """The tokenizer's files may be those of another model than the one that is trained, or say nothing of one."""
        trainer = calling_trainer()
        config = getattr(getattr(trainer, "model", None), "config", None)
        if config is None:
            return
        keys = ("model_type", "decoder_start_token_id", "is_encoder_decoder")
        needed = decoder_start_of({key: getattr(config, key, None) for key in keys})
        if needed is None or needed == self._start:
            return
        if self._start is not None:
            cause = "The model's decoder starts from another token than the tokenizer's files or decoder_start= say."
        elif takes_labels_away(trainer):
            cause = (
                "With label smoothing or a loss of your own, the batch must hold the decoder's input, and the "
                "tokenizer's files do not say how the decoder starts."
            )
        else:
            return
        argument = "last_label" if needed == LAST_LABEL else needed
        raise ValueError(f"{cause} Pass Seq2Seq(..., decoder_start={argument!r}).")
