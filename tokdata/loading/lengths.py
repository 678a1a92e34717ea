"""Every item's length, from one pass over the dataset."""

import time
from collections.abc import Iterator, Sequence

import numpy as np

from tokdata.core.jit import kernel
from tokdata.core.ragged import Array, Segments, Templated, lengths_of
from tokdata.loading.readers import SAMPLE_SHARE, HeldReader, Reader
from tokdata.pipeline.pipeline import Pipeline
from tokdata.planning.order import numbered
from tokdata.source.columns import Columns

_BYTES_AT_ONCE = 8 << 20
_QUIET_SECONDS = 2


@kernel
def _attended(mask: Array, bounds: Array, spans: Array) -> None:
    for row in range(len(bounds)):
        first, start, end = bounds[row, 0], bounds[row, 0], bounds[row, 1]
        while start < end and not mask[start]:
            start += 1
        while start < end and not mask[end - 1]:
            end -= 1
        spans[row, 0], spans[row, 1] = start - first, end - first


def real_spans(ready: Templated) -> Array:
    """Where each row's tokens start and end within it, since rows may have been padded before."""
    spans = np.zeros((len(ready.rows), 2), np.int64)
    spans[:, 1] = lengths_of(ready.planes["input_ids"].bounds)
    if mask := ready.planes.get("attention_mask"):
        _attended(mask.ids, mask.bounds, spans)
    return spans


def lengths_in(pipeline: Pipeline, sequences: Segments | Templated) -> Array:
    """Less any pads."""
    return lengths_of(real_spans(sequences)) if isinstance(sequences, Templated) else pipeline.lengths(sequences)


def with_progress(stretches: Sequence[Array], label: str) -> Iterator[Array]:
    """A bar appears on a terminal or in a notebook, once the work has taken a while."""
    start = time.monotonic()
    for done, stretch in enumerate(stretches):
        if time.monotonic() - start > _QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import track

            console = Console(stderr=True)
            is_seen = console.is_terminal or console.is_jupyter
            yield from track(stretches[done:], label, console=console, transient=True, disable=not is_seen)
            return
        yield stretch


def measure(pipeline: Pipeline, columns: Columns, reader: Reader | HeldReader) -> Array:
    if not pipeline.is_deterministic and not isinstance(reader, HeldReader) and not columns.stored:
        raise ValueError("Under BPE dropout a row's length differs each time, so it cannot be known ahead.")
    edges = columns.stretch_edges(reader.rows, _BYTES_AT_ONCE)
    if len(reader.rows) > SAMPLE_SHARE:  # A small first stretch, from which a reader decides whether to keep all ids.
        edges = np.union1d(edges, [len(reader.rows) // SAMPLE_SHARE + 1])
    lengths = np.empty(len(reader.rows), np.int32)
    for items in with_progress(np.split(numbered(len(lengths)), edges), "Counting tokens"):
        lengths[items] = lengths_in(pipeline, reader.read(items))
    lengths.flags.writeable = False
    return lengths
