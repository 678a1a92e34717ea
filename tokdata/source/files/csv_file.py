"""CSV files. Every cell is read as a string, so that `007`, `NA` and `1e5` stay text where text is wanted."""

import operator
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tokdata.core.messages import excerpt
from tokdata.source.base_table import TEXT, normalized_name
from tokdata.source.files.csv_header import example_names, repeats_its_header, shows_a_header, starts_with_a_title
from tokdata.source.files.csv_values import typed_cells
from tokdata.source.files.file import Offset, Rows, Wanted
from tokdata.source.files.quoting import QUOTED_CELL, Quoting, first_opening_quote, matched_length, quotes_enclose_cells
from tokdata.source.files.text_file import Block, TextFile, last_line_end
from tokdata.source.table import open_table
from tokdata.source.values import Column

_SEPARATORS = ",;\t|"
_BLANK_LINES = re.compile(rb"(?:[ ,;\t|]*+[\r\n])*+")
_SEPARATOR_LINE = re.compile(rb'"?sep=([ -~\t])"?[ ,;\t|]*+(?:\r\n|\n|\r)', re.IGNORECASE)
"""Excel reads the separator from such a first line."""
_ONE_ROW = re.compile(rb"(?:%s|[^\r\n])*+" % QUOTED_CELL)
_ONE_LINE = re.compile(rb"[^\r\n]*+")
_QUOTING_SAMPLE_BYTES = 256 << 10
_MOST_EXAMPLE_NAMES = 20


class _Start(NamedTuple):
    skipped_bytes: int
    first_row: bytes
    """The first that is not blank, without its line break. It is empty if all are blank."""
    separator: str
    line: int
    """The number of the line on which that row starts."""


