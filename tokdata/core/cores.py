"""This process's fair share of the machine's cores."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tokdata.compat.lazy_torch import get_worker_info

MOST_THREADS = 16
"""By default. Each thread has a piece table of its own, and they all take turns at Python's lock."""
_MOST_GUESSED_RANKS = 8


class Share(NamedTuple):
    """This is process `number` of the `total` that read data on this machine."""

    number: int
    total: int


def own_share() -> Share:
    rank, ranks = 0, 1
    if "LOCAL_RANK" in os.environ:
        # Lightning's own launcher does not say how many of the ranks are on this machine.
        guess = min(int(os.environ.get("WORLD_SIZE", 1)), _MOST_GUESSED_RANKS)
        rank, ranks = max(int(os.environ["LOCAL_RANK"]), 0), int(os.environ.get("LOCAL_WORLD_SIZE", guess))
    worker = get_worker_info()
    if worker is None:
        return Share(rank % ranks, ranks)
    return Share(rank % ranks * worker.num_workers + worker.id, ranks * worker.num_workers)


@cache
def _container_cores() -> float:
    """A container may see all of the machine's cores, and be allowed the time of only a few."""
    with suppress(OSError, ValueError):  # The quota is "max" where there is none.
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return int(quota) / int(period)
    return float("inf")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(cores, _container_cores()))


def thread_count(asked: int | None) -> int:
    """How many threads may tokenize at once, the caller's included. `asked` is the rule `threads`."""
    if asked is not None:
        return asked
    return max(1, min(usable_cores() // own_share().total, MOST_THREADS))
