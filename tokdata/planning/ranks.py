"""Which share of a distributed run this process is to take."""

from numbers import Integral

import torch.distributed as dist

from tokdata.pipeline.pipeline import Pipeline


def is_distributed() -> bool:
    return bool(dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1)


def check_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        if is_distributed():
            raise ValueError(
                "A process group is running, so say who shards the data: unsharded, every rank trains on the same "
                "rows, and sharded twice, rows are lost.\n"
                "  Plain DDP:             rank=dist.get_rank(), world_size=dist.get_world_size()\n"
                "  Lightning:             rank=trainer.global_rank, world_size=trainer.world_size, in the "
                "train_dataloader hook, and wrap the loader in tokdata's LightningLoader\n"
                "  Accelerate or Trainer: rank=0, world_size=1, since they shard for themselves (for a stream, give "
                "them dispatch_batches=False)"
            )
        return 0, 1
    if not isinstance(rank, Integral) or not isinstance(world_size, Integral) or not 0 <= rank < world_size:
        raise ValueError(
            f"Give rank and world_size together, with 0 <= rank < world_size; got {rank} and {world_size}."
        )
    return int(rank), int(world_size)


def tokens_decide_the_items(pipeline: Pipeline) -> bool:
    """Whether a row's tokens decide how many items it makes. Under BPE dropout, ranks would then disagree on that."""
    drops_cut_rows = pipeline.spec.may_drop_rows and pipeline.settings.on_missing == "skip"
    return pipeline.makes_windows or (drops_cut_rows and pipeline.settings.truncation is not None)
