"""Fills in the mask, the type ids and the labels of pre-tokenized rows, where only some parts of a source have them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.planes import IDS, IGNORED, IMPLIED_VALUES
from tokdata.core.ragged import Array
from tokdata.source.base_table import Table
from tokdata.source.lists import missing_in
from tokdata.source.overlay import Overlay
from tokdata.source.stored import has_token_labels
from tokdata.source.values import Column, is_list_type, python_values

_MASK = "attention_mask"
_LABELS = "labels"
_ROWS_AT_ONCE = 4096


def holds_token_labels(column: Column) -> bool:
    """Whether a column of labels has a list of integers in each row, and so one label for each token."""
    # An Arrow type answers this even if the first rows are empty.
    return _is_arrow_integer_lists(column) or has_token_labels(column)


def _is_arrow_integer_lists(column: Column) -> bool:
    return not isinstance(column, list) and is_list_type(column.type) and pa.types.is_integer(column.type.value_type)


def with_absent_inputs_filled(table: Table, *, ids_as_labels: bool) -> tuple[Table, Array | None]:
    """The table with its missing masks, type ids and token labels filled in, and which rows are left unlabelled.

    A row gets the mask and type ids that it would get in a source without those columns. With `ids_as_labels`, a row
    without labels gets its own ids. Otherwise it gets -100 for each token, and is marked in the second result, which
    is None if no row is marked.
    """
    filled = {}
    for name, value in IMPLIED_VALUES.items():
        if name in table.names:
            column = table.stored(name)
            if _has_missing_rows(column):
                filled[name] = _filled_with_value(column, table.stored(IDS), value)

    unlabelled = None
    labels = table.stored(_LABELS) if _LABELS in table.names else None
    if labels is not None and _has_missing_rows(labels) and holds_token_labels(labels):
        if ids_as_labels:
            masks = filled.get(_MASK, table.stored(_MASK)) if _MASK in table.names else None
            filled[_LABELS] = _filled_with_ids(labels, table.stored(IDS), masks)
        else:
            filled[_LABELS] = _filled_with_value(labels, table.stored(IDS), IGNORED)
            unlabelled = missing_in(labels)
    if filled:
        table = Overlay(table, filled)
    return table, unlabelled


def _has_missing_rows(column: Column) -> bool:
    if isinstance(column, list):
        return any(row is None for row in column)
    return bool(column.null_count)


def _filled_with_value(column: Column, ids: Column, value: int) -> Column:
    """The column with each missing row replaced by `value`, repeated once for each of that row's ids."""
    if not isinstance(column, list) and pa.types.is_null(column.type):
        column = column.cast(pa.list_(pa.int8()))
    if not _is_arrow_integer_lists(column) or not _is_arrow_integer_lists(ids) or ids.null_count:
        rows = zip(python_values(column), python_values(ids), strict=True)
        return [np.full(np.shape(row_ids), value) if row is None else row for row, row_ids in rows]

    column = _as_variable_lists(column, needs_sign=value < 0)
    # All parts point into this one array, so that memory does not grow with the number of tokens.
    repeated = pa.array([], column.type.value_type)
    parts = []
    for start, part in _parts(column):
        if part.null_count:
            lengths = pc.list_value_length(ids.slice(start, len(part))).to_numpy()
            if lengths.sum() > len(repeated):
                repeated = pa.repeat(pa.scalar(value, repeated.type), 2 * int(lengths.sum()))
            replacements = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), repeated)
            part = _with_nulls_replaced(part, replacements)
        parts.append(part)
    return pa.chunked_array(parts, column.type)


def _filled_with_ids(labels: Column, ids: Column, masks: Column | None) -> Column:
    """The labels with each missing row replaced by that row's ids, and by -100 where its mask is 0."""
    is_arrow = all(_is_arrow_integer_lists(column) for column in (labels, ids, masks) if column is not None)
    if not is_arrow or ids.null_count:
        row_masks = [None] * len(ids) if masks is None else python_values(masks)
        rows = zip(python_values(labels), python_values(ids), row_masks, strict=True)
        return [_with_pads_ignored(row_ids, mask) if row is None else row for row, row_ids, mask in rows]

    labels = _as_variable_lists(labels, needs_sign=True)
    parts = []
    for start, part in _parts(labels):
        if part.null_count:
            part_masks = None if masks is None else masks.slice(start, len(part))
            part = _with_nulls_replaced(part, _ids_as_labels(ids.slice(start, len(part)), part_masks, part.type))
        parts.append(part)
    return pa.chunked_array(parts, labels.type)


def _ids_as_labels(ids: pa.ChunkedArray, masks: pa.ChunkedArray | None, kind: pa.DataType) -> pa.Array:
    """Some rows' ids as one array, with -100 on their pads. If there are pads, the array is of type `kind`."""
    has_pads = masks is not None and pc.min(pc.list_flatten(masks)).as_py() == 0
    if has_pads:
        rows = zip(ids.to_pylist(), python_values(masks), strict=True)
        return pa.array([_with_pads_ignored(row_ids, mask) for row_ids, mask in rows], kind)
    if ids.num_chunks == 1:
        return ids.chunk(0)  # `combine_chunks` would copy it.
    return ids.combine_chunks()


def _with_pads_ignored(ids: Any, mask: Any) -> Any:
    """One row's ids with -100 where its mask is 0, for a row that was padded before it was stored."""
    if ids is None or mask is None or np.shape(ids) != np.shape(mask):
        return ids  # If the row is faulty, `read_planes` reports it later.
    return np.where(mask, np.asarray(ids, np.int64), IGNORED)


def _as_variable_lists(column: pa.ChunkedArray, *, needs_sign: bool) -> pa.ChunkedArray:
    """The column in a type whose rows may have any length and, with `needs_sign`, may hold -100."""
    value_type = column.type.value_type
    if needs_sign and not pa.types.is_signed_integer(value_type):
        return column.cast(pa.large_list(pa.int32()))
    if pa.types.is_fixed_size_list(column.type):
        return column.cast(pa.large_list(value_type))
    return column


def _parts(column: pa.ChunkedArray) -> Iterator[tuple[int, pa.Array]]:
    """Cuts a column into slices of at most `_ROWS_AT_ONCE` rows, and gives each after the number of its first row."""
    start = 0
    for chunk in column.chunks:
        for offset in range(0, len(chunk), _ROWS_AT_ONCE):
            yield start + offset, chunk.slice(offset, _ROWS_AT_ONCE)
        start += len(chunk)


def _with_nulls_replaced(part: pa.Array, replacements: pa.Array) -> pa.Array:
    """`part` with each null row taken from the same position of `replacements`."""
    replacements = replacements.cast(part.type)
    if part.null_count == len(part):
        return replacements  # `coalesce` would copy them.
    return pc.coalesce(part, replacements)
