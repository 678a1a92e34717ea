"""Rows that already hold `input_ids`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tokdata.ragged import Array

Row = Mapping[str, Any]


def is_encoded(row: object) -> bool:
    return isinstance(row, Mapping) and "input_ids" in row


def _array(value: Any, dimensions: int) -> Array:
    array = value.numpy() if torch.is_tensor(value) else np.asarray(value)
    # A tokenizer asked for tensors wraps even one row in a batch.
    return array[0] if array.ndim == dimensions + 1 and len(array) == 1 else array


def has_token_labels(rows: Sequence[Row]) -> bool:
    """Whether `labels` holds an integer for each token, as against a class, a number or a row of a matrix."""
    labels = next((_array(row["labels"], 1) for row in rows if row.get("labels") is not None), np.zeros(()))
    return labels.ndim == 1 and (labels.dtype.kind in "iu" or not labels.size)


def token_columns(rows: Sequence[Row], names: Iterable[str]) -> dict[str, list[Array]]:
    """Those of `names` that the rows have, each checked to hold integers and one entry a token."""
    columns: dict[str, list[Array]] = {}
    for name in (name for name in names if any(name in row for row in rows)):
        dimensions = 2 if name == "offset_mapping" else 1
        columns[name] = []
        for number, row in enumerate(rows):
            if row.get(name) is None:
                raise ValueError(f"Row {number} has no {name}. Every row of a batch must have the same inputs.")
            array = _array(row[name], dimensions)
            if array.size and (array.ndim != dimensions or array.dtype.kind not in "iub"):
                raise ValueError(f"The {name} of row {number} are not one row of integers: shape {array.shape}.")
            columns[name].append(array)
            if len(array) != (length := len(columns["input_ids"][number])):
                raise ValueError(f"Row {number} has {length} input_ids but {len(array)} {name}.")
    return columns
