"""Refuses plain strings beside a column that looks like a part of their prompt, but that nothing would read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tokdata.core.messages import excerpt
from tokdata.source.column_reader import ColumnReader
from tokdata.source.row_data import ColumnPicker
from tokdata.source.text_template import fields_of

_OTHER_PROMPT_NAMES = ("question", "instruction", "query", "input", "problem")
_SAMPLED_ROWS = 1000


def check_no_prompt_unread(reader: ColumnReader, chosen: str) -> None:
    """For pairs with no column of prompts, whose shared start would be taken for the prompt."""
    for wanted in _OTHER_PROMPT_NAMES:
        if (name := _unread(reader, wanted, [chosen])) is not None:
            raise ValueError(
                f"The column {excerpt(name)} looks like the prompt, but it would be left out. Pass text={name!r}. If "
                f"both answers already start with their prompt, pass text={chosen!r}."
            )


def check_no_system_unread(reader: ColumnReader, *texts: Any) -> None:
    """Only a chat template has a place for system text, and plain strings get none. `texts` are those read."""
    if (name := _unread(reader, "system", texts)) is not None:
        raise ValueError(
            f"The column {excerpt(name)} would be left out, because plain strings get no chat template. Make the "
            'prompt a list of messages, as with transform=lambda row: {"prompt": [{"role": "user", "content": '
            f'row["prompt"]}}]}}. Or put both columns in a template for text=, or pass keep={name!r} to do without it.'
        )


def _unread(reader: ColumnReader, wanted: str, read: Sequence[Any]) -> Any:
    """The column `wanted`, if in a sample of rows it has text that none of the columns or templates `read` holds."""
    table = reader.table
    name = next(iter(table.matches(wanted)), None)
    if name is None or any(name in table.matches(kept) for kept in reader.selection.keep):
        return None
    others = [own for text in read for field in (text, *fields_of(text)) for own in table.matches(field)]
    columns = [ColumnPicker(table.stored(own)) for own in (name, *others)]
    size = min(map(len, columns))
    rows = np.arange(0, size, size // _SAMPLED_ROWS + 1)
    for text, *held in zip(*(column.take(rows) for column in columns), strict=True):
        if isinstance(text, str) and not any(text.strip() in str(other) for other in ("", *held)):
            return name
    return None
