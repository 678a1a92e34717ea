"""The collate function, for `DataLoader(collate_fn=...)` and `Trainer(data_collator=...)`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Unpack

import torch

from tokdata.compat.loaders import rows_before_trainer
from tokdata.compat.trainer import OwnLossCarrier, check_nothing_asked_for
from tokdata.config.rules import Rules
from tokdata.core.planes import IDS, PLANES
from tokdata.encoder import Encoder, TokenizerLike, configured, encoder_of
from tokdata.pipeline.batch import Batch, gather_extras, without_fillers
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.lazy_items import are_unpacked, in_bulk, is_item, origin_of
from tokdata.pipeline.likeness import check_items, with_classes
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.selecting import holds_ids
from tokdata.pipeline.shortcuts import ReadyRows, batch_of_strings
from tokdata.pipeline.task import Task
from tokdata.source.column_reader import has_text
from tokdata.source.columns import Columns
from tokdata.source.labels import LabelType
from tokdata.source.raw_rows import open_source
from tokdata.source.selection import USUAL_LABELS, Selection, Transform
from tokdata.source.stored import is_encoded
from tokdata.source.table import TEXT, Table


class Collator:
    """Turns a list of rows into a `Batch`.

    Rows are dataset items, strings, pairs of strings, dicts that hold text, or dicts that already hold
    `input_ids`, which are only padded. The options are those of `TokenizingDataset`.

    >>> collate = Collator("wordlevel", labels="y")
    >>> batch = collate([{"text": "a b", "y": 1}, {"text": "ab", "y": 0}])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[5, 6], [7, 0]], [1, 0])
    """

    def __init__(
        self,
        tokenizer: TokenizerLike,
        *,
        text: str | None = None,
        pair: str | None = None,
        labels: str | Sequence[str] | None = None,
        classes: Iterable[Any] | None = None,
        keep: str | Iterable[str] = (),
        inputs: str | Iterable[str] = (),
        transform: Transform | None = None,
        task: Task | None = None,
        **rules: Unpack[Rules],
    ) -> None:
        selection = Selection.of(text, pair, labels, classes, keep, inputs, transform)
        pipeline, selection = configured(tokenizer, rules, task, selection)
        self._set_up(with_classes(pipeline, selection.classes), selection, is_a_datasets_own=False)

    def _set_up(self, pipeline: Pipeline, selection: Selection, *, is_a_datasets_own: bool) -> None:
        self._pipeline, self._selection, self._is_a_datasets_own = pipeline, selection, is_a_datasets_own
        self._label_type = LabelType()
        self._own_loss_carrier = OwnLossCarrier()
        self._ready_rows = ReadyRows(pipeline, selection.inputs, self._label_type)
        options = selection.text, selection.pair, selection.labels, selection.classes, selection.transform
        self._reads_rows_as_they_are = all(option is None for option in options) and not selection.keep
        # If `text=` names a key that an item may have, only the table can tell an item from a row of text.
        keys = dict.fromkeys([*PLANES, *USUAL_LABELS, *selection.inputs])
        self._takes_copied_items = is_a_datasets_own and not has_text(open_source([keys]), selection.text)

    @property
    def encoder(self) -> Encoder:
        return encoder_of(self._pipeline, has_pairs=self._selection.pair is not None)

    @property
    def tokenizer(self) -> Encoder:
        """The encoder, under the name at which `Trainer` finds it and saves it into every checkpoint."""
        return self.encoder

    @property
    def valid_label_columns(self) -> list[str]:
        """The columns of `labels=`. The trainer of sentence-transformers asks for them, for its batch samplers."""
        labels = self._selection.labels
        if labels is None:
            return []
        return [labels] if isinstance(labels, str) else list(labels)

    def __call__(self, rows: Sequence[Any]) -> Batch:
        if encoded := in_bulk(rows, self._pipeline, self._selection.inputs):
            return encoded.batch()
        return self._by_shortcut(rows) or self._collate_rows(rows, called=self)

    def _by_shortcut(self, rows: Sequence[Any]) -> Batch | None:
        if self._pipeline.task is not None or type(rows) is not list or not rows:
            return None
        if type(rows[0]) is not dict:
            if not self._reads_rows_as_they_are or self._selection.inputs:
                return None
            batch = batch_of_strings(self._pipeline, rows)
            if batch is not None:
                check_nothing_asked_for([TEXT])
            return batch
        # Trainer copies items into plain dicts. Their ids are still tensors, and the options have been applied to them.
        are_items = self._takes_copied_items and torch.is_tensor(rows[0].get(IDS))
        if not are_items and not self._reads_rows_as_they_are:
            return None
        if items := rows_before_trainer(self):
            check_items(items, self._pipeline, is_a_datasets_own=self._is_a_datasets_own)
        return self._ready_rows.batch(rows)

    def _collate_rows(self, rows: Sequence[Any], *, called: "Collator") -> Batch:
        """For rows that are not to be had in bulk. `called` is the collator that the loader knows."""
        pipeline, selection = self._pipeline, self._selection
        if isinstance(rows, str) or is_encoded(rows):
            raise TypeError("A collator takes a list of rows. Put a single row in a list.")
        rows = without_fillers(rows) if isinstance(rows, list) else rows
        table = open_source(rows)
        if not table.names:  # Trainer has emptied the rows, which the error can say only of those that it was given.
            selection = replace(selection, transform=None)
        if isinstance(rows, Sequence) and holds_ids(table, selection, pipeline.spec):
            check_items(rows_before_trainer(called) or rows, pipeline, is_a_datasets_own=self._is_a_datasets_own)
            # Trainer copies items into plain dicts, but their ids are still tensors.
            has_tensors = torch.is_tensor((rows[0] or {}).get(pipeline.spec.outputs[0].ids_name))
            if self._is_a_datasets_own and has_tensors:
                return self._pad_own_items(rows, table)
            if selection.transform is None or is_item(rows[0]):
                return self._pad(pipeline, rows, table, self._selection_of_stored(rows, table))
        return self._batch(pipeline, pipeline.select_batch(table, selection)) if len(rows) else self.encoder([])

    def _batch(self, pipeline: Pipeline, columns: Columns) -> Batch:
        row_data = columns.row_data.with_label_type(self._label_type)
        batch = Encoded(pipeline, row_data, pipeline.encode(columns, columns.rows)).batch()
        if not all(name in batch for name in columns.names):
            check_nothing_asked_for(columns.left_out - batch.keys())
        return batch

    def _pad(self, pipeline: Pipeline, rows: Sequence[Any], table: Table, selection: Selection) -> Batch:
        """For rows that hold ids. Whatever else they hold goes to the extras."""
        columns = pipeline.select(table, selection)
        batch = self._batch(pipeline, columns)
        other_names = [name for name in table.names if name not in batch]
        if pipeline.spec.stacks_outputs:  # Those columns are in the batch, under other names.
            other_names = [name for name in other_names if name not in pipeline.outputs.owners]
        if not other_names and set(map(type, rows)) == {dict}:  # Plain dicts have no extras of their own.
            batch.extras = {}
            return batch
        extras = []
        for row in map(rows.__getitem__, columns.rows.tolist()):
            own = getattr(row, "extras", {})
            extras.append(own | {name: row[name] for name in other_names if name in row} if other_names else own)
        batch.extras = gather_extras(extras)
        return batch

    def _selection_of_stored(self, rows: Sequence[Any], table: Table) -> Selection:
        """Labels that a dataset or a mapper has finished must not be numbered again."""
        selection = replace(self._selection, text=None, keep=(), transform=None)
        if self._pipeline.spec.label_name in table.names:
            names = selection.labels if isinstance(selection.labels, list | tuple) else [selection.labels]
            if is_item(rows[0]) or not all(map(table.matches, names)):
                return Selection(inputs=selection.inputs)
        return selection

    def _pad_own_items(self, rows: Sequence[Any], table: Table) -> Batch:
        """A dataset's items are complete, so a key that they lack was removed on purpose, as `Trainer` does."""
        pipeline = self._pipeline
        if pipeline.spec.mask_probability and "labels" in table.names:
            pipeline = pipeline.plain  # Items with fixed masks are masked already.
        inputs = [name for name in self._selection.inputs if name in table.names]
        batch = self._pad(pipeline, rows, table, Selection(inputs=inputs))
        for name in list(batch):
            if name.endswith(PLANES) and name in pipeline.outputs.owners and name not in table.names:
                del batch[name]
        return batch

    def __repr__(self) -> str:
        return f"<Collator of {self.encoder!r}>"


