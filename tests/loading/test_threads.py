"""Threads are shared fairly, and are safe under fork, Ctrl-C and exit."""

import os
import signal
import subprocess
import sys

import pytest
from torch.utils.data import DataLoader

from tests.helpers.checks import FORKS
from tokdata import Encoder
from tokdata.core import cores

# It reads enough to start the threads, which then have work for several seconds.
READING = """
import threading, time, warnings
from torch.utils.data import DataLoader
from tokdata import TokenizingDataset
from tokdata.loading.kept import column, ids

warnings.simplefilter("ignore")
ids.WAIT_SECONDS, column.BYTES_AT_ONCE = 0, 8
dataset = TokenizingDataset(["a b ab", "b"] * 200_000, "wordlevel", threads=4)
for start in range(0, 5000, 1000):
    dataset[start : start + 1000]
working = lambda: sum(thread.name == "tokdata" for thread in threading.enumerate())
assert working() == 3
"""


def started(rest):
    command = [sys.executable, "-c", FORKS + READING + rest]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_fork_and_the_exit_find_no_thread_at_work():
    rest = """
import os
os.register_at_fork(after_in_parent=lambda: print(working()))
loader = DataLoader(dataset, 2, sampler=range(2000), num_workers=2, collate_fn=dataset.collate)
assert all(batch["input_ids"].tolist() == [[5, 6, 7], [6, 0, 0]] for batch in loader)
dataset[:10]
print(working())
"""
    process = started(rest)
    assert process.communicate(timeout=100) == ("0\n0\n3\n", "")
    assert process.returncode == 0


def test_ctrl_c_ends_the_process():
    process = started("print(flush=True)\ndataset.lengths\ntime.sleep(100)")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30)[1].endswith("KeyboardInterrupt\n")
    assert process.returncode == -signal.SIGINT


@pytest.mark.parametrize(("ranks", "workers", "share"), [(1, 0, 12), (4, 0, 3), (2, 2, 3), (8, 2, 1)])
def test_ranks_and_workers_share_the_cores(ranks, workers, share, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(12)), raising=False)
    monkeypatch.setattr(cores, "_container_cores", lambda: float("inf"))
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    loader = DataLoader([0], num_workers=workers, collate_fn=lambda _: [cores.thread_count(n) for n in (None, 5)])
    assert list(loader) == [[share, 5]]


@pytest.mark.parametrize("threads", [0, -1, 1.5, True])
def test_a_count_that_makes_no_sense_is_refused(threads):
    with pytest.raises((TypeError, ValueError), match="threads"):
        Encoder("wordlevel", threads=threads)
