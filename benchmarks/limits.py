"""Start-up, loading and extreme inputs: python -m benchmarks.limits DATA_FOLDER"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.cells import HUB, NAMES, config_path, corpus
from benchmarks.tables import print_header, print_row
from tokdata import Encoder, TokenizingDataset

FIRST_BATCH = """
import sys, time, torch
start = time.perf_counter()
from tokdata import TokenizingDataset
dataset = TokenizingDataset(sys.argv[2], sys.argv[1], text="smiles", labels="HIV_active")
next(iter(torch.utils.data.DataLoader(dataset, batch_size=64, shuffle=True, collate_fn=dataset.collate)))
print(time.perf_counter() - start)
"""
LOAD = """
import sys, time, tokenizers, tokdata
tokdata.Encoder("wordlevel")("a")  # Starts numba, which a process does once.
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
FIRST_PASS = """
import pathlib, sys, time, torch, tokdata
from benchmarks.cells import corpus
from tokdata.tokenize import plan
if sys.argv[4] == "ask":
    plan._word_model = lambda library, byte_level: ("", plan.AskLibrary(library, byte_level))
dataset = tokdata.TokenizingDataset(corpus(sys.argv[2], pathlib.Path(sys.argv[3])), sys.argv[1])
dataset[0]
start = time.perf_counter()
for _ in torch.utils.data.DataLoader(dataset, batch_size=64, shuffle=True, collate_fn=dataset.collate):
    pass
print(time.perf_counter() - start)
"""


def fresh_process(script, *arguments, runs=3, **environment):
    command = [sys.executable, "-W", "ignore", "-c", script, *map(str, arguments)]
    return statistics.median(float(subprocess.check_output(command, env=os.environ | environment)) for _ in range(runs))


def seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def start_up(folder):
    print_header("tokenizer", "the first run ever", "later runs")
    for name in ("smiles", "bert", "gpt2"):
        arguments = FIRST_BATCH, config_path(name, folder), folder / "hiv.csv"
        with tempfile.TemporaryDirectory() as cache:
            ever, later = (fresh_process(*arguments, runs=runs, NUMBA_CACHE_DIR=cache) for runs in (1, 3))
        print_row(NAMES.get(name, name), f"{ever:.1f} s", f"{later:.2f} s")


def loading(folder):
    print("Seconds to load a config and encode one word: tokdata / tokenizers")
    for name in [*HUB, "llama2"]:
        ours, theirs = (
            fresh_process(LOAD.format(call), config_path(name, folder))
            for call in ["tokdata.Encoder(sys.argv[1])('a')", "tokenizers.Tokenizer.from_file(sys.argv[1]).encode('a')"]
        )
        print(f"  {name}: {ours:.2f} / {theirs:.2f}", flush=True)


def kernels(folder):
    print("Seconds for a first pass with the model's kernel / with new pieces from the library")
    for name, data in product(("bert", "gpt2", "t5", "llama2"), ("english", "multilingual")):
        times = (fresh_process(FIRST_PASS, config_path(name, folder), data, folder, how) for how in ("kernel", "ask"))
        print(f"  {name}, {data}:", " / ".join(f"{taken:.2f}" for taken in times), flush=True)


def random_words(rng, count, size):
    letters = rng.integers(ord("a"), ord("z") + 1, (count, size + 1), np.uint8)
    letters[:, -1] = ord(" ")
    return letters.tobytes().decode()


def extremes(folder):
    rng = np.random.default_rng(0)
    document = " ".join(corpus("english", folder))[: 10**7]
    for name in ("bert", "gpt2", "t5", "llama2"):
        encoder = Encoder(config_path(name, folder))
        print(name)
        for size in (4000, len(document)):
            # Enough rows that these few reads do not count as a pass, whose ids would be kept.
            dataset = TokenizingDataset([document[:size]] + [""] * 10**5, encoder, max_length=512)
            taken = min(seconds(dataset.__getitem__, 0) for _ in range(20))
            print(f"  {size:,} characters cut to 512 tokens: {taken * 1000:.2f} ms")
        for label, make in [("one word", lambda n: random_words(rng, 1, n)), ("spaces", " ".__mul__)]:
            print(f"  {label}, 1 MB / 10 MB:", " / ".join(f"{seconds(encoder, make(n)):.2f} s" for n in (10**6, 10**7)))


def distinct_words(folder):
    rng = np.random.default_rng(0)
    for name in ("bert", "gpt2"):
        encoder = Encoder(config_path(name, folder))
        encoder("a")
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        times = [seconds(encoder, [random_words(rng, 100, 10) for _ in range(500)]) for _ in range(1000)]
        grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024
        halves = f"{sum(times[:500]):.1f} s + {sum(times[500:]):.1f} s"
        print(
            f"{name}, 50 million distinct words, first and second half: {halves}, peak memory +{grown} MB", flush=True
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in (start_up, loading, kernels, distinct_words, extremes):
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            part(Path(sys.argv[1]))
