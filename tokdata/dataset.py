"""The door for training loops."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, SupportsIndex, Unpack

import numpy as np

from tokdata.collator import DatasetCollator
from tokdata.config.rules import Rules
from tokdata.core.ragged import Array, lengths_of
from tokdata.encoder import Encoder, TokenizerLike, configured, encoder_of
from tokdata.loading.indexed import Indexed
from tokdata.loading.lengths import measure
from tokdata.loading.packing.packer import Overflow, Packer
from tokdata.loading.readers import reader_of
from tokdata.packed_dataset import PackedDataset
from tokdata.pipeline.alignment import Alignment, align
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.likeness import with_classes
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.task import Task, with_task
from tokdata.planning.ranks import is_distributed, tokens_decide_the_items
from tokdata.planning.state import identity_of
from tokdata.report.figures import data_figures
from tokdata.report.report import Report
from tokdata.report.view.rules import rules_html
from tokdata.source.files.find import find_files, names_files
from tokdata.source.files.whole import FileTable
from tokdata.source.fingerprint import data_fingerprint
from tokdata.source.selection import Selection
from tokdata.source.table import open_table
from tokdata.tasks.masked import MaskedLM


class TokenizingDataset(Indexed):
    """A map-style dataset that tokenizes text as it is read.

    Args:
        source: A list of strings, pairs or dicts; a dict of columns; a pandas or polars frame; an Arrow
            table; a `datasets.Dataset`; or a file, a glob, a list of files or a saved folder. Rows that already
            hold `input_ids` are only padded.
        tokenizer: A config's path, a model folder, a bundled name, a Hub id, a `tokenizers` or
            `transformers` tokenizer, or an `Encoder`.
        text: The column to tokenize. By default the one named "text", or the only one that holds text.
        pair: The column with each row's second text.
        labels: The column of labels, a list of columns for a matrix, or the labels themselves.
        classes: The class names, in the order of their ids.
        keep: Columns to carry through to `batch.extras`.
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
        task: Task | None = None,
        **rules: Unpack[Rules],
    ) -> None:
        pipeline, selection = configured(tokenizer, rules, task, Selection.of(text, pair, labels, classes, keep))
        limit = pipeline.settings.max_row_bytes
        table = FileTable(find_files(source, limit)) if names_files(source) else open_table(source)
        self._columns = columns = pipeline.select(table, selection)
        self._pipeline = pipeline = with_classes(pipeline, columns.classes)
        self._reader = reader_of(pipeline, columns)
        if is_distributed():
            self.check_same_on_every_rank()
        self._aligned: list[Alignment] = []
        self.collate = DatasetCollator(pipeline, columns.selection)

    @property
    def encoder(self) -> Encoder:
        return encoder_of(self._pipeline)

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
        return len(self._reader.rows)

    def _encoded(self, items: Array) -> Encoded:
        return Encoded(self._pipeline, self._columns.row_data, self._reader.read(items))

    @cached_property
    def lengths(self) -> Array:
        """Each item's number of tokens, less any padding. The first use tokenizes every row."""
        return measure(self._pipeline, self._columns, self._reader)

    @property
    def widths(self) -> Array:
        ready, padding = self._columns.stored, self._pipeline.settings.padding
        lengths = lengths_of(ready["input_ids"].bounds)[self.rows].astype(np.int32) if ready else self.lengths
        return padding.widths(lengths)

    @cached_property
    def identity(self) -> dict[str, str]:
        return identity_of(self._pipeline, data_fingerprint(self._columns, self.rows))

    def check_same_on_every_rank(self) -> None:
        if not self._pipeline.is_deterministic and not self._columns.stored and tokens_decide_the_items(self._pipeline):
            raise ValueError(
                "Under BPE dropout each rank would make other windows of these rows, or skip other rows, so the ranks "
                "cannot share them out. Turn the dropout off, or leave out return_overflowing_tokens and "
                "on_missing='skip'."
            )

    def pack(
        self,
        length: int,
        overflow: Overflow = "split",
        *,
        return_flash_attn_kwargs: bool | None = None,
        allow_cross_document_attention: bool = False,
    ) -> PackedDataset:
        """A dataset of rows of `length` tokens, each filled with whole documents by best fit.

        Args:
            overflow: What becomes of a document longer than that: "split", "truncate", "drop" or "error". A
                completion or a chat is never split, which makes it an error.
            return_flash_attn_kwargs: Whether batches hold cumulative lengths. By default they do if flash attention
                is installed, since it needs them.
            allow_cross_document_attention: Pack for a model that is not known to keep documents apart.

        >>> from tokdata import CausalLM
        >>> packed = TokenizingDataset(["a", "b"], "wordlevel", task=CausalLM()).pack(4)
        >>> {name: values.tolist() for name, values in packed[0].items()}
        {'input_ids': [5, 1, 6, 1], 'position_ids': [0, 1, 0, 1], 'labels': [-100, 1, -100, 1]}
        """
        pipeline, ready = self._pipeline, self._columns.stored
        packer = Packer(pipeline, length, overflow, return_flash_attn_kwargs, allow_cross_document_attention)
        packer.check_columns(self._columns, pipeline)
        return PackedDataset(self, self.lengths, packer, are_plain=packer.is_plain and "labels" not in (ready or ()))

    def report(self, batch_size: int = 64) -> Report:
        """What the config does to this data: lengths, cuts, lost text, padding in batches of `batch_size`, and advice.

        >>> TokenizingDataset(["a b c"], "wordlevel").report().to_dict()["unknown"]["texts"]
        [{'text': 'c', 'count': 1, 'row': 0}]
        """
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1; got {batch_size}.")
        truncation = self._pipeline.settings.truncation
        windows = self.lengths if truncation and truncation.windows else None
        rows = self.rows if windows is None else np.unique(self.rows)
        self._columns.check_unchanged(rows)
        return Report(data_figures(self._pipeline, self._columns, rows, windows, batch_size))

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
        return windows[index - int(rows.searchsorted(rows[index]))]

    def split(self, fraction: float, seed: int = 0) -> tuple["TokenizingDataset", "TokenizingDataset"]:
        """Two datasets: a random `fraction` of the source's rows, and the rest. Windows stay with their row.

        >>> train, valid = TokenizingDataset(["a"] * 10, "wordlevel").split(0.8)
        >>> len(train), len(valid)
        (8, 2)
        """
        rows = np.unique(self._reader.rows)
        if not 0 < fraction < 1:
            raise ValueError(f"fraction is the first dataset's share, between 0 and 1; got {fraction}.")
        count = round(fraction * len(rows))
        if count in (0, len(rows)):
            raise ValueError(f"Splitting {len(rows)} rows at fraction={fraction} would leave one dataset empty.")
        # RandomState's streams are frozen, so a seed gives the same split under every numpy.
        chosen = np.isin(self._reader.rows, np.random.RandomState(seed).permutation(rows)[:count])
        return self._subset(np.flatnonzero(chosen)), self._subset(np.flatnonzero(~chosen))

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
        return self._copy_with(with_task(self._pipeline.plain, replace(task, fixed=True)))

    def _copy_with(self, pipeline: Pipeline) -> "TokenizingDataset":
        own = copy.copy(self)
        own._pipeline, own.collate = pipeline, DatasetCollator(pipeline, self._columns.selection)
        vars(own).pop("identity", None)
        return own

    def _subset(self, items: Array) -> "TokenizingDataset":
        subset = self._copy_with(copy.copy(self._pipeline))  # The copy has masks of its own.
        subset._reader = self._reader.subset(items)
        if "lengths" in vars(self):
            subset.lengths = self.lengths[items]
            subset.lengths.flags.writeable = False
        return subset

    def __repr__(self) -> str:
        return f"<TokenizingDataset of {len(self):,} items, {self.encoder!r}>"

    def _repr_html_(self) -> str:
        return rules_html(f"TokenizingDataset of {len(self):,} items, {self._pipeline.config.name}", self._pipeline)
