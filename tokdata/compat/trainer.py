"""What `transformers.Trainer` does not pass on. It is read from the call stack, so it serves only to raise errors."""

import inspect
from collections.abc import Collection
from typing import Any, Literal

from tokdata.compat.spawning import is_pickled_for_a_worker
from tokdata.compat.stack import frames_in, is_called_by

OwnLoss = Literal["training", "evaluation"] | None
_own_loss_of_parent: OwnLoss = None
"""In a spawned worker, what `use_of_own_loss` gave in the process that started it."""


def calling_trainer() -> Any:
    """The `Trainer` whose loader is asking for a batch, or None."""
    frame = next(frames_in("transformers.trainer"), None)
    return None if frame is None else frame.f_locals.get("self")


def takes_labels_away(trainer: Any) -> bool:
    """Whether a `Trainer` computes the loss itself, and so calls the model without the labels."""
    return trainer.label_smoother is not None or getattr(trainer, "compute_loss_func", None) is not None


def uses_models_own_loss(trainer: Any) -> bool:
    """Whether there is a `Trainer`, and nothing that the user wrote stands between a batch and the model's loss."""
    if trainer is None or getattr(trainer, "compute_loss_func", None) is not None:
        return False
    steps = (trainer.compute_loss, trainer.training_step)
    owners = [*(getattr(step, "__module__", "") for step in steps), type(trainer.model).__module__]
    return all(str(owner).startswith(("transformers.", "peft.")) for owner in owners)


def use_of_own_loss() -> OwnLoss:
    """What a `Trainer` that uses the model's own loss wants this batch for. None if there is no such `Trainer`."""
    trainer = calling_trainer()
    if trainer is None:
        return _own_loss_of_parent
    if not uses_models_own_loss(trainer):
        return None
    evaluates = any(frame.f_code.co_name in ("evaluate", "predict") for frame in frames_in("transformers.trainer"))
    # A callback that reads batches does so for a loop of its own.
    learns = trainer.is_in_train and not evaluates and not is_called_by("transformers.trainer_callback")
    return "training" if learns else "evaluation"


class OwnLossCarrier:
    """Takes `use_of_own_loss` to a spawned worker, which unlike a forked one does not have its parent's stack."""

    def __reduce__(self) -> tuple[Any, ...]:
        return (_arrive_in_worker, (use_of_own_loss(),)) if is_pickled_for_a_worker() else (OwnLossCarrier, ())


def _arrive_in_worker(use: OwnLoss) -> OwnLossCarrier:
    global _own_loss_of_parent
    _own_loss_of_parent = use
    return OwnLossCarrier()


def check_nothing_asked_for(left_out: Collection[object]) -> None:
    """Refuse to leave out a column that the model's `forward` names. It would arrive as None, with no word said."""
    model = getattr(calling_trainer(), "model", None) if left_out else None
    if model is None:
        return
    if hasattr(model, "get_base_model"):  # A PEFT model takes any argument, and passes it on.
        model = model.get_base_model()
    for name in inspect.signature(model.forward).parameters:
        if name in left_out:
            raise ValueError(
                f"The model's forward asks for {name!r}, and the rows have such a column, but it would not reach the "
                f"model. Pass inputs=[{name!r}] to the dataset, stream or collator, or remove the column."
            )


def check_nothing_removed(wanted: Collection[str], found: Collection[object]) -> None:
    """Refuse rows from which `Trainer` has removed a column that tokdata would have used."""
    trainer = calling_trainer()
    for name in getattr(getattr(trainer, "train_dataset", None), "column_names", None) or ():
        if name in wanted and name not in found and trainer.args.remove_unused_columns:
            raise ValueError(
                f"Trainer has removed the column {name!r}, which says which tokens to score. Pass "
                "remove_unused_columns=False, or give Trainer a TokenizingDataset of these rows."
            )


def check_not_trainers_copy() -> None:
    """For a batch with no extras. `Trainer` makes one as it moves the tensors, so it may have been a filler."""
    if is_called_by("transformers.trainer"):
        raise ValueError(
            "Trainer has copied this batch without its extras, so it no longer says whether it is a filler. Read "
            "is_filler in training_step or prediction_step, which come before the copy."
        )
