"""The batch sampler."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Sampler, Subset

from tokdata.batching.order import numbered
from tokdata.batching.plan import Options, Plan, plan
from tokdata.batching.ranks import check_ranks
from tokdata.batching.state import State, check_state, new_state
from tokdata.callers import is_accelerates_own_count, outer_sharder
from tokdata.fingerprint import digest
from tokdata.indexed import Indexed
from tokdata.ragged import Array

_PREVIEW_STEPS = 32
Done = tuple[tuple[Options, int], ...]
"""What earlier runs took of an epoch: each one's options, and its steps."""


@dataclass
class _Pass:
    epoch: int
    earlier: Done
    options: Options
    plan: Plan
    first_step: int
    steps: int = 0
    is_open: bool = True
    is_exhausted: bool = False


class TokenBatchSampler(Sampler[list[int]]):
    """Which rows go in which batch, on which rank. Give it to a loader as `batch_sampler=`.

    Args:
        batch_size: The most rows in a batch.
        max_tokens: The most that a batch's rows times its padded width may be. Give this, `batch_size` or both.
        by_length: Put rows of like length together. Batches and their order still change each epoch.
        drop_last: Leave out what does not fill a last step on every rank.
        rank: This process's number, from 0. Given with `world_size`, it makes the sampler yield only that share.

    >>> from tokdata import TokenizingDataset
    >>> dataset = TokenizingDataset(["a", "a b a b", "b", "a b"], "wordlevel")
    >>> list(TokenBatchSampler(dataset, max_tokens=4, by_length=True, shuffle=False))
    [[1], [3, 0], [2]]
    """

    # No attribute may be named `batch_size`: Accelerate would then drop a step at each short batch.

    def __init__(
        self,
        dataset: Any,
        *,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        by_length: bool = False,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        limits = [limit for limit in (batch_size, max_tokens) if limit is not None]
        if not limits or not all(isinstance(limit, Integral) and limit > 0 for limit in limits):
            raise ValueError(
                f"Give batch_size or max_tokens, as an integer above 0; got {batch_size} and {max_tokens}."
            )
        if not hasattr(dataset, "__len__"):
            raise TypeError("A sampler needs rows by number. Give a stream to the loader with batch_size=.")
        self._dataset, self._ranks = dataset, (rank, world_size)
        self._rank, world_size = check_ranks(rank, world_size)
        batch_size, max_tokens = (None if limit is None else int(limit) for limit in (batch_size, max_tokens))
        self._options = Options(
            batch_size, max_tokens, bool(by_length), bool(shuffle), int(seed), bool(drop_last), world_size
        )
        self._epoch, self._done, self._was_restored = 0, Done(), False
        self._pass: _Pass | None = None
        self._planned: tuple[tuple[Any, ...], _Pass] | None = None
        if max_tokens is not None and (widths := _widths(dataset)).max(initial=0) > max_tokens:
            raise ValueError(
                f"Item {widths.argmax()} is {widths.max()} tokens wide, so it cannot fit in max_tokens={max_tokens}. "
                "Raise max_tokens, or give the dataset a max_length."
            )

    @property
    def epoch(self) -> int:
        """That of the pass under way, or else of the next."""
        return self._pass.epoch if self._pass and self._pass.is_open else self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Without this, each pass is the next epoch."""
        if self._was_restored and is_accelerates_own_count():
            return
        if epoch != self._epoch:
            self._epoch, self._done = int(epoch), ()
        self._pass = None

    def __len__(self) -> int:
        own = self._pass if self._pass and self._pass.is_open else self._next_pass()
        return (len(own.plan.bounds) - own.first_step) * len(self._own_ranks(own))

    def __iter__(self) -> Iterator[list[int]]:
        self._pass = None
        return self._batches()

    def _batches(self) -> Iterator[list[int]]:
        """A loader may ask for an iterator that it never uses, so nothing changes before the first batch."""
        self._pass = own = _Pass(**vars(self._next_pass()))
        ranks, total = self._own_ranks(own), len(own.plan.bounds) - own.first_step
        # A look at some batches on one rank must not put it an epoch ahead of the others.
        counts_from = min(total, _PREVIEW_STEPS if own.options.world_size > 1 else 1)
        try:
            for step in range(total + 1):
                if step == max(counts_from - 1, 0) and self._pass is own:
                    self._epoch, self._done = own.epoch + 1, ()
                own.steps = min(step + 1, total)
                yield from (own.plan.batch(own.first_step + step, rank) for rank in ranks if step < total)
            own.is_exhausted = True
        finally:
            own.is_open = False

    def _own_ranks(self, own: _Pass) -> range:
        """Under Accelerate, every rank's batches go out in turn, and it deals them back as they were planned."""
        return range(own.options.world_size) if self._ranks[1] == 1 else range(self._rank, self._rank + 1)

    def _next_pass(self) -> _Pass:
        check_ranks(*self._ranks)
        if count := getattr(outer_sharder(self._ranks[1], shuffles=self._options.shuffle), "num_processes", None):
            self._ranks, self._options = (0, 1), self._options._replace(world_size=count)
        key = self._epoch, self._done, self._options
        if self._planned is None or self._planned[0] != key:
            self._planned = None
            self._planned = key, self._plan_pass(*key)
        return self._planned[1]

    def _plan_pass(self, epoch: int, done: Done, options: Options) -> _Pass:
        def planned(items: Array, options: Options) -> Plan:
            return plan(items, _widths(self._dataset) if options.needs_widths else None, options, epoch)

        # With the options unchanged, the last run's plan goes on. Otherwise what it left is planned afresh.
        earlier, first_step = (done[:-1], done[-1][1]) if done and done[-1][0] == options else (done, 0)
        items = numbered(len(self._dataset))
        for own_options, steps in earlier:
            items = planned(items, own_options).items_from(steps)
        result = planned(items, options)
        if not isinstance(self._dataset, Indexed) and not np.diff(result.bounds).all():
            raise ValueError(
                "There are too few rows to give every rank its last batch, and only a tokdata dataset itself can "
                "mark fillers. Pass drop_last=True, or make the subset with dataset.split."
            )
        return _Pass(epoch, earlier, options, result, first_step)

    def state_dict(self, batches_done: int | None = None) -> State:
        """Where the run stands. It is the same on every rank.

        Args:
            batches_done: How many batches of the current pass this rank has trained on. Give it whenever the loader
                has workers, or Accelerate has prepared it, since those fetch ahead.
        """
        own, epoch, done = self._pass, self._epoch, self._done
        if batches_done is not None and not 0 <= batches_done <= (own.steps if own else 0):
            raise ValueError(f"batches_done={batches_done}, but this pass has given {own.steps if own else 0} batches.")
        if own and (batches_done is not None or not own.is_exhausted):
            steps = own.first_step + (own.steps if batches_done is None else int(batches_done))
            epoch, done = own.epoch, (*own.earlier, (own.options, steps))
        runs = [options._asdict() | {"steps": steps} for options, steps in done]
        return new_state("sampler", _identity(self._dataset), epoch=epoch, done=runs, lengths=self._lengths(done))

    def load_state_dict(self, state: State) -> None:
        """The next pass is the rest of the saved epoch, on any number of ranks or workers and at any batch size."""
        check_state(state, "sampler", _identity(self._dataset))
        done = tuple((Options(*map(run.get, Options._fields)), run["steps"]) for run in state["done"])
        if state["lengths"] != self._lengths(done):
            raise ValueError("The state was saved with other data: some row's length has changed.")
        self._epoch, self._done, self._pass, self._was_restored = state["epoch"], done, None, True

    def _lengths(self, done: Done) -> str | None:
        return self._digest_of_widths if any(options.needs_widths for options, _ in done) else None

    @cached_property
    def _digest_of_widths(self) -> str:
        return digest(_widths(self._dataset).astype(np.int32, copy=False))


def _widths(dataset: Any) -> Array:
    if isinstance(dataset, Subset):
        return _widths(dataset.dataset)[np.asarray(dataset.indices, np.int64)]
    if isinstance(dataset, ConcatDataset):
        return np.concatenate(list(map(_widths, dataset.datasets)))
    if not isinstance(dataset, Indexed):
        raise TypeError(f"by_length and max_tokens need a tokdata dataset; wrap the {type(dataset).__name__} in one.")
    return dataset.widths


def _identity(dataset: Any) -> dict[str, str]:
    if isinstance(dataset, Indexed):
        return dataset.identity
    parts = [dataset.dataset] if isinstance(dataset, Subset) else getattr(dataset, "datasets", [])
    identities = list(map(_identity, parts))
    merged = {name: digest(*(part.get(name) for part in identities)) for name in ("tokenizer", "data", "rules")}
    return merged | {
        "data": digest(merged["data"], len(dataset), np.asarray(getattr(dataset, "indices", ()), np.int64))
    }
