"""A loader that Lightning can checkpoint and resume exactly."""

from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

from tokdata.compat.lightning import epochs_trained
from tokdata.pipeline.batch import Batch
from tokdata.planning.ranks import is_distributed
from tokdata.sampler import TokenBatchSampler
from tokdata.stream import TokenizingStream

_STATES = "states_by_rank"


class LightningLoader:
    """Wraps a `StatefulDataLoader` that has a `TokenBatchSampler` or a stream. Return it from `train_dataloader`.

    It makes up for three habits of Lightning's. At a resume, Lightning starts the loader before it says the epoch. It
    fetches one batch ahead of training from a loader that has no length. And it saves the state of rank 0 alone.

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
        self._lagging_state: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Batch]:
        """Nothing happens before the first batch is asked for, since Lightning makes an iterator just to test it."""
        # A saved state, if there is one, is loaded as the loader starts, and takes the place of this epoch.
        epoch = epochs_trained(self._trainer)
        if not self._is_stream:
            self.loader.batch_sampler.sampler.set_epoch(epoch)
            yield from self.loader
            return
        if epoch > 0 and not self._has_begun:
            self.loader.dataset.set_epoch(epoch)
        self._has_begun = True
        batches = iter(self.loader)
        self._lagging_state = self.loader.state_dict()
        for batch in batches:
            yield batch
            # Lightning asks for the next batch just before it trains on this one.
            self._lagging_state = self.loader.state_dict()
        self._lagging_state = self.loader.state_dict()

    def state_dict(self) -> dict[str, Any]:
        """Every rank must call this together, as Lightning does."""
        own = self._lagging_state if self._is_stream else self.loader.state_dict()
        states = [own]
        if is_distributed():
            states = [own] * dist.get_world_size()
            dist.all_gather_object(states, own)
        return {_STATES: states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if _STATES not in state:
            raise ValueError("This checkpoint was not saved with a LightningLoader. Resume it with the bare loader.")
        rank, world_size = (dist.get_rank(), dist.get_world_size()) if is_distributed() else (0, 1)
        states = state[_STATES]
        if len(states) != world_size:
            raise ValueError(
                f"The checkpoint was saved on {len(states)} processes, and this job has {world_size}. In the middle of "
                "an epoch, Lightning resumes only on the same number. Resume from a checkpoint at an epoch's end."
            )
        self._lagging_state = states[rank]
        self.loader.load_state_dict(self._lagging_state)
