"""An Arrow column of strings or lists as one flat array, and each row's bounds in it."""

import numpy as np
import pyarrow as pa

from tokdata.core.ragged import Array, spanning


def flatten(column: pa.ChunkedArray, *, in_place: bool) -> tuple[Array, Array]:
    """All rows' bytes or list entries in one read-only array, and each row's (start, end) in it. A null gets (0, 0).

    With `in_place`, the column's chunks are not copied. The array is then `spanning`, and must never be pickled.
    """
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    offsets = [_row_offsets(chunk) for chunk in chunks]
    parts = [_values(chunk)[own[0] : own[-1]] for chunk, own in zip(chunks, offsets, strict=True)]
    values, starts = _as_one_array(parts, in_place)
    values.flags.writeable = False

    bounds = np.empty((len(column), 2), np.int64)
    first_row = 0
    for chunk_offsets, start in zip(offsets, starts, strict=True):
        chunk_bounds = bounds[first_row : first_row + len(chunk_offsets) - 1]
        chunk_bounds[:, 0] = chunk_offsets[:-1]
        chunk_bounds[:, 1] = chunk_offsets[1:]
        chunk_bounds += start - int(chunk_offsets[0])
        first_row += len(chunk_bounds)
    if column.null_count:
        bounds[column.is_null().to_numpy()] = 0
    return values, bounds


def _as_one_array(parts: list[Array], in_place: bool) -> tuple[Array, list[int]]:
    """One array that holds all the parts, and the index at which each starts in it."""
    nonempty = [part for part in parts if len(part)]
    if not nonempty:
        return np.empty(0, np.uint8), [0] * len(parts)
    if len(nonempty) == 1:
        return nonempty[0], _starts_end_to_end(parts)
    if not in_place:
        return np.concatenate(nonempty), _starts_end_to_end(parts)

    lowest_address = min(part.ctypes.data for part in nonempty)
    size = max(part.ctypes.data + part.nbytes for part in nonempty) - lowest_address
    dtype = nonempty[0].dtype
    values = spanning(lowest_address, size // dtype.itemsize, dtype, owner=nonempty)
    starts = [(part.ctypes.data - lowest_address) // values.itemsize if len(part) else 0 for part in parts]
    return values, starts


def _starts_end_to_end(parts: list[Array]) -> list[int]:
    """Where each part starts if they are laid end to end."""
    edges: list[int] = np.cumsum([0, *map(len, parts)]).tolist()
    return edges[:-1]


def _row_offsets(chunk: pa.Array) -> Array:
    """Where each row starts in `_values(chunk)`, and then where the last ends."""
    if pa.types.is_fixed_size_list(chunk.type):
        return np.arange(chunk.offset, chunk.offset + len(chunk) + 1) * int(chunk.type.list_size)
    is_large = pa.types.is_large_string(chunk.type) or pa.types.is_large_list(chunk.type)
    offsets = np.frombuffer(chunk.buffers()[1], np.int64 if is_large else np.int32, chunk.offset + len(chunk) + 1)
    return offsets[chunk.offset :]


def _values(chunk: pa.Array) -> Array:
    """The bytes or list entries behind a chunk. If it is a slice, those of the rows around it are included."""
    if pa.types.is_nested(chunk.type):
        values: Array = chunk.values.to_numpy(zero_copy_only=False)
        return values
    return np.frombuffer(chunk.buffers()[2] or b"", np.uint8)
