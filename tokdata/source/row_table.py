"""A list of rows as a table. The rows are all dicts, all pairs of texts, or all single texts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from tokdata.core.messages import excerpt, number
from tokdata.source.base_table import PAIR, TEXT, Cells, Table
from tokdata.source.values import Column, as_column

_MANY_NAMES = 64
"""Only a table with more columns than this is searched for rare ones."""
_RARE_RATIO = 16
"""A column is rare if fewer than one row in this many has it."""


def table_of_texts(texts: Any, pairs: Any) -> Table:
    """The arguments of `encoder(texts, pairs)` as a table. Each is a string or a sequence; `pairs` may be None."""
    first = [texts] if isinstance(texts, str) else as_column(texts, "texts")
    if pairs is None:
        return table_of_rows(first)
    second = [pairs] if isinstance(pairs, str) else as_column(pairs, "pairs")
    return _unnamed_table({TEXT: first, PAIR: second})


def table_of_rows(rows: Column) -> Table:
    """The first row that is not None decides whether the rows are read as dicts, as pairs or as texts."""
    first_row = None
    if isinstance(rows, list):
        first_row = next((row for row in rows if row is not None), None)
    if isinstance(first_row, Mapping):
        return _table_of_dicts(rows)
    if isinstance(first_row, tuple | list):
        table = Table((TEXT, PAIR), lambda name: _side_of_pairs(rows, name), unnamed=True)
    else:
        table = _unnamed_table({TEXT: rows})
    table.bare_rows = rows
    return table


def _unnamed_table(columns: dict[str, Column]) -> Table:
    return Table(columns, columns.__getitem__, unnamed=True)


def _side_of_pairs(rows: Sequence[Any], name: str) -> Column:
    """The first text of every pair for the name TEXT, and the second for PAIR.

    The rows are checked here and not when the table is made, because a task may read them as words or messages.
    """
    for position, row in enumerate(rows):
        if row is not None and not (isinstance(row, tuple | list) and len(row) == 2):
            raise _unlike_row_error(position, row, "a pair of texts")
    side = 1 if name == PAIR else 0
    return [None if row is None else row[side] for row in rows]


def _table_of_dicts(rows: Sequence[Any]) -> Table:
    """A table with a column for every key that any row has. A row without the key has None there."""
    for position, row in enumerate(rows):
        if row is not None and not isinstance(row, (dict, Mapping)):  # The test for a dict is far quicker.
            raise _unlike_row_error(position, row, "a dict")
    names = dict.fromkeys(chain.from_iterable(filter(None, rows)))
    table = Table(names, lambda name: [row.get(name) if row else None for row in rows])
    if len(names) > _MANY_NAMES:
        table.rare = _rare_columns(rows)
    return table


def _rare_columns(rows: Sequence[Mapping[Any, Any] | None]) -> Mapping[Any, Cells]:
    """For each key that few rows have, the values of those rows."""
    counts = Counter(chain.from_iterable(row for row in rows if row))
    rare: dict[Any, dict[int, Any]] = {name: {} for name, count in counts.items() if count * _RARE_RATIO < len(rows)}
    if not rare:
        return rare
    for position, row in enumerate(rows):
        if not row:
            continue
        for name in row:
            if name in rare:
                rare[name][position] = row[name]
    return rare


def _unlike_row_error(position: int, row: object, expected: str) -> TypeError:
    return TypeError(
        f"Row {number(position)} is {excerpt(row)}, where {expected} was expected. Give all rows the same form."
    )
