"""Rows that already hold `input_ids`."""

import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.compat.optional import is_a
from tokdata.core.jit import kernel
from tokdata.core.messages import number
from tokdata.core.planes import IDS, MARKS, OFFSETS
from tokdata.core.ragged import Array, Tokens, bounds_of, lengths_of, offsets_as_int64
from tokdata.source.buffers import flatten
from tokdata.source.labels import read_labels
from tokdata.source.table import Column, Table, is_list_type, python_values


def is_encoded(row: object) -> bool:
    return isinstance(row, Mapping) and IDS in row


def _array(value: Any, dimensions: int) -> Array:
    row = value.numpy() if is_a(value, "torch", "Tensor") else np.asarray(value)
    # A tokenizer asked for tensors wraps even one row in a batch.
    return row[0] if row.ndim == dimensions + 1 and len(row) == 1 else row


def has_token_labels(column: Column) -> bool:
    """Whether it holds an integer for each token, as against a class, a number or a row of a matrix."""
    values = column if isinstance(column, list) else column[:64].to_pylist()
    labels = next((_array(value, 1) for value in values if value is not None), np.zeros(()))
    return labels.ndim == 1 and (labels.dtype.kind in "iu" or not labels.size)


def read_planes(table: Table, names: list[str], prefix: str = "") -> dict[str, Tokens]:
    """The columns `prefix + name`, by `name`. They are checked to hold one integer for each token."""
    planes = {name: read_plane(table, prefix + name) for name in names}
    for name, plane in planes.items():
        if (row := _first_unlike(planes[IDS].bounds, plane.bounds)) >= 0:
            length, count = lengths_of(planes[IDS].bounds)[row], lengths_of(plane.bounds)[row]
            remedy = "Give it one for each token."
            if name == "labels":
                remedy = "Make multi-hot labels floats. For a target sequence, pass task=Seq2Seq(...)."
            raise ValueError(f"Row {number(row)} has {length} {prefix}input_ids but {count} {prefix}{name}. {remedy}")
    marks = [name for name in MARKS if prefix + name in table.names]
    return planes | {name: _read_marks(table, prefix + name, planes[IDS]) for name in marks}


@kernel
def _first_unlike(bounds: Array, others: Array) -> int:
    """The first row whose lengths differ, or -1."""
    for row in range(min(len(bounds), len(others))):
        if bounds[row, 1] - bounds[row, 0] != others[row, 1] - others[row, 0]:
            return row
    return -1


def _read_marks(table: Table, name: str, ids: Tokens) -> Tokens:
    positions, missing, _ = read_labels(table, name, None, None)
    if missing.any() or positions.dtype.kind != "i" or positions.ndim != 1:
        raise ValueError(f"Row {number(missing.argmax())} needs one integer as its {name}.")
    lengths = lengths_of(ids.bounds)
    if len(positions) == len(lengths):  # Columns of unlike size are refused later, all together.
        # A position outside its row would point at a pad in one batch and at nothing in another.
        is_outside = (positions < 0) | (positions >= np.maximum(lengths, 1))
        if is_outside.any():
            row = is_outside.argmax()
            raise ValueError(
                f"Row {number(row)} has {lengths[row]} input_ids, so its {name} cannot be {positions[row]}. "
                "Give a position within the row, or 0 if the row has no answer."
            )
    return Tokens.one_each(positions)


def read_plane(table: Table, name: str) -> Tokens:
    """One column of integer lists. Its bounds are checked to lie within its values, which every kernel relies on."""
    if name.endswith(OFFSETS):
        return _read_offsets(table.values(name))
    column = table.stored(name)
    if not isinstance(column, list) and _is_plain(column):
        _check_lists(column, name)
        stored = Tokens(*flatten(column, in_place=table.is_mapped))
        return stored if table.order is None else stored.take(table.order)
    column = table.values(name)
    if isinstance(column, list) and (joined := joined_rows(column)):
        values, lengths = joined
        return Tokens(values, bounds_of(np.array(lengths)))
    return _row_by_row(column, name)


def _check_lists(column: pa.ChunkedArray, name: str) -> None:
    """Arrow does not check where lists start and end, either when it builds them or when it maps a file."""
    try:
        column.validate(full=True)
    except pa.ArrowInvalid as error:
        raise ValueError(f"The column of {name} is damaged, so build or save it again: {error}") from None


def _read_offsets(column: Column) -> Tokens:
    numbers, bounds, *_ = _row_by_row(column, OFFSETS)
    if numbers.min(initial=0) < -(2**31) or numbers.max(initial=0) >= 2**31:
        place = ((numbers < -(2**31)) | (numbers >= 2**31)).argmax()
        row = bounds[:, 1].searchsorted(place // 2, "right")
        raise ValueError(f"The {OFFSETS} of row {number(row)} holds {numbers[place]}. Offsets must fit in 32 bits.")
    return Tokens(offsets_as_int64(numbers), bounds)


def _row_by_row(column: Column, name: str) -> Tokens:
    """For offsets, the values hold two numbers for each token that the bounds count."""
    if not isinstance(column, list):
        _check_lists(column, name)
    arrays = [_checked_row(value, row, name) for row, value in enumerate(python_values(column))]
    flat = np.concatenate([np.empty(0, np.int64), *arrays], axis=None, dtype=np.int64, casting="unsafe")
    return Tokens(flat, bounds_of(np.fromiter(map(len, arrays), np.int64, len(arrays))))


def _checked_row(value: Any, row: int, name: str) -> Array:
    if value is None:
        raise ValueError(f"Row {number(row)} has no {name}. Every row must have the same inputs.")
    shape_of_token, expected = ((2,), "(start, end) pairs of integers") if name == OFFSETS else ((), "integers")
    try:
        array = _array(value, 1 + len(shape_of_token))
    except ValueError:
        found = "lists of unlike length"
    else:
        if array.ndim and array.shape[1:] == shape_of_token and array.dtype.kind in "iub":
            return array
        if array.shape in ((0,), (0, *shape_of_token), (1, 0)):  # An empty row, alone or in a batch, has any type.
            return np.empty(0, np.int64)
        found = f"{array.dtype}, shape {array.shape}"
    raise ValueError(f"The {name} of row {number(row)} are not one row of {expected}: {found}.")


def joined_rows(rows: list[Any]) -> tuple[Array, list[int]] | None:
    """The values back to back and each row's length, if the rows are all lists of integers or all tensors of them."""
    kinds = set(map(type, rows))
    with suppress(TypeError, struct.error, RuntimeError):
        if kinds == {list}:
            values: list[int] = []
            for row in rows:
                values += row
            # This is twice as fast as numpy, which would also take a float for an integer.
            packed = bytearray(struct.Struct(f"{len(values)}q").pack(*values))
            return np.frombuffer(packed, np.int64), list(map(len, rows))
        if rows and is_a(rows[0], "torch", "Tensor"):
            import torch

            if kinds == {torch.Tensor} and (joined := torch.cat(rows)).dtype == torch.int64 and joined.ndim == 1:
                return joined.numpy(), list(map(torch.Tensor.numel, rows))
    return None


def _is_plain(column: pa.ChunkedArray) -> bool:
    if not is_list_type(column.type) or not pa.types.is_integer(column.type.value_type):
        return False
    return not column.null_count and not any(chunk.values.null_count for chunk in column.chunks)
