"""How a batch gets from a loader's worker to its parent.

torch hands over shared memory for each tensor, which takes far longer than sending a small one through the pipe.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

_MOST_COPIED = 1 << 17


def by_value(batch: Any) -> tuple[Any, ...]:
    def plain(values: dict[str, Any]) -> dict[str, Any]:
        return {name: _Copied(value) if _is_small(value) else value for name, value in values.items()}

    return type(batch), (plain(batch), plain(batch.extras), batch.origin)


def _is_small(value: Any) -> bool:
    is_plain = type(value) is torch.Tensor and value.dtype == torch.int64 and value.is_cpu and not value.is_sparse
    return is_plain and value.numel() <= _MOST_COPIED


class _Copied:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._array = tensor.numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        reach = max(-int(array.min(initial=0)), int(array.max(initial=0)) + 1)
        return _widened, (array.astype(np.min_scalar_type(-reach)),)


def _widened(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.int64))
