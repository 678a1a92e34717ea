"""A progress bar for work that is counted in bytes."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0


@contextmanager
def byte_progress(label: str, total: int) -> Iterator[Callable[[float], None]]:
    """Gives a function that moves the bar on, from any thread.

    The bar appears on a terminal or in a notebook, once the work has taken a while.
    """
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    console = Console(stderr=True)
    bar = Progress(*Progress.get_default_columns(), DownloadColumn(), console=console, transient=True)
    task = bar.add_task(label, total=total or None)
    shown_from, lock = time.monotonic() + QUIET_SECONDS, threading.Lock()

    def advance(count: float) -> None:
        bar.advance(task, count)
        if (console.is_terminal or console.is_jupyter) and time.monotonic() >= shown_from:
            with lock:
                if not bar.live.is_started:
                    bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
