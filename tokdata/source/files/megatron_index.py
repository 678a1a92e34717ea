"""The .idx file of Megatron's format, which says where each document lies among the ids of the .bin file.

After a header come three arrays: each sequence's length in ids, each sequence's position in bytes, and each document's
first sequence followed by the number of sequences. `tokdata encode` appends its mark as JSON. Megatron's reader takes
the arrays' sizes from the header, and so never sees that.
"""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any

import numpy as np

from tokdata.core.ragged import Array
from tokdata.source.files.shards import MARK_KEY, checked_mark
from tokdata.source.remote.path import AnyPath
from tokdata.source.remote.reader import open_for_reading

MAGIC = b"MMIDIDX\0\0"
BYTES_A_DOCUMENT = 20
"""What a document of one sequence takes in the index."""
_HEADER = struct.Struct("<9sQBQQ")
"""The magic, the version, the code of the ids' type, and the sizes of the first and the last array."""
_VERSION = 1
_ID_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
"""By their codes. The codes 6 and 7 stand for floats."""
_LENGTH, _POSITION = np.dtype("<i4"), np.dtype("<i8")
_MARK_START = f'{{"{MARK_KEY}":'.encode()


def id_type_for(vocabulary_size: int) -> np.dtype[Any]:
    """The type that Megatron's own tools choose, so that they can merge our files with theirs."""
    return np.dtype("<u2" if vocabulary_size < 65500 else "<i4")


def write_index(file: IO[bytes], lengths: Array, id_type: np.dtype[Any], mark: dict[str, Any]) -> None:
    """Each document is one sequence."""
    (code,) = (code for code, kind in _ID_TYPES.items() if id_type == kind)
    file.write(_HEADER.pack(MAGIC, _VERSION, code, len(lengths), len(lengths) + 1))
    file.write(lengths.astype(_LENGTH).data)
    file.write(((lengths.cumsum(dtype=_POSITION) - lengths) * id_type.itemsize).data)
    file.write(np.arange(len(lengths) + 1, dtype=_POSITION).data)
    file.write(json.dumps({MARK_KEY: mark}).encode())


class Index:
    """An open index, of which only the parts that are asked for are read. `name` is what messages call it."""

    def __init__(self, file: IO[bytes], name: object) -> None:
        self._file, self._name = file, name
        header = file.read(_HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(MAGIC):
            raise self._damaged("it does not start as an index of Megatron's does")
        _, version, code, self._sequences, document_edges = _HEADER.unpack(header)
        if version != _VERSION:
            raise ValueError(f"{name} is in version {version} of Megatron's format, and tokdata reads only version 1.")
        if code not in _ID_TYPES:
            raise ValueError(f"{name} has the type code {code}, so its values are not token ids. Leave the file out.")
        self.id_type = np.dtype(_ID_TYPES[code])
        self.documents: int = document_edges - 1
        self._positions_at = _HEADER.size + _LENGTH.itemsize * self._sequences
        self._documents_at = self._positions_at + _POSITION.itemsize * self._sequences
        self._end = self._documents_at + _POSITION.itemsize * document_edges
        if (size := file.seek(0, 2)) < self._end:
            raise self._damaged(f"it has {size:,} bytes, and its header calls for {self._end:,}")
        if self.documents < 0 or self._first_sequences(0, 0)[0] != 0:
            raise self._damaged("its documents do not start at its first sequence")
        if self._first_sequences(self.documents, self.documents)[0] != self._sequences:
            raise self._damaged("its documents do not end at its last sequence")

    @cached_property
    def mark(self) -> dict[str, Any] | None:
        """What `tokdata encode` wrote after the arrays. None for an index that another tool wrote."""
        self._file.seek(self._end)
        rest = self._file.read()
        if rest.startswith(_MARK_START):
            try:
                mark = json.loads(rest)[MARK_KEY]
            except ValueError:
                raise self._damaged("its last bytes are missing or wrong") from None
            return checked_mark(mark, self._name)
        # Megatron's only other use of this place is for a byte that gives each sequence's mode, where 0 is text.
        if len(rest) not in (0, self._sequences):
            raise self._damaged(f"it ends in {len(rest):,} bytes that mean nothing")
        if rest.strip(b"\0"):
            raise ValueError(f"{self._name} is multimodal, and tokdata reads only text. Leave the file out.")
        return None

    @cached_property
    def id_count(self) -> int:
        """How many ids the .bin file must hold."""
        return self._sequence_edges(self._sequences - 1, self._sequences).item(-1) if self._sequences else 0

    def edges(self, first: int, end: int) -> Array:
        """Where each document from `first` to before `end` starts among the ids, and then where the last ends."""
        sequences = self._first_sequences(first, end)
        start, stop = sequences.item(0), sequences.item(-1)
        if start < 0 or stop > self._sequences or (sequences[1:] < sequences[:-1]).any():
            raise self._damaged("its documents are out of order")
        edges: Array = self._sequence_edges(start, stop)[sequences - start]
        if edges[-1] > self.id_count:
            raise self._damaged("a document ends after the last one")
        return edges

    def _first_sequences(self, first: int, last: int) -> Array:
        return self._read(self._documents_at, _POSITION, first, last + 1)

    def _sequence_edges(self, first: int, end: int) -> Array:
        """As `edges`, for sequences. Every writer lays them back to back, so any other position shows damage."""
        positions = self._read(self._positions_at, _POSITION, first, min(end + 1, self._sequences))
        if len(positions) == 0:
            return np.array([self.id_count])
        lengths = self._read(_HEADER.size, _LENGTH, first, end)
        start = positions.item(0) // self.id_type.itemsize if first else 0
        edges: Array = start + np.append(0, lengths.cumsum(dtype=np.int64))
        is_in_place = edges[: len(positions)] * self.id_type.itemsize == positions
        if start < 0 or lengths.min(initial=0) < 0 or not is_in_place.all():
            raise self._damaged("the positions of its sequences do not follow from their lengths")
        return edges

    def _read(self, array_at: int, kind: np.dtype[Any], first: int, end: int) -> Array:
        self._file.seek(array_at + first * kind.itemsize)
        return np.frombuffer(self._file.read((end - first) * kind.itemsize), kind, end - first)

    def _damaged(self, cause: str) -> ValueError:
        return ValueError(f"{self._name} is damaged or cut short: {cause}. Copy or write it again.")


@contextmanager
def opened_index(path: AnyPath, name: object) -> Iterator[Index]:
    with open_for_reading(path, reads_ahead=False) as file:
        yield Index(file, name)
