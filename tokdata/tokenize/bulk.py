"""Large inputs: in chunks that fit the processor's cache, on two threads where there is a core to spare."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import get_worker_info

from tokdata.core.ragged import Array, Texts, Tokens, lengths_of, with_room
from tokdata.tokenize.pieces import byte_count
from tokdata.tokenize.whole_rows import RowError

BYTES_AT_ONCE = 1 << 18


class Store(NamedTuple):
    """How the ids of a large input are held, and how many there may be."""

    dtype: np.dtype[Any] = np.dtype(np.int32)
    most_ids: int = 2**62

    def after(self, tokens: Tokens) -> "Store":
        """The room that is left once `tokens` are held."""
        return self._replace(most_ids=max(self.most_ids - len(tokens.ids), 0))


PLAIN = Store()
Group = tuple[Array, Tokens]
"""Some positions in a batch, and their tokens."""


def _has_a_spare_core() -> bool:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cores > 1 and get_worker_info() is None


class _Joined:
    """Rows of tokens, filled in by groups in any order."""

    def __init__(self, count: int, room: int, store: Store) -> None:
        self._ids = np.empty(room, store.dtype)
        self._used = 0
        self._most_ids = store.most_ids
        self._bounds = np.empty((count, 2), np.int64)
        self._vanished = np.zeros(count, np.bool_)
        self._offsets: list[Array] = []
        self._lock = threading.Lock()

    def add(self, rows: Array, tokens: Tokens) -> None:
        """Store the tokens of the rows at these positions. Two threads may call this at once."""
        size = int(tokens.bounds[:, 1].max(initial=0))
        with self._lock:
            start = self._used
            if start + size > self._most_ids:
                raise MemoryError(f"more than {self._most_ids} ids")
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
    tokenize: Callable[[Texts], Tokens], texts: Texts, store: Store, *, threads: bool, settled: Sequence[Group] = ()
) -> Tokens:
    """Call `tokenize` on the texts a chunk at a time, and join the results. Rows in `settled` have tokens already.

    Raises MemoryError if the ids of a large input do not fit `store`.
    """
    if not settled and byte_count(texts.bounds) <= BYTES_AT_ONCE:
        return tokenize(texts)
    needs_tokens = np.ones(len(texts.bounds), np.bool_)
    for rows, _ in settled:
        needs_tokens[rows] = False
    sizes = lengths_of(texts.bounds)[needs_tokens]
    chunks = _chunks(np.flatnonzero(needs_tokens), sizes)
    joined = _Joined(len(texts.bounds), min(sizes.sum(), store.most_ids, 1 << 26), store)
    for group in settled:
        joined.add(*group)

    waiting = iter(chunks)  # Both threads take their next chunk from here.
    is_over = threading.Event()

    def work() -> None:
        try:
            for rows in waiting:
                joined.add(rows, tokenize(texts.take(rows)))
                if is_over.is_set():
                    break
        except RowError as error:
            raise RowError(int(rows[error.position]), error.cause) from None
        finally:
            is_over.set()  # Either no chunk is left, or this thread has failed and the other should stop too.

    # The second thread ends with the call, so none is ever alive at a fork.
    with ThreadPoolExecutor(1) as pool:
        helper = pool.submit(work) if threads and len(chunks) > 1 and _has_a_spare_core() else None
        work()
        if helper:
            helper.result()
    return joined.tokens()
