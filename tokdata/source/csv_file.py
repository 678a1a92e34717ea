"""CSV files. Every cell is read as typed, so that `007`, `NA` and `1e5` are text where text is wanted."""

import codecs
import mmap
import os
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tokdata.notices import excerpt
from tokdata.source.table import Column, Table

_SEPARATORS = b",;\t|"
_QUOTED = rb'"(?:[^"]++|"")*+"'
_LEADING_BLANKS = re.compile(rb"(?:\xef\xbb\xbf)?(?:[ ,;\t|]*+[\r\n])*+")
_HEADER = re.compile(rb"(?:%s|[^\r\n])*+" % _QUOTED)
_GAPS = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
# A leading zero marks a code, and more than 18 digits an identifier: as numbers both would be changed.
_INTEGER = r"[+-]?(0|[1-9]\d{0,17})"
_FLOAT = rf"({_INTEGER}(\.\d*)?|[+-]?\.\d+)(e[+-]?\d+)?|[+-]?inf"


class CsvTable(Table):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        if not os.path.isfile(self._path):
            raise FileNotFoundError(
                f"The source {excerpt(os.fspath(path))} is not a file. To pass one text, put it in a list."
            )
        if self._path.suffix.lower() not in (".csv", ".tsv"):
            raise ValueError(
                f"{self._path} is not a .csv or .tsv file. Load it with `datasets` or pandas, and pass that."
            )
        if self._path.stat().st_size == 0:
            raise ValueError(f"{self._path} is empty.")
        with self._path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        table = self._parse(content)
        super().__init__(table.column_names, table.column)

    def _parse(self, content: mmap.mmap) -> pa.Table:
        start = _LEADING_BLANKS.match(content).end()  # type: ignore[union-attr]
        header = _HEADER.match(content, start)[0]  # type: ignore[index]
        unquoted = re.sub(_QUOTED, b"", header)
        self._separator = separator = chr(max(_SEPARATORS, key=unquoted.count))
        if self._path.suffix.lower() == ".tsv" and separator.encode() not in unquoted:
            self._separator = separator = "\t"
        self._check_encoding(content)
        self._check_quotes(content, start)

        options = pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=_skip_if_blank
        )
        # One block: a row may be of any length, and no thread pool is left running before a fork.
        block = pyarrow.csv.ReadOptions(use_threads=False, block_size=min(len(content) + 1, 1 << 30))
        try:
            names = pyarrow.csv.read_csv(pa.py_buffer(header + b"\n"), block, options).column_names
            as_typed = pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False,
            )  # fmt: skip
            table = pyarrow.csv.read_csv(pa.py_buffer(content)[start:], block, options, as_typed)
        except pa.ArrowInvalid as error:
            raise ValueError(
                f"{self._path} is not a table with the header {excerpt(header.decode())}: {str(error)[:160]!r}. "
                f"Remove any title above the header, and quote cells that hold {separator!r}."
            ) from None
        if len(names) > 1 and not any(name.strip() for name in names[1:]):
            raise ValueError(f"{self._path} starts with a title, {excerpt(names[0])}. The header must come first.")
        filled = pa.repeat(False, len(table))
        for column in table.columns:
            filled = pc.or_(filled, column.is_valid())
        return table if pc.all(filled, min_count=0).as_py() else table.filter(filled)

    def _check_encoding(self, content: mmap.mmap) -> None:
        try:
            codecs.utf_8_decode(content, "strict", True)
        except UnicodeDecodeError as error:
            raise ValueError(
                f"{self._path} is not UTF-8 (line {_line(content, error.start)}). Save it as 'CSV UTF-8'."
            ) from None

    def _check_quotes(self, content: mmap.mmap, start: int) -> None:
        """pyarrow lets a stray quote swallow the rows after it, and says nothing."""
        if content.find(b'"', start) < 0:
            return
        ends = re.escape(self._separator.encode()) + rb"\r\n"
        cells = re.compile(rb'(?:(?:%s|(?!")[^%s]*+)(?:[%s]|\Z))*+' % (_QUOTED, ends, ends))
        end = cells.match(content, start).end()  # type: ignore[union-attr]
        if end < len(content):
            raise ValueError(
                f"{self._path}, line {_line(content, end)}: a cell opens with a quote but does not end with "
                'one. Put the whole cell in quotes, and double the quotes inside it ("").'
            )

    def values(self, name: Any) -> Column:
        """Numbers or booleans if every cell that is filled reads as one, else the text."""
        text = self.text(name)
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(text))
        cells = pc.if_else(pc.is_in(cells, pa.array(_GAPS, cells.type)), None, cells)
        # Spreadsheets use semicolons where the comma is the decimal mark, and a point then groups thousands.
        if self._separator == ";" and not pc.any(pc.match_substring(cells, ".")).as_py():
            cells = pc.replace_substring(cells, ",", ".")
        for pattern, kind in [(_INTEGER, pa.int64()), (_FLOAT, pa.float64()), ("true|false", pa.bool_())]:
            if pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py():
                if kind == pa.int64():
                    cells = pc.utf8_ltrim(cells, "+")
                return cells.cast(kind)
        return text

    def describe(self) -> str:
        return f"{super().describe()} The first line of {self._path} must be its header."


def _skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(" ,;\t|") else "skip"


def _line(content: mmap.mmap, position: int) -> int:
    return len((content[:position] + b".").splitlines())
