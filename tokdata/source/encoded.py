"""Rows that already hold `input_ids`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from tokdata.notices import number
from tokdata.ragged import MARKS, OFFSETS, Array, Tokens, bounds_of, lengths_of, packed
from tokdata.source.buffers import flatten
from tokdata.source.labels import read_labels
from tokdata.source.table import Column, Table, is_list_type, python_values

IDS = "input_ids"
PLANES = (IDS, "token_type_ids", "attention_mask", "special_tokens_mask", "position_ids", OFFSETS)


def is_encoded(row: object) -> bool:
    return isinstance(row, Mapping) and IDS in row


def _array(value: Any, dimensions: int) -> Array:
    array = value.numpy() if torch.is_tensor(value) else np.asarray(value)
    # A tokenizer asked for tensors wraps even one row in a batch.
    return array[0] if array.ndim == dimensions + 1 and len(array) == 1 else array


def has_token_labels(column: Column) -> bool:
    """Whether it holds an integer for each token, as against a class, a number or a row of a matrix."""
    values = column if isinstance(column, list) else column[:64].to_pylist()
    labels = next((_array(value, 1) for value in values if value is not None), np.zeros(()))
    return labels.ndim == 1 and (labels.dtype.kind in "iu" or not labels.size)


def read_planes(table: Table, names: list[str], *, free_labels: bool) -> dict[str, Tokens]:
    """Columns that are checked to hold integers, and one entry a token unless they are `free_labels`."""
    planes = {name: _read_plane(table, name) for name in names}
    lengths = lengths_of(planes[IDS].bounds)
    for name in (name for name in planes if not (free_labels and name == "labels")):
        for row in np.flatnonzero(lengths_of(planes[name].bounds) != lengths)[:1]:
            count = lengths_of(planes[name].bounds)[row]
            remedy = " Make multi-hot labels floats. For a target sequence, pass task=Seq2Seq(...)." * (
                name == "labels"
            )
            raise ValueError(f"Row {number(row)} has {lengths[row]} input_ids but {count} {name}.{remedy}")
    return planes | {name: _read_marks(table, name) for name in MARKS if name in table.names}


def _read_marks(table: Table, name: str) -> Tokens:
    positions, missing, _ = read_labels(table, name, None, None)
    if missing.any() or positions.dtype.kind != "i" or positions.ndim != 1:
        raise ValueError(f"Row {number(missing.argmax())} needs one integer as its {name}.")
    return Tokens.one_each(positions)


def _read_plane(table: Table, name: str) -> Tokens:
    column = table.stored(name)
    if not isinstance(column, list) and _is_plain(column):
        tokens = Tokens(*flatten(column, in_place=table.is_mapped))
        return tokens if table.order is None else tokens.take(table.order)
    column = table.values(name)
    dimensions, arrays = 2 if name == OFFSETS else 1, []
    for row, value in enumerate(python_values(column)):
        if value is None:
            raise ValueError(f"Row {number(row)} has no {name}. Every row must have the same inputs.")
        arrays.append(array := _array(value, dimensions))
        if array.size and (array.ndim != dimensions or array.dtype.kind not in "iub"):
            raise ValueError(
                f"The {name} of row {number(row)} are not one row of integers: {array.dtype}, shape {array.shape}."
            )
    flat = np.concatenate([np.empty(0, np.int64), *arrays], axis=None, dtype=np.int64, casting="unsafe")
    bounds = bounds_of(np.fromiter(map(len, arrays), np.int64, len(arrays)))
    return Tokens(packed(flat) if name == OFFSETS else flat, bounds)


def _is_plain(column: pa.ChunkedArray) -> bool:
    if not is_list_type(column.type) or not pa.types.is_integer(column.type.value_type):
        return False
    return not column.null_count and not any(chunk.values.null_count for chunk in column.chunks)
