"""An Arrow column of strings or lists as one flat array, and each row's bounds in it."""

import numpy as np
import pyarrow as pa

from tokdata.core.ragged import Array


def _edges(chunk: pa.Array) -> Array:
    if pa.types.is_fixed_size_list(chunk.type):
        return np.arange(chunk.offset, chunk.offset + len(chunk) + 1) * int(chunk.type.list_size)
    is_large = pa.types.is_large_string(chunk.type) or pa.types.is_large_list(chunk.type)
    edges = np.frombuffer(chunk.buffers()[1], np.int64 if is_large else np.int32, chunk.offset + len(chunk) + 1)
    return edges[chunk.offset :]


def _values(chunk: pa.Array) -> Array:
    if pa.types.is_nested(chunk.type):
        values: Array = chunk.values.to_numpy(zero_copy_only=False)
        return values
    return np.frombuffer(chunk.buffers()[2] or b"", np.uint8)


def flatten(column: pa.ChunkedArray, *, in_place: bool) -> tuple[Array, Array]:
    """Read-only values, and bounds that are empty for a null.

    With `in_place`, chunks are not copied together. The array then spans the memory from the lowest chunk to
    the highest, with whatever lies between, so it may be read only within the bounds, and never pickled.
    """
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    edges = list(map(_edges, chunks))
    parts = [_values(chunk)[edge[0] : edge[-1]] for chunk, edge in zip(chunks, edges, strict=True)]
    filled = [part for part in parts if len(part)] or [np.empty(0, np.uint8)]
    if in_place and len(filled) > 1:
        lowest = min(part.ctypes.data for part in filled)
        size = max(part.ctypes.data + part.nbytes for part in filled) - lowest
        values = np.frombuffer(pa.foreign_buffer(lowest, size, base=filled), filled[0].dtype)
        starts = [(part.ctypes.data - lowest) // values.itemsize if len(part) else 0 for part in parts]
    else:
        values = filled[0] if len(filled) == 1 else np.concatenate(filled)
        starts = np.cumsum([0, *map(len, parts)]).tolist()
    values.flags.writeable = False

    bounds, row = np.empty((len(column), 2), np.int64), 0
    for edge, start in zip(edges, starts, strict=False):
        own = bounds[row : row + len(edge) - 1]
        own[:, 0], own[:, 1] = edge[:-1], edge[1:]
        own += start - int(edge[0])
        row += len(own)
    if column.null_count:
        bounds[column.is_null().to_numpy()] = 0
    return values, bounds
