"""Where Lightning stands when it resumes from a checkpoint, which it does not tell a loader."""

from typing import Any, NamedTuple

from tokdata.compat.stack import frames_in, is_called_by

_PACKAGES = "lightning.pytorch", "pytorch_lightning"


def epochs_trained(trainer: Any) -> int:
    """`trainer.current_epoch` is one too low while Lightning is resuming from an epoch's end."""
    return int(trainer.fit_loop.epoch_progress.current.processed)


class Restart(NamedTuple):
    epoch: int
    """The epoch that Lightning is about to train."""
    is_mid_epoch: bool
    has_lightning_loader: bool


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
    return Restart(epochs.processed, batches.current.ready > 0, has_lightning_loader)
