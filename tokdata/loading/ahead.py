"""Threads that work ahead of a reader. None is alive at a fork or at exit."""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

IDLE_SECONDS = 30
"""The threads end once nobody has read for this long, and start again with the next read."""


class ReadAhead:
    def __init__(self, do_next: Callable[[], bool]) -> None:
        """`do_next` does a few milliseconds of work, and returns False once there is none left."""
        self._do_next = do_next
        self._threads: list[threading.Thread] = []
        self._deadline = 0.0
        _ALL.add(self)

    def keep_going(self, thread_count: int) -> None:
        """Start the threads, unless they are at work."""
        self._deadline = time.monotonic() + IDLE_SECONDS
        if any(thread.is_alive() for thread in self._threads):
            return
        self._threads = [threading.Thread(target=self._work, name="tokdata", daemon=True) for _ in range(thread_count)]
        for thread in self._threads:
            thread.start()

    def _work(self) -> None:
        while time.monotonic() < self._deadline and self._do_next():
            pass

    def ask_to_stop(self) -> None:
        self._deadline = 0.0

    def stop(self) -> None:
        """Wait until each thread has finished the work in its hands."""
        self.ask_to_stop()
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items and the same error. Each is made on another thread while the one before it is in use."""
    made: list[Item | Exception] = []

    def make_next() -> bool:
        try:
            made.append(next(items))
        except Exception as error:
            made.append(error)
        return False

    ahead = ReadAhead(make_next)
    while True:
        ahead.stop()
        if not made:
            make_next()
        item = made.pop()
        if isinstance(item, StopIteration):
            return
        if isinstance(item, Exception):
            raise item
        ahead.keep_going(1)
        yield item


_ALL: "weakref.WeakSet[ReadAhead]" = weakref.WeakSet()


def _stop_all() -> None:
    for ahead in list(_ALL):
        ahead.stop()


# A child would inherit any lock that a thread holds, and at exit a kernel could still be using memory that is freed.
atexit.register(_stop_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_all)
