"""Every item's length or label, from one pass over the dataset."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from tokdata.core.progress import byte_progress
from tokdata.core.ragged import Array, Sequences, Templated, lengths_of
from tokdata.layout.unpadded import real_spans
from tokdata.loading.readers import HoldingReader, Reader
from tokdata.pipeline.choices_layout import choice_lengths, ungrouped
from tokdata.pipeline.output_layout import OutputLayout
from tokdata.pipeline.pipeline import Pipeline
from tokdata.planning.order import numbered
from tokdata.source.columns import Columns

_BYTES_AT_ONCE = 8 << 20


def real_choice_lengths(items: Sequences) -> Array:
    """The tokens in each choice of each item, less any pads, as a matrix."""
    choices, count = ungrouped(items)
    return lengths_of(real_spans(choices)).reshape(-1, count)


def output_lengths(layout: OutputLayout, sequences: Sequences) -> Array:
    """The tokens in each row of one output, less any pads. Of several choices, it is the longest."""
    if layout.output.has_choices:
        longest: Array = real_choice_lengths(sequences).max(axis=1)
        return longest
    return lengths_of(real_spans(sequences)) if isinstance(sequences, Templated) else layout.lengths(sequences)


def real_lengths(pipeline: Pipeline, sequences: Sequences) -> Array:
    """The tokens in each item, less any pads. Of several input sequences, it is the longest."""
    parts = pipeline.outputs.split(sequences)
    return reduce(np.maximum, [output_lengths(layout, part) for layout, part in parts if not layout.output.ids_only])


def padded_widths(pipeline: Pipeline, sequences: Sequences) -> Array:
    """How wide each item makes a batch, with the pads that stored rows have and those that the rules add.

    Several input sequences each count as the widest of them, so that a batch's tensors together stay within a budget.
    """
    parts = [(layout, part) for layout, part in pipeline.outputs.split(sequences) if not layout.output.ids_only]
    widths = [layout.settings.padding.widths(layout.lengths(part)) for layout, part in parts]
    count = choice_lengths(sequences).shape[1] if pipeline.outputs.has_choices else len(parts)
    return count * reduce(np.maximum, widths)


def stretches_with_progress(columns: Columns, rows: Array, label: str) -> Iterator[Array]:
    """The places of these rows, a few megabytes of text at a time."""
    stretches = np.split(numbered(len(rows)), columns.stretch_edges(rows, _BYTES_AT_ONCE)) if len(rows) else []
    sizes = [int(columns.weights(rows[stretch]).sum()) for stretch in stretches]
    with byte_progress(label, sum(sizes)) as advance:
        for stretch, size in zip(stretches, sizes, strict=True):
            yield stretch
            advance(size)


def check_lengths_repeat(pipeline: Pipeline) -> None:
    if not pipeline.is_deterministic:
        raise ValueError("Under BPE dropout a row's length differs each time, so it cannot be known ahead.")


def measure(
    pipeline: Pipeline, columns: Columns, reader: Reader, size_of: Callable[[Pipeline, Sequences], Array]
) -> Array:
    """What `size_of` gives for every item."""
    if not isinstance(reader, HoldingReader) and not columns.stored:
        check_lengths_repeat(pipeline)
    sizes = np.empty(len(reader.rows), np.int32)
    with reader.in_order():
        for items in stretches_with_progress(columns, reader.rows, "Counting tokens"):
            sizes[items] = size_of(pipeline, reader.read(items)[1])
    sizes.flags.writeable = False
    return sizes


def item_labels(columns: Columns, reader: Reader) -> Array | None:
    labels = columns.sample.row_data.labels
    if labels is None:
        return None
    if columns.raw is None or len(reader.rows) == 0:
        labels = labels[reader.rows]
    else:  # A transform may make them.
        reads = map(reader.read, stretches_with_progress(columns, reader.rows, "Reading labels"))
        labels = np.concatenate([np.asarray(row_data.labels)[sequences.rows] for row_data, sequences in reads])
    labels.flags.writeable = False
    return labels
