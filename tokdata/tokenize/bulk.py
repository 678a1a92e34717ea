"""Large inputs: in chunks that fit the processor's cache, on two threads where there is a core to spare."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import get_worker_info

from tokdata.ragged import Array, Texts, Tokens, lengths_of, with_room
from tokdata.tokenize.pieces import byte_count
from tokdata.tokenize.whole_rows import RowError

BYTES_AT_ONCE = 1 << 18


class Store(NamedTuple):
    """How the ids of a large input are held, and how many there may be."""

    dtype: np.dtype[Any] = np.dtype(np.int32)
    most_ids: int = 2**62


PLAIN = Store()


def _has_a_spare_core() -> bool:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cores > 1 and get_worker_info() is None


def in_chunks(tokenize: Callable[[Texts], Tokens], texts: Texts, store: Store, *, threads: bool) -> Tokens:
    size = byte_count(texts.bounds)
    if size <= BYTES_AT_ONCE:
        return tokenize(texts)
    count = len(texts.bounds)
    chunks = np.split(np.arange(count), np.flatnonzero(np.diff(lengths_of(texts.bounds).cumsum() // BYTES_AT_ONCE)) + 1)

    def tokenize_chunk(rows: Array) -> tuple[Array, Tokens]:
        try:
            return rows, tokenize(texts.take(rows))
        except RowError as error:
            raise RowError(int(rows[error.position]), error.cause) from None

    room = min(size, store.most_ids, 1 << 26)
    if not (threads and len(chunks) > 1 and _has_a_spare_core()):
        return join(map(tokenize_chunk, chunks), count, room, store)
    # The threads end with the call, so none is ever alive at a fork.
    pool = ThreadPoolExecutor(2)
    try:
        return join(pool.map(tokenize_chunk, chunks), count, room, store)
    finally:
        pool.shutdown(cancel_futures=True)


def join(groups: Iterable[tuple[Array, Tokens]], count: int, room: int, store: Store) -> Tokens:
    """`count` rows, from groups of row numbers and their tokens. A later group overrides an earlier one."""
    ids, used = np.empty(room, store.dtype), 0
    bounds, vanished, offsets = np.empty((count, 2), np.int64), np.zeros(count, np.bool_), []
    for rows, tokens in groups:
        size = int(tokens.bounds[:, 1].max(initial=0))
        if used + size > store.most_ids:
            raise MemoryError(f"more than {store.most_ids} ids")
        ids = with_room(ids, used, size)
        ids[used : used + size] = tokens.ids[:size]
        bounds[rows] = tokens.bounds + used
        if tokens.vanished is not None:
            vanished[rows] = tokens.vanished
        if tokens.offsets is not None:
            offsets.append(tokens.offsets)
        used += size
    return Tokens(
        ids[:used], bounds, vanished if vanished.any() else None, np.concatenate(offsets) if offsets else None
    )
