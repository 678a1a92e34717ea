"""Reads files for `tokdata encode`, with as much of the work as possible on a pool of threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from tokdata.source.files.file import Chunk, File, Wanted
from tokdata.source.files.json_file import JsonLinesFile

Item = TypeVar("Item")
Result = TypeVar("Result")


class Threads(ThreadPoolExecutor):
    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._ahead = count + count // 2 + 1

    def in_order(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Like `map`, in its results and in the error that it raises. It works only a few items ahead of its reader."""
        started = deque[Future[Result]]()
        waiting = iter(items)
        while True:
            try:
                started.append(self.submit(work, next(waiting)))
            except Exception as error:  # The items have ended or failed, and the earlier ones come first.
                while started:
                    yield started.popleft().result()
                if isinstance(error, StopIteration):
                    return
                raise
            if len(started) > self._ahead:
                yield started.popleft().result()


def chunks_of(file: File, wanted: Wanted, threads: Threads) -> Iterator[Chunk]:
    """The same as `file.chunks`. Blocks of JSON Lines do not depend on each other, so they are parsed side by side."""
    if type(file) is not JsonLinesFile or file.size == 0:
        yield from file.chunks(wanted)
        return
    first = 0
    file.check_unchanged()
    with file.named_errors():
        blocks = (block for block in file.blocks() if not block.content.isspace())
        for rows in threads.in_order(file.parse_block, blocks):
            file.check_unchanged()
            yield Chunk(file, rows, first)
            first += rows.length
    file.check_unchanged()
