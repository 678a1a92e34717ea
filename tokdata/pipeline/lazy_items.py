"""Items that are only made if someone looks, on their way from a dataset or stream to its collator."""

from collections import UserList
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch

from tokdata.compat.collating import set_default_collate
from tokdata.pipeline.batch import Item, html_of_first, stack_items
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.origin import Origin
from tokdata.pipeline.pipeline import Pipeline


class Items(UserList[Item]):
    """A list of items that are only made if someone looks. The collator does not, which is its speed."""

    def __init__(self, items: Encoded | Iterable[Item] = (), *, share_memory: bool = False) -> None:
        """`share_memory` is for items that are about to be collated. See `Encoded.items`."""
        self._share_memory = share_memory
        if isinstance(items, Encoded):
            self._encoded = items
        else:
            self.data = list(items)

    @cached_property
    def data(self) -> list[Item]:  # type: ignore[override]
        return self._encoded.items(share_memory=self._share_memory)

    @property
    def untouched(self) -> Encoded | None:
        """The rows in bulk, unless the items have been made, and so may have been changed."""
        return None if "data" in self.__dict__ else self._encoded

    def __len__(self) -> int:
        encoded = self.untouched
        return len(self.data) if encoded is None else encoded.size

    def __iter__(self) -> Iterator[Item]:
        return iter(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    def __copy__(self) -> "Items":
        return Items(self.data)

    def _first(self, count: int) -> list[Item]:
        """These are made afresh, so that a look at a long slice does not make all of its items."""
        encoded = self.untouched
        if encoded is None:
            return self.data[:count]
        return encoded.take(np.arange(count)).items() if count else []

    def _repr_html_(self) -> str | None:
        return html_of_first(self._first, len(self))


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
        return self._item.origin if self.block is None else self.block.pipeline.origin

    @property
    def is_pack(self) -> bool:
        return self._item.is_pack if self.block is None else self.block.pipeline.spec.holds_packs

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

    def _repr_html_(self) -> str | None:
        return self.made()._repr_html_()


set_default_collate(StreamItem, stack_items)


def is_item(row: object) -> bool:
    return isinstance(row, Item | StreamItem)


def origin_of(rows: Any) -> Origin | None:
    """That of the first row, if it is an item. Looking makes no item."""
    if type(rows) is Items and (encoded := rows.untouched):
        return encoded.pipeline.origin
    return getattr(rows[0], "origin", None) if isinstance(rows, Sequence) and len(rows) else None


def are_unpacked(rows: Any) -> bool:
    """Whether no row can be a pack. Looking makes no item."""
    if type(rows) is Items and (encoded := rows.untouched):
        return not encoded.pipeline.spec.holds_packs
    if not isinstance(rows, Sequence) or len(rows) == 0:
        return False
    return all(map(_is_unpacked, rows))


def _is_unpacked(row: Any) -> bool:
    if is_item(row):
        return not row.is_pack
    if not isinstance(row, Mapping) or "input_ids" not in row:
        return True  # It is text.
    # `Trainer` copies items into plain dicts, less the keys that the model does not take. A pack never has a mask, so
    # a row without one may be a pack, even if it has lost its positions.
    if row.get("attention_mask") is None:
        return False
    if row.get("position_ids") is None:
        return True
    # The user may have given a pack a mask, but several of its real tokens are still at position 0.
    starts = (np.asarray(row["position_ids"]) == 0) & (np.asarray(row["attention_mask"]) != 0)
    return bool(starts.sum() <= 1)


def _suits(rows: Encoded, collator: Pipeline, inputs: Sequence[str]) -> bool:
    """Whether the rows' own pipeline makes the batch that the collator's would.

    The parts of a split have copies of one pipeline, so each keeps its own masks under the other's collator.
    """
    own = rows.pipeline
    if own.settings is not collator.settings or collator.origin.classes not in (None, own.origin.classes):
        return False
    return not inputs or set(inputs) <= set(rows.row_data.inputs or ())


def in_bulk(rows: Any, collator: Pipeline, inputs: Sequence[str]) -> Encoded | None:
    """The encoded rows behind some items, if none of those has been made and they suit this collator."""
    if type(rows) is Items:
        encoded = rows.untouched
        return encoded if encoded and _suits(encoded, collator, inputs) else None
    if type(rows) is not list or set(map(type, rows)) != {StreamItem}:
        return None
    block = rows[0].block
    positions = [row.position for row in rows if row.block is block]
    if len(positions) == len(rows):
        return block.take(np.array(positions)) if block and _suits(block, collator, inputs) else None
    # The batch spans several of a stream's blocks.
    runs = [in_bulk(list(run), collator, inputs) for _, run in groupby(rows, lambda row: id(row.block))]
    parts = [part for part in runs if part]
    if len(parts) < len(runs) or len({id(part.pipeline) for part in parts}) > 1:
        return None
    return Encoded.join([part.compact() for part in parts])
