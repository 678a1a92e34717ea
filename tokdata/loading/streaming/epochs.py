"""Which epoch each pass of a stream is. A loader's workers are new in each pass, so the counts are in shared memory."""

import copy

import numpy as np

from tokdata.compat.accelerate import PreparedPass
from tokdata.compat.shared_memory import MOST_WORKERS, SharedNumbers

_MOST_BROKEN_PASSES = 3
_CHOICES, _READ_BY_WORKERS = range(2)


class StreamEpochs:
    def __init__(self) -> None:
        # Each worker counts its own passes: the parent never learns that one has begun.
        self._next = SharedNumbers(MOST_WORKERS)
        self._facts = SharedNumbers(2)
        self._users_choice: int | None = None
        """An epoch that was chosen or loaded since a loader of Accelerate's last began a pass."""
        self._prepared: PreparedPass | None = None
        self._prepared_epoch = self._broken_passes = self._skipped_epochs = 0

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_prepared": None}

    def own_copy(self) -> "StreamEpochs":
        """One that starts from the same epoch, and from then on counts by itself."""
        return copy.deepcopy(self)

    @property
    def choices(self) -> int:
        """How often an epoch has been chosen or loaded."""
        return self._facts.values[_CHOICES]

    @property
    def is_read_by_workers(self) -> bool:
        """Whether a loader's workers have begun a pass since this process began one or chose an epoch."""
        return bool(self._facts.values[_READ_BY_WORKERS])

    def next_of(self, worker: int) -> int:
        return self._next.values[worker % MOST_WORKERS]

    def set_next(self, worker: int, epoch: int) -> None:
        self._next.values[worker % MOST_WORKERS] = epoch

    def note_choice(self) -> None:
        self._facts.values[_CHOICES] += 1

    def note_reader(self, *, is_worker: bool) -> None:
        self._facts.values[_READ_BY_WORKERS] = is_worker

    def choose(self, epoch: int) -> None:
        """The user's `set_epoch`."""
        self._set_all(epoch)
        self._users_choice, self._broken_passes = epoch, 0

    def load(self, epoch: int) -> None:
        """`load_state_dict`, outside a worker."""
        self.choose(epoch)
        if self._prepared and self._prepared.processes == 1:
            # Accelerate's stateful loader loads as its pass begins. That pass is this epoch, and the next is not.
            self._users_choice = None

    def _set_all(self, epoch: int) -> None:
        np.asarray(self._next.values)[:] = epoch
        self.note_choice()
        self.note_reader(is_worker=False)

    def is_accelerates_own_count(self, prepared: PreparedPass | None, epoch: int) -> bool:
        if prepared is None:
            self._prepared = None
            return False
        return prepared.is_own_count(epoch, self._prepared, earlier_was_read=True)

    def begin_prepared_pass(self, prepared: PreparedPass, *, shuffles: bool) -> None:
        """Accelerate's count starts from 0 whatever was chosen or loaded, so the stream keeps to its own."""
        if prepared.epoch == 0:
            self._skipped_epochs = 0
        if self._users_choice == prepared.epoch:  # It came through the loader, as `Trainer`'s choices do.
            self._prepared_epoch = prepared.epoch + self._skipped_epochs
        elif self._users_choice is not None:
            self._prepared_epoch = self._users_choice
        elif prepared.processes == 1:
            self._prepared_epoch = self.next_of(0)
        elif self._prepared:
            self._follow(self._prepared, shuffles)
        if self._users_choice is not None or prepared.processes > 1:
            self._set_all(self._prepared_epoch)
        self._prepared, self._users_choice = prepared, None
        prepared.skip_through_epochs(self._skip_epoch)

    def _follow(self, last: PreparedPass, shuffles: bool) -> None:
        """Accelerate deals out one order among the processes, so a look on one of them must not change its epoch."""
        if last.has_finished:
            self._prepared_epoch, self._broken_passes = self._prepared_epoch + 1, 0
            return
        self._broken_passes += 1
        if shuffles and self._broken_passes >= _MOST_BROKEN_PASSES:
            raise ValueError(
                "Passes over this stream keep stopping early. On several processes such a pass is taken for a look at "
                "the data, so each would give the same rows again. Call loader.set_epoch(epoch) on every process "
                "before each pass."
            )

    def _skip_epoch(self) -> None:
        """`Trainer` has skipped a whole pass, which its own count of epochs leaves out."""
        self._skipped_epochs += 1
        self._prepared_epoch += 1
        self._set_all(self._prepared_epoch)
