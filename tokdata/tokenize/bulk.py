"""Large inputs: in chunks that fit the processor's cache, on as many threads as there are cores to spare."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from tokdata.core.cores import thread_count
from tokdata.core.ragged import Array, Texts, Tokens, lengths_of, with_room
from tokdata.core.threads import for_each
from tokdata.tokenize.pieces import byte_count
from tokdata.tokenize.whole_rows import RowError

BYTES_AT_ONCE = 1 << 18


Group = tuple[Array, Tokens]
"""Some positions in a batch, and their tokens."""


class _Joined:
    """Rows of tokens, filled in by groups in any order."""

    def __init__(self, count: int, room: int) -> None:
        self._ids = np.empty(room, np.int32)
        self._used = 0
        self._bounds = np.empty((count, 2), np.int64)
        self._vanished = np.zeros(count, np.bool_)
        self._offsets: list[Array] = []
        self._lock = threading.Lock()

    def add(self, rows: Array, tokens: Tokens) -> None:
        """Store the tokens of the rows at these positions. Several threads may call this at once."""
        size = int(tokens.bounds[:, 1].max(initial=0))
        with self._lock:
            start = self._used
            self._ids = with_room(self._ids, start, size)
            self._used = start + size
            self._ids[start : start + size] = tokens.ids[:size]
            if tokens.offsets is not None:
                self._offsets.append(tokens.offsets[:size])
        self._bounds[rows] = tokens.bounds + start
        if tokens.vanished is not None:
            self._vanished[rows] = tokens.vanished

    def tokens(self) -> Tokens:
        vanished = self._vanished if self._vanished.any() else None
        offsets = np.concatenate(self._offsets) if self._offsets else None
        return Tokens(self._ids[: self._used], self._bounds, vanished, offsets)


def _chunks(rows: Array, sizes: Array) -> list[Array]:
    """Split rows, whose sizes in bytes are given, into chunks of about `BYTES_AT_ONCE`."""
    if not len(rows):
        return []
    chunk_numbers = sizes.cumsum() // BYTES_AT_ONCE
    return np.split(rows, np.flatnonzero(np.diff(chunk_numbers)) + 1)


def in_chunks(
    tokenize: Callable[[Texts], Tokens], texts: Texts, *, threads: int | None, settled: Sequence[Group] = ()
) -> Tokens:
    """Call `tokenize` on the texts a chunk at a time, and join the results. Rows in `settled` have tokens already."""
    if not settled and byte_count(texts.bounds) <= 2 * BYTES_AT_ONCE:
        return tokenize(texts)
    needs_tokens = np.ones(len(texts.bounds), np.bool_)
    for rows, _ in settled:
        needs_tokens[rows] = False
    sizes = lengths_of(texts.bounds)[needs_tokens]
    chunks = _chunks(np.flatnonzero(needs_tokens), sizes)
    joined = _Joined(len(texts.bounds), min(sizes.sum(), 1 << 26))
    for group in settled:
        joined.add(*group)

    def add(rows: Array) -> None:
        try:
            joined.add(rows, tokenize(texts.take(rows)))
        except RowError as error:
            raise RowError(int(rows[error.position]), error.cause) from None

    for_each(add, chunks, thread_count(threads))
    return joined.tokens()
