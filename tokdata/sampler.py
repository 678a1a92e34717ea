"""The batch sampler."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

from torch.utils.data import Sampler

from tokdata.compat.accelerate import PreparedPass, check_not_sharded_twice
from tokdata.compat.lightning import lightning_restart, lost_gradients_error
from tokdata.compat.loaders import batches_fetched_ahead, is_asked_by_torchdata
from tokdata.core.digest import digest
from tokdata.loading.indexed import Indexed
from tokdata.loading.passes import check_one_reader
from tokdata.loading.sampling.epochs import Epochs, Pass
from tokdata.loading.sampling.planner import Planner, Position, widths_of
from tokdata.planning.agreement import Agreement
from tokdata.planning.batches import Options
from tokdata.planning.ranks import check_ranks
from tokdata.planning.state import State

_AT_LAST_BATCH = "at_last_batch"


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
        self._dataset, self._given_ranks = dataset, (rank, world_size)
        self._rank, world_size = check_ranks(rank, world_size)
        batch_size, max_tokens = (None if limit is None else int(limit) for limit in (batch_size, max_tokens))
        self._options = Options(
            batch_size, max_tokens, bool(by_length), bool(shuffle), int(seed), bool(drop_last), world_size
        )
        if max_tokens is not None and (widths := widths_of(dataset, holds_to_them=True)).max(initial=0) > max_tokens:
            raise ValueError(
                f"Item {widths.argmax()} is {widths.max()} tokens wide, so it cannot fit in max_tokens={max_tokens}. "
                "Raise max_tokens, or give the dataset a max_length."
            )
        self._planner, self._agreement = Planner(dataset), Agreement()
        self._epochs = Epochs(self._agreement)
        self._last_prepared: Pass | None = None
        """The last pass that a loader of Accelerate's made."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_prepared": None}

    @property
    def drop_last(self) -> bool:
        """Accelerate reads this to count a prepared loader's steps."""
        return self._options.drop_last

    @property
    def sampler(self) -> "_TrainersCount":
        """Lightning and Accelerate announce each epoch by calling `batch_sampler.sampler.set_epoch`."""
        return _TrainersCount(self)

    @property
    def epoch(self) -> int:
        """That of the pass under way, or else of the next."""
        under_way = [own for own in self._epochs.passes.open if not own.is_exhausted]
        return under_way[-1].start.epoch if under_way else self._epochs.next.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Without this, each pass is the next epoch."""
        if not self._is_accelerates_own_count(epoch):
            self._epochs.choose(self._epochs.start_of(int(epoch)))

    def _follow_trainer(self, count: int) -> None:
        if self._is_accelerates_own_count(count):
            return
        self._check_lightnings_resume(count)
        upcoming = self._epochs.next
        if upcoming.runs and upcoming.runs[-1].steps >= len(self._planner.plan_of_last_run(upcoming).bounds):
            self._epochs.choose(Position(upcoming.epoch + 1))  # The loaded epoch has nothing left.
        self._epochs.follow_trainer(int(count))

    def _is_accelerates_own_count(self, epoch: int) -> bool:
        """That count starts from 0 whatever was chosen or loaded, so the sampler keeps to its own."""
        prepared, last = PreparedPass.over(self), self._last_prepared
        if prepared is None:
            self._last_prepared = None
            return False
        prepared.check_can_resume()
        if last is None:
            return prepared.is_own_count(epoch, None, earlier_was_read=False)
        return prepared.is_own_count(epoch, last.prepared, earlier_was_read=last.is_exhausted)

    def __len__(self) -> int:
        """The batches in a whole epoch. It is the same in every epoch and after a resume, as trainers read it once."""
        self._check_ranks()
        return self._planner.steps_in_an_epoch(self._options)

    def __iter__(self) -> Iterator[list[int]]:
        return _Batches(self)

    def _check_ranks(self) -> None:
        check_ranks(*self._given_ranks)  # Again, since the process group may have started after the sampler was made.
        check_not_sharded_twice(self._options.world_size)

    def _begin_pass(self) -> Pass:
        self._check_ranks()
        options, ranks = self._options, range(self._rank, self._rank + 1)
        prepared, fetched_ahead = PreparedPass.over(self), batches_fetched_ahead()
        if prepared:
            fetched_ahead += 1  # Accelerate holds one batch back.
        if prepared and prepared.processes > 1:
            options, ranks = options._replace(world_size=prepared.processes), range(prepared.processes)
            # On several processes, the `set_epoch` of a loader from `skip_first_batches` does not reach the sampler.
            if prepared.skips_batches and not self._epochs.has_users_choice:
                self._epochs.choose(self._epochs.start_of(prepared.epoch))
        if options.world_size > 1:
            self._check_same_on_every_rank(options)

        start = self._epochs.next.continued_with(options)
        new = Pass(start, self._planner.plan_of_last_run(start), ranks, prepared, fetched_ahead)
        self._epochs.begin(new)
        self._last_prepared = new if prepared else None
        return new

    def _check_same_on_every_rank(self, options: Options) -> None:
        if isinstance(self._dataset, Indexed):
            self._dataset.check_same_on_every_rank()
        planner, whole_epoch = self._planner, Position(0).continued_with(options)
        self._agreement.check_same_rows(lambda: digest(planner.identity, options, planner.lengths_digest(whole_epoch)))

    def _check_lightnings_resume(self, epoch: int) -> None:
        """Lightning starts a loader's workers, and with them a pass, before it says which epoch it is resuming."""
        restart = lightning_restart()
        if restart is None or restart.has_lightning_loader:
            return
        begun = self._epochs.passes.open[-1] if self._epochs.passes.open else None
        start = begun.start if begun else self._epochs.next
        was_loaded = any(run.steps for run in start.runs)
        if restart.is_mid_epoch and not was_loaded:
            raise ValueError(
                "Lightning is resuming in the middle of an epoch, but this loader has no saved state, so it would "
                "repeat the epoch's first rows and lose its last. Train with torchdata's StatefulDataLoader in place "
                "of DataLoader, or resume from a checkpoint at an epoch's end."
            )
        if restart.is_mid_step and was_loaded:
            raise lost_gradients_error()
        if begun and self._options.shuffle and start.epoch != epoch and not self._epochs.has_users_choice:
            raise ValueError(
                f"Lightning is resuming at epoch {epoch}, but has started the loader's workers before saying so, and "
                f"they would repeat epoch {start.epoch}. Wrap the loader in tokdata's LightningLoader, or call "
                f"sampler.set_epoch({epoch}) before fit."
            )
        if begun and was_loaded and begun.length == 0:
            raise ValueError(
                f"Lightning is resuming at epoch {epoch}, but the loader's workers were restored at the last batch of "
                "the epoch before, so this one would be empty. Resume from a checkpoint that on_train_epoch_end saved."
            )

    def state_dict(self, batches_done: int | None = None) -> State:
        """Where the run stands. It is the same on every rank.

        Args:
            batches_done: How many batches of the current pass this rank has trained on. It is required in the middle
                of a pass if the loader has workers, or Accelerate has prepared it, since those fetch ahead.
        """
        passes = self._epochs.passes
        check_one_reader(sum(not own.is_exhausted for own in passes.open), "sampler")
        current = passes.current
        steps_given = current.steps_given if current else 0
        if batches_done is not None and not 0 <= batches_done <= steps_given:
            raise ValueError(f"batches_done={batches_done}, but this pass has given {steps_given} batches.")
        if current and batches_done is not None:
            return self._planner.state_of(current.start.after(int(batches_done)))
        if current and current.steps_taken < steps_given and not is_asked_by_torchdata():
            raise ValueError(
                "The loader has fetched batches that the loop has not trained on yet, and this state would skip them. "
                "Say how many batches of the pass are done, as in sampler.state_dict(batches_done), or use "
                "torchdata's StatefulDataLoader and its own state_dict()."
            )
        return self._state_of(current)

    def _state_of(self, own: Pass | None) -> State:
        """The state after the batches that a pass has given."""
        if own is None or own.is_exhausted:
            return self._planner.state_of(self._epochs.next)
        if own.steps_given == own.length and self._epochs.is_told_by_a_trainer:
            # Lightning stops at the last batch without asking for more, and after a resume expects the next epoch.
            return self._planner.state_of(Position(own.start.epoch + 1)) | {_AT_LAST_BATCH: True}
        return self._planner.state_of(own.start.after(own.steps_given))

    def load_state_dict(self, state: State) -> None:
        """The next pass is the rest of the saved epoch, on any number of ranks or workers and at any batch size."""
        self._epochs.choose(self._planner.position_in(state), may_discard_pass=_AT_LAST_BATCH in state)


