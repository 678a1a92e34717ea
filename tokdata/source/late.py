"""Selects columns from a source that is read a part at a time, where one part may lack a column that another has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokdata.core.messages import excerpt, number
from tokdata.source.columns import Columns
from tokdata.source.files import limits
from tokdata.source.files.file import Chunk, File
from tokdata.source.files.json_shape import count_keys
from tokdata.source.selection import Selection
from tokdata.source.table import Column, MissingColumnError, Overlay, Table, is_list_type, matching

Select = Callable[[Table, Selection], Columns]
Search = Callable[[Any], Table | None]
"""Finds a later part that has a column, or None if no part has it."""


class SearchLimitError(ValueError):
    """A search has given up. Its words follow those that say what was sought."""


class _Kind(NamedTuple):
    """What a column holds in a part that has it. Its gaps in other parts are alike, so that they are read alike."""

    text_type: pa.DataType
    value_type: pa.DataType
    classes: list[str] | None
    width: int
    """The length of its first list, or 0 if it holds none."""

    @classmethod
    def of(cls, table: Table, name: Any) -> "_Kind":
        values = table.values(name)
        value_type, width = _type_of(values), 0
        if is_list_type(value_type):
            present = (row for row in values if (row.is_valid if isinstance(row, pa.Scalar) else row is not None))
            width = len(next(present, ()))
        return cls(_type_of(table.text(name)), value_type, table.classes(name), width)


def _type_of(column: Column) -> pa.DataType:
    if isinstance(column, list):
        try:
            kind = pa.infer_type([value.tolist() if hasattr(value, "tolist") else value for value in column] or [None])
        except (pa.ArrowException, OverflowError):  # Values of several types, or of one that Arrow does not know.
            return pa.null()
    else:
        kind = column.type
    # Even a gap among objects has a cell for each of their keys, and there may be very many.
    return pa.null() if count_keys(kind) else kind


class _WithGaps(Overlay):
    def __init__(self, table: Table, kinds: Mapping[Any, _Kind], count: int) -> None:
        self._kinds, self._count = kinds, count
        super().__init__(table, {name: self._gaps(kind.text_type) for name, kind in kinds.items()})

    def _gaps(self, kind: pa.DataType) -> pa.ChunkedArray:
        return pa.chunked_array([pa.nulls(self._count, kind)])

    def values(self, name: Any) -> Column:
        return self._gaps(self._kinds[name].value_type) if name in self._kinds else super().values(name)

    def classes(self, name: Any) -> list[str] | None:
        return self._kinds[name].classes if name in self._kinds else super().classes(name)


class PartSelector:
    def __init__(self, select: Select, selection: Selection) -> None:
        self._select, self.selection = select, selection
        self._kinds: dict[Any, _Kind] = {}
        self._has_labels = False

    def first(self, table: Table, count: int, search: Search) -> Columns:
        """Settles the selection. A column that it names and this part lacks is looked for in the later ones."""
        while True:
            try:
                columns = self._select(self._with_gaps(table, count), self.selection)
                break
            except MissingColumnError as error:
                self._kinds[error.name] = self._kind_elsewhere(error, search)
        self.selection, self._has_labels = columns.selection, columns.row_data.labels is not None
        for wanted in self.selection.wanted():
            if wanted is not None and len(own := table.matches(wanted)) == 1:
                self._kinds[own[0]] = _Kind.of(table, own[0])
        return self._with_label_width(columns)

    def later(self, table: Table, count: int) -> Columns:
        columns = self._select(self._with_gaps(table, count), self.selection)
        if columns.row_data.labels is not None and not self._has_labels:
            name = columns.selection.labels
            raise ValueError(
                f"The rows from row {number(0)} on have the column {excerpt(name)}, and the first rows have no labels. "
                f"Pass labels={name!r}, with on_missing='skip' or 'keep' for the rows that lack one."
            )
        return self._with_label_width(columns)

    def _with_label_width(self, columns: Columns) -> Columns:
        """A part in which no row has its list of labels cannot tell how wide the matrix is."""
        labels = columns.row_data.labels
        if labels is None or labels.shape[1:] != (0,):
            return columns
        names = matching(list(self._kinds), columns.selection.labels)
        gaps = np.full((len(labels), self._kinds[names[0]].width if names else 0), np.nan, np.float32)
        return replace(columns, row_data=columns.row_data._replace(labels=gaps))

    def _with_gaps(self, table: Table, count: int) -> Table:
        absent = {name: kind for name, kind in self._kinds.items() if not table.matches(name)}
        return _WithGaps(table, absent, count) if absent else table

    def _kind_elsewhere(self, error: MissingColumnError, search: Search) -> _Kind:
        try:
            found = None if error.name in self._kinds else search(error.name)
        except SearchLimitError as limit:
            raise ValueError(f"{error} {limit}") from None
        if found is None:
            raise error
        return _Kind.of(found, found.find(error.name, "The column"))


def search_files(files: Sequence[File], name: Any, suits: Callable[[Chunk], bool] = lambda _: True) -> Chunk | None:
    """The first chunk that has a column, and that `suits`."""
    searched = 0.0
    for file in files:
        declared = file.declared_names()
        if declared is not None and not matching(declared, name):
            continue
        before = searched
        for chunk in file.chunks([name]):
            if chunk.matches(name) and suits(chunk):
                return chunk
            searched = before + chunk.progress * file.size
            if searched > limits.SEARCHED_BYTES:
                raise SearchLimitError(
                    f"Only the first {limits.SEARCHED_BYTES:,} bytes are searched. If {excerpt(name)} comes later, put "
                    "a file that has it first, or use TokenizingDataset, which reads all files."
                )
            if file.has_fixed_columns:
                break
    return None
