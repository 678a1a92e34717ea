"""JSON Lines, and JSON documents."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tokdata.notices import excerpt, listing
from tokdata.source.files.blocks import Block, blocks
from tokdata.source.files.file import File, Rows, Wanted
from tokdata.source.table import Table, open_table, table_of_rows

_TOOLS = re.compile(rb'"tool(?:s|_calls)"')


def _without_dates(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_dates(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_dates(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _by_arrow(content: bytes) -> pa.Table:
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
    table = pyarrow.json.read_json(pa.BufferReader(content), whole)
    as_typed = pa.schema(_without_dates(pa.struct(table.schema)))
    if as_typed != table.schema:  # It takes text such as "2020-01-01" for a date.
        table = pyarrow.json.read_json(pa.BufferReader(content), whole, pyarrow.json.ParseOptions(as_typed))
    table.validate(full=True)
    for column in (column for column in table.columns if pa.types.is_floating(column.type)):
        if (pc.max(pc.abs(column)).as_py() or 0) >= 2**53:
            raise pa.ArrowInvalid("perhaps integers, rounded to fit a float")
    return table


class JsonLinesFile(File):
    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        return self._lines(blocks(self))

    def _lines(self, source: Iterator[Block]) -> Iterator[Rows]:
        names: list[str] = []
        for block in source:
            if not block.content.isspace():
                table, count = self._parse(block)
                # A key that no row of this block has is a gap in each, not a column that has gone.
                table = table.with_gaps_for(names, count)
                names = table.names
                yield Rows(table, count, block.progress)

    def _parse(self, block: Block) -> tuple[Table, int]:
        # Arrow takes only objects, and one type for each key. It would also merge the arguments of all tool calls.
        if block.content.lstrip().startswith(b"{") and not _TOOLS.search(block.content):
            with suppress(pa.ArrowInvalid):
                table = _by_arrow(block.content)
                return open_table(table), len(table)
        lines = enumerate(block.content.splitlines(), block.line)
        rows = [self._load(text, line) for line, text in lines if text.strip()]
        return table_of_rows(rows), len(rows)

    def _load(self, text: bytes, line: int) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            hint = " A single document needs the ending .json." * (text.strip() in (b"[", b"{"))
            raise ValueError(
                f"{self.path}, line {line + error.lineno - 1} is not JSON: {error.msg} at "
                f"{excerpt(error.doc[error.pos : error.pos + 30])}.{hint}"
            ) from None
        except RecursionError:
            raise ValueError(f"{self.path}, line {line} is nested too deeply.") from None


class JsonFile(JsonLinesFile):
    """One document, or JSON Lines under the same ending, which is how `datasets` saves them."""

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        source, start, lines = blocks(self, limited=False), [], list[bytes]()  # A document may be one line.
        while len(lines) < 2 and (block := next(source, None)):
            start.append(block)
            lines += block.content.strip().split(b"\n", 1) if block.content.strip() else []
        if len(lines) > 1 and _is_json(lines[0]):
            yield from self._lines(chain(start, source))
        elif lines:
            yield self._rows(self._load(b"".join(block.content for block in chain(start, source)), 1))

    def _rows(self, document: Any) -> Rows:
        if isinstance(document, dict):
            lists = {key: value for key, value in document.items() if isinstance(value, list)}
            records = [key for key, value in lists.items() if value and isinstance(value[0], dict)]
            if document and all(isinstance(v, dict) and all(map(str.isdigit, v)) for v in document.values()):
                index = dict.fromkeys(chain.from_iterable(document.values()))  # As pandas writes a frame.
                document = [{name: column.get(row) for name, column in document.items()} for row in index]
            elif len(records) == len(lists) == 1:
                document = lists[records[0]]
            elif lists == document and len(sizes := set(map(len, lists.values()))) == 1 and len(records) < len(lists):
                return Rows(open_table(lists), sizes.pop(), 1.0)
            elif len(records) > 1 or "columns" in lists:
                raise ValueError(f"{self.path} holds several lists, {listing(lists)}. Load it, and pass its rows.")
            else:
                document = [document]
        if not isinstance(document, list):
            raise ValueError(f"{self.path} holds {excerpt(document)}, not a list of rows.")
        return Rows(table_of_rows(document), len(document), 1.0)


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True
