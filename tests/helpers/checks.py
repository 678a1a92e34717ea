"""Small helpers that most tests share."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from torch.utils.data import DataLoader

expects_loss = pytest.mark.filterwarnings("ignore::tokdata.TokdataWarning")
FORKS = 'import multiprocessing; multiprocessing.set_start_method("fork", force=True)\n'
"""The first line of a script, since Python 3.14 has another default."""
FIELDS = {
    "input_ids": "ids",
    "token_type_ids": "type_ids",
    "attention_mask": "attention_mask",
    "special_tokens_mask": "special_tokens_mask",
}


def lists(batch):
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in batch.items()}


def real(batch, name="input_ids"):
    """Each row without its pads."""
    return [row[mask.bool()].tolist() for row, mask in zip(batch[name], batch["attention_mask"], strict=True)]


def assert_equals_library(batch, encodings):
    for name in FIELDS.keys() & batch.keys():
        assert batch[name].tolist() == [getattr(encoding, FIELDS[name]) for encoding in encodings], name


def batches(data, batch_size=7, **options):
    return list(DataLoader(data, batch_size=batch_size, collate_fn=data.collate, **options))


def run(script, folder, *arguments, launcher=(sys.executable,), fails=False, timeout=240, **environment):
    """Run a script in an interpreter of its own."""
    path = folder / "script.py"
    path.write_text(FORKS + script)
    if "HF_ENDPOINT" in environment:  # A Hub that the test serves is in reach, even if the real one is not.
        environment["HF_HUB_OFFLINE"] = "0"
    with subprocess.Popen(
        [*launcher, path, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=folder,
        env=os.environ | environment, start_new_session=True,
    ) as process:  # fmt: skip
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except BaseException:  # A timeout, or Ctrl-C, which does not reach a session of its own.
            _kill_with_descendants(process.pid)
            raise
    assert bool(process.returncode) == fails, stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def _kill_with_descendants(leader):
    """torchrun gives each rank a process group of its own, which the rank's loader workers share."""
    groups = {leader}
    with suppress(psutil.NoSuchProcess):
        for descendant in psutil.Process(leader).children(recursive=True):
            with suppress(ProcessLookupError):
                groups.add(os.getpgid(descendant.pid))
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


def torchrun(processes):
    """A launcher for `run`, on loopback."""
    options = [f"--nproc-per-node={processes}", "--local-addr=127.0.0.1", "--rdzv-backend=c10d"]
    interface = "GLOO_SOCKET_IFNAME=" + ("lo" if sys.platform == "linux" else "lo0")
    return ["env", interface, sys.executable, "-m", "torch.distributed.run", *options, "--rdzv-endpoint=127.0.0.1:0"]
