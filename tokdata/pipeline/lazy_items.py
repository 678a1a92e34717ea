"""Items that are only made if someone looks, on their way from a dataset or stream to its collator."""

from collections import UserList
from collections.abc import Iterable, Iterator, MutableMapping
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from tokdata.pipeline.batch import Item
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.origin import Origin
from tokdata.pipeline.pipeline import Pipeline


class Items(UserList[Item]):
    """A list of items that are only made if someone looks. The collator does not, which is its speed."""

    def __init__(self, items: Encoded | Iterable[Item] = ()) -> None:
        if isinstance(items, Encoded):
            self._encoded = items
        else:
            self.data = list(items)

    @cached_property
    def data(self) -> list[Item]:  # type: ignore[override]
        return self._encoded.items()

    @property
    def untouched(self) -> Encoded | None:
        """The rows in bulk, unless the items have been made, and so may have been changed."""
        return None if "data" in self.__dict__ else self._encoded

    def __len__(self) -> int:
        encoded = self.untouched
        return len(self.data if encoded is None else encoded.sequences.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    def __copy__(self) -> "Items":
        return Items(self.data)


class StreamItem(MutableMapping[str, torch.Tensor]):
    """A stream's item, which is only made if someone looks. A loader takes these one at a time."""

    __slots__ = ("_item", "block", "position")

    def __init__(self, block: Encoded, position: int) -> None:
        self.block: Encoded | None = block
        """None once the item is made, since it may then be changed."""
        self.position = position

    def made(self) -> Item:
        if self.block is not None:
            self._item, self.block = self.block.item(self.position), None
        return self._item

    @property
    def extras(self) -> dict[str, Any]:
        return self.made().extras

    @property
    def origin(self) -> Origin | None:
        return self.made().origin

    @property
    def is_pack(self) -> bool:
        return self.made().is_pack

    def __getitem__(self, name: str) -> torch.Tensor:
        return self.made()[name]

    def __setitem__(self, name: str, value: torch.Tensor) -> None:
        self.made()[name] = value

    def __delitem__(self, name: str) -> None:
        del self.made()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.made())

    def __len__(self) -> int:
        return len(self.made())

    def __or__(self, other: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return self.made() | other

    def __reduce__(self) -> tuple[Any, ...]:
        return Item, (dict(self),), vars(self.made())

    def __repr__(self) -> str:
        return repr(self.made())


default_collate_fn_map[StreamItem] = default_collate_fn_map[Item]


def _is_made_alike(rows: Pipeline, collator: Pipeline) -> bool:
    """The parts of a split have copies of one pipeline, so each keeps its own masks under the other's collator."""
    return rows.settings is collator.settings and collator.origin.classes in (None, rows.origin.classes)


def in_bulk(rows: Any, pipeline: Pipeline) -> Encoded | None:
    """The rows behind a pipeline's items, if none of those has been made."""
    if type(rows) is Items:
        encoded = rows.untouched
        return encoded if encoded and _is_made_alike(encoded.pipeline, pipeline) else None
    if type(rows) is not list or set(map(type, rows)) != {StreamItem}:
        return None
    block = rows[0].block
    positions = [row.position for row in rows if row.block is block]
    if len(positions) == len(rows):
        return block.take(np.array(positions)) if block and _is_made_alike(block.pipeline, pipeline) else None
    parts = [in_bulk(list(run), pipeline) for _, run in groupby(rows, lambda row: id(row.block))]
    if not all(parts) or len({id(part.pipeline) for part in parts if part}) > 1:
        return None
    return Encoded.join([part.compact() for part in parts if part])
