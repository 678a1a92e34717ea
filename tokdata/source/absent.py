"""Fills in the mask, the segments and the labels of stored rows, where only some parts of a source have them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.planes import IDS, IGNORED, IMPLIED_VALUES
from tokdata.core.ragged import Array
from tokdata.source.lists import missing_in
from tokdata.source.stored import has_token_labels
from tokdata.source.table import Column, Overlay, Table, is_list_type, python_values

_MASK, _LABELS = "attention_mask", "labels"
_ROWS_AT_ONCE = 4096


def holds_token_labels(column: Column) -> bool:
    """Arrow's type tells, however many of the first rows are empty."""
    return _is_integer_lists(column) or has_token_labels(column)


def _is_integer_lists(column: Column) -> bool:
    return not isinstance(column, list) and is_list_type(column.type) and pa.types.is_integer(column.type.value_type)


def with_absent_inputs_filled(table: Table, *, ids_as_labels: bool) -> tuple[Table, Array | None]:
    """Each row gets what it would have alone. Also gives the rows whose labels are missing, which get -100."""
    filled, unlabelled = {}, None
    for name, value in IMPLIED_VALUES.items():
        if name in table.names and _has_gaps(column := table.stored(name)):
            filled[name] = _filled_with_value(column, table.stored(IDS), value)
    if _LABELS in table.names and _has_gaps(labels := table.stored(_LABELS)) and holds_token_labels(labels):
        if ids_as_labels:
            masks = filled.get(_MASK, table.stored(_MASK)) if _MASK in table.names else None
            filled[_LABELS] = _filled_with_ids(labels, table.stored(IDS), masks)
        else:
            filled[_LABELS], unlabelled = _filled_with_value(labels, table.stored(IDS), IGNORED), missing_in(labels)
    return Overlay(table, filled) if filled else table, unlabelled


def _has_gaps(column: Column) -> bool:
    return any(row is None for row in column) if isinstance(column, list) else column.null_count > 0


def _filled_with_value(column: Column, ids: Column, value: int) -> Column:
    if not isinstance(column, list) and pa.types.is_null(column.type):
        column = column.cast(pa.list_(pa.int8()))
    if not _is_integer_lists(column) or not _is_integer_lists(ids) or ids.null_count:
        rows = zip(python_values(column), python_values(ids), strict=True)
        return [np.full(np.shape(own), value) if row is None else row for row, own in rows]

    column = _as_plain_lists(column, is_signed=value < 0)
    parts, values = [], pa.array([], column.type.value_type)
    for start, part in _parts(column):
        if part.null_count:
            lengths = pc.list_value_length(ids.slice(start, len(part))).to_numpy()
            if lengths.sum() > len(values):  # Parts share these values, so memory does not grow with the tokens.
                values = pa.repeat(pa.scalar(value, values.type), 2 * int(lengths.sum()))
            part = _filled(part, pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), values))
        parts.append(part)
    return pa.chunked_array(parts, column.type)


def _filled_with_ids(labels: Column, ids: Column, masks: Column | None) -> Column:
    is_arrow = all(_is_integer_lists(column) for column in (labels, ids, masks) if column is not None)
    if not is_arrow or ids.null_count:
        every_mask = [None] * len(ids) if masks is None else python_values(masks)
        rows = zip(python_values(labels), python_values(ids), every_mask, strict=True)
        return [_attended(own, mask) if row is None else row for row, own, mask in rows]

    labels, parts = _as_plain_lists(labels, is_signed=True), []
    for start, part in _parts(labels):
        if part.null_count:
            own = ids.slice(start, len(part))
            own = own.chunk(0) if own.num_chunks == 1 else own.combine_chunks()  # Combining would copy even one.
            if masks is not None and pc.min(pc.list_flatten(masks.slice(start, len(part)))).as_py() == 0:
                pairs = zip(own.to_pylist(), masks.slice(start, len(part)).to_pylist(), strict=True)
                own = pa.array([_attended(row, mask) for row, mask in pairs], part.type)
            part = _filled(part, own)
        parts.append(part)
    return pa.chunked_array(parts, labels.type)


def _attended(ids: Any, mask: Any) -> Any:
    """Rows that were padded before they were stored get no label on a pad."""
    if ids is None or mask is None or np.shape(ids) != np.shape(mask):  # Faults are named when the planes are read.
        return ids
    return np.where(mask, np.asarray(ids, np.int64), IGNORED)


def _as_plain_lists(column: pa.ChunkedArray, *, is_signed: bool) -> pa.ChunkedArray:
    """In a type that holds rows of any length, and -100 if it `is_signed`."""
    values = column.type.value_type
    if is_signed and not pa.types.is_signed_integer(values):
        return column.cast(pa.large_list(pa.int32()))
    return column.cast(pa.large_list(values)) if pa.types.is_fixed_size_list(column.type) else column


def _parts(column: pa.ChunkedArray) -> Iterator[tuple[int, pa.Array]]:
    """Each with the number of its first row."""
    start = 0
    for chunk in column.chunks:
        for offset in range(0, len(chunk), _ROWS_AT_ONCE):
            yield start + offset, chunk.slice(offset, _ROWS_AT_ONCE)
        start += len(chunk)


def _filled(part: pa.Array, others: pa.Array) -> pa.Array:
    others = others.cast(part.type)
    return others if part.null_count == len(part) else pc.coalesce(part, others)
