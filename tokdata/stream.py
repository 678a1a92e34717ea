"""The dataset for sources that are read from start to end."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Unpack

from torch.utils.data import IterableDataset, get_worker_info

from tokdata.collator import Collator, DerivedCollator, collator_of
from tokdata.compat.accelerate import PreparedPass, check_not_sharded_twice, dealt_step
from tokdata.compat.lightning import Restart, lightning_restart
from tokdata.compat.loaders import is_asked_by_torchdata
from tokdata.compat.spawning import is_pickled_for_a_worker
from tokdata.compat.trainer import check_nothing_asked_for
from tokdata.config.rules import Rules
from tokdata.encoder import Encoder, TokenizerLike, configured
from tokdata.loading.blend import Weights
from tokdata.loading.packing.cutter import Cutter
from tokdata.loading.packing.packer import Overflow, Packer
from tokdata.loading.streaming.block_stage import BlockStage
from tokdata.loading.streaming.epochs import StreamEpochs
from tokdata.loading.streaming.flow import Stage
from tokdata.loading.streaming.iterables import IterableParts, is_read_in_order
from tokdata.loading.streaming.mix_stage import MixStage
from tokdata.loading.streaming.pack_stage import PackStage
from tokdata.loading.streaming.parts import FileParts, Parts, TableParts
from tokdata.loading.streaming.ranks import check_items_repeat, in_whole_steps
from tokdata.loading.streaming.reading import Reading, Readings, StreamIterator
from tokdata.loading.streaming.recipe import Place, Recipe
from tokdata.loading.streaming.source_stage import SourceStage
from tokdata.pipeline.lazy_items import StreamItem
from tokdata.pipeline.likeness import with_classes
from tokdata.pipeline.task import Task
from tokdata.planning.order import seed_of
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
        shuffle: Whether to mix the rows, differently in each epoch. By default they are mixed only if they repeat.
        repeat: Whether to go round the source without end. Each rank and worker then reads only its own share.
        seed: Decides that order, together with the epoch.
        buffer_bytes: How many bytes of ids each worker shuffles at a time.
        rank: This process's number, from 0. Given with `world_size`, it makes the stream yield only that share.
        even: Whether all ranks take the same number of steps, for which each may have to read the whole source.
            If False, each reads only its own files.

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
        shuffle: bool | None = None,
        repeat: bool = False,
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

        parts.threads = pipeline.rules.get("threads")
        head, parts.head = parts.head, None
        self._classes, label_type = head.classes if head else selection.classes, LabelType()
        if head:
            head.sample.row_data.with_label_type(label_type)  # The first rows settle the type.
        self._left_out = head.left_out if head else set()
        pipeline = with_classes(pipeline, self._classes)
        self._restart: Restart | None = None
        """Where Lightning is resuming, as the parent of a spawned worker found it."""
        recipe = Recipe(
            pipeline, parts, label_type, bool(repeat if shuffle is None else shuffle), int(seed), int(buffer_bytes),
            bool(even), repeat=bool(repeat), may_shuffle=shuffle is None or bool(shuffle),
        )  # fmt: skip
        self._follow(SourceStage(recipe), StreamEpochs())
        self.collate: Collator = collator_of(pipeline, parts.selection)
        """The collate function to give to `DataLoader` or `Trainer`."""

    def _follow(self, stage: Stage, epochs: StreamEpochs) -> None:
        for recipe in stage.recipes():
            if self._world_size > 1 and recipe.even and not recipe.repeat:
                check_items_repeat(recipe, needs_one_order=False)
        self._stage, self._readings = stage, Readings(stage, epochs)

    def _derived(self, stage: Stage, sources: Sequence["TokenizingStream"]) -> "TokenizingStream":
        """A stream on the same ranks, whose items `stage` makes from those of `sources`."""
        derived = copy.copy(self)
        derived._follow(stage, self._readings.epochs.own_copy())
        derived.collate = DerivedCollator(stage.pipeline, [source.collate for source in sources])
        derived._left_out = set().union(*(source._left_out for source in sources))
        return derived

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
        options, stage = (length, overflow, return_flash_attn_kwargs, allow_cross_document_attention), self._stage
        packer = Packer(stage.document_pipelines(), *options)
        if isinstance(stage, SourceStage):
            return self._derived(SourceStage(replace(stage.recipe, packer=packer, is_joined=True)), [self])
        return self._derived(PackStage(stage, packer), [self])

    def blocks(
        self,
        length: int,
        separate_documents: bool = False,
        *,
        return_flash_attn_kwargs: bool | None = None,
        allow_cross_document_attention: bool = False,
    ) -> "TokenizingStream":
        """A stream of blocks, as `TokenizingDataset.blocks` makes them. Each worker's last block is padded."""
        options = length, separate_documents, return_flash_attn_kwargs, allow_cross_document_attention
        return self._derived(BlockStage(self._stage, Cutter(self._stage.document_pipelines(), *options)), [self])

    def split(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "A stream cannot be split. Keep some files for validation, and make a TokenizingDataset of those."
        )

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
        epochs.begin_prepared_pass(prepared, shuffles=any(recipe.shuffle for recipe in self._stage.recipes()))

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
        for recipe in self._stage.recipes() if step else ():
            check_items_repeat(recipe, needs_one_order=True)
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
        stage = self._stage
        return f"<TokenizingStream{stage.describe()}, {self.encoder!r}{stage.details()}>"

    def _repr_html_(self) -> str | None:
        """A mix is shown by its `repr`, which has its parts' shares."""
        if self._stage.details():
            return None
        pipeline = self._stage.recipes()[0].pipeline
        return rules_html(f"TokenizingStream{self._stage.describe()}, {pipeline.config.name}", pipeline)


def mixed_stream(parts: Sequence[TokenizingStream], weights: Weights) -> TokenizingStream:
    ranks = {(part._rank, part._world_size) for part in parts}
    if len(ranks) > 1:
        raise ValueError(f"Give every part of a mix the same rank and world_size; these have {sorted(ranks)}.")

    def endless(number: int, recipe: Recipe) -> Recipe:
        seed = seed_of(weights.seed, number, recipe.seed)
        return replace(recipe, repeat=True, shuffle=recipe.may_shuffle, seed=seed)

    stages = [part._stage.with_recipes(partial(endless, number)) for number, part in enumerate(parts)]
    return parts[0]._derived(MixStage(stages, weights), parts)