def collator_of(pipeline: Pipeline, selection: Selection) -> Collator:
    """The collator of a dataset or a stream."""
    collator = object.__new__(Collator)
    collator._set_up(pipeline, selection, is_a_datasets_own=True)
    return collator


class DerivedCollator(Collator):
    """The collator of packs, of blocks or of a mix.

    `Trainer` has only one collator, so this also takes rows like those that its own were made from, as evaluation has
    them. It pads those as their own dataset would.
    """

    def __init__(self, pipeline: Pipeline, sources: Sequence[Collator]) -> None:
        self._sources: list[Collator] = []
        for source in sources:
            self._sources += source._sources if isinstance(source, DerivedCollator) else [source]
        self._set_up(pipeline, Selection(inputs=self._sources[0]._selection.inputs), is_a_datasets_own=True)

    @property
    def encoder(self) -> Encoder:
        return self._sources[0].encoder  # It knows the task, and so how the saved model must be given its text.

    def _collate_rows(self, rows: Sequence[Any], *, called: Collator) -> Batch:
        origin = origin_of(rows_before_trainer(called) or rows)
        is_own = not are_unpacked(rows) if self._pipeline.spec.holds_packs else origin is self._pipeline.origin
        if is_own:
            return super()._collate_rows(rows, called=called)
        tasks = [source._pipeline.task_name for source in self._sources]
        source = self._sources[tasks.index(origin.task) if origin and origin.task in tasks else 0]
        if encoded := in_bulk(rows, source._pipeline, source._selection.inputs):
            return encoded.batch()
        return source._collate_rows(rows, called=called)


def kept_columns(collator: Collator) -> list[str]:
    """What `keep=` names for the rows that it takes."""
    sources = collator._sources if isinstance(collator, DerivedCollator) else [collator]
    return [name for source in sources for name in source._selection.keep]