class CsvFile(TextFile):
    takes_options = (*TextFile.takes_options, "columns", "separator", "quotes", "decimal")
    _usual_separator = ","
    _if_a_row_never_ends = "Look for a quote that is never closed, or raise max_row_bytes."

    @cached_property
    def _start(self) -> _Start:
        content = self.first_bytes()
        skipped, separator = self._end_of_skipped_lines(content), self.options.separator
        if declared := _SEPARATOR_LINE.match(content, skipped):
            skipped, separator = declared.end(), separator or declared[1].decode()
        rows = _without_leading_blank_lines(content[skipped:])
        first_row = rows[: matched_length(_ONE_LINE if self.options.quotes is False else _ONE_ROW, rows)]
        line = Block(content, 1, 0).line_at(len(content) - len(rows))
        return _Start(skipped, first_row, separator or self._separator_in(first_row), line)

    @cached_property
    def _skipped_bytes(self) -> int:
        return self._start.skipped_bytes

    def _separator_in(self, first_row: bytes) -> str:
        """The one that gives as many cells as there are `columns`, or else the one that the header has most often."""
        unquoted = re.sub(QUOTED_CELL, b"", first_row)
        counts = {separator: unquoted.count(separator.encode()) for separator in self._usual_separator + _SEPARATORS}
        if self._usual_separator == "\t" and (b"\t" in first_row or self.options.columns):
            return "\t"
        if self.options.columns:
            wanted = len(self.options.columns) - 1
            return next((own for own, count in counts.items() if count == wanted), self._usual_separator)
        return max(counts, key=counts.__getitem__)

    @cached_property
    def _names(self) -> list[str]:
        if self.options.columns:
            return list(self.options.columns)
        names: list[str] = self._parse(self._start.first_row, None, self.options.quotes is not False).column_names
        return names

    def _has_quoted_cells(self, content: bytes) -> bool:
        """Whether quotes enclose cells, as far as that matters for some whole lines of the file."""
        if self.options.quotes is not None:
            return self.options.quotes
        if self._start.separator != "\t":
            return True
        return first_opening_quote(content) >= 0 and self._tsv_has_quoted_cells

    @cached_property
    def _tsv_has_quoted_cells(self) -> bool:
        """It goes by the lines from the first cell that opens with a quote on, and by the file's first rows."""
        if not self.options.columns and first_opening_quote(self._start.first_row) >= 0:
            return True
        earlier, sample, line, reaches_the_end = b"", b"", 1, True
        for block in self.blocks():
            if sample:
                sample += block.content
            elif (at := first_opening_quote(block.content)) >= 0:
                line_start = max(block.content.rfind(b"\n", 0, at), block.content.rfind(b"\r", 0, at)) + 1
                sample, line = block.content[line_start:], block.line_at(at)
                earlier += block.content[:line_start]
            elif len(earlier) < _QUOTING_SAMPLE_BYTES:
                earlier += block.content
            if len(sample) > _QUOTING_SAMPLE_BYTES:
                end = _ONE_LINE.match(sample, _QUOTING_SAMPLE_BYTES)
                sample, reaches_the_end = sample[: end.end() if end else None], False
                break
        earlier = _without_leading_blank_lines(earlier[:_QUOTING_SAMPLE_BYTES])
        earlier = earlier if self.options.columns else earlier[len(self._start.first_row) :]
        encloses = quotes_enclose_cells(sample, earlier, len(self._names), reaches_the_end=reaches_the_end)
        if encloses is None:
            raise ValueError(
                f"From line {line} on, it is unclear whether the quotes in {self.path} enclose cells or are part of "
                f"the text. Pass {self.call_with(quotes=False)} if they are text, and quotes=True if they enclose "
                'cells and are doubled inside them. A file that writes \\" must be read with pandas and escapechar=.'
            )
        return encloses

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        if not self._start.first_row:
            return
        quoting = Quoting(self._start.separator)

        def last_row_end(block: Block) -> int:
            return quoting.last_row_end(block) if self._has_quoted_cells(block.content) else last_line_end(block)

        is_first = start is None
        for block in self.blocks(start, last_row_end):
            content, has_quotes = block.content, self._has_quoted_cells(block.content)
            # No row counts as complete after a stray quote, so that quote always ends up in the file's rest.
            if block.is_rest and has_quotes:
                self._check_quotes(block, quoting)
            if is_first:
                content = _without_leading_blank_lines(content)
                if not content:
                    continue
                if not self.options.columns:
                    content = content[len(self._start.first_row) :]
            table = self._parse(content, self._names, has_quotes)
            if table.num_columns == 1:
                table = table.filter(pc.invert(pc.utf8_is_space(table[0])))
            self._check_first_line(table, is_first)
            table = _without_empty_rows(table)
            is_first = False
            yield block.as_rows(open_table(table), len(table))

    def _check_quotes(self, block: Block, quoting: Quoting) -> None:
        """Refuses a stray quote. pyarrow would let it swallow the rows after it, and say nothing."""
        end = quoting.last_cell_end(block.content)
        if end < len(block.content):
            raise ValueError(
                f"{self.path}, line {block.line_at(end)}: a cell opens with a quote but does not end with one. If "
                f"quotes are ordinary text in this file, pass {self.call_with(quotes=False)}. Otherwise put the whole "
                f'cell in quotes, and double the quotes inside it ("").{self._if_headerless()}'
            )

    def _parse(self, content: bytes, names: list[str] | None, has_quotes: bool) -> pa.Table:
        """Parses whole rows into columns of strings, with null for an empty cell. With no `names`, it is a header."""
        separator = self._start.separator
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=separator,
            quote_char='"' if has_quotes else False,
            newlines_in_values=has_quotes,
            invalid_row_handler=_skip_if_blank,
        )
        # In one block a row may have any length. Without threads, no thread pool is left running before a fork.
        read_options = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 3, column_names=names)
        as_strings = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names or (), pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,  # Each block has been checked.
        )
        try:
            return pyarrow.csv.read_csv(pa.py_buffer(b"\n%b\n" % content), read_options, parse_options, as_strings)
        except pa.ArrowInvalid as error:
            header = excerpt(self._start.first_row.decode(errors="replace"))
            shape = f"the {len(names)} columns that columns= names" if self.options.columns and names else None
            raise ValueError(
                f"{self.path} is not a table with {shape or f'the header {header}'}: {str(error)[:160]!r}. If there "
                f"is a title above the header, pass {self.call_with(skip_lines=self._start.line)}. If its separator "
                f"is not {separator!r}, pass separator=. If each whole line is a text, pass format='txt'. Otherwise "
                f"quote cells that hold {separator!r}.{self._if_headerless()}"
            ) from None

    def _check_first_line(self, table: pa.Table, is_first: bool) -> None:
        names = table.column_names
        if not self.options.columns:
            if starts_with_a_title(table, is_first_block=is_first):
                raise ValueError(
                    f"{self.path} starts with a title, {excerpt(names[0])}. Leave out the lines above the header, as "
                    f"in {self.call_with(skip_lines=self._start.line)}.{self._if_headerless()}"
                )
            if repeats_its_header(table):
                raise ValueError(
                    f"{self.path} has its header again among its rows, as when files have been joined. Pass those "
                    "files as a list or a glob, or delete the line."
                )
        elif is_first and len(table):
            first_row = [normalized_name(column[0].as_py()) for column in table.columns]
            if any(map(operator.eq, first_row, map(normalized_name, names))):
                raise ValueError(
                    f"{self.path} has a header with these very names, or some of them. Leave out columns=, or to "
                    f"rename the columns, pass {self.call_with(skip_lines=self._start.line)}."
                )

    def check_header(self) -> None:
        if self.options.columns:
            return
        chunk = next((chunk for chunk in self.chunks() if chunk.count), None)
        names = self._names
        columns = [
            chunk.text(name) if chunk and names.count(name) == 1 else pa.array([], pa.string()) for name in names
        ]
        if not shows_a_header(names, columns, self.typed):
            raise ValueError(
                f"The first line of {self.path}, {excerpt(self._start.first_row.decode())}, may be a row and not a "
                f"header. If it is the header, name the column to tokenize with text=.{self._if_headerless()}"
            )

    def _if_headerless(self) -> str:
        if self.options.columns:
            return ""
        # Parsing the header may be what has failed.
        cells = vars(self).get("_names") or self._start.first_row.split(self._start.separator.encode())
        call = self.call_with(columns=example_names([len(cell) for cell in cells]))
        remedy = f"as in {call}" if len(cells) <= _MOST_EXAMPLE_NAMES else f"all {len(cells)}, with columns= of Files"
        return f" If the file has no header, name its columns in their order, {remedy}."

    def typed(self, column: Column) -> Column:
        return typed_cells(column, self._start.separator, self.options.decimal)

    def describe(self) -> str:
        if self.options.columns:
            return super().describe()
        remedy = "" if TEXT in self._names or "smiles" in self._names else self._if_headerless()
        return f"They are read from the first line of {self.path}.{remedy}"


class TsvFile(CsvFile):
    _usual_separator = "\t"


def _without_leading_blank_lines(content: bytes) -> bytes:
    """A line counts as blank if it holds nothing but spaces and separators."""
    return content[matched_length(_BLANK_LINES, content) :]


def _without_empty_rows(table: pa.Table) -> pa.Table:
    """Drops the rows in which every cell is null."""
    if any(column.null_count == 0 for column in table.columns):
        return table
    is_filled = pa.repeat(False, len(table))
    for column in table.columns:
        is_filled = pc.or_(is_filled, column.is_valid())
    return table.filter(is_filled)


def _skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    """Tells pyarrow what to do with a row that has too few or too many cells."""
    return "error" if row.text.strip(" ,;\t|") else "skip"
