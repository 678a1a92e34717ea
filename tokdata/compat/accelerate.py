"""The loaders that `accelerator.prepare` returns, which `Trainer` uses too.

Such a loader announces itself in Accelerate's `GradientState` as it begins a pass, and then calls `set_epoch` with its
own count of passes. That is how a sampler or a stream learns who shards it, and which calls are not the user's.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from tokdata.compat.stack import frames_in

_SHARDERS = ("BatchSamplerShard", "IterableDatasetShard", "DataLoaderDispatcher")


def _kind(value: object) -> str:
    return type(value).__name__


def _loaders_in_use() -> list[Any]:
    """A loader is listed once for each pass that it has begun since it last finished one."""
    state = sys.modules.get("accelerate.state")
    listed = state.GradientState().dataloader_references if state else []
    return [loader for loader in listed if loader is not None]


def _layers(outermost: Any, attribute: str) -> list[Any]:
    """An object, and those that Accelerate has wrapped in it."""
    layers = [outermost]
    while type(layers[-1]).__module__ == "accelerate.data_loader":
        layers.append(getattr(layers[-1], attribute))
    return layers


class PreparedPass:
    """A prepared loader's pass over a sampler or a stream, as it stood when this was made."""

    def __init__(self, loader: Any, layers: list[Any]) -> None:
        self._loader, self._layers = loader, layers
        self._times_begun = _loaders_in_use().count(loader)
        self.epoch: int = loader.iteration
        """By the loader's count, which grows only when a pass is read to its end."""
        self.processes: int = max(getattr(layer, "num_processes", 1) for layer in layers)
        """How many processes the loader deals our rows to."""

    @classmethod
    def over(cls, source: object) -> "PreparedPass | None":
        """The pass that some prepared loader is making over this sampler or stream, if any is."""
        for loader in reversed(_loaders_in_use()):
            for layers in (_layers(loader.batch_sampler, "batch_sampler"), _layers(loader.dataset, "dataset")):
                if layers[-1] is source and hasattr(loader, "iteration"):
                    return cls(loader, layers)
        return None

    @property
    def has_finished(self) -> bool:
        return bool(self._loader.end_of_dataloader or self._loader.iteration > self.epoch)

    @property
    def skips_batches(self) -> bool:
        """Whether the loader comes from `skip_first_batches`."""
        return bool(self._loader.skip_batches) or "SkipBatchSampler" in map(_kind, self._layers)

    def is_own_count(self, epoch: int, earlier: "PreparedPass | None", *, earlier_was_read: bool) -> bool:
        """Whether a call of `set_epoch(epoch)` is the one that the loader makes by itself as it begins a pass.

        A loader stays listed after a loop over it is broken off, so the user's own call can also find it in use.
        """
        if epoch != self.epoch:
            return False
        if earlier is None or earlier._loader is not self._loader:
            return True
        return self._times_begun > earlier._times_begun or (earlier_was_read and self.epoch == earlier.epoch + 1)

    def check_can_resume(self) -> None:
        if self.processes > 1 and self._loader.use_stateful_dataloader:
            raise ValueError(
                "On several processes, Accelerate's stateful loader does not save the epoch or the state of a tokdata "
                "sampler or stream, so it would lose rows at a resume. Leave out use_stateful_dataloader and resume "
                "with skip_first_batches, or use a StatefulDataLoader with your own rank and world_size, unprepared."
            )

    def keep_batches_whole(self) -> None:
        """Accelerate "dispatches" a stream's batches by default: it joins and slices them, which drops their extras.

        With one process there is nothing to join or slice, so the loader is told to pass each batch on as it is.
        """
        loader = self._loader
        if _kind(loader) != "DataLoaderDispatcher":
            return
        if loader.state.num_processes > 1:
            raise ValueError(
                "Accelerate is dispatching this stream's batches, which repeats rows unmarked, drops batch.extras and "
                "cuts packs' lengths apart. Pass it dispatch_batches=False; for Trainer, "
                "accelerator_config={'dispatch_batches': False}."
            )
        loader.split_batches = True  # It then fetches one batch a step, and joins none.
        if loader.slice_fn is sys.modules["accelerate.utils"].slice_tensors:
            loader.slice_fn = _whole_batch

    def skip_through_epochs(self, begin_next_epoch: Callable[[], None]) -> None:
        """Let the loader skip more batches than one pass holds.

        `Trainer` resumes a stream by skipping all the batches that it has trained on, as if they were one pass.
        """
        loader = self._loader
        if loader.skip_batches and not isinstance(loader.base_dataloader, _SkippedEpochs):
            loader.base_dataloader = _SkippedEpochs(loader.base_dataloader, loader.skip_batches, begin_next_epoch)


def _whole_batch(batch: Any, *_: Any, **__: Any) -> Any:
    return batch


class _SkippedEpochs:
    """Stands in for a loader, and gives its passes one after another until `skipped` batches have gone by."""

    def __init__(self, loader: Any, skipped: int, begin_next_epoch: Callable[[], None]) -> None:
        self._loader, self._skipped, self._begin_next_epoch = loader, skipped, begin_next_epoch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        left_to_skip = self._skipped
        while True:
            count = 0
            for batch in self._loader:
                count += 1
                yield batch
            if 0 < count <= left_to_skip:
                _check_whole_steps(count)
            if count == 0 or count >= left_to_skip:
                return
            left_to_skip -= count
            self._begin_next_epoch()


def _check_whole_steps(batches_in_pass: int) -> None:
    """`Trainer` ends a pass with a short step, but at a resume it counts every step as a full one."""
    for frame in frames_in("transformers.trainer"):
        accumulated = frame.f_locals["self"].args.gradient_accumulation_steps
        if batches_in_pass % accumulated:
            raise ValueError(
                f"Trainer cannot resume this stream past its first pass: the pass has {batches_in_pass} batches, which "
                f"gradient_accumulation_steps={accumulated} does not divide, so Trainer has lost count of the batches. "
                "Pass ignore_data_skip=True and give the stream another seed, which begins a new pass. A "
                "TokenizingDataset always resumes exactly."
            )


def dealt_step(stream: object, outermost: Any) -> tuple[int, int] | None:
    """The processes, and the rows for each in a step, if Accelerate is dealing out a stream's rows.

    `outermost` is the dataset that a loader's worker was given, or None outside a worker.
    """
    if outermost is None and (prepared := PreparedPass.over(stream)):
        outermost = prepared._layers[0]
    if _kind(outermost) != "IterableDatasetShard" or outermost.dataset is not stream:
        return None
    processes, rows = outermost.num_processes, outermost.batch_size
    return processes, rows // processes if outermost.split_batches else rows


def check_not_sharded_twice(world_size: int) -> None:
    """This goes by the call stack, so that it also sees Accelerate through a dataset of the user's that wraps ours."""
    if world_size == 1:
        return
    if any(_kind(frame.f_locals.get("self")) in _SHARDERS for frame in frames_in("accelerate.data_loader")):
        raise ValueError(
            "Accelerate shards this loader, and so do rank and world_size, which would lose rows. Pass rank=0, "
            "world_size=1."
        )
