"""The door for `DataLoader(collate_fn=...)`."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import numpy as np
import torch

from tokdata.batch import Batch, gather_extras
from tokdata.config.rules import Rules
from tokdata.encoder import Encoder, TokenizerLike, encoder_of, pipeline_of
from tokdata.items import Items, Unpadded
from tokdata.layout.pad import IGNORED, pad_rows, pad_values
from tokdata.notices import excerpt
from tokdata.pipeline import Pipeline
from tokdata.ragged import Array
from tokdata.source.encoded import Row, has_token_labels, is_encoded, token_columns
from tokdata.source.labels import read_labels
from tokdata.source.select import Selection, label_gaps, select, usable_rows
from tokdata.source.table import open_table


class Collator:
    """Turns a list of rows into a `Batch`.

    Rows are dataset items, strings, pairs of strings, dicts that hold text, or dicts that already hold
    `input_ids`, which are only padded. The options are those of `TokenizingDataset`.

    >>> collate = Collator("wordlevel", labels="y")
    >>> batch = collate([{"text": "a b", "y": 1}, {"text": "ab", "y": 0}])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[5, 6], [7, 0]], [1, 0])
    """

    # No attribute may be named `tokenizer`: `Trainer` would call `save_pretrained` on it.

    def __init__(
        self,
        tokenizer: TokenizerLike,
        *,
        text: str | None = None,
        pair: str | None = None,
        labels: str | Sequence[str] | None = None,
        classes: Iterable[Any] | None = None,
        keep: str | Iterable[str] = (),
        **rules: Unpack[Rules],
    ) -> None:
        self._selection = Selection.of(text, pair, labels, classes, keep)
        self._pipeline = pipeline_of(tokenizer, rules)
        self._label_type: torch.dtype | None = None

    @property
    def encoder(self) -> Encoder:
        return encoder_of(self._pipeline)

    def __call__(self, rows: Sequence[Any]) -> Batch:
        pipeline = self._pipeline
        if type(rows) is Items and (unpadded := rows.untouched) and unpadded.pipeline is pipeline:
            return unpadded.batch()
        if isinstance(rows, str) or is_encoded(rows):
            raise TypeError("A collator takes a list of rows. Put a single row in a list.")
        if isinstance(rows, Sequence) and rows and all(map(is_encoded, rows)):
            batch = self._pad(rows)
        else:
            selection = self._selection if len(rows) else Selection()
            columns = select(open_table(rows), selection, pipeline.settings.on_missing)
            batch = Unpadded(pipeline, columns, pipeline.encode(columns, columns.rows)).batch()
        if "labels" in batch:
            batch["labels"] = self._in_the_same_type(batch["labels"])
        return batch

    def _in_the_same_type(self, labels: torch.Tensor) -> torch.Tensor:
        """A batch alone cannot tell classes from round numbers, and models choose their loss by the type."""
        if labels.ndim != 1:
            return labels
        gaps = labels.isnan() if labels.is_floating_point() else labels == IGNORED
        if self._label_type is None and not gaps.all():
            self._label_type = labels.dtype
        if self._label_type in (None, labels.dtype):
            return labels
        if self._label_type == torch.float32:
            return labels.float().masked_fill(gaps, torch.nan)
        if gaps.all():
            return torch.full(labels.shape, IGNORED)
        raise ValueError(
            f"This batch's labels are floats ({excerpt(labels.tolist())}), and an earlier batch's were integers. "
            "Give every row the same type, or use TokenizingDataset, which sees the whole column."
        )

    def _pad(self, rows: Sequence[Row]) -> Batch:
        settings = self._pipeline.settings
        names, labels = list(pad_values(settings)), None
        selection = self._label_selection(rows)
        if selection.labels == "labels" and has_token_labels(rows):
            names.append("labels")
        elif selection.labels is not None:
            labels, missing, _ = read_labels(open_table(rows), selection.labels, selection.classes, selection.declared)
            usable = usable_rows(len(rows), [label_gaps(missing)], settings.on_missing)
            rows, labels = [rows[row] for row in usable], labels[usable]
            if not rows:
                return self([])

        columns = token_columns(rows, names)
        self._complete(columns)
        inputs = pad_rows(columns, settings)
        if labels is not None:
            inputs["labels"] = torch.from_numpy(labels)
        others = [{name: value for name, value in row.items() if name not in inputs} for row in rows]
        extras = [getattr(row, "extras", {}) | other for row, other in zip(rows, others, strict=True)]
        return Batch(inputs, gather_extras(extras))

    def _label_selection(self, rows: Sequence[Row]) -> Selection:
        """Where encoded rows hold their labels. An item's are finished, and must not be numbered again."""
        if self._selection.labels is not None and not torch.is_tensor(rows[0].get("labels")):
            return self._selection
        usual = (name for name in ("labels", "label") if any(name in row for row in rows))
        return Selection(labels=next(usual, None))

    def _complete(self, columns: dict[str, list[Array]]) -> None:
        """Add what padding makes necessary to rows that were encoded without it."""
        settings = self._pipeline.settings
        if "attention_mask" not in columns:
            columns["attention_mask"] = [np.ones(len(ids), np.int32) for ids in columns["input_ids"]]
        if settings.position_ids and "position_ids" not in columns:
            pad = pad_values(settings)["position_ids"]
            columns["position_ids"] = [
                np.where(mask, mask.cumsum() - 1 + settings.first_position, pad) for mask in columns["attention_mask"]
            ]

    def __repr__(self) -> str:
        return f"<Collator of {self.encoder!r}>"


class DatasetCollator(Collator):
    """A dataset's own collator. Its items are complete, so a key that they lack was removed on purpose."""

    def __init__(self, pipeline: Pipeline, selection: Selection) -> None:
        super().__init__(encoder_of(pipeline))
        self._selection = selection

    def _label_selection(self, rows: Sequence[Row]) -> Selection:
        if not torch.is_tensor(rows[0]["input_ids"]):
            return super()._label_selection(rows)
        return Selection(labels="labels" if any("labels" in row for row in rows) else None)

    def _complete(self, columns: dict[str, list[Array]]) -> None:
        pass
