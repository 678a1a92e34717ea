"""Runs jobs on several threads that end with the call, so that none is alive at a later fork."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")


def for_each(do: Callable[[Job], object], jobs: Sequence[Job], threads: int) -> None:
    """Do the jobs in any order. The caller's thread is one of `threads`. An error, or Ctrl-C, stops them all."""
    waiting = iter(jobs)  # Every thread takes its next job from here.
    is_over = threading.Event()

    def work() -> None:
        try:
            for job in waiting:
                do(job)
                if is_over.is_set():
                    break
        finally:
            is_over.set()  # Either no job is left, or this thread has failed and the others should stop too.

    helper_count = min(threads, len(jobs)) - 1
    if helper_count < 1:
        work()
        return
    with ThreadPoolExecutor(helper_count) as pool:
        try:
            helpers = [pool.submit(work) for _ in range(helper_count)]
            work()
        finally:
            is_over.set()
        for helper in helpers:
            helper.result()
