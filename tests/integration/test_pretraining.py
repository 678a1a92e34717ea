"""A tiny Llama on a mix of three sources under torchrun, killed and resumed."""

import json
from collections import Counter

import pytest

from tests.helpers.checks import run, torchrun
from tests.helpers.corpora import documents, flat, texts_in, write

WEIGHTS = {"a": 0.5, "b": 0.3, "c": 0.2}
STEPS, SAVED_AT = 24, 9

TRAINS = f"""
import glob, json, os, signal, sys, torch, torch.distributed as dist
from itertools import islice
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import LlamaConfig, LlamaForCausalLM
from tokdata import CausalLM, TokenBatchSampler, TokenizingDataset, TokenizingStream, mix

dist.init_process_group("gloo")
rank, world_size, is_resumed = dist.get_rank(), dist.get_world_size(), os.path.exists("checkpoint-0")
ranks = dict(rank=rank, world_size=world_size)
saved = torch.load(f"checkpoint-{{rank}}", weights_only=True) if is_resumed else None

def mixed(kind, options, **size):
    parts = {{name: kind(glob.glob(name + ".*"), "bytelevel", task=CausalLM(), **options) for name in "abc"}}
    return mix(parts, {WEIGHTS}, **size).blocks(64)

stream, dataset = mixed(TokenizingStream, ranks), mixed(TokenizingDataset, {{}}, size={STEPS} * 16 * 64 - 60)
sampler = TokenBatchSampler(dataset, batch_size=16 // world_size, shuffle=False, **ranks)
loaders = {{
    "stream": StatefulDataLoader(stream, batch_size=8, collate_fn=stream.collate, num_workers=1),
    "dataset": DataLoader(dataset, batch_sampler=sampler, collate_fn=dataset.collate),
}}
if sys.argv[1] == "other ranks":
    del loaders["stream"]
torch.manual_seed(0)
sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
config = LlamaConfig(vocab_size=dataset.encoder.vocab_size, **sizes)
model = torch.nn.parallel.DistributedDataParallel(LlamaForCausalLM(config))
optimizer, first_step = torch.optim.SGD(model.parameters(), 0.5), {SAVED_AT} if is_resumed else 0
if is_resumed:
    model.load_state_dict(saved["model"])
    sampler.load_state_dict(saved["sampler"])
    if "stream" in loaders:
        loaders["stream"].load_state_dict(saved["stream"])

log = []
for step, batches in enumerate(islice(zip(*loaders.values()), {STEPS} - first_step), first_step + 1):
    for name, batch in zip(loaders, batches):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        log.append([step, name, batch["input_ids"].tolist(), loss.item()])
    if step == {SAVED_AT}:
        state = dict(model=model.state_dict(), sampler=sampler.state_dict(step), stream=loaders["stream"].state_dict())
        torch.save(state, f"checkpoint-{{rank}}")
with open(f"log-{{rank}}", "w") as file:
    json.dump(log, file)
dist.barrier()
if not is_resumed and rank == 0:
    os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
"""


def test_a_llama_is_killed_and_resumes_with_the_same_batches(tmp_path):
    for name, longest in [("a.jsonl", 40), ("b.parquet", 8), ("c.txt", 20)]:
        write(tmp_path / name, documents(200, name[0], longest))

    def logs_of(ranks, argument="", **options):
        result = run(TRAINS, tmp_path, argument, launcher=torchrun(ranks), **options)
        assert ("SIGKILL" in result.stderr) == bool(options)
        return [json.loads((tmp_path / f"log-{rank}").read_text()) for rank in range(ranks)]

    def blocks_in(logs, kind, after=0):
        return [[row for step, name, rows, _ in log if name == kind and step > after for row in rows] for log in logs]

    killed = logs_of(2, fails=True)
    assert killed[0][-1][3] < killed[0][0][3]
    assert logs_of(2) == [log[2 * SAVED_AT :] for log in killed]
    (on_one_rank,) = blocks_in(logs_of(1, "other ranks"), "dataset")
    assert sorted(on_one_rank) == sorted(flat(blocks_in(killed, "dataset", SAVED_AT)))

    by_step = [rows for steps in zip(*killed, strict=True) for _, name, rows, _ in steps if name == "dataset"]
    for blocks in [*blocks_in(killed, "stream"), flat(by_step)]:
        tokens = Counter()
        for text in texts_in(flat(blocks)):
            tokens[text[0]] += len(text) + 2
        assert {name: count / tokens.total() for name, count in tokens.items()} == pytest.approx(WEIGHTS, abs=0.005)
