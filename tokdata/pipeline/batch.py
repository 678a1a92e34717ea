"""What comes out: a batch of model inputs, and the items that it is made from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from tokdata.compat.collating import set_default_collate
from tokdata.compat.trainer import check_not_trainers_copy
from tokdata.compat.transfer import by_value
from tokdata.core.planes import FILLER, SOURCE_ROW
from tokdata.pipeline.origin import Origin


class Filler(int):
    """The index of an item that is repeated only to give a rank a batch for its last step."""


def shapes_of(inputs: Mapping[str, Any]) -> str:
    """The names, grouped by shape, as in "input_ids, attention_mask: 2×8; labels: 2"."""
    names: dict[str, list[str]] = {}
    for name, value in inputs.items():
        shape = ("×".join(map(str, value.shape)) or "scalar") if torch.is_tensor(value) else repr(value)
        names.setdefault(shape, []).append(name)
    return "; ".join(f"{', '.join(group)}: {shape}" for shape, group in names.items())


class Batch(dict[str, torch.Tensor]):
    """A dict of model inputs and nothing else, so that `model(**batch)` is safe.

    `batch.extras` holds the rest: a list for each kept column, and under "source_row" a tensor
    with the row of the source that each row of the batch came from.

    >>> from tokdata import Encoder
    >>> batch = Encoder("wordlevel")(["a b", "ab"])
    >>> batch["input_ids"].tolist(), batch.extras["source_row"].tolist()
    ([[5, 6], [7, 0]], [0, 1])
    """

    def __init__(
        self,
        inputs: Mapping[str, torch.Tensor] | Iterable[tuple[str, torch.Tensor]] = (),
        extras: dict[str, Any] | None = None,
        origin: Origin | None = None,
    ) -> None:
        super().__init__(inputs)
        self.extras: dict[str, Any] = {} if extras is None else extras
        self.origin = origin

    @property
    def is_filler(self) -> bool:
        """Whether it repeats rows only so that this rank keeps step with the others. Leave it out of metrics."""
        if not self.extras and self.origin is None:
            check_not_trainers_copy()
        return all(self.extras.get(FILLER) or [False])

    def _map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> "Batch":
        inputs = {name: change(value) if torch.is_tensor(value) else value for name, value in self.items()}
        return Batch(inputs, dict(self.extras), self.origin)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        """A batch with the inputs on `device`. The extras stay where they are."""
        if isinstance(device, torch.dtype):
            raise TypeError(f"Batch.to takes a device, not {device}: a cast would change the ids.")
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        """A batch with the inputs in pinned memory. `DataLoader(pin_memory=True)` calls this."""
        return self._map(lambda tensor: tensor.pin_memory())

    def copy(self) -> "Batch":
        return self._map(lambda tensor: tensor)

    def __repr__(self) -> str:
        return f"<Batch of {shapes_of(self)}>"

    def _repr_html_(self) -> str | None:
        from tokdata.report.view.chips import batch_html  # Imported here, since the view itself imports batches.

        return batch_html(self)


ForkingPickler.register(Batch, by_value)


class Item(dict[str, torch.Tensor]):
    """One row's model inputs, with its source row and kept columns in `extras`."""

    extras: dict[str, Any]
    origin: Origin | None = None
    is_pack = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled tensor brings all the memory that it is a part of, which may be that of a whole batch."""
        own = {name: value.clone() if _is_a_part(value) else value for name, value in self.items()}
        return type(self), (own,), vars(self)

    def _repr_html_(self) -> str | None:
        from tokdata.report.view.chips import item_html

        return item_html(self)


def html_of_first(first: Callable[[int], Sequence[Item]], count: int) -> str | None:
    """The drawing of `count` items. `first` gives so many of them from the start."""
    from tokdata.report.view.chips import ROWS_DRAWN, slice_html

    return slice_html(first(min(count, ROWS_DRAWN)), count)


def _is_a_part(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return False
    return value.untyped_storage().nbytes() > value.nbytes


def without_fillers(rows: Sequence[Any]) -> Sequence[Any]:
    """One filler is needed, and only where a batch would have no other row."""
    real = [row for row in rows if type(row) is dict or not getattr(row, "extras", {}).get(FILLER)]
    return real or rows[:1]


def gather_extras(extras: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The extras of a batch, from those of its rows."""
    names = dict.fromkeys(name for row in extras for name in row)
    columns: dict[str, Any] = {name: [row.get(name) for row in extras] for name in names}
    if SOURCE_ROW in columns and all(isinstance(row, int) for row in columns[SOURCE_ROW]):
        columns[SOURCE_ROW] = torch.tensor(columns[SOURCE_ROW])
    return columns


def stack_items(items: Sequence[Item]) -> Batch:
    """What torch's default collate does with our items."""
    if any(len({np.shape(item[name]) for item in items}) > 1 for name in items[0] if name.endswith("input_ids")):
        raise ValueError(
            "These rows differ in length, so torch's default collate cannot stack them. Pass "
            "collate_fn=dataset.collate to the DataLoader, or fix the width with padding='max_length'."
        )
    items = without_fillers(items)
    if getattr(items[0], "is_pack", False):
        raise ValueError("Packs need their own collate function to keep documents apart: collate_fn=packed.collate.")
    inputs = default_collate([dict(item) for item in items])
    return Batch(inputs, gather_extras([getattr(item, "extras", {}) for item in items]), items[0].origin)


# Left alone, torch would give the whole batch the extras of its first row.
set_default_collate(Item, stack_items)
