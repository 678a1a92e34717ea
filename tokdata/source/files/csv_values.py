"""Parses a table's cells as numbers or booleans, where a whole column reads as such."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from tokdata.source.values import Column

_SAMPLE_ROWS = 256
_MISSING_SPELLINGS = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
# A leading zero marks a code, and more than 18 digits an identifier. Parsing either as a number would change it.
_INTEGER = r"[+-]?(0|[1-9]\d{0,17})"
_FLOAT = rf"({_INTEGER}(\.\d*)?|[+-]?\.\d+)(e[+-]?\d+)?|[+-]?inf"
_BOOLEAN = "true|false"
_GROUPED = r"^[+-]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{decimal}]\d*)?$"


def typed_cells(column: Column, separator: str, decimal: str | None) -> Column:
    """The column as integers, floats or booleans if every filled cell reads as one, and otherwise as it is."""
    if len(column) > _SAMPLE_ROWS and typed_cells(column[:_SAMPLE_ROWS], separator, decimal).type == column.type:
        return column  # Its first rows already show that it is text.
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(column))
    cells = pc.if_else(pc.is_in(cells, pa.array(_MISSING_SPELLINGS, cells.type)), None, cells)
    if decimal is not None:
        group = "," if decimal == "." else "."
        is_grouped = pc.match_substring_regex(cells, _GROUPED.format(group=group, decimal=decimal))
        cells = pc.if_else(is_grouped, pc.replace_substring(cells, group, ""), cells)
    if decimal == "," or (decimal is None and _shows_a_decimal_comma(cells, separator)):
        cells = pc.replace_substring(cells, ",", ".")
    if _all_match(cells, _INTEGER):
        return pc.utf8_ltrim(cells, "+").cast(pa.int64())
    if _all_match(cells, _FLOAT):
        return cells.cast(pa.float64())
    if _all_match(cells, _BOOLEAN):
        return cells.cast(pa.bool_())
    return column


def _shows_a_decimal_comma(cells: Column, separator: str) -> bool:
    if separator == ",":
        return False
    with_comma = cells.filter(pc.match_substring(cells, ","))
    if len(with_comma) == 0 or pc.any(pc.match_substring(cells, ".")).as_py():  # A point would group thousands.
        return False
    # Spreadsheets use semicolons where the comma is the decimal mark. Elsewhere, "1,234" may be over a thousand.
    return separator == ";" or not _all_match(with_comma, _GROUPED.format(group=",", decimal="."))


def _all_match(cells: Column, pattern: str) -> bool:
    """Whether the pattern matches the whole of every cell that is not null."""
    return bool(pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py())


def is_a_value(cell: str) -> bool:
    """Whether a cell is a number, a boolean or a gap, and so is an unlikely name for a column."""
    plain = cell.strip().lower().replace(",", ".")
    return plain in _MISSING_SPELLINGS or re.fullmatch(rf"{_FLOAT}|{_BOOLEAN}|\d+|\W+", plain) is not None
