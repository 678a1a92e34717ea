"""Whether a table's first line is its header, and not a title or its first row."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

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


def repeats_its_header(table: pa.Table) -> bool:
    """In a single column, or under names that are numbers, such a row could be data."""
    names = table.column_names
    if len(names) < 2 or is_a_value(names[-1]) or pc.index(table.columns[-1], names[-1]).as_py() < 0:
        return False
    is_header = pa.repeat(True, len(table))
    for name, column in zip(names, table.columns, strict=True):
        is_header = pc.and_(is_header, pc.equal(pc.utf8_ltrim(column.fill_null(""), "\ufeff"), name))
    return bool(pc.any(is_header).as_py())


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


def example_names(lengths: Sequence[int]) -> list[str]:
    """For a message: names for a row whose cells have these lengths. The longest is the text, the shortest a label."""
    names = [f"column{place + 1}" for place in range(len(lengths))]
    text, *others = sorted(range(len(lengths)), key=lambda place: -lengths[place])
    names[text] = "text"
    if others:
        names[min(others, key=lambda place: (lengths[place] == 0, lengths[place], -place))] = "label"
    return names
