"""Blocks of 2,048 GPT-2 tokens, from raw text and from an encoded corpus: python -m benchmarks.pretraining DATA

Each contender makes one pass in a fresh process. The figures are millions of tokens a second, the median of three runs.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import torch
from huggingface_hub import hf_hub_download
from torch.utils.data import DataLoader, Dataset

from benchmarks.cells import HUB, arrow_path
from benchmarks.tables import print_header, print_row
from tokdata import CausalLM, Encoder, TokenizingDataset, TokenizingStream, mix

LENGTH, BATCH_SIZE, END = 2048, 32, 50256
CODE_BYTES, RUNS = 400_000_000, 3


def loader_of(blocks, **options):
    return DataLoader(blocks, batch_size=BATCH_SIZE, collate_fn=blocks.collate, **options)


def stream(path):
    encoder = Encoder(HUB["gpt2"])
    return lambda: loader_of(TokenizingStream(path, encoder, task=CausalLM(), shuffle=True).blocks(LENGTH))


def mixed_streams(path):
    encoder = Encoder(HUB["gpt2"])

    def batches():
        parts = [TokenizingStream(path, encoder, task=CausalLM(), seed=seed) for seed in range(3)]
        return islice(loader_of(mix(parts, [5, 3, 2]).blocks(LENGTH)), 1000)

    return batches


def dataset(path):
    """Opening it and counting its tokens are not timed, as mapping the bare array is not."""
    blocks = TokenizingDataset(path, HUB["gpt2"], task=CausalLM()).blocks(LENGTH)
    blocks.collate(blocks[:2])
    return lambda: loader_of(blocks, shuffle=True)


def mapped_ids(path):
    ids = np.asarray(np.memmap(max(Path(path).glob("*.bin"), key=os.path.getsize), np.uint16, "r"))
    ids.max()  # This brings every page in, and is not timed.
    return ids[: len(ids) // LENGTH * LENGTH].reshape(-1, LENGTH)


class Slices(Dataset):
    def __init__(self, blocks):
        self.blocks = blocks

    def __len__(self):
        return len(self.blocks)

    def __getitem__(self, index):
        return {"input_ids": torch.from_numpy(self.blocks[index].astype(np.int64))}


def slices_in_a_loader(path):
    slices = Slices(mapped_ids(path))
    return lambda: DataLoader(slices, batch_size=BATCH_SIZE, shuffle=True)


def slices_in_a_loop(path):
    blocks = mapped_ids(path)

    def batches():
        order = np.random.default_rng(0).permutation(len(blocks))
        for at in range(0, len(order), BATCH_SIZE):
            yield {"input_ids": torch.from_numpy(blocks[order[at : at + BATCH_SIZE]].astype(np.int64))}

    return batches


def litdata(path, **runtime):
    """It takes rows by number, so the file is parsed first. It makes no labels, and does not shuffle here."""
    import fastokens
    from litdata.pipeline import Pipeline

    tokenizer = fastokens.Tokenizer.from_file(hf_hub_download(HUB["gpt2"], "tokenizer.json"))
    tokenizer.encode_batch_flat(["a", "b"])

    def batches():
        with open(path, "rb") as file:
            texts = [orjson.loads(line)["text"] for line in file]
        pipeline = Pipeline.from_dataset(texts, shuffle=False, **runtime)
        pipeline = pipeline.tokenize(tokenizer, eos_token_id=END)
        return pipeline.pack(LENGTH).batch(BATCH_SIZE)

    return batches


RAW = {
    "tokdata, shuffled stream": stream,
    "tokdata, mix of three streams": mixed_streams,
    "litdata, one lane": partial(litdata, num_lanes=1),
    "litdata, two workers": partial(litdata, num_lanes=2, num_workers=2, runner="thread"),
}
ENCODED = {
    "tokdata, dataset": dataset,
    "tokdata, shuffled stream": stream,
    "bare slices, in a `DataLoader`": slices_in_a_loader,
    "bare slices, in a plain loop": slices_in_a_loop,
}


def run_once(name, path):
    warnings.simplefilter("ignore")
    contender = (RAW | ENCODED)[name]
    if contender in (stream, mixed_streams):  # This loads the kernels.
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            file.write('{"text": "Some unrelated words."}\n' * 9000)
            file.flush()
            list(islice(contender(file.name)(), 2))
    batches = contender(path)
    start = time.perf_counter()
    tokens = sum(np.prod(batch["input_ids"].shape) for batch in batches())
    print(tokens / (time.perf_counter() - start) / 1e6)


def compare(names, paths):
    """The runs take turns, and each contender gets the median of its own."""
    speeds = {(name, column): [] for name in names for column in paths}
    for _ in range(RUNS):
        for name, column in speeds:
            if "slices" not in name or "Megatron" in column:
                command = [sys.executable, "-m", "benchmarks.pretraining", name, str(paths[column])]
                speeds[name, column].append(float(subprocess.check_output(command)))
    print_header("blocks from", *paths)
    for name in names:
        print_row(name, *(f"{statistics.median(runs):,.0f}" if (runs := speeds[name, own]) else "-" for own in paths))


def main(data):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TOKDATA_CACHE"] = scratch
        code, prose = Path(scratch, "code.jsonl"), Path(scratch, "prose.jsonl")
        with open(data / "documents.jsonl", "rb") as file:
            code.write_bytes(b"".join(file.readlines(CODE_BYTES)))
        texts = pa.ipc.open_file(arrow_path("prose", data)).read_all()["text"].to_pylist()
        prose.write_text("".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts))
        compare(
            RAW, {f"{path.stat().st_size / 1e6:.0f} MB of {path.stem} in JSON Lines": path for path in (code, prose)}
        )
        encoded = {}
        for kind in ("Megatron", "Parquet"):
            out = encoded[f"that code, encoded in {kind} files"] = Path(scratch, kind)
            command = ["-m", "tokdata", "encode", HUB["gpt2"], code, "--format", kind.lower(), "--out", out]
            subprocess.run([sys.executable, *command], stdout=subprocess.DEVNULL, check=True)
        compare(ENCODED, encoded)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        run_once(*sys.argv[1:])
    else:
        main(Path(sys.argv[1]))
