"""Who is reading us. Loaders and trainers never say, but some of what they do would lose rows or mix documents."""

import sys
from collections.abc import Iterator
from traceback import walk_stack
from types import FrameType
from typing import Any

_ACCELERATE = "accelerate.data_loader"
_SHARDERS = ("BatchSamplerShard", "IterableDatasetShard", "DataLoaderDispatcher")


def _frames_in(module: str) -> Iterator[FrameType]:
    frames = walk_stack(sys._getframe()) if module in sys.modules else ()
    return (frame for frame, _ in frames if frame.f_globals.get("__name__") == module)


def outer_sharder(world_size: int | None, *, shuffles: bool) -> Any:
    """Accelerate's object that shards or dispatches our rows, if there is one."""
    owners = [frame.f_locals.get("self") for frame in _frames_in(_ACCELERATE)]
    sharder = next((owner for owner in owners if type(owner).__name__ in _SHARDERS), None)
    if sharder is not None and (world_size or 1) > 1:
        raise ValueError(
            "Accelerate shards this loader, and so do rank and world_size, which would lose rows. Pass rank=0, "
            "world_size=1."
        )
    is_wrapped = type(sharder).__name__.endswith("Shard")
    if (
        is_wrapped
        and shuffles
        and any(vars(owner).get("use_stateful_dataloader") for owner in owners if owner is not None)
    ):
        raise ValueError(
            "Accelerate's stateful loader does not save the epoch, so it would resume in another order and lose rows. "
            "Use a StatefulDataLoader with your own rank and world_size, and do not prepare it."
        )
    return sharder


def is_accelerates_own_count() -> bool:
    """Whether `set_epoch` is being called with Accelerate's count of passes, which starts from 0 after a resume."""
    return any(frame.f_code.co_name == "__iter__" for frame in _frames_in(_ACCELERATE))


def check_collator_of_packs() -> None:
    """Given a tokenizer and no collator, `Trainer` pads with one that adds an attention mask."""
    for frame in _frames_in("torch.utils.data._utils.fetch"):
        outer = frame.f_locals["self"].collate_fn
        inner = getattr(outer, "data_collator", outer)
        # Trainer's plainest collator only stacks, and Trainer turns the cache off.
        only_stacks = inner is not outer and getattr(inner, "__name__", "") == "default_data_collator"
        if str(getattr(inner, "__module__", "")).partition(".")[0] in ("transformers", "trl") and not only_stacks:
            raise ValueError(
                "This collator would let packed documents see each other. Pass data_collator=packed.collate."
            )
