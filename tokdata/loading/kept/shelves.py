"""Where the ids of a column are kept: in memory, or in a file that other processes and later runs find too.

A column is kept in blocks of consecutive rows. A block is there whole or not at all.
"""

import mmap
import os
import struct
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import xxhash

from tokdata.core.ragged import Array, Texts, Tokens, lengths_of, zeroed_pages
from tokdata.loading.kept.folder import IdFile
from tokdata.tokenize.pieces import SLACK, gather

SPARE_IDS_A_ROW = 4
"""A row is given room for an id for each byte, and this many more, since a tokenizer may put a space before it."""
_RECORD = struct.Struct("<q16s")
"""For each block: its number of ids, and a digest of its text together with all that is stored for it."""

Tokenize = Callable[[Texts], Tokens]


class Shelf:
    """The rows' tokens, which are valid for the blocks whose entry in `marks` equals `mark`."""

    ids: Array
    bounds: Array
    vanished: Array
    marks: Array
    mark: int
    has_room = True
    has_vanished = False

    def add(self, block: int, first_row: int, texts: Texts, tokenize: Tokenize) -> None:
        """Keep the tokens of a block, if there is room. Several threads may call this at once, for different blocks."""
        raise NotImplementedError


class MemoryShelf(Shelf):
    def __init__(self, row_count: int, block_count: int, most_ids: int, dtype: np.dtype[Any]) -> None:
        self.ids = zeroed_pages(most_ids, dtype)
        self.bounds = np.empty((row_count, 2), np.int64)
        self.vanished = np.zeros(row_count, np.bool_)
        self.marks, self.mark = np.zeros(block_count, np.int64), 1
        self._used = 0
        self._lock = threading.Lock()

    def add(self, block: int, first_row: int, texts: Texts, tokenize: Tokenize) -> None:
        if not self.has_room:
            return
        tokens = tokenize(texts)
        size, rows = int(tokens.bounds[:, 1].max()), slice(first_row, first_row + len(tokens.bounds))
        with self._lock:
            start = self._used
            if start + size > len(self.ids):
                self.has_room = False
                return
            self._used += size
        self.ids[start : start + size] = tokens.ids[:size]
        self.bounds[rows] = tokens.bounds + start
        if tokens.vanished is not None:
            self.vanished[rows], self.has_vanished = tokens.vanished, True
        self.marks[block] = self.mark


class FileShelf(Shelf):
    """The file has the blocks' records, the rows' bounds, their `vanished` flags, and then a region for each block.

    The unused end of a region is a hole, which takes no disk. So processes can write any blocks at once without a
    lock, and two that write the same block write the same bytes. A stored block is used only once its digest has been
    checked against the source's present text, so neither a changed source nor a write cut short can give wrong ids.
    """

    has_vanished = True  # Another process may have stored such a row.

    def __init__(self, key: str, row_count: int, block_room: Array, dtype: np.dtype[Any], marks: Array) -> None:
        """`block_room` is the most ids in each block. `marks` are shared with the loader's other workers."""
        self._starts = np.append(0, block_room.cumsum())
        self._bounds_at = IdFile.HEADER_BYTES + _RECORD.size * len(block_room)
        self._vanished_at = self._bounds_at + 16 * row_count
        self._ids_at = self._vanished_at + row_count + -(self._vanished_at + row_count) % 64
        self._file = IdFile(key, size=self._ids_at + int(self._starts[-1]) * dtype.itemsize)
        mapped = mmap.mmap(self._file.descriptor, 0, access=mmap.ACCESS_READ)
        self.bounds = np.frombuffer(mapped, np.int64, 2 * row_count, self._bounds_at).reshape(-1, 2)
        self.vanished = np.frombuffer(mapped, np.bool_, row_count, self._vanished_at)
        self.ids = np.frombuffer(mapped, dtype, offset=self._ids_at)
        # A file that was deleted and made again has another identity, so that no earlier mark counts for it.
        self.marks, self.mark = marks, self._file.identity

    def add(self, block: int, first_row: int, texts: Texts, tokenize: Tokenize) -> None:
        record_at = IdFile.HEADER_BYTES + _RECORD.size * block
        size, stored_digest = _RECORD.unpack(os.pread(self._file.descriptor, _RECORD.size, record_at))
        start, room = int(self._starts[block]), int(self._starts[block + 1] - self._starts[block])
        rows = slice(first_row, first_row + len(texts.bounds))
        if any(stored_digest) and 0 <= size <= room:
            stored = self.ids[start : start + size], self.bounds[rows], self.vanished[rows]
            if _digest(texts, *stored) == stored_digest:
                self.marks[block] = self.mark
                return
        if not self.has_room:
            return

        tokens = tokenize(texts)
        ids = tokens.ids[: tokens.bounds[:, 1].max()].astype(self.ids.dtype)
        if len(ids) > room:  # A normalizer has made the text much longer.
            return
        bounds = tokens.bounds + start
        vanished = np.zeros(len(bounds), np.bool_) if tokens.vanished is None else tokens.vanished
        writes = {
            self._ids_at + start * ids.itemsize: ids.data,
            self._bounds_at + 16 * first_row: bounds.data,
            self._vanished_at + first_row: vanished.data,
            record_at: memoryview(_RECORD.pack(len(ids), _digest(texts, ids, bounds, vanished))),
        }
        if self._file.write(writes):
            self.marks[block] = self.mark
        else:
            self.has_room = False


def text_digest(texts: Texts) -> "xxhash.xxh3_128":
    """A digest of some rows, to which more can be added."""
    digest = xxhash.xxh3_128(lengths_of(texts.bounds).data)
    starts, ends = texts.bounds.T
    if len(starts) and (starts[1:] == ends[:-1]).all():
        digest.update(texts.data[starts[0] : ends[-1]].data)
    else:
        digest.update(gather(texts).data[:-SLACK].data)
    return digest


def _digest(texts: Texts, *stored: Array) -> bytes:
    digest = text_digest(texts)
    for array in stored:
        digest.update(array.data)
    return digest.digest()
