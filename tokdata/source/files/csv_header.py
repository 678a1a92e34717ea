"""Whether a table's first line is its header, and not a title or its first row."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa

from tokdata.source.files.csv_values import is_a_value
from tokdata.source.values import Column

_USUAL_NAME = re.compile(
    r"(\w*_)?(text|smiles|selfies|sentence|sequence|molecule|review|comment|tweet|message|content|body|document|"
    r"paragraph|passage|article|abstract|title|headline|description|question|query|prompt|input|utterance|code)"
    r"s?(text|\d|_\w+)?"
)


def is_a_usual_name(cell: str) -> bool:
    return _USUAL_NAME.fullmatch(cell.strip().casefold()) is not None


def starts_with_a_title(table: pa.Table, *, is_first_block: bool) -> bool:
    names = table.column_names
    if len(names) > 1:
        # A spreadsheet saves a title as a row in which only the first cell is filled.
        return not any(name.strip() for name in names[1:])
    if not is_first_block or is_a_usual_name(names[0]):
        return False
    return any(cell.casefold() in ("text", "smiles", "sentence") for cell in table[0][:2].to_pylist())


def shows_a_header(names: Sequence[str], columns: Sequence[Column], typed: Callable[[Column], Column]) -> bool:
    """Whether something tells the first line from a row. `columns` hold the cells below it."""
    if any(map(is_a_usual_name, names)):
        return True
    # pandas numbers columns that have no names, and leaves the name of its index empty.
    numbers = [str(number) for number in range(len(names))]
    if list(names) in (numbers, ["", *numbers[:-1]]):
        return True
    for place, (name, column) in enumerate(zip(names, columns, strict=True)):
        values = typed(column)
        has_numbers = values.type != column.type and values.null_count < len(values)
        if has_numbers and (not is_a_value(name) or (place == 0 and name == "")):
            return True
    return False
