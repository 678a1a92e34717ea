"""What torch's and torchdata's loaders do not tell a dataset or a sampler."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.data._utils import worker

from tokdata.compat.stack import frames_in, is_called_by

_FETCHER = "torch.utils.data._utils.fetch"
_TORCHDATA = "torchdata.stateful_dataloader.stateful_dataloader", "torchdata.stateful_dataloader.worker"


def is_read_by_a_loader() -> bool:
    return is_called_by(_FETCHER)


def is_asked_by_torchdata() -> bool:
    """`StatefulDataLoader` asks for a state at the right moment itself, and saves each iterator's state too."""
    return is_called_by(*_TORCHDATA)


def batches_fetched_ahead() -> int:
    """How many batches the loader that is reading a sampler keeps in its workers' queues."""
    for frame in frames_in("torch.utils.data.dataloader", *_TORCHDATA):
        iterator: Any = frame.f_locals.get("self")
        if hasattr(iterator, "_prefetch_factor"):
            return int(iterator._prefetch_factor * iterator._num_workers)
    return 0


def rows_before_trainer(collator: object) -> Any:
    """The items that `Trainer` is handing to this collator, from before it copied them into plain dicts."""
    frame = next(frames_in(_FETCHER), None)
    if frame is None or getattr(frame.f_locals["self"].collate_fn, "data_collator", None) is not collator:
        return ()
    return frame.f_locals.get("data", ())


def check_collator_of_packs() -> None:
    """Given a tokenizer and no collator, `Trainer` pads with one that adds an attention mask."""
    for frame in frames_in(_FETCHER):
        outer = frame.f_locals["self"].collate_fn
        inner = getattr(outer, "data_collator", outer)
        # Trainer's plainest collator only stacks, and Trainer turns the cache off.
        only_stacks = inner is not outer and getattr(inner, "__name__", "") == "default_data_collator"
        if str(getattr(inner, "__module__", "")).partition(".")[0] in ("transformers", "trl") and not only_stacks:
            raise ValueError(
                "This collator would let packed documents see each other. Pass data_collator=packed.collate."
            )


@contextmanager
def as_if_outside_a_worker() -> Iterator[None]:
    """An iterable that shards itself among workers then gives its one reader everything."""
    info, worker._worker_info = worker._worker_info, None
    try:
        yield
    finally:
        worker._worker_info = info
