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
from benchmarks.entry_points import one_pass, timed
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
    print(f"The report on these rows: {timed(dataset.report)[0]:.2f} s")
    lengths = dataset.lengths
    grouped = np.array(list(LengthGroupedSampler(64, lengths=lengths.tolist())))
    plans = {
        "random": TokenBatchSampler(dataset, batch_size=64),
        "LengthGroupedSampler": np.split(grouped, range(64, len(grouped), 64)),
        "by_length": TokenBatchSampler(dataset, batch_size=64, by_length=True),
    }
    print("Padding with BERT on English, cut to 512, at batch 64")
    for name, batches in plans.items():
        print(f"  {name}: {1 - lengths.sum() / sum(len(batch) * lengths[batch].max() for batch in batches):.1%}")


def packing(folder):
    raw, path = datasets.Dataset.from_dict({"text": corpus("english", folder)}), config_path("bert", folder)
    mapper = Encoder(path, max_length=512).mapper()
    ready = raw.map(mapper, batched=True, remove_columns="text").select_columns("input_ids")
    documents = TokenizingDataset(ready, path)
    tokens, leaks = documents.lengths.sum(), {"allow_cross_document_attention": True}

    def from_text():
        encoder = Encoder(path, max_length=512)
        opening, packed = timed(lambda: TokenizingDataset(raw, encoder, task=CausalLM()).pack(1024, **leaks))
        return opening + one_pass(packed, packed.collate)

    packed = documents.pack(1024, **leaks)
    print(f"Packing the same rows to 1,024: {tokens / 1024 / len(packed):.2%} full")
    print(f"  from raw text to every batch: {statistics.median(from_text() for _ in range(3)):.3f} s")
    planning = median_time(lambda: TokenizingDataset(ready, documents.encoder).pack(1024, **leaks))
    print(f"  packing ready ids: {planning:.3f} s, and then every batch: {one_pass(packed, packed.collate):.3f} s")
    for size in (1000, 10_000, None):
        options = {"map_kwargs": {"batch_size": size}}
        fill = tokens / 1024 / len(pack_dataset(ready, 1024, **options))
        taken = median_time(lambda options=options: pack_dataset(ready, 1024, **options))
        print(f"  TRL from ready ids, in groups of {size or 'all'}: {taken:.3f} s, {fill:.2%} full")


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
