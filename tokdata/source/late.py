"""Selects columns from a source that is read a part at a time, where one part may lack a column that another has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokdata.core.messages import excerpt, number
from tokdata.core.planes import IGNORED
from tokdata.source.base_table import MissingColumnError, Table, matching
from tokdata.source.columns import Columns
from tokdata.source.files import limits
from tokdata.source.files.file import Chunk, File
from tokdata.source.files.json_shape import count_keys
from tokdata.source.overlay import Overlay
from tokdata.source.selection import Selection
from tokdata.source.values import Column, is_list_type, null_column, plain_value

Select = Callable[[Table, Selection], Columns]
Search = Callable[[Any], Table | None]
"""Given a column's name, finds a later part of the source that has it. Returns None if no part does."""


class SearchLimitError(ValueError):
    """A search for a column has read as much as it may. Its message is appended to that of the missing column."""


class _ColumnKind(NamedTuple):
    """What a column holds in a part that has it. A part that lacks it gets missing values of the same kind."""

    text_type: pa.DataType
    """The type of `Table.text`."""
    value_type: pa.DataType
    """The type of `Table.values`."""
    classes: list[str] | None
    width: int
    """The length of its first list, or 0 if it holds none."""

    @classmethod
    def of(cls, table: Table, name: Any) -> "_ColumnKind":
        values = table.values(name)
        value_type = _type_for_gaps(values)
        width = _first_list_length(values) if is_list_type(value_type) else 0
        return cls(_type_for_gaps(table.text(name)), value_type, table.classes(name), width)


def _first_list_length(column: Column) -> int:
    """The length of the first row that is not missing, or 0 if all are."""
    for row in column:
        is_present = row.is_valid if isinstance(row, pa.Scalar) else row is not None
        if is_present:
            return len(row)
    return 0


def _type_for_gaps(column: Column) -> pa.DataType:
    """The Arrow type that this column's missing values should have: its own if that is practical, and else null."""
    if not isinstance(column, list):
        kind = column.type
    elif not column:
        return pa.null()
    else:
        try:
            kind = pa.infer_type([plain_value(value) for value in column])
        except (pa.ArrowException, OverflowError):  # The values are of several types, or of one that Arrow lacks.
            return pa.null()
    # Even a missing object takes a cell for each key of its type, and there may be very many.
    return pa.null() if count_keys(kind) else kind


class _WithGaps(Overlay):
    """A part of `count` rows, with a column of missing values added for each entry of `kinds`."""

    def __init__(self, table: Table, kinds: Mapping[Any, _ColumnKind], count: int) -> None:
        self._kinds = kinds
        self._count = count
        super().__init__(table, {name: null_column(count, kind.text_type) for name, kind in kinds.items()})

    def values(self, name: Any) -> Column:
        if name in self._kinds:
            return null_column(self._count, self._kinds[name].value_type)
        return super().values(name)

    def classes(self, name: Any) -> list[str] | None:
        if name in self._kinds:
            return self._kinds[name].classes
        return super().classes(name)


class PartSelector:
    """Selects the same columns from every part of a source. Call `first` once, and then `later` for any part."""

    def __init__(self, select: Select, selection: Selection) -> None:
        self._select = select
        self.selection = selection
        self._kinds: dict[Any, _ColumnKind] = {}
        self._has_labels = False
        self._label_width = 0
        """The columns in the first part's labels, if they are a matrix."""

    def first(self, table: Table, count: int, search: Search) -> Columns:
        """Selects from the first part, which has `count` rows, and remembers the choices for all other parts.

        If the user named a column that this part lacks, `search` looks for it in the later ones.
        """
        while True:
            try:
                columns = self._select(self._with_gaps(table, count), self.selection)
                break
            except MissingColumnError as error:
                self._kinds[error.name] = self._kind_in_later_part(error, search)
        self.selection = columns.selection
        self._has_labels = columns.row_data.labels is not None
        for wanted in self.selection.wanted():
            if wanted is None:
                continue
            names = table.matches(wanted)
            if len(names) == 1:
                self._kinds[names[0]] = _ColumnKind.of(table, names[0])
        columns = self._with_label_width(columns)
        if columns.row_data.labels is not None and columns.row_data.labels.ndim == 2:
            self._label_width = columns.row_data.labels.shape[1]
        return columns

    def later(self, table: Table, count: int) -> Columns:
        """Selects from a part of `count` rows. In a selected column that it lacks, every value counts as missing."""
        columns = self._select(self._with_gaps(table, count), self.selection)
        if columns.row_data.labels is not None and not self._has_labels:
            name = columns.selection.labels
            raise ValueError(
                f"The rows from row {number(0)} on have the column {excerpt(name)}, and the first rows have no labels. "
                f"Pass labels={name!r}, with on_missing='skip' or 'keep' for the rows that lack one."
            )
        return self._with_label_width(columns)

    def _with_label_width(self, columns: Columns) -> Columns:
        """Where all of a part's lists of labels are missing, gives it NaN in the width that other parts have."""
        labels = columns.row_data.labels
        if labels is None or (labels.ndim == 2 and labels.shape[1] > 0):
            return columns
        width = self._label_width
        if labels.ndim == 2 and not width:
            names = matching(list(self._kinds), columns.selection.labels)
            width = self._kinds[names[0]].width if names else 0
        elif labels.ndim == 1 and not (width and (np.isnan(labels) | (labels == IGNORED)).all()):
            return columns
        gaps = np.full((len(labels), width), np.nan, np.float32)
        return replace(columns, row_data=columns.row_data._replace(labels=gaps))

    def _with_gaps(self, table: Table, count: int) -> Table:
        """The part, with missing values for every known column that it lacks."""
        absent = {name: kind for name, kind in self._kinds.items() if not table.matches(name)}
        return _WithGaps(table, absent, count) if absent else table

    def _kind_in_later_part(self, error: MissingColumnError, search: Search) -> _ColumnKind:
        """The kind of the column that `error` is about. Raises the error again if no part has that column."""
        if error.name in self._kinds:  # It has been added already, so adding it again would not help.
            raise error
        try:
            found = search(error.name)
        except SearchLimitError as limit:
            raise ValueError(f"{error} {limit}") from None
        if found is None:
            raise error
        return _ColumnKind.of(found, found.find(error.name, "The column"))


def search_files(files: Sequence[File], name: Any, suits: Callable[[Chunk], bool] = lambda _: True) -> Chunk | None:
    """The first chunk that has the column `name` and that `suits` accepts, or None if there is none."""
    searched_bytes = 0.0
    for file in files:
        declared = file.declared_names()
        if declared is not None and not matching(declared, name):
            continue
        bytes_before_file = searched_bytes
        for chunk in file.chunks([name]):
            if chunk.matches(name) and suits(chunk):
                return chunk
            searched_bytes = bytes_before_file + chunk.progress * file.size
            if searched_bytes > limits.SEARCHED_BYTES:
                raise SearchLimitError(
                    f"Only the first {limits.SEARCHED_BYTES:,} bytes are searched. If {excerpt(name)} comes later, put "
                    "a file that has it first, or use TokenizingDataset, which reads all files."
                )
            if file.has_fixed_columns:
                break
    return None
