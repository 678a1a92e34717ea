"""The `tokdata encode` job whose unfinished and finished shards are stored.

Each shard holds a digest of the job, which covers the input files' absolute paths. So `job.txt` keeps the text that
was digested, with a placeholder for the folder, and the shards get the digest that they would have had in a new one.
"""

import hashlib
import json
import os
from pathlib import Path

from typer.testing import CliRunner

from tests.stored import STORED
from tokdata.cli import app

STORED_JOB = STORED / "encode-1"
PLACEHOLDER = "FOLDER"
UNFINISHED, FINISHED = ".out.partial", "out"
ROWS = [{"text": " ".join(["a", "b", "ab"][: 1 + n % 3] * (1 + n % 2)), "y": n % 2, "n": n} for n in range(120)]
_MODIFIED_NS = 1_700_000_000 * 10**9


def write_inputs():
    """Three files in the current folder. Blank lines make the first two exactly as large as one run may be."""
    contents = ["".join(json.dumps(row) + "\n" for row in ROWS[start : start + 40]) for start in (0, 40, 80)]
    lines, rest = divmod((32 << 20) - len(contents[0]) - len(contents[1]), 1000)
    contents[1] += (" " * 999 + "\n") * lines + "\n" * rest
    for number, content in enumerate(contents):
        path = Path(f"{number}.jsonl")
        path.write_bytes(content.encode())
        os.utime(path, ns=(_MODIFIED_NS, _MODIFIED_NS))


def encode():
    options = ["--text", "text", "--labels", "y", "--keep", "n", "--max-length", "5", "--out", FINISHED]
    return CliRunner().invoke(app, ["encode", "wordlevel", "*.jsonl", *options])


def job_digest(job):
    return hashlib.sha256(job.encode()).hexdigest().encode()


def restore(name, target):
    """Puts stored shards into `target`, as if they had been made from the current folder. Returns their contents."""
    job = (STORED_JOB / "job.txt").read_text(encoding="utf-8")
    stored, own = job_digest(job), job_digest(job.replace(PLACEHOLDER, str(Path.cwd())))
    Path(target).mkdir()
    contents = []
    for shard in sorted((STORED_JOB / name).iterdir()):
        contents.append(shard.read_bytes().replace(stored, own))
        Path(target, shard.name).write_bytes(contents[-1])
    return contents
