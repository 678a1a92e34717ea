"""CSV files. Every cell is read as typed, so that `007`, `NA` and `1e5` are text where text is wanted."""

import re
from collections.abc import Iterator
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tokdata.core.messages import excerpt
from tokdata.source.files.blocks import Block, blocks, last_line_end, start_of
from tokdata.source.files.file import File, Rows, Wanted
from tokdata.source.table import Column, open_table

_SEPARATORS = b",;\t|"
_QUOTED = rb'"(?:[^"]++|"")*+"'
_LEADING_BLANKS = re.compile(rb"(?:[ ,;\t|]*+[\r\n])*+")
_HEADER = re.compile(rb"(?:%s|[^\r\n])*+" % _QUOTED)
_GLANCE = 256
_USUAL_NAMES = {"text", "smiles", "sentence"}
_GAPS = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
# A leading zero marks a code, and more than 18 digits an identifier: as numbers both would be changed.
_INTEGER = r"[+-]?(0|[1-9]\d{0,17})"
_FLOAT = rf"({_INTEGER}(\.\d*)?|[+-]?\.\d+)(e[+-]?\d+)?|[+-]?inf"


class CsvFile(File):
    _usual_separator = ","

    @cached_property
    def _header(self) -> bytes:
        start = start_of(self)
        return _HEADER.match(start, _LEADING_BLANKS.match(start).end())[0]  # type: ignore[index, union-attr]

    @cached_property
    def _separator(self) -> str:
        unquoted = re.sub(_QUOTED, b"", self._header)
        if any(separator in unquoted for separator in _SEPARATORS):
            return chr(max(_SEPARATORS, key=unquoted.count))
        return self._usual_separator

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        header = self._header
        separator = re.escape(self._separator.encode())
        cell = rb'(?:%s|(?!")[^%s\r\n]*+)' % (_QUOTED, separator)
        whole_rows = re.compile(rb"(?:%s(?:%s%s)*+(?:\r\n|\n|\r(?!\Z)))*+" % (cell, separator, cell))
        whole_cells = re.compile(rb"(?:%s(?:[%s\r\n]|\Z))*+" % (cell, separator))

        before = b""
        for block in blocks(self, partial(_last_row_end, whole_rows)) if header else ():
            # pyarrow lets a stray quote swallow the rows after it, and says nothing.
            if block.is_rest and (end := whole_cells.match(block.content).end()) < len(block.content):  # type: ignore[union-attr]
                raise ValueError(
                    f"{self.path}, line {block.line_at(end)}: a cell opens with a quote but does not end with "
                    'one. Put the whole cell in quotes, and double the quotes inside it ("").'
                )
            if content := before + block.content[_LEADING_BLANKS.match(block.content).end() * (not before) :]:  # type: ignore[union-attr]
                table, before = self._parse(header, content, not before), header + b"\n"
                yield Rows(open_table(table), len(table), block.progress)

    def _parse(self, header: bytes, content: bytes, is_start: bool) -> pa.Table:
        options = pyarrow.csv.ParseOptions(
            delimiter=self._separator, newlines_in_values=True, invalid_row_handler=_skip_if_blank
        )
        # One block: a row may be of any length, and no thread pool is left running before a fork.
        block = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 2)
        try:
            names = pyarrow.csv.read_csv(pa.py_buffer(header + b"\n"), block, options).column_names
            as_typed = pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False,
            )  # fmt: skip
            table = pyarrow.csv.read_csv(pa.py_buffer(content + b"\n"), block, options, as_typed)
        except pa.ArrowInvalid as error:
            raise ValueError(
                f"{self.path} is not a table with the header {excerpt(header.decode())}: {str(error)[:160]!r}. "
                f"Remove any title above the header, and quote cells that hold {self._separator!r}."
            ) from None
        if len(names) == 1:
            table = table.filter(pc.invert(pc.utf8_is_space(table[0])))
            header_below = is_start and _USUAL_NAMES.intersection(map(str.casefold, table[0][:2].to_pylist()))
            is_title = bool(header_below) and names[0].casefold() not in _USUAL_NAMES
        else:
            is_title = not any(name.strip() for name in names[1:])
        if is_title:
            raise ValueError(f"{self.path} starts with a title, {excerpt(names[0])}. The header must come first.")
        filled = pa.repeat(False, len(table))
        for column in table.columns:
            filled = pc.or_(filled, column.is_valid())
        return table if pc.all(filled, min_count=0).as_py() else table.filter(filled)

    def typed(self, column: Column) -> Column:
        """Numbers or booleans if every cell that is filled reads as one, else the text."""
        if len(column) > _GLANCE and self.typed(column[:_GLANCE]).type == column.type:
            return column
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(column))
        cells = pc.if_else(pc.is_in(cells, pa.array(_GAPS, cells.type)), None, cells)
        # Spreadsheets use semicolons where the comma is the decimal mark, and a point then groups thousands.
        if self._separator == ";" and not pc.any(pc.match_substring(cells, ".")).as_py():
            cells = pc.replace_substring(cells, ",", ".")
        for pattern, kind in [(_INTEGER, pa.int64()), (_FLOAT, pa.float64()), ("true|false", pa.bool_())]:
            if pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py():
                if kind == pa.int64():
                    cells = pc.utf8_ltrim(cells, "+")
                return cells.cast(kind)
        return column

    def describe(self) -> str:
        return f"They are read from the first line of {self.path}."


class TsvFile(CsvFile):
    _usual_separator = "\t"


def _last_row_end(whole_rows: re.Pattern[bytes], block: Block) -> int:
    return whole_rows.match(block.content).end() if b'"' in block.content else last_line_end(block)  # type: ignore[union-attr]


def _skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(" ,;\t|") else "skip"
