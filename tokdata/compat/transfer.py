"""How a batch gets from a loader's worker to its parent.

torch sets up shared memory for each tensor that it sends, which takes far longer than copying a small tensor through
the pipe. So small tensors are pickled as numpy arrays.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_MOST_COPIED_VALUES = 1 << 17


def by_value(batch: Any) -> tuple[Any, ...]:
    """What `__reduce__` would return for a `Batch`, with its small tensors set to be copied."""
    return type(batch), (_with_small_tensors_copied(batch), _with_small_tensors_copied(batch.extras), batch.origin)


def _with_small_tensors_copied(values: dict[str, Any]) -> dict[str, Any]:
    return {name: _CopiedTensor(value) if _is_small_tensor(value) else value for name, value in values.items()}


def _is_small_tensor(value: Any) -> bool:
    """Whether it is an ordinary int64 tensor on the CPU, and small enough for a copy to be quicker."""
    is_plain = type(value) is torch.Tensor and value.dtype == torch.int64 and value.is_cpu and not value.is_sparse
    return is_plain and value.numel() <= _MOST_COPIED_VALUES


class _CopiedTensor:
    """Pickles as an array of the narrowest signed type that holds its values, and unpickles as an int64 tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._array = tensor.numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        smallest = int(self._array.min(initial=0))
        largest = int(self._array.max(initial=0))
        # Only a negative number makes numpy choose a signed type. One that holds `-largest - 1` also holds `largest`.
        dtype = np.min_scalar_type(min(smallest, -largest - 1))
        return _as_int64_tensor, (self._array.astype(dtype),)


def _as_int64_tensor(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.int64))
