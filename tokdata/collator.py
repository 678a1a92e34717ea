"""The door for `DataLoader(collate_fn=...)`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Unpack

import torch

from tokdata.compat.loaders import rows_before_trainer
from tokdata.config.rules import Rules
from tokdata.core.planes import IDS, PLANES
from tokdata.encoder import Encoder, TokenizerLike, configured, encoder_of
from tokdata.pipeline.batch import Batch, Item, gather_extras, without_fillers
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.lazy_items import StreamItem, in_bulk
from tokdata.pipeline.likeness import check_items, with_classes
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.task import Task
from tokdata.source.columns import Columns, holds_ids
from tokdata.source.labels import LabelType
from tokdata.source.selection import Selection
from tokdata.source.stored import is_encoded
from tokdata.source.table import Table, open_table
from tokdata.tasks.masked import MaskedLM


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
        task: Task | None = None,
        **rules: Unpack[Rules],
    ) -> None:
        selection = Selection.of(text, pair, labels, classes, keep)
        pipeline, self._selection = configured(tokenizer, rules, task, selection)
        self._pipeline = with_classes(pipeline, selection.classes)
        self._label_type = LabelType()

    @property
    def encoder(self) -> Encoder:
        return encoder_of(self._pipeline)

    def __call__(self, rows: Sequence[Any]) -> Batch:
        pipeline = self._pipeline
        if encoded := in_bulk(rows, pipeline):
            return encoded.batch()
        if isinstance(rows, str) or is_encoded(rows):
            raise TypeError("A collator takes a list of rows. Put a single row in a list.")
        rows = without_fillers(rows) if isinstance(rows, list) else rows
        table = open_table(rows)
        if isinstance(rows, Sequence) and holds_ids(table, self._selection):
            items = rows_before_trainer(self) or rows
            check_items(items, pipeline, is_a_datasets_own=isinstance(self, DatasetCollator))
            return self._pad(rows, table, pipeline)
        return self._batch(pipeline.select(table, self._selection), pipeline) if len(rows) else self.encoder([])

    def _batch(self, columns: Columns, pipeline: Pipeline) -> Batch:
        row_data = columns.row_data
        if row_data.labels is not None:
            row_data = row_data._replace(labels=self._label_type(row_data.labels))
        return Encoded(pipeline, row_data, pipeline.encode(columns, columns.rows)).batch()

    def _pad(self, rows: Sequence[Any], table: Table, pipeline: Pipeline) -> Batch:
        columns = pipeline.select(table, self._label_selection(rows, table))
        batch = self._batch(columns, pipeline)
        rows = [rows[row] for row in columns.rows]
        others = [{name: value for name, value in row.items() if name not in batch} for row in rows]
        batch.extras = gather_extras(
            [getattr(row, "extras", {}) | rest for row, rest in zip(rows, others, strict=True)]
        )
        return batch

    def _label_selection(self, rows: Sequence[Any], table: Table) -> Selection:
        """Labels that a dataset or a mapper has finished must not be numbered again."""
        selection = replace(self._selection, text=None, keep=())
        if "labels" in table.names:
            names = selection.labels if isinstance(selection.labels, list | tuple) else [selection.labels]
            if isinstance(rows[0], Item | StreamItem) or not all(map(table.matches, names)):
                return Selection()
        return selection

    def __repr__(self) -> str:
        return f"<Collator of {self.encoder!r}>"


class DatasetCollator(Collator):
    """A dataset's own collator. Its items are complete, so a key that they lack was removed on purpose."""

    def __init__(self, pipeline: Pipeline, selection: Selection) -> None:
        super().__init__(encoder_of(pipeline))
        self._pipeline, self._selection = pipeline, selection

    def _pad(self, rows: Sequence[Any], table: Table, pipeline: Pipeline) -> Batch:
        if isinstance(pipeline.task, MaskedLM) and "labels" in table.names and _are_items(table):
            pipeline = pipeline.plain  # Items with fixed masks are masked already.
        batch = super()._pad(rows, table, pipeline)
        for name in batch.keys() & set(PLANES) - set(table.names) if _are_items(table) else ():
            del batch[name]
        return batch

    def _label_selection(self, rows: Sequence[Any], table: Table) -> Selection:
        return Selection() if _are_items(table) else super()._label_selection(rows, table)


def _are_items(table: Table) -> bool:
    return torch.is_tensor(table.values(IDS)[0])
