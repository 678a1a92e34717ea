"""Large inputs: in chunks that fit the processor's cache, on two threads where there is a core to spare."""

import os
import threading
from collections import deque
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
        self._ids, self._used, self._most_ids = np.empty(room, store.dtype), 0, store.most_ids
        self._bounds, self._vanished = np.empty((count, 2), np.int64), np.zeros(count, np.bool_)
        self._offsets: list[Array] = []
        self._lock = threading.Lock()

    def add(self, rows: Array, tokens: Tokens) -> None:
        size = int(tokens.bounds[:, 1].max(initial=0))
        with self._lock:
            start = self._used
            if start + size > self._most_ids:
                raise MemoryError(f"more than {self._most_ids} ids")
            self._ids, self._used = with_room(self._ids, start, size), start + size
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


def in_chunks(
    tokenize: Callable[[Texts], Tokens], texts: Texts, store: Store, *, threads: bool, settled: Sequence[Group] = ()
) -> Tokens:
    """Rows that are `settled` have their tokens already."""
    if not settled and byte_count(texts.bounds) <= BYTES_AT_ONCE:
        return tokenize(texts)
    is_open = np.ones(len(texts.bounds), np.bool_)
    for rows, _ in settled:
        is_open[rows] = False
    sizes = lengths_of(texts.bounds)[is_open]
    starts = np.flatnonzero(np.diff(sizes.cumsum() // BYTES_AT_ONCE)) + 1
    chunks = iter(np.split(np.flatnonzero(is_open), starts) if len(sizes) else [])
    joined = _Joined(len(texts.bounds), min(sizes.sum(), store.most_ids, 1 << 26), store)
    for group in settled:
        joined.add(*group)

    def work() -> None:
        try:
            for rows in chunks:
                joined.add(rows, tokenize(texts.take(rows)))
        except RowError as error:
            raise RowError(int(rows[error.position]), error.cause) from None
        finally:
            deque(chunks, maxlen=0)  # After a failure, leave the other thread nothing to do.

    # The helper ends with the call, so none is ever alive at a fork.
    with ThreadPoolExecutor(1) as pool:
        helper = pool.submit(work) if threads and len(starts) and _has_a_spare_core() else None
        work()
        if helper:
            helper.result()
    return joined.tokens()
