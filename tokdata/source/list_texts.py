"""Lists that are stored as text, such as "[0, 1, 0]" or "['a' 'b']", as pandas writes them to a CSV file."""

import re
from ast import literal_eval
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tokdata.source.values import Column, is_missing, is_string_type

_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_NUMBER = r"[+-]?+(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?+\d++)?+"
_WORDS = {"True": True, "true": True, "False": False, "false": False, "None": None, "null": None, "nan": None}
_VALUE = rf"{_STRING}|{_NUMBER}|{'|'.join(_WORDS)}"
# numpy writes its own numbers as np.int64(1) within a list, and no commas within an array.
_ENTRY = re.compile(rf"(?:np\.\w++\(({_VALUE})\)|({_VALUE}))(?:\s*+,\s*+|\s++|(?=\]))")
_LIST = re.compile(rf"\s*+\[\s*+(?:{_ENTRY.pattern})*+\]\s*+")


def with_lists_parsed(column: Column) -> Column:
    """The column as lists, if each of its values is the text of a list of numbers or strings. Otherwise as it is."""
    if isinstance(column, list):
        first = next((value for value in column if not is_missing(value)), None)
    elif is_string_type(column.type) and column.null_count < len(column):
        first = column[pc.index(column.is_valid(), True).as_py()].as_py()
    else:
        return column
    if not isinstance(first, str) or not _LIST.fullmatch(first):
        return column

    texts = column if isinstance(column, list) else column.to_pylist()
    lists: dict[str, list[Any]] = {}
    for text in texts:
        if not isinstance(text, str):
            if not is_missing(text):
                return column
        elif text not in lists:
            if not _LIST.fullmatch(text):
                return column
            lists[text] = [_value(wrapped or bare) for wrapped, bare in _ENTRY.findall(text)]
    rows = [lists[text] if isinstance(text, str) else None for text in texts]
    try:
        return pa.chunked_array([pa.array(rows)])
    except (pa.ArrowException, OverflowError, UnicodeError):  # Whoever reads the rows can name the one that is odd.
        return rows


def _value(text: str) -> Any:
    if text[0] in "'\"":
        if "\\" not in text:
            return text[1:-1]
        try:
            # JSON writes a character beyond U+FFFF as two escapes, which this joins.
            return literal_eval(text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        except SyntaxError:  # Its backslashes are no escapes.
            return text[1:-1]
    if text in _WORDS:
        return _WORDS[text]
    return int(text) if text.lstrip("+-").isdigit() else float(text)
