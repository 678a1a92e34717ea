"""One contender on one cell, in a process of its own. Reads a job as JSON and prints the result as JSON."""

import gc
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.cells import corpus
from benchmarks.contenders import CONTENDERS


def row_digests(ids, lengths):
    """A number for each row that changes with any id, or with their order."""
    weights = (np.arange(ids.shape[1], dtype=np.uint64) + np.uint64(1)) ** np.uint64(3) * np.uint64(0x9E3779B1)
    inside = np.arange(ids.shape[1]) < lengths[:, None]
    return ((ids.astype(np.uint64) + np.uint64(1)) * weights * inside).sum(1, dtype=np.uint64)


def main():
    job = json.loads(sys.argv[1])
    warnings.simplefilter("ignore")
    reads_a_file = job["contender"] == "tokdata, from a file"
    texts = None if reads_a_file else corpus(job["corpus"], Path(job["folder"]))[: job["rows"]]
    start = time.perf_counter()
    open_dataset = CONTENDERS[job["contender"]][job["setting"]](job)
    result = {"setup": time.perf_counter() - start}

    gc.collect()
    torch.manual_seed(0)
    start = time.perf_counter()
    dataset, collate = open_dataset(texts)  # This is part of the first pass.
    loader = DataLoader(dataset, batch_size=job["batch_size"], shuffle=True, collate_fn=collate)
    for name in ("first", "second"):
        for _ in loader:
            pass
        result[name] = len(dataset) / (time.perf_counter() - start)
        start = time.perf_counter()

    digests = [
        row_digests(batch["input_ids"].numpy(), batch["attention_mask"].sum(1).numpy())
        for batch in DataLoader(dataset, batch_size=64, collate_fn=collate)
    ]
    result["wrong"] = float((np.concatenate(digests) != np.load(job["digests"])[: len(dataset)]).mean())
    print(json.dumps(result))


if __name__ == "__main__":
    main()
