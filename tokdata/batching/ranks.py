"""Which share of a distributed run this process is to take."""

import sys
from numbers import Integral
from traceback import walk_stack
from typing import Any

import torch.distributed as dist

_SHARDERS = ("BatchSamplerShard", "IterableDatasetShard", "DataLoaderDispatcher")


def is_distributed() -> bool:
    return bool(dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1)


def outer_sharder(world_size: int | None) -> Any:
    """The object of Accelerate's that is reading us, if one is. It never says so, but it is on the stack."""
    if "accelerate.data_loader" not in sys.modules:
        return None
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    owners = (
        frame.f_locals.get("self") for frame in frames if frame.f_globals.get("__name__") == "accelerate.data_loader"
    )
    sharder = next((owner for owner in owners if type(owner).__name__ in _SHARDERS), None)
    if sharder is not None and (world_size or 1) > 1:
        raise ValueError(
            "Accelerate shards this loader, and so do rank and world_size, which would lose rows. Pass rank=0, "
            "world_size=1."
        )
    return sharder


def check_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        if is_distributed():
            raise ValueError(
                "A process group is running, so say who shards the data: unsharded, every rank trains on the same "
                "rows, and sharded twice, rows are lost.\n"
                "  Plain DDP:             rank=dist.get_rank(), world_size=dist.get_world_size()\n"
                "  Accelerate or Trainer: rank=0, world_size=1, since they shard for themselves (for a stream, give "
                "them dispatch_batches=False)"
            )
        return 0, 1
    if not isinstance(rank, Integral) or not isinstance(world_size, Integral) or not 0 <= rank < world_size:
        raise ValueError(
            f"Give rank and world_size together, with 0 <= rank < world_size; got {rank} and {world_size}."
        )
    return int(rank), int(world_size)
