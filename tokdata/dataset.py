"""The dataset whose items have numbers, for `DataLoader` and `Trainer`."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, SupportsIndex, Unpack

import numpy as np

from tokdata.collator import collator_of
from tokdata.compat.trainer import check_nothing_asked_for
from tokdata.config.rules import Rules
from tokdata.core.digest import digest
from tokdata.core.messages import number
from tokdata.core.planes import SCORING_MASKS
from tokdata.core.ragged import Array
from tokdata.encoder import Encoder, TokenizerLike, configured, encoder_of
from tokdata.loading.indexed import Indexed
from tokdata.loading.lengths import item_labels, measure, padded_widths, real_lengths
from tokdata.loading.packing.packer import check_plain_documents
from tokdata.loading.readers import reader_of
from tokdata.loading.splitting import SourceColumns, chosen_items, strata_of
from tokdata.loading.uncut import UncutDocuments
from tokdata.packed_dataset import DocumentDataset
from tokdata.pipeline.alignment import Alignment, align
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.likeness import with_classes
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.task import Task
from tokdata.pipeline.transforming import select_transformed, untransformed_source
from tokdata.planning.ranks import is_distributed, tokens_decide_the_items
from tokdata.planning.splits import checked_fractions, plan_split
from tokdata.planning.state import identity_of
from tokdata.report.figures import data_figures
from tokdata.report.report import Report
from tokdata.report.view.rules import rules_html
from tokdata.source.base_table import Table, matching
from tokdata.source.categories import numbered_values
from tokdata.source.files.find import find_files, names_files
from tokdata.source.files.whole import FileTable
from tokdata.source.fingerprint import data_fingerprint
from tokdata.source.raw_rows import open_source
from tokdata.source.row_data import ColumnPicker
from tokdata.source.selection import Selection, Transform
from tokdata.source.values import Column, as_column
from tokdata.tasks.masked import MaskedLM


class TokenizingDataset(DocumentDataset):
    """A map-style dataset that tokenizes text as it is read.

    Args:
        source: A list of strings, pairs or dicts; a dict of columns; a pandas or polars frame; an Arrow
            table; a `datasets.Dataset`; or a file, a URL, a glob, a saved folder, a `Files` or a list of those. Rows
            that already hold `input_ids` are only padded.
        tokenizer: A config's path, a model folder, a bundled name, a Hub id, a `tokenizers` or
            `transformers` tokenizer, or an `Encoder`.
        text: The column to tokenize, or a template such as "query: {title}". By default it is the column named
            "text", or the only one that holds text.
        pair: The column or the template of each row's second text.
        labels: The column of labels, a list of columns for a matrix, or the labels themselves.
        classes: The class names, in the order of their ids.
        keep: Columns to carry through to `batch.extras`.
        inputs: Columns of numbers that become tensors of the batch itself, and so reach the model.
        transform: A function from a row, as a dict, to the columns to add or replace. It runs at each read.
        task: What makes the labels in place of `labels`, such as `CausalLM()`.
        rules: Overrides of the config; see `Rules`.

    >>> from torch.utils.data import DataLoader
    >>> dataset = TokenizingDataset({"text": ["a b", "ab"], "y": [1, 0]}, "wordlevel", labels="y")
    >>> batch = next(iter(DataLoader(dataset, batch_size=2, collate_fn=dataset.collate)))
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[5, 6], [7, 0]], [1, 0])
    """

    def __init__(
        self,
        source: Any,
        tokenizer: TokenizerLike,
        *,
        text: str | None = None,
        pair: str | None = None,
        labels: Any = None,
        classes: Iterable[Any] | None = None,
        keep: str | Iterable[str] = (),
        inputs: str | Iterable[str] = (),
        transform: Transform | None = None,
        task: Task | None = None,
        **rules: Unpack[Rules],
    ) -> None:
        selection = Selection.of(text, pair, labels, classes, keep, inputs, transform)
        pipeline, selection = configured(tokenizer, rules, task, selection)
        limit = pipeline.settings.max_row_bytes
        table = FileTable(find_files(source, limit, downloads=True)) if names_files(source) else open_source(source)
        self._open(pipeline, table, selection)

    def _open(self, pipeline: Pipeline, table: Table, selection: Selection) -> None:
        self._columns = columns = pipeline.select(table, selection)
        self._source = SourceColumns(table, columns)
        self._pipeline = pipeline = with_classes(pipeline, columns.classes)
        self._reader = reader_of(pipeline, columns)
        if is_distributed():
            self.check_same_on_every_rank()
        self._aligned: list[Alignment] = []
        self._left_out = columns.left_out
        self._held_widths: Array | None = None
        self._is_selection = False
        self.collate = collator_of(pipeline, columns.selection)

    @property
    def encoder(self) -> Encoder:
        return encoder_of(self._pipeline, has_pairs="pair" in self._columns.texts)

    @property
    def classes(self) -> list[Any] | None:
        """The class names in the order of their ids, if the labels have any."""
        return copy.copy(self._columns.classes)

    @property
    def rows(self) -> Array:
        """For each item, the row of the source that it comes from."""
        rows = self._reader.rows.view()
        rows.flags.writeable = False
        return rows

    def __len__(self) -> int:
        check_nothing_asked_for(self._left_out)  # `Trainer` asks for the length before it starts any worker.
        return len(self._reader.rows)

    def _encoded(self, items: Array) -> Encoded:
        encoded = Encoded(self._pipeline, *self._reader.read(items))
        if self._held_widths is not None:
            self._check_widths(encoded, self._held_widths.take(items))
        return encoded

    @cached_property
    def lengths(self) -> Array:
        """Each item's number of tokens, less any padding. The first use tokenizes every row."""
        known = self._reader.known_lengths
        if known is not None and not self._pipeline.outputs.has_several_inputs:
            known.flags.writeable = False
            return known
        return measure(self._pipeline, self._columns, self._reader, real_lengths)

    @cached_property
    def widths(self) -> Array:
        pipeline = self._pipeline
        if self._columns.sample.stored or pipeline.outputs.has_several_inputs:
            return measure(pipeline, self._columns, self._reader, padded_widths)
        return pipeline.settings.padding.widths(self.lengths)

    def hold_to_widths(self) -> None:
        if self._columns.raw:
            self._held_widths = self.widths

    def _check_widths(self, encoded: Encoded, planned: Array) -> None:
        widths = padded_widths(self._pipeline, encoded.sequences)
        if (widths > planned).any():
            place = (widths > planned).argmax()
            row = encoded.row_data.numbers_of(encoded.sequences.rows)[place]
            raise ValueError(
                f"Row {number(row)} was {planned[place]} tokens wide when batches were planned for max_tokens, and "
                f"after its transform it is now {widths[place]}. With a transform that changes lengths, batch by "
                "batch_size, with by_length=True if you like."
            )

    @cached_property
    def identity(self) -> dict[str, str]:
        data = data_fingerprint(self._columns, self.rows)
        if self._is_selection and self._pipeline.makes_windows:  # The rows alone do not say which windows it has.
            data = digest(data, self._reader.window_numbers(np.arange(len(self.rows))))
        return identity_of(self._pipeline, data)

    def check_same_on_every_rank(self) -> None:
        if not self._pipeline.is_deterministic and not self._columns.stored and tokens_decide_the_items(self._pipeline):
            raise ValueError(
                "Under BPE dropout each rank would make other windows of these rows, or skip other rows, so the ranks "
                "cannot share them out. Turn the dropout off, or leave out return_overflowing_tokens and "
                "on_missing='skip'."
            )

    def _document_pipelines(self) -> list[Pipeline]:
        check_plain_documents(self._columns)
        return [self._pipeline]

    def _may_have_prompts(self) -> bool:
        has_stored_labels = not {"labels", *SCORING_MASKS}.isdisjoint(self._columns.sample.stored or ())
        return has_stored_labels or not self._pipeline.spec.scores_every_token

    def _uncut(self) -> Indexed:
        return UncutDocuments(self._pipeline, self._columns, self._reader.rows)

    def report(self, batch_size: int = 64) -> Report:
        """What the config does to this data: lengths, cuts, lost text, padding in batches of `batch_size`, and advice.

        >>> TokenizingDataset(["a b c"], "wordlevel").report().to_dict()["unknown"]["texts"]
        [{'text': 'c', 'count': 1, 'row': 0}]
        """
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1; got {batch_size}.")
        pipeline, columns = self._pipeline, self._columns
        window_lengths = self.lengths if pipeline.makes_windows else None
        rows = np.unique(self.rows) if pipeline.makes_windows else self.rows
        columns.check_unchanged(rows)
        if columns.raw and len(rows):  # The report is of one draw of the transform.
            columns = select_transformed(pipeline.bound, columns, rows)
            rows = columns.rows
        return Report(data_figures(pipeline, columns, rows, window_lengths, batch_size))

    def alignment(self, index: SupportsIndex) -> Alignment:
        """An item's source row, and for each of its tokens the word, the text and the characters that it came from.

        >>> TokenizingDataset(["a ab"], "wordlevel").alignment(0)
        Alignment(row=0, word_ids=[0, 1], sequence_ids=[0, 0], offsets=[(0, 1), (2, 4)])
        """
        rows, index = self._reader.rows, range(len(self))[index]
        windows = self._aligned
        if not windows or windows[0].row != rows[index]:  # A row's windows are usually asked for together.
            self._columns.check_unchanged(rows[[index]])
            self._aligned = windows = align(self._pipeline, self._columns, int(rows[index]))
        return windows[int(self._reader.window_numbers(np.array([index]))[0])]

    @cached_property
    def labels(self) -> Array | None:
        """Each item's label, as in a batch. None if the rows have no labels of their own, as under most tasks.

        >>> TokenizingDataset({"text": ["a", "b"], "y": [1, 0]}, "wordlevel", labels="y").labels.tolist()
        [1, 0]
        """
        return item_labels(self._columns, self._reader)

    def select(self, indices: Any) -> "TokenizingDataset":
        """A dataset of the items with these indices, in that order. It also takes a slice, or a mask of booleans.

        >>> TokenizingDataset(["a", "b", "ab"], "wordlevel").select([2, 0]).rows.tolist()
        [2, 0]
        """
        chosen = self._subset(chosen_items(indices, len(self._reader.rows)))
        chosen._is_selection = True
        return chosen

    def split(
        self, fraction: float | Iterable[float], seed: int = 0, *, stratify: Any = None, groups: Any = None
    ) -> tuple["TokenizingDataset", ...]:
        """Datasets of random shares of the source's rows. Windows stay with their row.

        Args:
            fraction: The first of two datasets' share, or a share for each dataset.
            stratify: A column's name, or a value for each item. Each dataset gets its share of each value.
            groups: The same, but rows with equal values stay together.

        >>> train, valid = TokenizingDataset(["a"] * 10, "wordlevel").split(0.8)
        >>> len(train), len(valid)
        (8, 2)
        """
        fractions = checked_fractions(fraction)
        rows, first_items, places = np.unique(self._reader.rows, return_index=True, return_inverse=True)
        strata = group_numbers = None
        if stratify is not None:
            values = self._values_by_row(stratify, "stratify", rows, first_items)
            strata = strata_of(values, fractions, has_groups=groups is not None)
        if groups is not None:
            group_numbers = numbered_values(self._values_by_row(groups, "groups", rows, first_items))
        parts = plan_split(len(rows), fractions, seed, strata, group_numbers)[places]
        return tuple(self._subset(np.flatnonzero(parts == part)) for part in range(len(fractions)))

    def _values_by_row(self, given: Any, argument: str, rows: Array, first_items: Array) -> Column:
        """`first_items` has an item for each of `rows`."""
        labels = self._columns.selection.labels
        if isinstance(given, list | tuple) and isinstance(labels, list | tuple) and _are_same_names(given, labels):
            given = self.labels
        if isinstance(given, str):
            names_the_labels = given == self._columns.selection.labels or (
                given == "labels" and not matching(self._columns.names, given)
            )
            if not names_the_labels or self.labels is None:
                return self._source.values(self._pipeline, self._columns, given, argument, rows)
            given = self.labels
        values = ColumnPicker(as_column(given, argument))
        if len(values) == len(self._reader.rows):
            return values.take(first_items)
        if len(values) == self._source.row_count:
            return values.take(rows)
        raise ValueError(
            f"{argument}= has {len(values)} values, and the dataset has {len(self._reader.rows)} items. Give a value "
            "for each item, or a column's name."
        )

    def with_fixed_masks(self) -> "TokenizingDataset":
        """The same rows under `MaskedLM(fixed=True)`, so that every evaluation scores the same tokens.

        >>> train, valid = TokenizingDataset(["abcdefgh"] * 10, "bytelevel", task=MaskedLM()).split(0.8)
        >>> valid = valid.with_fixed_masks()
        >>> valid[0]["labels"].tolist() == valid[0]["labels"].tolist()
        True
        """
        task = self._pipeline.task
        if not isinstance(task, MaskedLM):
            raise ValueError("Only a dataset with task=MaskedLM() has masks to fix.")
        own = self._copy_with(self._pipeline.with_task(replace(task, fixed=True)))
        own._reader = self._reader.under(own._pipeline)
        return own

    def without_transform(self) -> "TokenizingDataset":
        """The same rows as the source has them, so that a validation set is not augmented.

        >>> doubled = TokenizingDataset(["a", "b"], "wordlevel", transform=lambda row: {"text": row["text"] + " a"})
        >>> doubled.select([1]).without_transform()[0]["input_ids"].tolist()
        [6]
        """
        whole = object.__new__(TokenizingDataset)
        whole._open(self._pipeline, *untransformed_source(self._columns))
        if whole.classes != self.classes:
            raise ValueError("The transform makes this dataset's classes, so its labels would mean others without it.")
        rows = self.rows
        if self._pipeline.makes_windows:  # A row may now have another number of them.
            return whole.select(np.isin(whole.rows, rows))
        return whole.select(whole.rows.searchsorted(rows[np.isin(rows, whole.rows)]))

    def _copy_with(self, pipeline: Pipeline) -> "TokenizingDataset":
        own = copy.copy(self)
        own._pipeline, own.collate = pipeline, collator_of(pipeline, self._columns.selection)
        vars(own).pop("identity", None)
        return own

    def _subset(self, items: Array) -> "TokenizingDataset":
        subset = self._copy_with(copy.copy(self._pipeline))  # The copy has masks of its own.
        subset._reader = self._reader.subset(items)
        subset._held_widths = None
        vars(subset).pop("widths", None)
        vars(subset).pop("labels", None)
        if "lengths" in vars(self):
            subset.lengths = self.lengths[items]
            subset.lengths.flags.writeable = False
        return subset

    def __repr__(self) -> str:
        return f"<TokenizingDataset of {len(self):,} items, {self.encoder!r}>"

    def _repr_html_(self) -> str:
        return rules_html(f"TokenizingDataset of {len(self):,} items, {self._pipeline.config.name}", self._pipeline)


def _are_same_names(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(isinstance(name, str) for name in first) and list(first) == list(second)
