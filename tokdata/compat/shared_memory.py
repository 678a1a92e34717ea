"""Numbers that a process and its loader's workers all see, under every start method."""

import mmap
from multiprocessing.context import get_spawning_popen
from multiprocessing.heap import BufferWrapper
from typing import Any

MOST_WORKERS = 1024


class SharedNumbers:
    """An ordinary pickle or copy gets numbers of its own."""

    def __init__(self, count: int, content: bytes | None = None, block: BufferWrapper | None = None) -> None:
        self._block = block
        memory = block.create_memoryview() if block else memoryview(mmap.mmap(-1, 8 * count))
        if content:
            memory[:] = content
        self.values = memory.cast("q")

    def __reduce__(self) -> tuple[Any, ...]:
        count = len(self.values)
        if get_spawning_popen() is None:
            return SharedNumbers, (count, bytes(self.values))
        if self._block is None:  # Anonymous memory reaches only a fork.
            self.__dict__ = SharedNumbers(count, bytes(self.values), BufferWrapper(8 * count)).__dict__
        return SharedNumbers, (count, None, self._block)
