"""A `datasets.Dataset` as a table, without a copy of its data."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tokdata.compat.datasets import row_order, stored_rows
from tokdata.source.base_table import Table
from tokdata.source.changes import MappedFiles, Stamp
from tokdata.source.values import Column, with_wide_offsets

_SPARSE_RATIO = 64
"""A dataset is a sparse selection if its data has more than this many rows for each that it shows."""


class DatasetTable(Table):
    def __init__(self, dataset: Any, earlier_stamps: Mapping[str, Stamp] | None = None) -> None:
        """Unpickling passes `earlier_stamps`, so that a file that has changed since the pickle was made is refused."""
        self._dataset = dataset
        self.features = dataset.features
        self.is_mapped = bool(dataset.cache_files)
        self._stamps = _stamp_files(dataset, earlier_stamps or {})
        self.stamps = list(self._stamps.values())
        order = row_order(dataset)
        if self._stamps:
            self.mapped_files = MappedFiles(self._stamps_by_rows(), order)

        if len(dataset) < len(dataset.data) // _SPARSE_RATIO:
            # Copying the few selected rows is quicker than preparing whole columns that are mostly unused.
            super().__init__(dataset.column_names, self._selected_rows)
        else:
            self.order = order
            super().__init__(dataset.column_names, dataset.data.column)

    def _stamps_by_rows(self) -> list[tuple[int, list[Stamp]]]:
        """For each range of stored rows, its length and the stamps of the files that hold it."""
        ranges = []
        for row_count, paths in stored_rows(self._dataset):
            ranges.append((row_count, [self._stamps[path] for path in paths if path in self._stamps]))
        return ranges

    def __reduce__(self) -> tuple[Any, ...]:
        return DatasetTable, (self._dataset, self._stamps)

    def text(self, name: Any) -> Column:
        if self.order is not None:
            return with_wide_offsets(self.stored(name)).take(self.order)
        return self.stored(name)

    def _selected_rows(self, name: Any) -> Column:
        return self._dataset.with_format("arrow").select_columns(name)[:].column(name)


def _stamp_files(dataset: Any, earlier_stamps: Mapping[str, Stamp]) -> dict[str, Stamp]:
    """The stamp of each file behind the dataset, by path. Raises an error if one no longer fits its earlier stamp."""
    stamps = {}
    for entry in dataset.cache_files:
        path = entry["filename"]
        if path in earlier_stamps:
            earlier_stamps[path].check(path)
        # A deleted file stays readable through its memory map, and nothing can change it any more.
        with suppress(FileNotFoundError):
            stamps[path] = Stamp.of(path)
    return stamps
