"""Where Lightning stands when it resumes from a checkpoint, which it does not tell a loader."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from tokdata.compat.stack import frames_in, is_called_by

_PACKAGES = "lightning.pytorch", "pytorch_lightning"


def epoch_is_over(trainer: Any) -> bool:
    """Whether Lightning has trained on all the batches that it wants from the epoch that it last began."""
    batches, limit = trainer.fit_loop.epoch_loop.batch_progress, trainer.limit_train_batches
    return bool(batches.is_last_batch or (isinstance(limit, int) and batches.current.ready >= limit))


def epoch_to_train(trainer: Any) -> int:
    """`trainer.current_epoch` is one too low while Lightning is resuming from an epoch's end."""
    epochs = trainer.fit_loop.epoch_progress.current
    return int(epochs.started if epoch_is_over(trainer) else epochs.processed)


def correct_restored_progress(trainer: Any) -> None:
    """Make the progress from a checkpoint say truly whether its epoch was over. Lightning has it wrong in two cases."""
    loop = trainer.fit_loop
    if not (loop._combined_loader_states_to_load and loop._loaded_from_state_dict):
        return
    epochs, batches = loop.epoch_progress, loop.epoch_loop.batch_progress
    if epoch_is_over(trainer):
        batches.is_last_batch = True  # It misses this where `limit_train_batches` ends a loader that has no length.
    elif batches.current.ready > 0 and epochs.current.processed == epochs.current.started:
        # It counts an epoch as done when `max_steps` or a callback has stopped it, and would skip the rest.
        for count in (epochs.current, epochs.total):
            count.processed = count.completed = count.started - 1
        loop.restarting = True


def is_mid_step(trainer: Any) -> bool:
    """Whether Lightning has accumulated the gradients of some batches, and not yet stepped the optimizer on them."""
    batches_done = trainer.fit_loop.epoch_loop.batch_progress.current.ready
    return not epoch_is_over(trainer) and bool(batches_done % trainer.accumulate_grad_batches)


def lost_gradients_error() -> ValueError:
    return ValueError(
        "This checkpoint was saved between the batches of one optimizer step. Lightning saves no gradients, so those "
        "batches would never be trained on. Resume from a checkpoint at an epoch's end or from every_n_train_steps, "
        "and make val_check_interval a multiple of accumulate_grad_batches."
    )


class ReleasedAfterFit(ABC):
    """At the end of `fit`, Lightning stops a loader's workers by setting its `_iterator` to None."""

    @abstractmethod
    def _release(self) -> None: ...

    @property
    def _iterator(self) -> None:
        return None

    @_iterator.setter
    def _iterator(self, _: None) -> None:
        self._release()


def stop_workers(loader: Any) -> None:
    """Stop a loader's persistent workers now. Left to the garbage collector, they can stall a later run."""
    loader._iterator = None


class Restart(NamedTuple):
    epoch: int
    """The epoch that Lightning is about to train."""
    is_mid_epoch: bool
    has_lightning_loader: bool
    is_mid_step: bool = False


def lightning_restart() -> Restart | None:
    """Where Lightning's training stands, if it is reading its training loader for the first time since a resume.

    This goes by the call stack, so it serves only to raise errors.
    """
    frame = next(frames_in(*(f"{package}.loops.fit_loop" for package in _PACKAGES)), None)
    if frame is None or is_called_by(*(f"{package}.loops.evaluation_loop" for package in _PACKAGES)):
        return None
    loop = frame.f_locals["self"]
    if not (loop.restarting or getattr(loop, "is_resuming", False)):
        return None
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    has_lightning_loader = is_called_by("tokdata.lightning_loader")
    if batches.is_last_batch:  # Lightning may not have counted that epoch as processed yet.
        return Restart(epochs.started, False, has_lightning_loader)
    return Restart(epochs.processed, batches.current.ready > 0, has_lightning_loader, is_mid_step(loop.trainer))
