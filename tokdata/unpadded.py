"""Encoded rows with their fields, and how they become a batch or items."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tokdata.batch import FILLER, SOURCE_ROW, Batch, Item
from tokdata.compat.loaders import check_collator_of_packs
from tokdata.pipeline import Pipeline
from tokdata.ragged import MARKS, Array, Examples, Ready, lengths_of
from tokdata.source.fields import Fields

_BYTES_A_ROW = 128


class Unpadded(NamedTuple):
    """Truncated rows, with all that it takes to finish them."""

    pipeline: Pipeline
    fields: Fields
    examples: Examples | Ready

    @classmethod
    def join(cls, parts: Sequence["Unpadded"]) -> "Unpadded":
        """Compact parts as one."""
        fields = Fields.join([(part.fields, part.examples.rows) for part in parts])
        return cls(parts[0].pipeline, fields, Ready.join([part.examples for part in parts]))  # type: ignore[misc]

    def compact(self) -> "Unpadded":
        """The same rows in their template, in arrays that hold nothing else."""
        return Unpadded.join([self._replace(examples=self.pipeline.ready(self.examples))])

    def narrowed(self) -> "Unpadded":
        assert isinstance(self.examples, Ready)
        return self._replace(examples=self.examples.narrowed())

    def take(self, items: Array) -> "Unpadded":
        return Unpadded(self.pipeline, self.fields, self.examples.take(items))

    def as_fillers(self) -> "Unpadded":
        compact = self.compact()
        return compact._replace(fields=compact.fields._replace(fillers=np.ones(len(compact.examples.rows), np.bool_)))

    def byte_count(self) -> int:
        """About what compact rows take in memory."""
        assert isinstance(self.examples, Ready)
        return self.examples.nbytes + _BYTES_A_ROW * len(self.examples.rows) + self.fields.kept_bytes()

    def batch(self, *, finished: bool = True) -> Batch:
        pipeline, fields, examples = self
        fields.check_unchanged(examples.rows)
        fillers = None if fields.fillers is None else fields.fillers[examples.rows]
        # One filler is needed, and only where a batch would have no other row.
        is_filler = fillers is not None and fillers.all()
        if fillers is not None:
            examples = examples.take(np.array([0]) if is_filler else np.flatnonzero(~fillers))
        rows, numbers = examples.rows, fields.numbers_of(examples.rows)
        inputs = pipeline.pad(examples, numbers)
        if finished:
            inputs = pipeline.finish(inputs)
        if fields.labels is not None:
            inputs["labels"] = torch.from_numpy(fields.labels.take(rows, axis=0))
        extras: dict[str, Any] = {name: kept.take(rows) for name, kept in fields.kept.items()} if fields.kept else {}
        if not pipeline.is_packed:  # A pack has a list of rows.
            extras[SOURCE_ROW] = torch.from_numpy(numbers)
        if is_filler:
            extras[FILLER] = [True]
        return Batch(inputs, extras, pipeline.origin)

    def item(self, position: int) -> Item:
        return self.take(np.array([position])).items()[0]

    def items(self) -> list[Item]:
        """Each row as the library would encode it alone: a batch's row, less the pads that its neighbours cause."""
        pipeline, count = self.pipeline, len(self.examples.rows)
        if count > 1 and self.fields.fillers is not None:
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
        widths = padding.widths(self.pipeline.lengths(self.examples))
        starts = (width - widths) * padding.on_left
        places = list(map(slice, starts.tolist(), (starts + widths).tolist()))
        rows: dict[str, Sequence[torch.Tensor]] = {}
        for name, tensor in batch.items():
            if name in MARKS:
                rows[name] = (tensor - torch.from_numpy(starts)).unbind()
            elif name == "labels" and self.fields.labels is not None:
                rows[name] = tensor.unbind()
            else:  # Copied, so that an item does not hold on to the whole batch.
                own = self._label_places() if name == "labels" and self.pipeline.has_free_labels else places
                rows[name] = [torch.from_numpy(row[at].copy()) for row, at in zip(tensor.numpy(), own, strict=True)]
        return rows

    def _label_places(self) -> list[slice]:
        assert isinstance(self.examples, Ready)
        lengths = lengths_of(self.examples.planes["labels"].bounds)
        return list(map(slice, self.pipeline.label_settings.padding.widths(lengths).tolist()))
