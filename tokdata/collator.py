"""The door for `DataLoader(collate_fn=...)`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import torch

from tokdata.batch import Batch, gather_extras
from tokdata.config.rules import Rules
from tokdata.encoder import Encoder, TokenizerLike, encoder_of, pipeline_of
from tokdata.items import Items, Unpadded
from tokdata.layout.pad import pad_rows, pad_values
from tokdata.ragged import Array
from tokdata.source.labels import read_labels
from tokdata.source.select import Selection, select, usable_rows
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

    @property
    def encoder(self) -> Encoder:
        return encoder_of(self._pipeline)

    def __call__(self, rows: Sequence[Any]) -> Batch:
        pipeline = self._pipeline
        if type(rows) is Items and (unpadded := rows.untouched) and unpadded.pipeline is pipeline:
            return unpadded.batch()
        if isinstance(rows, str) or (isinstance(rows, Mapping) and "input_ids" in rows):
            raise TypeError("A collator takes a list of rows. Put a single row in a list.")
        if isinstance(rows, Sequence) and rows and isinstance(rows[0], Mapping) and "input_ids" in rows[0]:
            return self._pad(rows)
        selection = self._selection if len(rows) else Selection()
        columns = select(open_table(rows), selection, pipeline.settings.on_missing)
        return Unpadded(pipeline, columns, pipeline.encode(columns, columns.rows)).batch()

    def _pad(self, rows: Sequence[Mapping[str, Any]]) -> Batch:
        settings = self._pipeline.settings
        labels = None
        if self._reads_labels(rows[0]):
            labels, missing, _ = read_labels(open_table(rows), self._selection.labels, self._selection.classes)
            usable = usable_rows(len(rows), [(missing, "a missing label", "keep the gap")], settings.on_missing)
            rows, labels = [rows[row] for row in usable], labels[usable]
            if not rows:
                return self([])

        columns = {name: _column(rows, name) for name in pad_values(settings) if name in rows[0]}
        lengths = [len(ids) for ids in columns["input_ids"]]
        self._complete(columns, lengths)
        if labels is None and "labels" in rows[0]:
            values = _column(rows, "labels")
            if values[0].ndim == 1 and all(value.dtype.kind in "iu" or not value.size for value in values):
                columns["labels"] = values
            else:
                labels = np.stack(values)
                labels = labels.astype(np.float32 if labels.dtype.kind == "f" else np.int64)
        for name, values in columns.items():
            for row, (value, length) in enumerate(zip(values, lengths, strict=True)):
                if len(value) != length:
                    raise ValueError(f"Row {row} has {length} input_ids but {len(value)} {name}.")

        inputs = pad_rows(columns, settings)
        if labels is not None:
            inputs["labels"] = torch.from_numpy(labels)
        others = [{name: value for name, value in row.items() if name not in inputs} for row in rows]
        return Batch(inputs, gather_extras([getattr(a, "extras", {}) | b for a, b in zip(rows, others, strict=True)]))

    def _reads_labels(self, row: Mapping[str, Any]) -> bool:
        """Whether the labels are still in the column that `labels=` names. An item's are finished."""
        return self._selection.labels is not None and not isinstance(row.get("labels"), torch.Tensor)

    def _complete(self, columns: dict[str, list[Array]], lengths: list[int]) -> None:
        """Add what padding makes necessary to rows that were encoded without it."""
        settings = self._pipeline.settings
        if "attention_mask" not in columns:
            columns["attention_mask"] = [np.ones(length, np.int32) for length in lengths]
        if settings.position_ids and "position_ids" not in columns:
            pad = pad_values(settings)["position_ids"]
            columns["position_ids"] = [
                np.where(mask, mask.cumsum() - 1 + settings.first_position, pad) for mask in columns["attention_mask"]
            ]

    def __repr__(self) -> str:
        return f"<Collator of {self.encoder!r}>"


class DatasetCollator(Collator):
    """A dataset's own collator. Its items are complete, so a key that they lack was removed on purpose."""

    def _reads_labels(self, row: Mapping[str, Any]) -> bool:
        return not torch.is_tensor(row["input_ids"]) and super()._reads_labels(row)

    def _complete(self, columns: dict[str, list[Array]], lengths: list[int]) -> None:
        pass


def _column(rows: Sequence[Mapping[str, Any]], name: str) -> list[Array]:
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping) or row.get(name) is None:
            raise ValueError(f"Row {number} has no {name}, and the first row has. Rows must be alike.")
    return [row[name].numpy() if torch.is_tensor(row[name]) else np.asarray(row[name]) for row in rows]
