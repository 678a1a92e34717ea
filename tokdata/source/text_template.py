"""Templates such as "query: {title} {body}", which make one text of each row from its columns."""

from string import Formatter
from typing import Any

import numpy as np

from tokdata.core.jit import copy, kernel
from tokdata.core.messages import excerpt
from tokdata.core.ragged import Array, Texts, bounds_of, lengths_of

_BUILT_AT_ONCE_UP_TO = 64 << 20
"""Texts of up to this many bytes in all are built once. Larger ones are built for each batch, and take no memory."""


def parse(template: str) -> list[tuple[str, str | None]]:
    """Each stretch of literal text, with the name of the column that follows it, if one does."""
    try:
        parsed = list(Formatter().parse(template))
    except ValueError as error:
        raise ValueError(
            f"{excerpt(template)} is neither a column nor a template: {error}. Write {{{{ and }}}} for a literal brace."
        ) from None
    parts = []
    for literal, name, form, conversion in parsed:
        if form or conversion or name == "":
            raise ValueError(
                f"The template {excerpt(template)} has a field that is not just a column's name. Values are inserted "
                "as they are, so format them in transform=, and write {{ and }} for a literal brace."
            )
        parts.append((literal, name))
    return parts


def looks_like_template(text: Any) -> bool:
    return isinstance(text, str) and "{" in text


def fields_of(text: Any) -> list[str]:
    """The columns that `text` names if it is a template. It may also be a column's own name, so this never raises."""
    try:
        return [name for _, name in parse(text) if name is not None] if looks_like_template(text) else []
    except ValueError:
        return []


@kernel
def _append(data: Array, bounds: Array, out: Array, ends: Array) -> None:
    """Copy each row of `data` to where its row of `out` ends so far, and move that end along."""
    for row in range(len(ends)):
        ends[row] = copy(data, bounds[row, 0], bounds[row, 1] - bounds[row, 0], out, ends[row])


@kernel
def _append_literal(literal: Array, out: Array, ends: Array) -> None:
    """Like `_append`, with the same bytes for every row."""
    for row in range(len(ends)):
        ends[row] = copy(literal, 0, len(literal), out, ends[row])


class FormattedTexts:
    """A template's texts, which are built when they are asked for."""

    def __init__(self, template: str, parts: list[bytes | Texts]) -> None:
        """`parts` are the template's literal stretches and its columns, in order."""
        self.template = template
        self.columns = [part for part in parts if isinstance(part, Texts)]
        self._literal_size = sum(len(part) for part in parts if isinstance(part, bytes))
        self._parts = [part if isinstance(part, Texts) else np.frombuffer(part, np.uint8) for part in parts if part]

    def sizes(self, rows: Array) -> Array:
        sizes: Array = self.columns[0].sizes(rows) + self._literal_size
        for column in self.columns[1:]:
            sizes += column.sizes(rows)
        return sizes

    def take(self, rows: Array) -> Texts:
        sizes = self.sizes(rows)
        bounds, data = bounds_of(sizes), np.empty(sizes.sum(), np.uint8)
        ends = bounds[:, 0].copy()
        for part in self._parts:
            if isinstance(part, Texts):
                _append(part.data, part.bounds.take(rows, axis=0), data, ends)
            else:
                _append_literal(part, data, ends)
        data.flags.writeable = False  # Kernels are compiled for read-only text.
        return Texts(data, bounds)

    def string(self, row: int) -> str:
        return self.take(np.array([row])).string(0)

    def built_if_small(self) -> "TextColumn":
        rows = np.arange(len(self.columns[0].bounds))
        return self.take(rows) if self.sizes(rows).sum() <= _BUILT_AT_ONCE_UP_TO else self


TextColumn = Texts | FormattedTexts
"""Either gives some rows' texts by `take`, their bytes by `sizes`, and one of them by `string`."""


def stored_parts(column: TextColumn) -> list[Texts]:
    """The source's own columns behind a column of texts."""
    return [column] if isinstance(column, Texts) else column.columns


def all_sizes(column: TextColumn) -> Array:
    if isinstance(column, Texts):
        return lengths_of(column.bounds)
    return column.sizes(np.arange(len(column.columns[0].bounds)))
