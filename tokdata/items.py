"""Rows on their way from a dataset to its collator."""

from collections import UserList
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from tokdata.batch import SOURCE_ROW, Batch, Item
from tokdata.pipeline import Pipeline
from tokdata.ragged import Examples
from tokdata.source.select import Columns


class Unpadded(NamedTuple):
    """Truncated rows, with all that it takes to finish them."""

    pipeline: Pipeline
    columns: Columns
    examples: Examples

    def batch(self) -> Batch:
        pipeline, columns, examples = self
        rows = examples.rows
        inputs = pipeline.pad(examples)
        if columns.labels is not None:
            inputs["labels"] = torch.from_numpy(columns.labels.take(rows, axis=0))
        extras: dict[str, Any] = columns.kept_values(rows) if columns.kept else {}
        extras[SOURCE_ROW] = torch.from_numpy(rows.copy())
        return Batch(inputs, extras)

    def item(self, position: int) -> Item:
        """A row as the library would encode it alone: a batch of one, less the batch dimension."""
        batch = self._replace(examples=self.examples.take(np.array([position]))).batch()
        item = Item({name: tensor[0] for name, tensor in batch.items()})
        item.extras = {name: values[0] for name, values in batch.extras.items()}
        item.extras[SOURCE_ROW] = int(item.extras[SOURCE_ROW])
        return item


class Items(UserList[Item]):
    """A list of items that are only made if someone looks. The collator does not, which is its speed."""

    def __init__(self, items: Unpadded | Iterable[Item] = ()) -> None:
        if isinstance(items, Unpadded):
            self._unpadded = items
        else:
            self.data = list(items)

    @cached_property
    def data(self) -> list[Item]:  # type: ignore[override]
        return [self._unpadded.item(position) for position in range(len(self))]

    @property
    def untouched(self) -> Unpadded | None:
        """The rows in bulk, unless the items have been made, and so may have been changed."""
        return None if "data" in self.__dict__ else self._unpadded

    def __len__(self) -> int:
        unpadded = self.untouched
        return len(self.data if unpadded is None else unpadded.examples.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    def __copy__(self) -> "Items":
        return Items(self.data)
