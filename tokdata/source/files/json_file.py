"""JSON Lines, and JSON documents."""

import json
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import chain
from typing import Any

import pyarrow as pa

from tokdata.core.messages import excerpt, listing
from tokdata.source.files import limits
from tokdata.source.files.file import Offset, Rows, Wanted
from tokdata.source.files.json_arrow import VaryingKeysError, check_faithful, parse_after_scan, parse_by_first_lines
from tokdata.source.files.json_shape import has_tool_key
from tokdata.source.files.squad import are_articles, questions_of
from tokdata.source.files.text_file import Block, TextFile
from tokdata.source.table import Table, open_table, table_of_rows
from tokdata.source.values import Column


class JsonLinesFile(TextFile):
    """Each block is parsed by Arrow if it can be, and otherwise by Python's `json`."""

    has_fixed_columns = False
    _has_a_row_on_each_line = True
    _try_first_lines = True
    """False once `parse_by_first_lines` has failed, since a failure wastes a parse. Only speed depends on it."""

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        return self._parse_blocks(self.blocks(start))

    def _parse_blocks(self, source: Iterator[Block]) -> Iterator[Rows]:
        for block in source:
            if not block.content.isspace():
                yield self.parse_block(block)

    def parse_block(self, block: Block) -> Rows:
        holds_objects = block.content.lstrip().startswith(b"{")
        # Arrow takes only objects. It would also give every tool call the arguments of all the others.
        if not holds_objects or has_tool_key(block.content):
            return self._parse_with_python(block)
        try:
            table = self._parse_with_arrow(block.content)
        except pa.ArrowInvalid as error:
            keys_vary = isinstance(error, VaryingKeysError)
        else:
            return block.as_rows(open_table(table), len(table))
        rows = self._parse_with_python(block)
        if keys_vary:
            return rows._replace(table=_with_arrow_columns(rows.table))
        return rows

    def _parse_with_arrow(self, content: bytes) -> pa.Table:
        table = parse_by_first_lines(content) if self._try_first_lines else None
        if table is None:
            # A short block, such as a file's last, may have failed only because it is short.
            if len(content) >= limits.CHUNK_BYTES // 2:
                self._try_first_lines = False
            table = parse_after_scan(content)
        check_faithful(table)
        return table

    def _parse_with_python(self, block: Block) -> Rows:
        lines = enumerate(block.content.splitlines(), block.line)
        rows = [self._load(text, line) for line, text in lines if text.strip()]
        return block.as_rows(table_of_rows(rows), len(rows))

    def _load(self, text: bytes, line: int) -> Any:
        """`json.loads`, with errors that name the file and the line. `text` starts on the line numbered `line`."""
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            remedy = "Correct or remove the line."
            if text.strip() in (b"[", b"{"):
                remedy = f"A single document needs the ending .json, or {self.call_with(format='json')}."
            elif line == 1 + self.options.skip_lines and error.pos == 0:
                remedy = f"If it is a title, pass {self.call_with(skip_lines=line)}."
            raise ValueError(
                f"{self.path}, line {line + error.lineno - 1} is not JSON: {error.msg} at "
                f"{excerpt(error.doc[error.pos : error.pos + 30])}. {remedy}"
            ) from None
        except RecursionError:
            raise ValueError(f"{self.path}, line {line} is nested too deeply to parse. Flatten or remove it.") from None


def _with_arrow_columns(parsed: Table) -> Table:
    """A table that Python parsed, with each column converted to Arrow on its own where that is possible.

    This way, one column whose keys vary does not change the values that the other columns get.
    """
    table = Table(parsed.names, cache(lambda name: _as_arrow_if_possible(parsed.text(name))))
    table.rare = parsed.rare
    return table


def _as_arrow_if_possible(values: Column) -> Column:
    """What Arrow would have made of these JSON values. Plain strings, and what Arrow refuses, stay as they are."""
    if not isinstance(values, list) or all(isinstance(value, str | None) for value in values):
        return values
    content = "\n".join(json.dumps({"": value}) for value in values).encode()
    try:
        table = parse_after_scan(content)
        check_faithful(table)
    except pa.ArrowInvalid:
        return values
    return table.column(0)


class JsonFile(JsonLinesFile):
    """One document, or JSON Lines under the same ending, which is how `datasets` saves them."""

    @property
    def can_be_divided(self) -> bool:
        return super().can_be_divided and self._holds_lines

    @cached_property
    def _holds_lines(self) -> bool:
        """A document is read as one chunk, which has no offset after it."""
        first = next(self.chunks(), None)
        return first is not None and first.next.offset is not None

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        source = self.blocks(start, limit_row_size=False)  # A whole document may be on one line.
        if start is not None:  # Only JSON Lines have offsets.
            yield from self._parse_blocks(source)
            return
        first_blocks = []
        lines: list[bytes] = []
        for block in source:
            first_blocks.append(block)
            content = block.content.strip()
            if content:
                lines += content.split(b"\n", 1)
            if len(lines) > 1:
                break
        if not lines:
            return
        all_blocks = chain(first_blocks, source)
        # It is JSON Lines if its first line is a whole value and more follows.
        if len(lines) > 1 and _is_json(lines[0]):
            yield from self._parse_blocks(all_blocks)
        else:
            yield self._rows_of_document(self._load(b"".join(block.content for block in all_blocks), line=1))

    def _rows_of_document(self, document: Any) -> Rows:
        if isinstance(document, list):
            return self._rows_of_list(document)
        if isinstance(document, dict):
            return self._rows_of_object(document)
        raise ValueError(f"{self.path} holds {excerpt(document)}, not a list of rows. Put the rows in a JSON list.")

    def _rows_of_list(self, rows: list[Any]) -> Rows:
        return _all_rows(questions_of(rows, self.path) if are_articles(rows) else rows)

    def _rows_of_object(self, document: dict[str, Any]) -> Rows:
        """Reads a document that is an object, in whichever of four layouts it has."""
        # As pandas writes a frame: {"text": {"0": "a", "1": "b"}}.
        if document and all(map(_is_keyed_by_row_number, document.values())):
            index = dict.fromkeys(chain.from_iterable(document.values()))
            return _all_rows([{name: column.get(row) for name, column in document.items()} for row in index])

        # One list of rows beside other facts: {"version": 1, "data": [{"text": "a"}]}.
        lists = {key: value for key, value in document.items() if isinstance(value, list)}
        lists_of_objects = [value for value in lists.values() if value and isinstance(value[0], dict)]
        if len(lists) == 1 and len(lists_of_objects) == 1:
            return self._rows_of_list(lists_of_objects[0])

        # Nothing but equally long columns: {"text": ["a", "b"], "y": [0, 1]}. If all hold objects, they are splits.
        lengths = {len(value) for value in lists.values()}
        if len(lists) == len(document) and len(lengths) == 1 and len(lists_of_objects) < len(lists):
            return Rows(open_table(lists), lengths.pop(), 1.0)

        if len(lists_of_objects) > 1 or "columns" in lists:
            raise ValueError(f"{self.path} holds several lists, {listing(lists)}. Load it, and pass its rows.")

        # A single row: {"text": "a"}.
        return _all_rows([document])


def _all_rows(rows: list[Any]) -> Rows:
    """A whole file's rows as one chunk."""
    return Rows(table_of_rows(rows), len(rows), 1.0)


def _is_keyed_by_row_number(value: object) -> bool:
    return isinstance(value, dict) and all(key.isdigit() for key in value)


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True
