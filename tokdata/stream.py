"""The dataset for sources that are read from start to end."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Unpack

from torch.utils.data import IterableDataset, get_worker_info

from tokdata.collator import Collator, PackCollator, collator_of
from tokdata.compat.accelerate import PreparedPass, check_not_sharded_twice, dealt_step
from tokdata.compat.lightning import Restart, lightning_restart
from tokdata.compat.loaders import is_asked_by_torchdata
from tokdata.compat.spawning import is_pickled_for_a_worker
from tokdata.compat.trainer import check_nothing_asked_for
from tokdata.config.rules import Rules
from tokdata.encoder import Encoder, TokenizerLike, configured
from tokdata.loading.packing.packer import Overflow, Packer
from tokdata.loading.streaming.epochs import StreamEpochs
from tokdata.loading.streaming.parts import FileParts, IterableParts, Parts, TableParts, is_read_in_order
from tokdata.loading.streaming.ranks import SourceCheck, check_items_repeat, in_whole_steps
from tokdata.loading.streaming.reading import Reading, Readings, StreamIterator
from tokdata.loading.streaming.recipe import Place, Recipe
from tokdata.pipeline.lazy_items import StreamItem
from tokdata.pipeline.likeness import with_classes
from tokdata.pipeline.task import Task
from tokdata.planning.ranks import check_ranks
from tokdata.planning.state import State
from tokdata.report.view.rules import rules_html
from tokdata.source.files.find import find_files, names_files
from tokdata.source.labels import LabelType
from tokdata.source.selection import Selection, Transform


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
        inputs: str | Iterable[str] = (),
        transform: Transform | None = None,
        task: Task | None = None,
        shuffle: bool = False,
        seed: int = 0,
        buffer_bytes: int = 32 << 20,
        rank: int | None = None,
        world_size: int | None = None,
        even: bool = True,
        **rules: Unpack[Rules],
    ) -> None:
        self._given_ranks = rank, world_size
        self._rank, self._world_size = check_ranks(rank, world_size)
        selection = Selection.of(text, pair, labels, classes, keep, inputs, transform)
        pipeline, selection = configured(tokenizer, rules, task, selection)
        found = find_files(source, pipeline.settings.max_row_bytes) if names_files(source) else []
        kind = FileParts if found else IterableParts if is_read_in_order(source) else TableParts
        parts: Parts = kind(found or source, pipeline.select, selection)

        head, parts.head = parts.head, None
        self._classes, label_type = head.classes if head else selection.classes, LabelType()
        if head:
            head.sample.row_data.with_label_type(label_type)  # The first rows settle the type.
        self._left_out = head.left_out if head else set()
        pipeline = with_classes(pipeline, self._classes)
        self._can_read_twice = not isinstance(source, Iterator)
        self._restart: Restart | None = None
        """Where Lightning is resuming, as the parent of a spawned worker found it."""
        recipe = Recipe(pipeline, parts, label_type, bool(shuffle), int(seed), int(buffer_bytes), bool(even))
        self._follow(recipe, StreamEpochs())
        self.collate: Collator = collator_of(pipeline, parts.selection)
        """The collate function to give to `DataLoader` or `Trainer`."""

    def _follow(self, recipe: Recipe, epochs: StreamEpochs) -> None:
        if self._world_size > 1 and recipe.even:
            check_items_repeat(recipe, needs_one_order=False)
        self._recipe = recipe
        self._readings = Readings(recipe, epochs, SourceCheck(recipe, can_read_twice=self._can_read_twice))

    @property
    def encoder(self) -> Encoder:
        return self.collate.encoder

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
        packed._follow(replace(self._recipe, packer=packer), self._readings.epochs.own_copy())
        unpacked = collator_of(self._recipe.pipeline, self._recipe.parts.selection)
        packed.collate = PackCollator(packer.pipeline, unpacked)
        return packed

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Without this, each pass is the next epoch."""
        epochs, prepared = self._readings.epochs, PreparedPass.over(self)
        if not epochs.is_accelerates_own_count(prepared, epoch):
            self._readings.choose(int(epoch))
            return
        assert prepared is not None
        self._check_ranks()
        check_nothing_asked_for(self._left_out)
        prepared.check_can_resume()
        prepared.keep_batches_whole()
        epochs.begin_prepared_pass(prepared, shuffles=self._recipe.shuffle)

    def __getstate__(self) -> dict[str, Any]:
        if not is_pickled_for_a_worker():
            return vars(self)
        # A spawned worker sees neither the process group nor the trainer.
        self._check_ranks()
        return vars(self) | {"_restart": lightning_restart()}

    def _check_ranks(self) -> None:
        check_ranks(*self._given_ranks)  # Again, since the process group may have started after the stream was made.
        check_not_sharded_twice(self._world_size)

    def _place(self) -> Place:
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        return Place(self._rank, self._world_size, worker, workers)

    def __iter__(self) -> Iterator[StreamItem]:
        self._check_ranks()
        info = get_worker_info()
        step = dealt_step(self, info.dataset if info else None)
        if step:
            check_items_repeat(self._recipe, needs_one_order=True)
        reading = Reading(self._place(), is_dealt_by_accelerate=step is not None)
        reading.restart = self._restart or lightning_restart()
        items = StreamIterator.over(self._readings, reading)
        return in_whole_steps(items, *step) if step else items

    def state_dict(self) -> State:
        """Where the pass under way stands. `StatefulDataLoader` calls this in each worker."""
        reading, prepared = self._readings.current(), PreparedPass.over(self)
        is_elsewhere = get_worker_info() is None and self._readings.epochs.is_read_by_workers
        is_ahead = reading is not None and prepared is not None and not prepared.has_finished
        if (is_elsewhere or is_ahead) and not is_asked_by_torchdata():
            raise ValueError(
                "This stream is read by a loader's workers or by Accelerate, which fetch ahead, so it does not know "
                "how far the loop has come. Use torchdata's StatefulDataLoader and its own state_dict(), or between "
                "two epochs call stream.set_epoch(next_epoch) first."
            )
        return self._readings.state_of(reading, self._place())

    def load_state_dict(self, state: State) -> None:
        self._readings.load(state, self._place())

    def __repr__(self) -> str:
        packer = self._recipe.packer
        return f"<TokenizingStream{f' of packs of {packer.length:,} tokens' if packer else ''}, {self.encoder!r}>"

    def _repr_html_(self) -> str:
        pipeline = self._recipe.pipeline
        return rules_html(f"TokenizingStream, {pipeline.config.name}", pipeline)
