"""torch's hook for what `default_collate` does with a type. It is documented, but lives in a private module."""

from collections.abc import Callable
from typing import Any

from torch.utils.data._utils.collate import default_collate_fn_map


def set_default_collate(kind: type, collate: Callable[[Any], object]) -> None:
    default_collate_fn_map[kind] = lambda rows, *, collate_fn_map: collate(rows)
