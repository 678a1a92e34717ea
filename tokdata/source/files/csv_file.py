"""CSV files. Every cell is read as a string, so that `007`, `NA` and `1e5` stay text where text is wanted."""

import re
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tokdata.core.messages import excerpt
from tokdata.source.files.blocks import Block, blocks, last_line_end, start_of
from tokdata.source.files.file import File, Rows, Wanted
from tokdata.source.table import open_table
from tokdata.source.values import Column

_SEPARATORS = b",;\t|"
# `++` and `*+` never give back what they have matched, so no input makes these patterns slow.
_QUOTED_CELL = rb'"(?:[^"]++|"")*+"'
_BLANK_LINES = re.compile(rb"(?:[ ,;\t|]*+[\r\n])*+")
_ONE_ROW = re.compile(rb"(?:%s|[^\r\n])*+" % _QUOTED_CELL)
_USUAL_NAMES = {"text", "smiles", "sentence"}

_SAMPLE_ROWS = 256
_MISSING_SPELLINGS = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
# A leading zero marks a code, and more than 18 digits an identifier. Parsing either as a number would change it.
_INTEGER = r"[+-]?(0|[1-9]\d{0,17})"
_FLOAT = rf"({_INTEGER}(\.\d*)?|[+-]?\.\d+)(e[+-]?\d+)?|[+-]?inf"
_BOOLEAN = "true|false"


class CsvFile(File):
    _usual_separator = ","

    @cached_property
    def _header(self) -> bytes:
        """The first row that is not blank, without its line break. It is empty if all are blank."""
        start = _without_leading_blank_lines(start_of(self))
        return start[: _matched_length(_ONE_ROW, start)]

    @cached_property
    def _separator(self) -> str:
        """The separator that the header has most often outside quotes, or the usual one if it has none."""
        unquoted = re.sub(_QUOTED_CELL, b"", self._header)
        if any(separator in unquoted for separator in _SEPARATORS):
            return chr(max(_SEPARATORS, key=unquoted.count))
        return self._usual_separator

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        if not self._header:
            return
        quoting = _Quoting(self._separator)
        is_first = True
        for block in blocks(self, quoting.last_row_end):
            # No row counts as complete after a stray quote, so that quote always ends up in the file's rest.
            if block.is_rest:
                self._check_quotes(block, quoting)
            if is_first:
                content = _without_leading_blank_lines(block.content)
                if not content:
                    continue
            else:
                content = self._header + b"\n" + block.content
            table = self._parse(content)
            if table.num_columns == 1:
                table = table.filter(pc.invert(pc.utf8_is_space(table[0])))
            self._check_no_title(table, is_first)
            table = _without_empty_rows(table)
            is_first = False
            yield Rows(open_table(table), len(table), block.progress)

    def _check_quotes(self, block: Block, quoting: "_Quoting") -> None:
        """Refuses a stray quote. pyarrow would let it swallow the rows after it, and say nothing."""
        end = quoting.last_cell_end(block)
        if end < len(block.content):
            raise ValueError(
                f"{self.path}, line {block.line_at(end)}: a cell opens with a quote but does not end with "
                'one. Put the whole cell in quotes, and double the quotes inside it ("").'
            )

    def _parse(self, content: bytes) -> pa.Table:
        """Parses whole rows, of which the first is the header, into columns of strings. An empty cell is null."""
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self._separator, newlines_in_values=True, invalid_row_handler=_skip_if_blank
        )
        # In one block a row may have any length. Without threads, no thread pool is left running before a fork.
        read_options = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 2)
        try:
            names = pyarrow.csv.read_csv(pa.py_buffer(self._header + b"\n"), read_options, parse_options).column_names
            as_strings = pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            )
            return pyarrow.csv.read_csv(pa.py_buffer(content + b"\n"), read_options, parse_options, as_strings)
        except pa.ArrowInvalid as error:
            raise ValueError(
                f"{self.path} is not a table with the header {excerpt(self._header.decode())}: {str(error)[:160]!r}. "
                f"Remove any title above the header, and quote cells that hold {self._separator!r}."
            ) from None

    def _check_no_title(self, table: pa.Table, is_first: bool) -> None:
        """Refuses a file whose first line looks like a title, with the real header below it."""
        names = table.column_names
        if len(names) > 1:
            # A spreadsheet saves a title as a row in which only the first cell is filled.
            has_title = not any(name.strip() for name in names[1:])
        elif is_first and names[0].casefold() not in _USUAL_NAMES:
            has_title = any(cell.casefold() in _USUAL_NAMES for cell in table[0][:2].to_pylist())
        else:
            has_title = False
        if has_title:
            raise ValueError(
                f"{self.path} starts with a title, {excerpt(names[0])}. Remove it: the header must come first."
            )

    def typed(self, column: Column) -> Column:
        """The column as integers, floats or booleans if every filled cell reads as one, and otherwise as it is."""
        if len(column) > _SAMPLE_ROWS and self.typed(column[:_SAMPLE_ROWS]).type == column.type:
            return column  # Its first rows already show that it is text.
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(column))
        cells = pc.if_else(pc.is_in(cells, pa.array(_MISSING_SPELLINGS, cells.type)), None, cells)
        # Spreadsheets use semicolons where the comma is the decimal mark. A point would then group thousands.
        if self._separator == ";" and not pc.any(pc.match_substring(cells, ".")).as_py():
            cells = pc.replace_substring(cells, ",", ".")
        if _all_match(cells, _INTEGER):
            return pc.utf8_ltrim(cells, "+").cast(pa.int64())
        if _all_match(cells, _FLOAT):
            return cells.cast(pa.float64())
        if _all_match(cells, _BOOLEAN):
            return cells.cast(pa.bool_())
        return column

    def describe(self) -> str:
        return f"They are read from the first line of {self.path}."


