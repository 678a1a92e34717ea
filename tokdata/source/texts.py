"""A column of text as one UTF-8 buffer."""

from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.core.messages import excerpt, number
from tokdata.core.ragged import Array, Texts
from tokdata.source.buffers import flatten
from tokdata.source.strings import texts_of
from tokdata.source.table import Column, Table, decoded, is_missing, is_string_type


def holds_text(column: Column) -> bool:
    if isinstance(column, list):
        return any(isinstance(value, str) for value in column)
    return is_string_type(
        getattr(column.type, "value_type", None) if pa.types.is_dictionary(column.type) else column.type
    )


def read_texts(table: Table, name: Any, *, validate: bool) -> tuple[Texts, Array | None]:
    """The texts, with a missing one as empty, and which are missing (None if none is)."""
    column, where = table.stored(name), table.where(name)
    if not isinstance(column, list):
        if holds_text(column):
            return _from_arrow(decoded(column), table, where, validate)
        column = table.text(name).to_pylist()
    try:
        return texts_of(column), None
    except (TypeError, UnicodeEncodeError):
        rows = [_checked(value, row, where) for row, value in enumerate(column)]
        return Texts.of_bytes(rows), np.fromiter(map(is_missing, column), np.bool_, len(column))


def _checked(value: object, row: int, where: str) -> bytes:
    if is_missing(value):
        return b""
    if not isinstance(value, str):
        remedy = "Decode it first." if isinstance(value, bytes) else "Convert it with str() if it is meant as text."
        remedy = (
            "Words need task=WordLabels(). For other lists, put each text in a column."
            if isinstance(value, list)
            else remedy
        )
        raise TypeError(f"Row {number(row)}{where} is {type(value).__name__} {excerpt(value)}, not text. {remedy}")
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"Row {number(row)}{where} holds a lone surrogate, {value[error.start]!r}, which is not valid Unicode. "
            "text.encode('utf-8', 'replace').decode() replaces it."
        ) from None


def _from_arrow(column: pa.ChunkedArray, table: Table, where: str, validate: bool) -> tuple[Texts, Array | None]:
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    try:
        column.validate(full=validate)  # Kernels trust the encoding, and Parquet readers do not check it.
    except pa.ArrowInvalid as error:
        raise ValueError(f"The text{where} is not valid UTF-8: {error}") from None
    texts = Texts(*flatten(column, in_place=table.is_mapped))
    missing = column.is_null().to_numpy() if column.null_count else None
    if table.order is None:
        return texts, missing
    return texts.take(table.order), None if missing is None else missing[table.order]
