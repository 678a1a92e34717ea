"""torch, for the modules that `tokdata encode` uses. It makes no tensor, and importing torch takes seconds."""

import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch


def tensor_of(array: NDArray[Any]) -> "torch.Tensor":
    """A tensor that shares the array's memory."""
    return _from_numpy()(array)


@cache
def _from_numpy() -> Callable[[NDArray[Any]], "torch.Tensor"]:
    import torch

    return torch.from_numpy


def get_worker_info() -> Any:
    """As torch's. A process that has not imported torch's loaders cannot be a worker of one."""
    ask = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return None if ask is None else ask()
