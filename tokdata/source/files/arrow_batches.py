"""What the readers of Parquet and Arrow files share: the header, and cutting record batches into chunks."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from tokdata.compat.datasets import class_names, saved_features
from tokdata.source.files import limits

_OVERHEAD_BYTES_A_ROW = 32
"""Added to each row's size, so that a chunk of very short rows does not have too many."""


class Header(NamedTuple):
    names: list[str]
    classes: dict[str, list[str]]
    """The class names that `datasets` saved, by column."""

    @classmethod
    def of(cls, schema: pa.Schema) -> "Header":
        classes = {}
        for column, feature in saved_features(schema).items():
            names = class_names(feature)
            if names is not None:
                classes[column] = names
        return cls(schema.names, classes)


def chunk_sized_tables(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Joins small batches and cuts large ones into tables of about a chunk's size. No rows give one empty table."""
    slices: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        rows_a_slice = max(len(batch) * limits.CHUNK_BYTES // max(batch.nbytes, 1), 1)
        for start in range(0, len(batch), rows_a_slice):
            if size >= limits.CHUNK_BYTES:
                yield pa.Table.from_batches(slices)
                slices = []
                size = 0
            rows = batch.slice(start, rows_a_slice)
            slices.append(rows)
            size += rows.nbytes + _OVERHEAD_BYTES_A_ROW * len(rows)
    yield pa.Table.from_batches(slices) if slices else schema.empty_table()
