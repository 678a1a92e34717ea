"""What datasets with items by number share."""

from collections.abc import Iterator, Sequence
from typing import Any, SupportsIndex, overload

import numpy as np
from torch.utils.data import Dataset

from tokdata.core.messages import excerpt
from tokdata.core.ragged import Array
from tokdata.loading.packing.pieces import pieces_of
from tokdata.pipeline.batch import Filler, Item
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.lazy_items import Items
from tokdata.pipeline.pipeline import Pipeline
from tokdata.planning.packs import PackPlan
from tokdata.planning.state import State, check_state, new_state


class Indexed(Dataset[Item]):
    _pipeline: Pipeline

    def __len__(self) -> int:
        raise NotImplementedError

    def _encoded(self, items: Array) -> Encoded:
        raise NotImplementedError

    def _pieces(self, plan: PackPlan, lengths: Array) -> Encoded:
        """The pieces that a plan takes from these items. `lengths` are all the items' own when it was made."""
        items, places = np.unique(plan.documents, return_inverse=True)
        return pieces_of(self._encoded(items), plan._replace(documents=places), lengths.take(items))

    def _details(self) -> str:
        """Further lines for the `repr` of this dataset, and of any that is made from it."""
        return ""

    @property
    def lengths(self) -> Array:
        """Each item's number of tokens, less any padding."""
        raise NotImplementedError

    @property
    def widths(self) -> Array:
        """How wide each item makes a batch."""
        raise NotImplementedError

    @property
    def identity(self) -> dict[str, str]:
        """Fingerprints of the tokenizer, the data and the rules, which a saved state must match."""
        raise NotImplementedError

    def hold_to_widths(self) -> None:
        """From now on, refuse an item that is wider than `widths` says. Only a transform can make one so."""

    def check_same_on_every_rank(self) -> None:
        """Refuse to be shared out among ranks that would each have other items."""

    @overload
    def __getitem__(self, index: SupportsIndex) -> Item: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int]) -> Items: ...
    def __getitem__(self, index: Any) -> Item | Items:
        """One item, or for a slice or a list of indices a list of items, which `collate` takes."""
        if type(index) is int:
            return self._read(np.array([index])).only_item()
        items = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index)
        if items.ndim:
            return Items(self._read(items))
        encoded = self._read(items[None])
        return (encoded.as_fillers() if type(index) is Filler else encoded).only_item()

    def __getitems__(self, indices: Sequence[int]) -> Items:
        """A loader calls this for each batch. The items are made one by one only if a subclass may change them."""
        if type(self).__getitem__ is not Indexed.__getitem__ or (len(indices) == 1 and type(indices[0]) is Filler):
            return Items(self[index] for index in indices)
        return Items(self._read(np.asarray(indices)), share_memory=True)

    def __iter__(self) -> Iterator[Item]:
        for start in range(0, len(self), 64):
            items = self.__getitems__(range(start, min(start + 64, len(self))))
            encoded = items.untouched if type(items) is Items else None
            yield from items if encoded is None else encoded.items()  # These may be kept, so they share no memory.

    def _read(self, items: Array) -> Encoded:
        if items.dtype.kind != "i" or items.ndim != 1:
            if items.ndim != 1 or (items.size and items.dtype.kind != "u"):
                raise TypeError(f"Dataset indices must be integers or slices; got {excerpt(items.tolist())}.")
            items = items.astype(np.int64)
        try:
            return self._encoded(items)
        except IndexError:
            outside = items[(items >= len(self)) | (items < -len(self))]
            if len(outside):
                raise IndexError(f"Index {outside[0]} is out of range for a dataset of {len(self)} items.") from None
            raise

    def state_dict(self) -> State:
        """For `StatefulDataLoader`, which calls this in each worker."""
        return new_state("dataset", self.identity, random=self._pipeline.bound.random_state())

    def load_state_dict(self, state: State) -> None:
        check_state(state, "dataset", self.identity)
        self._pipeline.bound.set_random_state(state["random"])
