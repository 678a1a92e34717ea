"""Megatron's pairs of files: ids back to back in a .bin, and an .idx beside it. Each document is a row."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokdata.core.planes import IDS
from tokdata.core.ragged import Array
from tokdata.source.files import limits
from tokdata.source.files.file import Bookmark, Chunk, File, Offset, Rows, Wanted
from tokdata.source.files.megatron_index import BYTES_A_DOCUMENT, Index, opened_index
from tokdata.source.remote.reader import open_for_reading
from tokdata.source.table import open_table

_CHUNKS_A_PART = 2
"""A stream's saved state counts parts, so where they end is a stored format."""
_DOCUMENTS_AT_ONCE = 1 << 20


class _Summary(NamedTuple):
    mark: dict[str, Any] | None
    first_rows: list[int]
    """The number of each part's first row, and then the number of rows in the file."""
    part_sizes: list[int]


class MegatronFile(File):
    """The .bin file. Its parts are stretches of whole documents, each of which is read as one chunk."""

    counts_rows = True
    index: File
    """The .idx file, which `find_files` sets."""

    def check_unchanged(self) -> None:
        super().check_unchanged()
        self.index.check_unchanged()

    @contextmanager
    def _opened_index(self) -> Iterator[Index]:
        self.check_unchanged()
        with self.named_errors(), opened_index(self.index.location, self.index.path) as index:
            if (size := index.id_count * index.id_type.itemsize) != self.size:
                raise ValueError(
                    f"{self.path} has {self.size:,} bytes, and its index calls for {size:,}. It is damaged or cut "
                    "short, or the index is another file's. Copy or write both again."
                )
            yield index

    @cached_property
    def _summary(self) -> _Summary:
        """A part ends with each document that takes the bytes so far, the index's included, past a round size."""
        first_rows, ends = [0], [0]
        with self._opened_index() as index:
            for first, edges in _all_edges(index):
                rows = first + np.arange(len(edges))
                bytes_before = edges * index.id_type.itemsize + rows * BYTES_A_DOCUMENT
                is_end = np.diff(bytes_before // (_CHUNKS_A_PART * limits.CHUNK_BYTES)) > 0
                is_end |= rows[1:] == index.documents
                first_rows += rows[1:][is_end].tolist()
                ends += bytes_before[1:][is_end].tolist()
            return _Summary(index.mark, first_rows, np.diff(ends).tolist())

    @property
    def mark(self) -> dict[str, Any] | None:
        return self._summary.mark

    def declared_names(self) -> list[str]:
        return [IDS]

    def part_sizes(self) -> list[int]:
        return self._summary.part_sizes

    def first_row(self, part: int) -> int:
        return self._summary.first_rows[part]

    def chunks(self, wanted: Wanted = None, part: int | None = None, start: Bookmark | None = None) -> Iterator[Chunk]:
        for own in range(len(self.part_sizes())) if part is None else [part]:
            if start is None or start.row <= self.first_row(own):
                yield from super().chunks(wanted, own)

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        assert part is not None
        end = self.first_row(part + 1)
        with self._opened_index() as index, open_for_reading(self.location, reads_ahead=False) as file:
            edges, id_type = index.edges(self.first_row(part), end), index.id_type
            file.seek(edges.item(0) * id_type.itemsize)
            ids = np.frombuffer(file.read((edges[-1] - edges[0]).item() * id_type.itemsize), id_type)
        yield _rows(ids, edges - edges[0], progress=end / index.documents)

    def mapped(self) -> Chunk:
        """All of its rows as one chunk, which is memory-mapped from the file."""
        with self._opened_index() as index, pa.memory_map(str(self.location)) as file:
            # The buffer keeps the map, and closing the file gives its descriptor back.
            ids = np.frombuffer(file.read_buffer(), index.id_type)
            edges = np.concatenate([[0], *(edges[1:] for _, edges in _all_edges(index))])
        self.check_unchanged()
        return Chunk(self, _rows(ids, edges, progress=1.0), first=0)


def _all_edges(index: Index) -> Iterator[tuple[int, Array]]:
    """The first document and the `Index.edges` of one stretch after another, so that little memory is needed."""
    for first in range(0, index.documents, _DOCUMENTS_AT_ONCE):
        yield first, index.edges(first, min(first + _DOCUMENTS_AT_ONCE, index.documents))


def _rows(ids: Array, edges: Array, progress: float) -> Rows:
    table = pa.table({IDS: pa.LargeListArray.from_arrays(edges, ids)})
    return Rows(open_table(table), len(table), progress)
