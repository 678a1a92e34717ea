"""Encoded rows with their fields, and how they become a batch or items."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tokdata.compat.loaders import check_collator_of_packs
from tokdata.core.planes import FILLER, MARKS, SOURCE_ROW
from tokdata.core.ragged import Array, Segments, Templated, lengths_of
from tokdata.pipeline.batch import Batch, Item
from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.row_data import RowData

_BYTES_A_ROW = 128


class Encoded(NamedTuple):
    """Truncated rows, with all that it takes to finish them."""

    pipeline: Pipeline
    row_data: RowData
    sequences: Segments | Templated

    @classmethod
    def join(cls, parts: Sequence["Encoded"]) -> "Encoded":
        """Compact parts as one."""
        row_data = RowData.join([(part.row_data, part.sequences.rows) for part in parts])
        return cls(parts[0].pipeline, row_data, Templated.join([part.sequences for part in parts]))  # type: ignore[misc]

    def compact(self) -> "Encoded":
        """The same rows in their template, in arrays that hold nothing else."""
        return Encoded.join([self._replace(sequences=self.pipeline.ready(self.sequences))])

    def narrowed(self) -> "Encoded":
        assert isinstance(self.sequences, Templated)
        return self._replace(sequences=self.sequences.narrowed())

    def take(self, items: Array) -> "Encoded":
        return Encoded(self.pipeline, self.row_data, self.sequences.take(items))

    def as_fillers(self) -> "Encoded":
        compact = self.compact()
        return compact._replace(
            row_data=compact.row_data._replace(fillers=np.ones(len(compact.sequences.rows), np.bool_))
        )

    def byte_count(self) -> int:
        """About what compact rows take in memory."""
        assert isinstance(self.sequences, Templated)
        return self.sequences.nbytes + _BYTES_A_ROW * len(self.sequences.rows) + self.row_data.kept_bytes()

    def batch(self, *, finished: bool = True) -> Batch:
        pipeline, row_data, sequences = self
        row_data.check_unchanged(sequences.rows)
        fillers = None if row_data.fillers is None else row_data.fillers[sequences.rows]
        # One filler is needed, and only where a batch would have no other row.
        is_filler = fillers is not None and fillers.all()
        if fillers is not None:
            sequences = sequences.take(np.array([0]) if is_filler else np.flatnonzero(~fillers))
        rows, numbers = sequences.rows, row_data.numbers_of(sequences.rows)
        inputs = pipeline.pad(sequences, numbers)
        if finished:
            inputs = pipeline.finish(inputs)
        if row_data.labels is not None:
            inputs["labels"] = torch.from_numpy(row_data.labels.take(rows, axis=0))
        extras: dict[str, Any] = (
            {name: kept.take(rows) for name, kept in row_data.kept.items()} if row_data.kept else {}
        )
        if not pipeline.is_packed:  # A pack has a list of rows.
            extras[SOURCE_ROW] = torch.from_numpy(numbers)
        if is_filler:
            extras[FILLER] = [True]
        return Batch(inputs, extras, pipeline.origin)

    def item(self, position: int) -> Item:
        return self.take(np.array([position])).items()[0]

    def items(self) -> list[Item]:
        """Each row as the library would encode it alone: a batch's row, less the pads that its neighbours cause."""
        pipeline, count = self.pipeline, len(self.sequences.rows)
        if count > 1 and self.row_data.fillers is not None:
            return list(map(self.item, range(count)))
        if pipeline.is_packed:
            check_collator_of_packs()
        batch = self.batch(finished=False)
        rows = self._trimmed(batch) if count > 1 else {name: tensor.unbind() for name, tensor in batch.items()}
        extras = {name: values.tolist() if torch.is_tensor(values) else values for name, values in batch.extras.items()}
        items = [Item(zip(rows, values, strict=True)) for values in zip(*rows.values(), strict=True)]
        for item, values in zip(items, zip(*extras.values(), strict=True), strict=True):
            item.extras, item.origin = dict(zip(extras, values, strict=True)), batch.origin
            item.is_pack = pipeline.is_packed
        return items

    def _trimmed(self, batch: Batch) -> dict[str, Sequence[torch.Tensor]]:
        padding, width = self.pipeline.settings.padding, batch["input_ids"].shape[1]
        widths = padding.widths(self.pipeline.lengths(self.sequences))
        starts = (width - widths) * padding.on_left
        places = list(map(slice, starts.tolist(), (starts + widths).tolist()))
        rows: dict[str, Sequence[torch.Tensor]] = {}
        for name, tensor in batch.items():
            if name in MARKS:
                rows[name] = (tensor - torch.from_numpy(starts)).unbind()
            elif name == "labels" and self.row_data.labels is not None:
                rows[name] = tensor.unbind()
            else:  # Copied, so that an item does not hold on to the whole batch.
                own = self._label_places() if name == "labels" and self.pipeline.has_free_labels else places
                rows[name] = [torch.from_numpy(row[at].copy()) for row, at in zip(tensor.numpy(), own, strict=True)]
        return rows

    def _label_places(self) -> list[slice]:
        assert isinstance(self.sequences, Templated)
        lengths = lengths_of(self.sequences.planes["labels"].bounds)
        return list(map(slice, self.pipeline.label_settings.padding.widths(lengths).tolist()))
