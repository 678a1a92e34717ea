"""Encoded rows with their labels and kept columns, and how they become a batch or items."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tokdata.compat.loaders import check_collator_of_packs
from tokdata.compat.trainer import use_of_own_loss
from tokdata.core.planes import FILLER, IDS, MARKS, SOURCE_ROW
from tokdata.core.ragged import Array, Segments, Sequences, Templated
from tokdata.layout.write import unpad
from tokdata.pipeline.batch import Batch, Item
from tokdata.pipeline.output_layout import OutputLayout
from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.row_data import RowData

_BYTES_A_ROW = 128


class Encoded(NamedTuple):
    """Truncated rows, with all that it takes to finish them. `sequences.rows` are their positions in `row_data`."""

    pipeline: Pipeline
    row_data: RowData
    sequences: Sequences

    @classmethod
    def join(cls, parts: Sequence["Encoded"]) -> "Encoded":
        """Compact parts as one."""
        row_data = RowData.join([(part.row_data, part.sequences.rows) for part in parts])
        return cls(parts[0].pipeline, row_data, Templated.join([part.templated for part in parts]))

    @property
    def size(self) -> int:
        """The number of items."""
        return len(self.sequences.rows)

    @property
    def templated(self) -> Templated:
        """The sequences of rows that are compact."""
        assert isinstance(self.sequences, Templated)
        return self.sequences

    def compact(self) -> "Encoded":
        """The same rows in their template, in arrays that hold nothing else."""
        return Encoded.join([self._replace(sequences=self.pipeline.outputs.templated(self.sequences))])

    def narrowed(self) -> "Encoded":
        """Compact rows in as little memory as will hold them."""
        return self._replace(sequences=self.templated.narrowed())

    def take(self, items: Array) -> "Encoded":
        return Encoded(self.pipeline, self.row_data, self.sequences.take(items))

    def as_fillers(self) -> "Encoded":
        compact = self.compact()
        return compact._replace(row_data=compact.row_data._replace(fillers=np.ones(compact.size, np.bool_)))

    def byte_count(self) -> int:
        """About what compact rows take in memory. It ends a shuffle buffer, so saved states depend on this formula."""
        pipeline, planes, size = self.pipeline, self.templated.planes, self.templated.nbytes
        scores_every_token = pipeline.spec.outputs[0].labels == "every_token"
        if scores_every_token and pipeline.makes_windows and planes.keys() == {IDS, "labels"}:
            # The formula counts these labels as a copy of the ids, though the -100 of an overlap takes a wider type.
            size = 2 * planes[IDS].ids.nbytes
        return size + _BYTES_A_ROW * self.size + self.row_data.kept_bytes()

    def batch(self, *, finished: bool = True) -> Batch:
        """Without `finished`, the task's last step for batches is left out, as it is for items."""
        pipeline, row_data, sequences = self
        row_data.check_unchanged(sequences.rows)
        is_filler = False
        if row_data.fillers is not None:  # One filler is needed, and only where a batch would have no other row.
            real = np.flatnonzero(~row_data.fillers[sequences.rows])
            is_filler = len(real) == 0
            sequences = sequences.take(np.array([0]) if is_filler else real)
        rows = sequences.rows
        numbers = row_data.numbers_of(rows)
        tensors = pipeline.pad(sequences, numbers)
        if finished:
            tensors = pipeline.bound.finish(tensors)
        if row_data.labels is not None:
            if pipeline.settings.on_missing == "keep":
                _check_gaps_are_masked(row_data, rows)
            tensors[pipeline.spec.label_name] = torch.from_numpy(row_data.labels.take(rows, axis=0))
        if row_data.inputs:
            tensors |= {name: torch.from_numpy(values.take(rows, axis=0)) for name, values in row_data.inputs.items()}
        extras: dict[str, Any] = {}
        for name, column in row_data.kept.items():
            extras[name] = column.take(rows)
        if SOURCE_ROW not in extras:  # A pack or a block has a list of rows, which is among its kept columns.
            extras[SOURCE_ROW] = torch.from_numpy(numbers)
        if is_filler:
            extras[FILLER] = [True]
        return Batch(tensors, extras, pipeline.origin)

    def item(self, position: int) -> Item:
        return self.take(np.array([position])).only_item()

    def only_item(self) -> Item:
        """The item of a single row. The commonest kind is written directly, and not cut out of a batch."""
        pipeline, row_data, sequences = self
        is_plain = pipeline.task is None and not pipeline.settings.offsets and row_data.fillers is None
        if not is_plain or not isinstance(sequences, Segments):
            return self.items()[0]
        item, rows = Item(), sequences.rows
        row_data.check_unchanged(rows)
        row, tools = rows.item(), pipeline.tools
        length = tools.first_layout.steps(pair=sequences.second is not None).padder.write_alone(sequences, item)
        if tools.loss.is_too_long(length):
            tools.loss.report_too_long(np.array([length]), row_data.numbers_of(rows))
        if row_data.labels is not None:
            if pipeline.settings.on_missing == "keep":
                _check_gaps_are_masked(row_data, rows)
            item[pipeline.spec.label_name] = torch.from_numpy(row_data.labels[row, ...].copy())
        if row_data.inputs:
            for name, values in row_data.inputs.items():
                item[name] = torch.from_numpy(values[row, ...].copy())
        item.extras, item.origin = {}, pipeline.origin
        for name, column in row_data.kept.items():
            item.extras[name] = column.take(rows)[0]
        item.extras[SOURCE_ROW] = row if row_data.numbers is None else row_data.numbers.item(row)
        return item

    def items(self, *, share_memory: bool = False) -> list[Item]:
        """Each row as the library would encode it alone: a batch's row, less the pads that its neighbours cause.

        With `share_memory`, their tensors are parts of one. Those are made three times as fast, but any of them keeps
        the memory of all in use.
        """
        count, holds_packs = self.size, self.pipeline.spec.holds_packs
        if count > 1 and self.row_data.fillers is not None:  # A batch would drop them.
            return list(map(self.item, range(count)))
        if holds_packs:
            check_collator_of_packs()
        batch = self.batch(finished=False)
        if count > 1:
            rows = self._trimmed(batch, share_memory)
        else:
            rows = {name: tensor.unbind() for name, tensor in batch.items()}
        # Filling the items a column at a time is twice as fast as making each from its pairs.
        items = [Item() for _ in range(count)]
        for name, tensors in rows.items():
            for item, tensor in zip(items, tensors, strict=True):
                item[name] = tensor
        origin = batch.origin
        for item in items:
            item.extras, item.origin, item.is_pack = {}, origin, holds_packs
        for name, values in batch.extras.items():
            for item, value in zip(items, values.tolist() if torch.is_tensor(values) else values, strict=True):
                item.extras[name] = value
        return items

    def _trimmed(self, batch: Batch, share_memory: bool) -> dict[str, Sequence[torch.Tensor]]:
        """Each tensor's rows, each only as wide as it would be alone."""
        outputs = self.pipeline.outputs
        places = {layout: _own_places(layout, part, batch) for layout, part in outputs.split(self.sequences)}
        rows: dict[str, Sequence[torch.Tensor]] = {}
        for name, tensor in batch.items():
            is_row_label = name == self.pipeline.spec.label_name and self.row_data.labels is not None
            if is_row_label or name not in outputs.owners:
                rows[name] = tensor.unbind()
                continue
            starts, widths = places[outputs.owners[name]]
            if name.endswith(MARKS):
                rows[name] = (tensor - torch.from_numpy(starts)).unbind()
            elif share_memory and tensor.ndim == 2:
                rows[name] = _parts_of_one(tensor.numpy(), starts, widths)
            else:
                rows[name] = _copies(tensor.numpy(), starts, widths, has_choices=outputs.has_choices)
        return rows


