"""Columns of nested values, such as messages, with what Arrow does to such values undone."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.core.ragged import Array
from tokdata.source.base_table import Table
from tokdata.source.lists import in_place, missing_in
from tokdata.source.row_data import ColumnPicker
from tokdata.source.values import is_list_type, is_string_type

_Restore = Callable[[Any], Any]


class NestedColumn:
    """Gives each row's value as it was written, so far as its storage still shows that."""

    def __init__(self, table: Table, name: Any) -> None:
        column = in_place(table, name)
        self.stored = ColumnPicker(column, table.order)
        self._type = None if isinstance(column, list) else column.type
        missing = missing_in(column)
        self.missing: Array = missing if table.order is None else missing[table.order]

    def take(self, rows: Array) -> list[Any]:
        values = self.stored.take(rows)
        if self._type is None:  # pandas has turned the lists of an Arrow column into arrays.
            return [_without_filling(value) if isinstance(value, np.ndarray) else value for value in values]
        restore = _restorer(self._type)
        return values if restore is None else [None if value is None else restore(value) for value in values]


def _restorer(kind: pa.DataType, *, depth: int = 0) -> _Restore | None:
    """The function that restores a value of an Arrow type, or None if such values need nothing."""
    if isinstance(kind, pa.BaseExtensionType):
        return _from_json if kind.extension_name == "arrow.json" else _without_filling
    if pa.types.is_floating(kind):
        return _whole_as_integer
    if pa.types.is_map(kind):
        return dict
    if is_list_type(kind):
        inner = _restorer(kind.value_type, depth=depth)
        return inner and (lambda entries: [None if entry is None else inner(entry) for entry in entries])
    if not pa.types.is_struct(kind):
        return None
    if depth == 0 and len(list(kind)) == 2 and all(is_string_type(field.type) for field in kind):
        return None  # The usual message. Its reader drops any null itself.
    fields = {field.name: _restorer(field.type, depth=depth + 1) or _unchanged for field in kind}
    # Arrow gives each object the keys of all the others, as nulls.
    return lambda entry: {key: fields[key](value) for key, value in entry.items() if value is not None}


def _unchanged(value: Any) -> Any:
    return value


def _from_json(text: str) -> Any:
    with suppress(ValueError):  # Text that is not JSON can be cast to this type, and then stands for itself.
        return json.loads(text)
    return text


def _whole_as_integer(number: float) -> float | int:
    """Arrow makes 3.0 of 3 if any other row has 2.5 under that key. An argument that must be whole would be invalid."""
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _without_filling(value: Any) -> Any:
    """The same for a value whose Arrow type is no longer known."""
    if isinstance(value, dict):
        return {key: _without_filling(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list):
        return [_without_filling(entry) for entry in value]
    return _whole_as_integer(value) if isinstance(value, float) else value
