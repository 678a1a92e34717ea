"""A column of text as one UTF-8 buffer."""

import numpy as np
import pyarrow as pa

from tokdata.notices import excerpt
from tokdata.ragged import Array, Texts
from tokdata.source.table import Column, decoded, is_missing, is_string_type


def holds_text(column: Column) -> bool:
    if isinstance(column, list):
        return any(isinstance(value, str) for value in column)
    return is_string_type(
        getattr(column.type, "value_type", None) if pa.types.is_dictionary(column.type) else column.type
    )


def read_texts(column: Column, where: str) -> tuple[Texts, Array | None]:
    """The texts, with a missing one as empty, and which are missing (None if none is)."""
    if not isinstance(column, list):
        if holds_text(column):
            return _from_arrow(decoded(column), where)
        column = column.to_pylist()
    try:
        return Texts.of(column), None
    except (TypeError, UnicodeEncodeError):
        rows = [_checked(value, row, where) for row, value in enumerate(column)]
        return Texts.of_bytes(rows), np.fromiter(map(is_missing, column), np.bool_, len(column))


def _checked(value: object, row: int, where: str) -> bytes:
    if is_missing(value):
        return b""
    if not isinstance(value, str):
        remedy = "Decode it first." if isinstance(value, bytes) else "Convert it with str() if it is meant as text."
        raise TypeError(f"Row {row}{where} is {type(value).__name__} {excerpt(value)}, not text. {remedy}")
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"Row {row}{where} holds a lone surrogate, {value[error.start]!r}, which is not valid Unicode. "
            "text.encode('utf-8', 'replace').decode() replaces it."
        ) from None


def _from_arrow(column: pa.ChunkedArray, where: str) -> tuple[Texts, Array | None]:
    column = column.cast(pa.large_string())
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if len(array) == 0:
        return Texts.of([]), None
    try:
        array.validate(full=True)  # Kernels trust the encoding, and Parquet readers do not check it.
    except pa.ArrowInvalid as error:
        raise ValueError(f"The text{where} is not valid UTF-8: {error}") from None
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    bounds = np.stack([edges[:-1], edges[1:]], axis=1)
    missing = array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None
    if missing is not None:
        bounds[missing] = 0
    return Texts(np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8), bounds), missing
