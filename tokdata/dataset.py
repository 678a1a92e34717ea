"""The door for training loops."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex, Unpack, overload

import numpy as np
from torch.utils.data import Dataset

from tokdata.alignment import Alignment, align
from tokdata.batch import Item
from tokdata.collator import Collator, DatasetCollator
from tokdata.config.rules import Rules
from tokdata.encoder import Encoder, TokenizerLike, configured, encoder_of
from tokdata.items import Items, Unpadded
from tokdata.notices import excerpt
from tokdata.ragged import Array
from tokdata.reader import reader_of
from tokdata.source.files.find import find_files, names_files
from tokdata.source.files.whole import FileTable
from tokdata.source.selection import Selection
from tokdata.source.table import open_table
from tokdata.tasks.task import Task


class TokenizingDataset(Dataset[Item]):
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
        self._pipeline = pipeline
        limit = pipeline.settings.max_row_bytes
        table = FileTable(find_files(source, limit)) if names_files(source) else open_table(source)
        self._columns = columns = pipeline.select(table, selection)
        self._reader = reader_of(pipeline, columns)
        self._aligned: list[Alignment] = []
        self.collate: Collator = DatasetCollator(pipeline, columns.selection)
        """The collate function to give to `DataLoader` or `Trainer`."""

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

    @overload
    def __getitem__(self, index: SupportsIndex) -> Item: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int]) -> Items: ...
    def __getitem__(self, index: Any) -> Item | Items:
        """One item, or for a slice or a list of indices a list of items, which `collate` takes."""
        items = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index)
        return self._read(items[None]).item(0) if items.ndim == 0 else Items(self._read(items))

    def __getitems__(self, indices: Sequence[int]) -> Items:
        if type(self).__getitem__ is not TokenizingDataset.__getitem__:  # A subclass changes each item.
            return Items(self[index] for index in indices)
        return Items(self._read(np.asarray(indices)))

    def __iter__(self) -> Iterator[Item]:
        for start in range(0, len(self), 64):
            yield from self.__getitems__(range(start, min(start + 64, len(self))))

    def _read(self, items: Array) -> Unpadded:
        if items.dtype.kind != "i" or items.ndim != 1:
            if items.ndim != 1 or (items.size and items.dtype.kind != "u"):
                raise TypeError(f"Dataset indices must be integers or slices; got {excerpt(items.tolist())}.")
            items = items.astype(np.int64)
        try:
            return Unpadded(self._pipeline, self._columns.fields, self._reader.read(items))
        except IndexError:
            for outside in items[(items >= len(self)) | (items < -len(self))][:1]:
                raise IndexError(f"Index {outside} is out of range for a dataset of {len(self)} items.") from None
            raise

    def alignment(self, index: SupportsIndex) -> Alignment:
        """An item's source row, and for each of its tokens the word, the text and the characters that it came from.

        >>> TokenizingDataset(["a ab"], "wordlevel").alignment(0)
        Alignment(row=0, word_ids=[0, 1], sequence_ids=[0, 0], offsets=[(0, 1), (2, 4)])
        """
        rows, index = self._reader.rows, range(len(self))[index]
        windows = self._aligned
        if not windows or windows[0].row != rows[index]:  # A row's windows are usually asked for together.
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

    def _subset(self, items: Array) -> "TokenizingDataset":
        subset = copy.copy(self)
        subset._reader = self._reader.subset(items)
        return subset

    def __repr__(self) -> str:
        return f"<TokenizingDataset of {len(self):,} items, {self.encoder!r}>"