def _check_gaps_are_masked(row_data: RowData, rows: Array) -> None:
    """Refuse NaN labels that would reach a model's own loss. `Trainer` would log the NaN that it gives as 0."""
    assert row_data.labels is not None
    gaps = np.isnan(row_data.labels.take(rows, axis=0))
    if gaps.any() and use_of_own_loss() == "training":
        raise ValueError(
            "A row has a missing label, which on_missing='keep' makes NaN, and the model's own loss would then turn "
            "every weight into NaN. Give Trainer a compute_loss_func= that leaves the gaps out, as docs/labels.md "
            "shows. Or fill them in with transform=, or pass on_missing='skip'."
        )


def _own_places(layout: OutputLayout, sequences: Sequences, batch: Batch) -> tuple[Array, Array]:
    """Where each row of an output, padded as it would be alone, starts in the batch's wider row, and its width."""
    padding = layout.settings.padding
    widths = padding.widths(layout.lengths(sequences))
    starts = batch[layout.output.ids_name].shape[-1] - widths if padding.on_left else np.zeros_like(widths)
    return starts, widths


def _parts_of_one(padded: Array, starts: Array, widths: Array) -> Sequence[torch.Tensor]:
    values = np.empty(widths.sum(), padded.dtype)
    unpad(padded, starts, widths, values)
    # It is "unsafe" only for tensors that have gradients. Unlike `split`, it lets each part be edited on its own.
    return torch.from_numpy(values).unsafe_split_with_sizes(widths.tolist())


def _copies(padded: Array, starts: Array, widths: Array, *, has_choices: bool) -> Sequence[torch.Tensor]:
    rows = zip(padded, starts.tolist(), (starts + widths).tolist(), strict=True)
    if has_choices:
        return [torch.from_numpy(row[:, start:end].copy()) for row, start, end in rows]
    return [torch.from_numpy(row[start:end].copy()) for row, start, end in rows]
