"""JSON Lines, and JSON documents."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tokdata.core.messages import excerpt, listing
from tokdata.source.files import limits
from tokdata.source.files.blocks import Block, blocks, count_byte
from tokdata.source.files.file import File, Rows, Wanted
from tokdata.source.files.json_shape import count_keys, is_compact_in_arrow
from tokdata.source.table import Column, Table, open_table, table_of_rows

_TOOLS = re.compile(rb'"tool(?:s|_calls)"')
_FIRST_LINES_BYTES = 16 << 10


class _VaryingKeysError(pa.ArrowInvalid):  # type: ignore[misc]
    """Arrow would need far more memory than the JSON has bytes."""


def _without_dates(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_dates(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_dates(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _read_json(content: bytes, schema: pa.Schema | None = None) -> pa.Table:
    """Given a schema, it fails at the first key or type that is not in it."""
    whole = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
    strict = None if schema is None else pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error")
    return pyarrow.json.read_json(pa.BufferReader(content), whole, strict)


def _with_any_keys(content: bytes) -> pa.Table:
    if not is_compact_in_arrow(content):
        raise _VaryingKeysError
    table = _read_json(content)
    as_typed = pa.schema(_without_dates(pa.struct(table.schema)))
    # Arrow takes text such as "2020-01-01" for a date.
    return table if as_typed == table.schema else _read_json(content, as_typed)


def _with_first_keys(content: bytes) -> pa.Table | None:
    """The same table, if the first lines show every key and type. That spares most files a scan of their keys."""
    end = content.find(b"\n", _FIRST_LINES_BYTES)
    if not 0 < end < len(content) // 4:
        return None
    with suppress(pa.ArrowInvalid):
        schema = _with_any_keys(content[:end]).schema
        if count_keys(pa.struct(schema)) * count_byte(content, b"{") <= len(content):
            return _read_json(content, schema)
    return None


def _checked(table: pa.Table) -> pa.Table:
    table.validate(full=True)
    for column in (column for column in table.columns if pa.types.is_floating(column.type)):
        if (pc.max(pc.abs(column)).as_py() or 0) >= 2**53:
            raise pa.ArrowInvalid("perhaps integers, rounded to fit a float")
    return table


def _as_arrow_if_it_fits(values: Column) -> Column:
    """A column of parsed JSON as Arrow would have read it, had the other columns let it."""
    if isinstance(values, list) and not all(isinstance(value, str | None) for value in values):
        with suppress(pa.ArrowInvalid):
            content = "\n".join(json.dumps({"": value}) for value in values).encode()
            return _checked(_with_any_keys(content)).column(0)
    return values


class JsonLinesFile(File):
    has_fixed_columns = False
    _first_lines_suffice = True
    """Until they have failed once, which wastes a parse. It decides only how a chunk is read, and not what it gives."""

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        return self._lines(blocks(self))

    def _lines(self, source: Iterator[Block]) -> Iterator[Rows]:
        for block in source:
            if not block.content.isspace():
                yield Rows(*self._parse(block), block.progress)

    def _by_arrow(self, content: bytes) -> pa.Table:
        table = _with_first_keys(content) if self._first_lines_suffice else None
        if table is None:
            # A file's last chunk may just be too short to try.
            self._first_lines_suffice = self._first_lines_suffice and len(content) < limits.CHUNK_BYTES // 2
            table = _with_any_keys(content)
        return _checked(table)

    def _parse(self, block: Block) -> tuple[Table, int]:
        # Arrow takes only objects, and one type for each key. It would also merge the arguments of all tool calls.
        keys_vary = False
        if block.content.lstrip().startswith(b"{") and not _TOOLS.search(block.content):
            try:
                table = self._by_arrow(block.content)
                return open_table(table), len(table)
            except pa.ArrowInvalid as error:
                keys_vary = isinstance(error, _VaryingKeysError)
        lines = enumerate(block.content.splitlines(), block.line)
        rows = [self._load(text, line) for line, text in lines if text.strip()]
        parsed = table_of_rows(rows)
        if not keys_vary:
            return parsed, len(rows)
        # A column whose keys vary must not change how the others are read.
        by_column = Table(parsed.names, cache(lambda name: _as_arrow_if_it_fits(parsed.text(name))))
        by_column.rare = parsed.rare
        return by_column, len(rows)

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
