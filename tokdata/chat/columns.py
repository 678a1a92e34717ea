"""The columns that a conversation is read from: its messages, and beside them its tools and its system text."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from tokdata.chat.messages import is_json_of_messages
from tokdata.core.ragged import Array
from tokdata.source.column_reader import ColumnReader
from tokdata.source.lists import list_name
from tokdata.source.nested import NestedColumn
from tokdata.source.row_data import ColumnPicker
from tokdata.source.table import Table, is_list_type, is_missing, is_string_type

USUAL_NAMES = ("messages", "conversations", "conversation")
BESIDE_MESSAGES = ("tools", "system", "chat_template_kwargs")
"""The columns that are read if the source has them."""


class ChatRow(NamedTuple):
    """One row's values, as they are stored."""

    parts: tuple[Any, ...]
    """One for each column of messages."""
    tools: Any
    system: Any
    variables: Any


class ChatColumns:
    """What a task has read of a source of conversations."""

    def __init__(self, reader: ColumnReader, names: list[Any]) -> None:
        """`names` are the table's own names of the columns of messages, such as a prompt's and an answer's."""
        table = reader.table
        self._parts = [NestedColumn(table, name) for name in names]
        for name, column in zip(names, self._parts, strict=True):
            table.require(name)
            reader.note_size(table.where(name), len(column.missing))
            reader.note_gaps(column.missing, f"no conversation{table.where(name)}", "keep it as an empty one")
        self._beside = [_if_present(table, name, taken=names) for name in BESIDE_MESSAGES]

    @classmethod
    def of_text(cls, reader: ColumnReader) -> "ChatColumns":
        """The one column that `text=` names, or else the usual one."""
        table = reader.table
        name = list_name(table, reader.selection.text, (*USUAL_NAMES, "text"))
        reader.selection = replace(reader.selection, text=None if table.unnamed else name)
        return cls(reader, [name])

    @property
    def messages(self) -> ColumnPicker:
        """What the fingerprint of the data is made from."""
        return self._parts[0].stored

    def take(self, rows: Array) -> Iterator[ChatRow]:
        parts = zip(*(column.take(rows) for column in self._parts), strict=True)
        beside = [[None] * len(rows) if column is None else column.take(rows) for column in self._beside]
        return map(ChatRow, parts, *beside)


def _if_present(table: Table, wanted: str, taken: list[Any]) -> NestedColumn | None:
    names = [] if table.bare_rows is not None else [name for name in table.matches(wanted) if name not in taken]
    return NestedColumn(table, names[0]) if names else None


def holds_messages(table: Table, name: Any, *, also_as_json: bool = True) -> bool:
    """Whether a column holds messages, one or a list of them in each row, and not text. Its first value decides."""
    column = table.sample(name) if table.bare_rows is None else table.bare_rows
    if not isinstance(column, list):
        kind = column.type.value_type if is_list_type(column.type) else column.type
        if not (also_as_json and is_string_type(column.type)):
            return pa.types.is_struct(kind) or isinstance(kind, pa.BaseExtensionType)
        column = (value.as_py() for value in column)
    for value in column:
        if isinstance(value, str):
            return also_as_json and is_json_of_messages(value)
        is_list = hasattr(value, "__len__") and not isinstance(value, bytes | Mapping)
        if not is_missing(value) and not (is_list and len(value) == 0):
            return isinstance(next(iter(value)) if is_list else value, Mapping)
    return False
