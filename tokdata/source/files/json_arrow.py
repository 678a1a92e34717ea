"""Parses JSON Lines with Arrow, which is fast, and raises `pa.ArrowInvalid` where Arrow cannot do it faithfully."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tokdata.source.files.json_shape import count_keys, is_compact_in_arrow
from tokdata.source.files.text_file import count_byte

_FIRST_LINES_BYTES = 16 << 10
_EXACT_IN_A_FLOAT = 2**53


class VaryingKeysError(pa.ArrowInvalid):  # type: ignore[misc]
    """The objects' keys vary so much that Arrow would need far more memory than the JSON has bytes."""


def parse_after_scan(content: bytes) -> pa.Table:
    """Parses JSON Lines, after a scan of all their keys has shown that the table will not be huge."""
    if not is_compact_in_arrow(content):
        raise VaryingKeysError
    table = _read_json(content)
    # Arrow takes text such as "2020-01-01" for a date. If it has done so, parse again and ask for strings.
    schema = pa.schema(_with_dates_as_strings(pa.struct(table.schema)))
    return table if schema == table.schema else _read_json(content, schema)


def parse_by_first_lines(content: bytes) -> pa.Table | None:
    """The table that `parse_after_scan` would give, found with a scan of only the first lines.

    Returns None if a later line has a new key or type. Content that is too short for this to save time is all scanned.
    """
    end = content.find(b"\n", _FIRST_LINES_BYTES)
    if end < 0 or end >= len(content) // 4:
        return parse_after_scan(content)
    try:
        schema = parse_after_scan(content[:end]).schema
        most_cells = count_keys(pa.struct(schema)) * count_byte(content, b"{")
        if most_cells > len(content):
            return None
        return _read_json(content, schema)
    except pa.ArrowInvalid as error:
        if "CAPACITY" in str(error):  # Some versions of Arrow take no line above 1 MB, and a scan would not help.
            raise
        return None


def check_faithful(table: pa.Table) -> None:
    """Raises `pa.ArrowInvalid` if a parsed table has invalid UTF-8, or may have rounded a large integer."""
    table.validate(full=True)
    for column in table.columns:
        if pa.types.is_floating(column.type):
            largest = pc.max(pc.abs(column)).as_py()
            if largest is not None and largest >= _EXACT_IN_A_FLOAT:
                raise pa.ArrowInvalid("The column may hold integers that were rounded to fit a float.")


def _read_json(content: bytes, schema: pa.Schema | None = None) -> pa.Table:
    """Calls Arrow's parser. Given a schema, it fails at the first key or type that is not in it."""
    in_one_block = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
    strict = None if schema is None else pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error")
    return pyarrow.json.read_json(pa.BufferReader(content), in_one_block, strict)


def _with_dates_as_strings(kind: pa.DataType) -> pa.DataType:
    """The type with every timestamp in it, at any depth, replaced by a string."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _with_dates_as_strings(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_with_dates_as_strings(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind
