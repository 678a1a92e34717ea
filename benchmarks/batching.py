"""Padding, packing and planning, beside transformers and TRL: python -m benchmarks.batching DATA"""

import statistics
import subprocess
import sys
import warnings
from itertools import islice
from pathlib import Path

import datasets
import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.trainer_pt_utils import LengthGroupedSampler
from trl import pack_dataset

from benchmarks.cells import config_path, corpus
from benchmarks.entry_points import timed
from benchmarks.tables import print_header, print_row
from tokdata import CausalLM, Encoder, TokenBatchSampler, TokenizingDataset

PLAN = """
import re, sys, time, numpy as np, pyarrow as pa
from tokdata import TokenBatchSampler, TokenizingDataset
def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024
def dataset_of(count):
    lengths = np.random.default_rng(0).lognormal(3, 1, count).astype(np.int64).clip(1, 4000)
    ids = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), np.full(lengths.sum(), 5, np.int8))
    dataset = TokenizingDataset({"input_ids": ids}, "wordlevel")
    return dataset, dataset.lengths
plan = eval("lambda dataset: " + sys.argv[1])
plan(dataset_of(10**4)[0])
dataset, _ = dataset_of(10**7)
open("/proc/self/clear_refs", "w").write("5")  # Resets the peak.
before, start = megabytes("VmRSS"), time.perf_counter()
plan(dataset)
print(f"{time.perf_counter() - start:.2f} s, {megabytes('VmHWM') - before} MB")
"""


def median_time(action):
    return statistics.median(timed(action)[0] for _ in range(3))


def padding(folder):
    dataset = TokenizingDataset(corpus("english", folder), config_path("bert", folder), max_length=512)
    lengths = dataset.lengths
    grouped = np.array(list(LengthGroupedSampler(64, lengths=lengths.tolist())))
    plans = {
        "random": TokenBatchSampler(dataset, batch_size=64),
        "`LengthGroupedSampler` of `transformers`": np.split(grouped, range(64, len(grouped), 64)),
        "`TokenBatchSampler(by_length=True)`": TokenBatchSampler(dataset, batch_size=64, by_length=True),
    }
    print_header("batches of 64", "padding")
    for name, batches in plans.items():
        print_row(name, f"{1 - lengths.sum() / sum(len(batch) * lengths[batch].max() for batch in batches):.1%}")


def packing(folder):
    raw, path = datasets.Dataset.from_dict({"text": corpus("english", folder)}), config_path("bert", folder)
    mapper = Encoder(path, max_length=512).mapper()
    ready = raw.map(mapper, batched=True, remove_columns="text").select_columns("input_ids")
    documents = TokenizingDataset(ready, path)
    tokens, leaks = documents.lengths.sum(), {"allow_cross_document_attention": True}

    ways = {
        "`dataset.pack`": lambda: TokenizingDataset(ready, documents.encoder).pack(1024, **leaks),
        "TRL's `pack_dataset`": lambda: pack_dataset(ready, 1024),
        "the same, in one group": lambda: pack_dataset(ready, 1024, map_kwargs={"batch_size": None}),
    }
    print_header("packs of 1,024, from ids", "padding", "time to pack")
    for name, pack in ways.items():
        print_row(name, f"{1 - tokens / 1024 / len(pack()):.1%}", f"{median_time(pack):.2f} s")


def plans(folder):
    print("Time and memory to plan 10 million rows")
    ranks = "by_length=True, rank=0, world_size=8"
    samplers = [f"batch_size=64, {ranks}", f"max_tokens=8192, {ranks}"]
    for call in [*(f"len(TokenBatchSampler(dataset, {options}))" for options in samplers), "dataset.pack(1024)"]:
        print(f"  {call}: {subprocess.check_output([sys.executable, '-c', PLAN, call], text=True)}", end="", flush=True)


def training(folder, steps=30):
    print("Real tokens a second in training a Llama of 2 layers and width 128 on English, cut to 256 tokens")
    dataset = TokenizingDataset(
        corpus("english", folder), config_path("llama2", folder), task=CausalLM(), max_length=256
    )
    packed = dataset.pack(256)
    ways = {
        "random": (dataset, {"batch_size": 16}),
        "length-grouped": (dataset, {"max_tokens": 1024, "by_length": True}),
        "packed": (packed, {"max_tokens": 1024}),
    }
    sizes = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 2, "num_attention_heads": 4}
    for name, (data, options) in ways.items():
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **sizes))
        optimizer, tokens, seconds = torch.optim.AdamW(model.parameters()), 0, 0
        batches = iter(DataLoader(data, batch_sampler=TokenBatchSampler(data, **options), collate_fn=data.collate))

        def step(model=model, optimizer=optimizer, batches=batches):
            batch = next(batches)
            model(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return int((batch["labels"][:, 1:] != -100).sum())

        for taken, count in islice((timed(step) for _ in range(steps + 2)), 2, None):
            tokens, seconds = tokens + count, seconds + taken
        print(f"  {name}: {tokens / seconds:,.0f}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    for part in (padding, packing, plans, training):
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            part(Path(sys.argv[1]))
