"""A progress bar for work that is counted in bytes."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

QUIET_SECONDS = 1.0


@contextmanager
def byte_progress(label: str, total: int) -> Iterator[Callable[[float], None]]:
    """Gives a function that moves the bar on, from any thread.

    The bar appears on a terminal or in a notebook, once the work has taken a while. Short work does not pay for it.
    """
    shown_from, lock, done = time.monotonic() + QUIET_SECONDS, threading.Lock(), 0.0
    bar: Any = None

    def advance(count: float) -> None:
        nonlocal bar, done
        with lock:
            done += count
            if time.monotonic() >= shown_from:
                bar = _started_bar(label, total) if bar is None else bar
                bar.update(bar.task_ids[0], completed=done)

    try:
        yield advance
    finally:
        if bar is not None and bar.live.is_started:
            bar.stop()


def _started_bar(label: str, total: int) -> Any:
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    console = Console(stderr=True)
    bar = Progress(*Progress.get_default_columns(), DownloadColumn(), console=console, transient=True)
    bar.add_task(label, total=total or None)
    if console.is_terminal or console.is_jupyter:
        bar.start()
    return bar
