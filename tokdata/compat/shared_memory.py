"""Integers that a process and its loader's workers all see, under every start method.

This relies on `multiprocessing.heap.BufferWrapper`, which is not documented. The public `RawArray` cannot be pickled
in the ordinary way, and a shared tensor would cost a file descriptor for every object that has one.
"""

import mmap
from multiprocessing.heap import BufferWrapper
from typing import Any

from tokdata.compat.spawning import is_pickled_for_a_worker

MOST_WORKERS = 1024
_BYTES_A_NUMBER = 8


class SharedNumbers:
    """`values` holds `count` 64-bit integers, which start at zero.

    A worker process shares them with its parent. Any other pickle or copy gets numbers of its own.
    """

    def __init__(self, count: int, content: bytes | None = None, block: BufferWrapper | None = None) -> None:
        """Only pickling passes `content`, the bytes to start from, and `block`, the shared memory to use."""
        self._use_memory(count, content, block)

    def _use_memory(self, count: int, content: bytes | None, block: BufferWrapper | None) -> None:
        """Places `values` in `block`, or without one in anonymous memory, which a forked worker inherits."""
        self._block = block
        memory = memoryview(mmap.mmap(-1, _BYTES_A_NUMBER * count)) if block is None else block.create_memoryview()
        if content:
            memory[:] = content
        self.values = memory.cast("q")

    def __reduce__(self) -> tuple[Any, ...]:
        count = len(self.values)
        if not is_pickled_for_a_worker():
            return SharedNumbers, (count, bytes(self.values))
        if self._block is None:
            # A spawned worker does not inherit anonymous memory, so the numbers move to a block that it can open.
            self._use_memory(count, bytes(self.values), BufferWrapper(_BYTES_A_NUMBER * count))
        return SharedNumbers, (count, None, self._block)
