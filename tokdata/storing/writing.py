"""Writes each shard on a thread of its own, so that the next can begin while earlier ones are still being written."""

from collections import deque
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from queue import SimpleQueue
from threading import Semaphore
from typing import Self

import pyarrow as pa

from tokdata.source.remote.path import AnyPath
from tokdata.storing.formats import Format, Mark

_Work = SimpleQueue[pa.Table | Mark | None]
"""A shard's tables, and then its mark, or None if it is given up."""


class ShardWriters:
    """Shards become whole in their order, so that a kill leaves no gap among them.

    At most `backlog` tables wait to be written, in at most `threads` shards. Leaving the `with` block waits for the
    shards that have been ended, and drops any other.
    """

    def __init__(self, shard_format: Format, threads: int, backlog: int) -> None:
        self._format, self._threads = shard_format, threads
        self._pool = ThreadPoolExecutor(threads)
        self._room = Semaphore(backlog)
        self._shards = deque[Future[None]]()
        self._work = _Work()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._work.put(None)
        self._pool.shutdown()
        if error_type is None:
            self._wait_for_all_but(0)

    def begin(self, path: AnyPath) -> None:
        self._wait_for_all_but(self._threads - 1)
        self._work = _Work()
        earlier = self._shards[-1] if self._shards else None
        self._shards.append(self._pool.submit(self._write, path, self._work, earlier))

    def add(self, table: pa.Table) -> None:
        while not self._room.acquire(timeout=0.1):  # A writer that has failed makes no more room.
            self._raise_any_error()
        self._work.put(table)

    def end(self, mark: Mark) -> None:
        self._work.put(mark)

    def _wait_for_all_but(self, count: int) -> None:
        while len(self._shards) > count:
            self._shards.popleft().result()

    def _raise_any_error(self) -> None:
        for shard in self._shards:
            if shard.done():
                shard.result()

    def _write(self, path: AnyPath, work: _Work, earlier: Future[None] | None) -> None:
        mark: Mark = {}
        with self._format.writer(path, mark) as write:
            while isinstance(item := work.get(), pa.Table):
                write(item)
                self._room.release()
            if item is None:
                raise CancelledError
            mark |= item
            if earlier is not None:
                earlier.result()
