"""Cumulative lengths under `torch.nn.DataParallel`, which `Trainer` uses when one process sees several GPUs.

It cuts every tensor of a batch into a chunk for each GPU. The chunks of cumulative lengths do not describe the chunks
of rows, and no one tensor can be right both whole and cut. So they must be harmless to a model that ignores them, and
be refused to a model that reads them.
"""

import os
from collections.abc import Callable
from math import ceil
from typing import Any

import torch

from tokdata.compat.stack import frames_in

# These mask by the positions, which are cut along with their rows.
_ATTENTION_WITHOUT_LENGTHS = frozenset({"eager", "sdpa", "flex_attention"})


def gpus_that_may_share_a_batch() -> int:
    """A process that a distributed launcher has started trains on one GPU, however many it sees."""
    if os.environ.get("LOCAL_RANK", "-1") != "-1":
        return 1
    return max(torch.cuda.device_count(), torch.xpu.device_count(), 1)


def guarded(lengths: torch.Tensor, rows: int, gpus: int) -> torch.Tensor:
    """The cumulative lengths of a batch of `rows`, made safe to cut for up to `gpus` GPUs."""
    # DataParallel runs as many replicas as its least divisible tensor has chunks, and silently drops the other rows.
    # Repeating the last length adds a chunk in the end, and means only a document with no tokens.
    while any(_chunk_count(len(lengths), count) < _chunk_count(rows, count) for count in range(2, gpus + 1)):
        lengths = torch.cat([lengths, lengths[-1:]])
    return lengths.as_subclass(_GuardedLengths)


def _chunk_count(size: int, gpus: int) -> int:
    """How many chunks torch makes. Five values give four GPUs only three: two, two and one."""
    return ceil(size / ceil(size / gpus)) if size else 0


def _keeping_the_guard(method: Callable[..., torch.Tensor]) -> Any:
    def guarded_method(tensor: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
        result = method(tensor, *arguments, **options)
        if result.is_cpu:
            return result.as_subclass(_GuardedLengths)
        # Under `torch.compile`, flash kernels take no subclass. On a GPU the guard is an attribute of a plain tensor.
        vars(result)["is_complex"] = _before_a_cut
        return result

    return guarded_method


class _GuardedLengths(torch.Tensor):
    """A tensor that notices when it is about to be cut. Unlike an attribute, its class survives a loader's queue."""

    # As with a `Parameter`, what is computed from it is a plain tensor. Only its copies keep the guard.
    __torch_function__: Any = torch.nn.Parameter.__torch_function__
    to = _keeping_the_guard(torch.Tensor.to)
    cuda = _keeping_the_guard(torch.Tensor.cuda)
    xpu = _keeping_the_guard(torch.Tensor.xpu)
    pin_memory = _keeping_the_guard(torch.Tensor.pin_memory)
    clone = _keeping_the_guard(torch.Tensor.clone)
    new_empty = _keeping_the_guard(torch.Tensor.new_empty)  # `deepcopy` starts from this.

    def is_complex(self) -> bool:
        return _before_a_cut()


def _before_a_cut() -> bool:
    """Stands for `is_complex`. torch has no hook for a scatter, but asks that of each tensor just before it cuts it."""
    _check_lengths_are_ignored()
    return False


def _check_lengths_are_ignored() -> None:
    """Refuse to let a DataParallel on the call stack cut the lengths, unless its model is known not to read them."""
    frame = next(frames_in("torch.nn.parallel.data_parallel"), None)
    if frame is None:
        return
    if wrapper := frame.f_locals.get("self"):
        model, devices = wrapper.module, wrapper.device_ids
    else:  # This is the function `data_parallel`.
        model, devices = frame.f_locals["module"], frame.f_locals["device_ids"]
    if len(devices) < 2:
        return
    configs = [getattr(module, "config", None) for module in model.modules()]
    attentions = {getattr(config, "_attn_implementation", None) for config in configs} - {None}
    if not attentions or not attentions <= _ATTENTION_WITHOUT_LENGTHS:
        raise ValueError(
            "DataParallel would cut these packs' cumulative lengths apart, and flash attention would then mix their "
            "documents. Trainer uses it when one process sees several GPUs. Launch with torchrun, which gives each "
            "GPU a process, or load the model with attn_implementation='sdpa'. If a model of your own does not read "
            "the lengths, pack with return_flash_attn_kwargs=False."
        )
