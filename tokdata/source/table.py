"""Opens any source that is not a file or an iterable as a `Table`, and offers the names needed to work with one."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tokdata.compat.optional import is_a
from tokdata.core.messages import excerpt, listing
from tokdata.source.base_table import PAIR, TEXT, MissingColumnError, Table, matching
from tokdata.source.dataset_table import DatasetTable
from tokdata.source.overlay import Overlay
from tokdata.source.row_table import table_of_rows, table_of_texts
from tokdata.source.values import (
    Column,
    as_column,
    decoded,
    is_data_frame,
    is_list_type,
    is_missing,
    is_string_type,
    python_values,
)

__all__ = [
    "PAIR", "TEXT", "Column", "MissingColumnError", "Overlay", "Table", "as_column", "decoded", "is_a", "is_list_type",
    "is_missing", "is_string_type", "matching", "open_table", "python_values", "table_of_rows", "table_of_texts",
]  # fmt: skip


def open_table(source: Any) -> Table:
    """A table of a `datasets.Dataset`, an Arrow table, a data frame, a dict of columns or a sequence of rows."""
    if is_a(source, "datasets", "Dataset"):
        return DatasetTable(source)
    if is_a(source, "datasets", "DatasetDict") or is_a(source, "datasets", "IterableDatasetDict"):
        raise TypeError(f"The source holds the splits {listing(source)}. Pass one, such as source['train'].")
    if is_a(source, "datasets", "IterableDataset"):
        raise TypeError("A dataset needs rows by number. Use TokenizingStream, or load it without streaming=True.")
    if isinstance(source, pa.Table | pa.RecordBatch):
        return Table(source.column_names, lambda name: as_column(source.column(name), "A column"))
    if is_a(source, "polars", "LazyFrame"):
        source = source.collect()
    if is_data_frame(source):
        return Table(source.columns, lambda name: as_column(source[name], "A column"))
    if isinstance(source, Mapping):
        return Table(source, lambda name: as_column(source[name], f"The column {excerpt(name)}"))
    return table_of_rows(as_column(source, "The source"))