class _Batches(Iterator[list[int]]):
    """One reader's pass. It has a state of its own, which `StatefulDataLoader` saves and no other reader can change."""

    def __init__(self, sampler: TokenBatchSampler) -> None:
        self._sampler = sampler
        self._pass: Pass | None = None

    def __next__(self) -> list[int]:
        # A loader may ask for an iterator that it never uses, so nothing changes before the first batch.
        own = self._pass = self._pass or self._sampler._begin_pass()
        step, turn = divmod(own.requests, len(own.ranks))
        own.requests += 1
        if turn == 0 and step + 1 == max(own.length, 1):
            self._sampler._epochs.finish(own)
        elif turn == 0 and step + 1 == own.steps_that_count:
            self._sampler._epochs.count(own)
        if step >= own.length:
            raise StopIteration
        return own.plan.batch(own.first_step + step, own.ranks[turn])

    def __del__(self) -> None:
        if self._pass:
            self._sampler._epochs.passes.close(self._pass)

    def state_dict(self) -> State:
        return self._sampler._state_of(self._pass)

    def load_state_dict(self, state: State) -> None:
        self._sampler.load_state_dict(state)


class _TrainersCount:
    def __init__(self, sampler: TokenBatchSampler) -> None:
        self.set_epoch = sampler._follow_trainer
