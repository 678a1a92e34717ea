"""The door for sources that are read from start to end."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from multiprocessing.context import get_spawning_popen
from typing import Any, Unpack

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from tokdata.batching.ranks import check_ranks, is_distributed
from tokdata.batching.state import State, check_state, identity_of, new_state
from tokdata.callers import is_accelerates_own_count, outer_sharder
from tokdata.collator import Collator, DatasetCollator
from tokdata.config.rules import Rules
from tokdata.encoder import Encoder, TokenizerLike, configured, encoder_of
from tokdata.fingerprint import digest
from tokdata.items import StreamItem
from tokdata.packing.packer import Overflow, Packer
from tokdata.shared import MOST_WORKERS, SharedNumbers
from tokdata.source.files.find import find_files, names_files
from tokdata.source.labels import LabelType
from tokdata.source.selection import Selection
from tokdata.streaming.parts import FileParts, IterableParts, Parts, TableParts, is_read_in_order
from tokdata.streaming.walk import Place, Recipe, Walk
from tokdata.tasks.task import Task
from tokdata.view.rules import rules_html


class TokenizingStream(IterableDataset[StreamItem]):
    """The iterable twin of `TokenizingDataset`. It takes the same options, and runs in constant memory.

    Args:
        source: Files, a `datasets.IterableDataset`, any iterable of rows or a function that returns one, or any
            source of the dataset's.
        shuffle: Whether to mix the rows, differently in each epoch.
        seed: Decides that order, together with the epoch.
        buffer_bytes: How many bytes of ids each worker shuffles at a time.
        rank: This process's number, from 0. Given with `world_size`, it makes the stream yield only that share.
        even: Whether all ranks take the same number of steps, for which each reads the whole source. If False, each
            reads only its own files.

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
        even: bool = True,
        **rules: Unpack[Rules],
    ) -> None:
        self._ranks, self._is_distributed = (rank, world_size), is_distributed()
        check_ranks(*self._ranks)
        pipeline, selection = configured(tokenizer, rules, task, Selection.of(text, pair, labels, classes, keep))
        found = find_files(source, pipeline.settings.max_row_bytes) if names_files(source) else []
        kind = FileParts if found else IterableParts if is_read_in_order(source) else TableParts
        parts: Parts = kind(found or source, pipeline.select, selection)

        head, parts.head = parts.head, None
        self._classes, label_type = head.classes if head else selection.classes, LabelType()
        if head and head.fields.labels is not None:
            label_type(head.fields.labels)
        self._recipe = Recipe(pipeline, parts, label_type, bool(shuffle), int(seed), int(buffer_bytes), bool(even))
        # Each worker counts its own passes: the parent never learns that one has begun.
        self._epochs, self._was_restored = SharedNumbers(MOST_WORKERS), SharedNumbers(1)
        self._walk: Walk | None = None
        self._resumed: State | None = None
        self.collate: Collator = DatasetCollator(pipeline, parts.selection)
        """The collate function to give to `DataLoader` or `Trainer`."""

    @property
    def encoder(self) -> Encoder:
        return encoder_of(self._recipe.pipeline)

    @property
    def classes(self) -> list[Any] | None:
        """The class names in the order of their ids, if they are known."""
        return None if self._classes is None else list(self._classes)

    def pack(
        self,
        length: int,
        overflow: Overflow = "split",
        *,
        return_flash_attn_kwargs: bool | None = None,
        allow_cross_document_attention: bool = False,
    ) -> "TokenizingStream":
        """A stream of packs, as `TokenizingDataset.pack` makes them, each from documents that lie near each other."""
        if self._recipe.packer:
            raise ValueError("This stream is packed already.")
        options = length, overflow, return_flash_attn_kwargs, allow_cross_document_attention
        packer, packed = Packer(self._recipe.pipeline, *options), copy.copy(self)
        packed._recipe, packed._epochs = replace(self._recipe, packer=packer), copy.deepcopy(self._epochs)
        packed._resumed, packed.collate = None, DatasetCollator(packer.pipeline, Selection())
        return packed

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Without this, each pass is the next epoch."""
        if self._was_restored.values[0] and is_accelerates_own_count():
            return
        np.asarray(self._epochs.values)[:] = epoch
        self._walk = None
        if self._resumed and self._resumed["epoch"] != epoch:
            self._resumed = None

    def __getstate__(self) -> dict[str, Any]:
        if get_spawning_popen() is not None:  # A spawned worker sees neither the process group nor the loader.
            self._check_run()
        return {name: value for name, value in vars(self).items() if name != "_identity"} | {"_walk": None}

    def _check_run(self) -> None:
        self._is_distributed |= is_distributed()
        sharder, packer = outer_sharder(self._ranks[1], shuffles=self._recipe.shuffle), self._recipe.packer
        if type(sharder).__name__ == "DataLoaderDispatcher" and packer and packer.pipeline.flash:
            raise ValueError(
                "Accelerate is dispatching this stream's batches, which would slice their cumulative lengths. Pass it "
                "dispatch_batches=False; for Trainer, accelerator_config={'dispatch_batches': False}."
            )
        check_ranks(*self._ranks)

    def _place(self) -> Place:
        info = get_worker_info()
        return Place(self._ranks[0] or 0, self._ranks[1] or 1, *((info.id, info.num_workers) if info else (0, 1)))

    def __iter__(self) -> Iterator[StreamItem]:
        self._check_run()
        place, resumed, self._resumed = self._place(), self._resumed, None
        position, self._walk = resumed and resumed["position"], None
        if resumed:
            self._epochs.values[place.worker % MOST_WORKERS] = resumed["epoch"]
        if resumed and position and resumed["place"] != place._asdict():
            raise ValueError(
                f"The state is of {resumed['place']}, and this is {place._asdict()}. A stream resumes only on the same "
                "ranks and workers, each from its own state."
            )
        # A loader may make an iterator early or never use it, so a new epoch begins only at the first item.
        return self._begin(position) if position else chain.from_iterable(map(self._begin, [None]))

    def _begin(self, position: State | None) -> Iterator[StreamItem]:
        place, epochs = self._place(), self._epochs.values
        epoch = epochs[place.worker % MOST_WORKERS]
        epochs[place.worker % MOST_WORKERS] = epoch + 1
        self._walk = Walk(self._recipe, place, epoch, position, self._is_distributed)
        return self._walk.items()

    @cached_property
    def _identity(self) -> dict[str, str]:
        recipe, packer = self._recipe, self._recipe.packer
        identity = identity_of(recipe.pipeline, recipe.parts.data)
        order = recipe.shuffle, recipe.seed, recipe.buffer_bytes, recipe.even
        return identity | {"rules": digest(identity["rules"], *order, packer and (packer.length, packer.overflow))}

    def state_dict(self) -> State:
        """For `StatefulDataLoader`, which calls this in each worker."""
        if self._resumed:
            return self._resumed
        place, walk = self._place(), self._walk
        epoch = walk.epoch if walk else self._epochs.values[place.worker % MOST_WORKERS]
        position, random = walk and walk.position(), self._recipe.pipeline.random_state()
        return new_state("stream", self._identity, epoch=epoch, place=place._asdict(), position=position, random=random)

    def load_state_dict(self, state: State) -> None:
        check_state(state, "stream", self._identity)
        self._resumed, self._was_restored.values[0] = copy.deepcopy(state), 1
        self._recipe.pipeline.set_random_state(state["random"])

    def __repr__(self) -> str:
        packer = self._recipe.packer
        return f"<TokenizingStream{f' of packs of {packer.length:,} tokens' if packer else ''}, {self.encoder!r}>"

    def _repr_html_(self) -> str:
        pipeline = self._recipe.pipeline
        return rules_html(f"TokenizingStream, {pipeline.config.name}", pipeline)
