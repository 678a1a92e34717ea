"""A loader that Lightning can checkpoint and resume exactly."""

from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from tokdata.compat.lightning import (
    ReleasedAfterFit,
    correct_restored_progress,
    epoch_is_over,
    epoch_to_train,
    is_mid_step,
    lost_gradients_error,
    stop_workers,
)
from tokdata.pipeline.batch import Batch
from tokdata.planning.ranks import is_distributed
from tokdata.sampler import TokenBatchSampler
from tokdata.stream import TokenizingStream

_STATES = "states_by_rank"


class LightningLoader(ReleasedAfterFit):
    """Wraps a `StatefulDataLoader` that has a `TokenBatchSampler` or a stream. Return it from `train_dataloader`.

    It makes up for four habits of Lightning's. At a resume, Lightning starts the loader before it says the epoch. It
    skips the rest of an epoch that `max_steps` cut short. It fetches one batch ahead of training from a loader that
    has no length. And it saves the state of rank 0 alone.

    Args:
        loader: torchdata's `StatefulDataLoader`.
        trainer: Lightning's `Trainer`, which is `self.trainer` in the hook.
    """

    def __init__(self, loader: Any, trainer: Any) -> None:
        if not hasattr(loader, "state_dict"):
            raise TypeError(f"LightningLoader takes torchdata's StatefulDataLoader; got {type(loader).__name__}.")
        self._is_stream = isinstance(loader.dataset, TokenizingStream)
        if not self._is_stream and not isinstance(loader.batch_sampler, TokenBatchSampler):
            raise TypeError("LightningLoader takes a loader over a TokenizingStream, or one with a TokenBatchSampler.")
        self.loader, self._trainer = loader, trainer
        self._has_begun = False
        self._noted_state: dict[str, Any] = {}
        """Saved in place of the loader's own state, which for a stream is a batch ahead, and is gone after `fit`."""

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Batch]:
        correct_restored_progress(self._trainer)
        return self._batches()

    def _batches(self) -> Iterator[Batch]:
        """Nothing happens before the first batch is asked for, since Lightning makes an iterator just to test it."""
        # A saved state, if there is one, is loaded as the loader starts, and takes the place of this epoch.
        epoch = epoch_to_train(self._trainer)
        has_begun, self._has_begun = self._has_begun, True
        if not self._is_stream:
            self._noted_state = {}
            self.loader.batch_sampler.sampler.set_epoch(epoch)
            yield from self.loader
            return
        if epoch > 0 and not has_begun:
            self.loader.dataset.set_epoch(epoch)
        batches = iter(self.loader)
        self._noted_state = self.loader.state_dict()
        for batch in batches:
            yield batch
            # Lightning asks for the next batch just before it trains on this one.
            self._noted_state = self.loader.state_dict()
        self._noted_state = self.loader.state_dict()

    def _release(self) -> None:
        if self._has_begun:
            self._noted_state = self._noted_state or self.loader.state_dict()
            stop_workers(self.loader)

    def state_dict(self) -> dict[str, Any]:
        """Every rank must call this together, as Lightning does."""
        own = self._noted_state or self.loader.state_dict()
        states = [own]
        if is_distributed():
            states = [own] * dist.get_world_size()
            dist.all_gather_object(states, own)
        return {_STATES: states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if _STATES not in state:
            raise ValueError("This checkpoint was not saved with a LightningLoader. Resume it with the bare loader.")
        if is_mid_step(self._trainer):
            raise lost_gradients_error()
        rank, world_size = (dist.get_rank(), dist.get_world_size()) if is_distributed() else (0, 1)
        states = state[_STATES]
        is_cut_short = isinstance(self._trainer.limit_train_batches, int) or self._trainer.limit_train_batches < 1
        if epoch_is_over(self._trainer) and (is_cut_short or len(states) != world_size):
            self._has_begun = False  # The next epoch is due, and it needs no saved place.
            return
        if len(states) != world_size:
            raise ValueError(
                f"The checkpoint was saved on {len(states)} processes, and this job has {world_size}. In the middle of "
                "an epoch, Lightning resumes only on the same number. Resume from a checkpoint at an epoch's end."
            )
        self._noted_state = states[rank]
        self.loader.load_state_dict(self._noted_state)