class TsvFile(CsvFile):
    _usual_separator = "\t"


class _Quoting:
    """Finds where rows and cells end, given that a cell in quotes may hold separators and line breaks."""

    def __init__(self, separator: str) -> None:
        escaped = re.escape(separator.encode())
        unquoted_cell = rb'(?!")[^%s\r\n]*+' % escaped
        cell = rb"(?:%s|%s)" % (_QUOTED_CELL, unquoted_cell)
        line_break = rb"(?:\r\n|\n|\r(?!\Z))"  # A CR in the last byte may be the first half of a CRLF.
        self._whole_rows = re.compile(rb"(?:%s(?:%s%s)*+%s)*+" % (cell, escaped, cell, line_break))
        self._whole_cells = re.compile(rb"(?:%s(?:[%s\r\n]|\Z))*+" % (cell, escaped))

    def last_row_end(self, block: Block) -> int:
        """The position after the block's last complete row."""
        if b'"' not in block.content:
            return last_line_end(block)
        return _matched_length(self._whole_rows, block.content)

    def last_cell_end(self, block: Block) -> int:
        """The position of the first cell that is wrongly quoted, or the block's length if there is none."""
        return _matched_length(self._whole_cells, block.content)


def _matched_length(pattern: re.Pattern[bytes], content: bytes) -> int:
    """How many bytes at the start of `content` the pattern matches."""
    match = pattern.match(content)
    return match.end() if match else 0


def _without_leading_blank_lines(content: bytes) -> bytes:
    """A line counts as blank if it holds nothing but spaces and separators."""
    return content[_matched_length(_BLANK_LINES, content) :]


def _without_empty_rows(table: pa.Table) -> pa.Table:
    """Drops the rows in which every cell is null."""
    is_filled = pa.repeat(False, len(table))
    for column in table.columns:
        is_filled = pc.or_(is_filled, column.is_valid())
    if pc.all(is_filled, min_count=0).as_py():
        return table  # Filtering would copy it.
    return table.filter(is_filled)


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    """Whether the pattern matches the whole of every cell that is not null."""
    return bool(pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py())


def _skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    """Tells pyarrow what to do with a row that has too few or too many cells."""
    return "error" if row.text.strip(" ,;\t|") else "skip"
