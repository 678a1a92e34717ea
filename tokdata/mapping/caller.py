"""What `datasets.map` knows and does not pass to its function, read from its call.

It keeps a column that a function returns, as windows must, even if that is in `remove_columns`, and it hands over
class labels as bare integers.
"""

import sys
from collections.abc import Mapping
from itertools import islice
from traceback import walk_stack
from types import MappingProxyType
from typing import Any, NamedTuple

_MAP_STYLE, _ITERABLE = "datasets.arrow_dataset", "datasets.iterable_dataset"


class Caller(NamedTuple):
    merges: bool = False
    """Whether it adds the result to the columns that it passed, as `datasets` does and Ray does not."""
    stores: bool = False
    """Whether the result goes straight to Arrow."""
    removed: tuple[str, ...] = ()
    features: Mapping[str, Any] = MappingProxyType({})
    batched: bool | None = None
    """None unless the batch is the very one that it passed."""


def caller_of(batch: Any) -> Caller:
    arguments: list[Any] = []
    for frame, _ in islice(walk_stack(sys._getframe(1)), 16):
        module = frame.f_globals.get("__name__")
        if module in (_MAP_STYLE, _ITERABLE):
            names = frame.f_locals
            arguments = arguments or names.get("fn_args") or names.get("function_args") or []
            call = vars(names["self"]) if "self" in names else names
            if "remove_columns" in call:
                features = getattr(call.get("shard", call.get("ex_iterable")), "features", None) or {}
                batched = call.get("batched") if any(argument is batch for argument in arguments) else None
                return Caller(True, module == _MAP_STYLE, tuple(call["remove_columns"] or ()), features, batched)
    return Caller()
