"""The door for sources that are read from start to end."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from multiprocessing.context import get_spawning_popen
from typing import Any, Unpack

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from tokdata.batch import SOURCE_FILE
from tokdata.collator import Collator, DatasetCollator
from tokdata.config.rules import Rules
from tokdata.encoder import Encoder, TokenizerLike, configured, encoder_of
from tokdata.items import StreamItem, Unpadded
from tokdata.notices import rows_from
from tokdata.ranks import check_ranks
from tokdata.shared import MOST_WORKERS, SharedNumbers
from tokdata.source.fields import Kept
from tokdata.source.files.find import find_files, names_files
from tokdata.source.labels import LabelType
from tokdata.source.parts import FileParts, IterableParts, Parts, Share, TableParts, deal, is_read_in_order
from tokdata.source.selection import Selection
from tokdata.tasks.task import Task

_PARTS_AT_ONCE = 8


class TokenizingStream(IterableDataset[StreamItem]):
    """The iterable twin of `TokenizingDataset`. It takes the same options, and runs in constant memory.

    Args:
        source: Files, a `datasets.IterableDataset`, any iterable of rows or a function that returns one, or any
            source of the dataset's.
        shuffle: Whether to mix the rows, differently in each epoch.
        seed: Decides that order, together with the epoch.
        buffer_bytes: How many bytes of ids each worker shuffles at a time.
        rank: This process's number, from 0. Given with `world_size`, it makes the stream yield only that share.

    >>> from torch.utils.data import DataLoader
    >>> stream = TokenizingStream(iter(["a b", "ab"]), "wordlevel")
    >>> next(iter(DataLoader(stream, batch_size=2, collate_fn=stream.collate)))["input_ids"].tolist()
    [[5, 6], [7, 0]]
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
        shuffle: bool = False,
        seed: int = 0,
        buffer_bytes: int = 32 << 20,
        rank: int | None = None,
        world_size: int | None = None,
        **rules: Unpack[Rules],
    ) -> None:
        self._ranks = rank, world_size
        check_ranks(*self._ranks)
        self._shuffle, self._seed, self._buffer_bytes = shuffle, seed, buffer_bytes
        # Each worker counts its own passes: the parent never learns that one has begun.
        self._epochs = SharedNumbers(MOST_WORKERS)
        pipeline, selection = configured(tokenizer, rules, task, Selection.of(text, pair, labels, classes, keep))
        self._pipeline = pipeline
        found = find_files(source, pipeline.settings.max_row_bytes) if names_files(source) else []
        self._has_several_files = len(found) > 1
        kind = FileParts if found else IterableParts if is_read_in_order(source) else TableParts
        self._parts: Parts = kind(found or source, pipeline.select, selection)

        head, self._parts.head = self._parts.head, None
        self._classes, self._label_type = head.classes if head else selection.classes, LabelType()
        if head and head.fields.labels is not None:
            self._label_type(head.fields.labels)
        self.collate: Collator = DatasetCollator(pipeline, self._parts.selection)
        """The collate function to give to `DataLoader` or `Trainer`."""

    @property
    def encoder(self) -> Encoder:
        return encoder_of(self._pipeline)

    @property
    def classes(self) -> list[Any] | None:
        """The class names in the order of their ids, if they are known."""
        return None if self._classes is None else list(self._classes)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Without this, each pass is the next epoch."""
        np.asarray(self._epochs.values)[:] = epoch

    def __getstate__(self) -> dict[str, Any]:
        if get_spawning_popen() is not None:  # A spawned worker cannot see the process group.
            check_ranks(*self._ranks)
        return self.__dict__

    def __iter__(self) -> Iterator[StreamItem]:
        rank, world_size = check_ranks(*self._ranks)
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        epoch = self._epochs.values[worker % MOST_WORKERS]
        self._epochs.values[worker % MOST_WORKERS] = epoch + 1

        # No share depends on the epoch, so ranks that count differently still never overlap.
        parts = self._parts
        shares = deal([Share(part) for part in range(len(parts.sizes))], parts.sizes, rank, world_size)
        if parts.has_one_reader and worker > 0:
            return iter(())
        shares = shares if parts.has_one_reader else deal(shares, parts.sizes, worker, workers)
        parts.begin()
        if self._shuffle:
            # RandomState's streams are frozen, so a seed gives the same order under every numpy.
            rng = np.random.RandomState([self._seed % 2**32, epoch, rank, worker])
            readers = (self._blocks(shares[place]) for place in rng.permutation(len(shares)))
            blocks = self._shuffled(map(Unpadded.narrowed, _in_turn(readers)), rng)
        else:
            blocks = chain.from_iterable(map(self._blocks, shares))
        return chain.from_iterable(map(_items, blocks))

    def _blocks(self, share: Share) -> Iterator[Unpadded]:
        pipeline = self._pipeline
        for columns, rows, first, file in self._parts.read(share.part):
            rows = rows[(first + rows) % share.step == share.start]
            if not len(rows):
                continue
            with rows_from(first, file and file.path):
                block = Unpadded(pipeline, columns.fields, pipeline.encode(columns, rows)).compact()
                labels, kept, numbers = block.fields
                labels = None if labels is None else self._label_type(labels)
            if file and self._has_several_files:
                kept = kept | {SOURCE_FILE: Kept([str(file.path)] * len(block.examples.rows))}
            assert numbers is not None
            yield block._replace(fields=block.fields._replace(labels=labels, kept=kept, numbers=numbers + first))

    def _shuffled(self, blocks: Iterator[Unpadded], rng: np.random.RandomState) -> Iterator[Unpadded]:
        while held := list(_up_to(self._buffer_bytes, blocks)):
            mixed = Unpadded.join(held)
            del held
            yield mixed.take(rng.permutation(len(mixed.examples.rows)))
            del mixed

    def __repr__(self) -> str:
        return f"<TokenizingStream, {self.encoder!r}>"


def _items(block: Unpadded) -> Iterator[StreamItem]:
    return map(StreamItem, repeat(block), range(len(block.examples.rows)))


def _in_turn(readers: Iterator[Iterator[Unpadded]]) -> Iterator[Unpadded]:
    """A block from each of several parts, so that a buffer mixes files that are each larger than it."""
    open_readers = deque(islice(readers, _PARTS_AT_ONCE))
    while open_readers:
        reader = open_readers.popleft()
        if (block := next(reader, None)) is None:
            open_readers.extend(islice(readers, 1))
        else:
            open_readers.append(reader)
            yield block


def _up_to(size: int, blocks: Iterator[Unpadded]) -> Iterator[Unpadded]:
    for block in blocks:
        yield block
        if (size := size - block.byte_count()) <= 0:
            return
