"""Real jobs of several processes, on gloo over loopback."""

import json

from tests.helpers.checks import run, torchrun

TRAINS = """
import os, signal, sys, torch, torch.distributed as dist
from torch.utils.data import DataLoader
from tokdata import TokenBatchSampler, TokenizingDataset

dist.init_process_group("gloo")
rank, dies_at = dist.get_rank(), int(sys.argv[1])
dataset = TokenizingDataset(["a " * (1 + n % 9) for n in range(101)], "wordlevel", labels=[n % 2 for n in range(101)])
sampler = TokenBatchSampler(dataset, max_tokens=24, by_length=True, rank=rank, world_size=dist.get_world_size())
model, seen = torch.nn.parallel.DistributedDataParallel(torch.nn.EmbeddingBag(8, 2)), []
if os.path.exists("checkpoint"):
    saved = torch.load("checkpoint", weights_only=True)
    model.load_state_dict(saved["model"])
    sampler.load_state_dict(saved["sampler"])
    seen = saved["seen"]
dist.barrier()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step, batch in enumerate(DataLoader(dataset, batch_sampler=sampler, collate_fn=dataset.collate, num_workers=2), 1):
    torch.nn.functional.cross_entropy(model(batch["input_ids"]), batch["labels"]).backward()
    optimizer.step()
    rows = [None] * dist.get_world_size()
    dist.all_gather_object(rows, batch.extras["source_row"].tolist())
    seen += sum(rows, [])
    if step == dies_at and rank == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    if step % 2 == 0 and rank == 0:
        torch.save({"model": model.state_dict(), "sampler": sampler.state_dict(step), "seen": seen}, "checkpoint")
if rank == 0:
    print(seen)
dist.destroy_process_group()
"""


def test_a_job_is_killed_and_resumes_on_two_processes_and_then_on_one(tmp_path):
    for _ in range(2):
        assert "SIGKILL" in run(TRAINS, tmp_path, "3", launcher=torchrun(2), fails=True).stderr
    assert sorted(json.loads(run(TRAINS, tmp_path, "0", launcher=torchrun(1)).stdout)) == list(range(101))


RECIPES = """
import json, pathlib, pytest, torch, torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader
from tokdata import CausalLM, TokenBatchSampler, TokenizingDataset, TokenizingStream

def streamed(stream, **options):
    return DataLoader(stream, batch_size=5, collate_fn=stream.collate, **options)

def sampled(**options):
    sampler = TokenBatchSampler(dataset, **options)
    return DataLoader(dataset, batch_sampler=sampler, collate_fn=dataset.collate, num_workers=1)

def epoch(loader):
    rows = []
    for batch in loader:
        dist.all_reduce(torch.ones(1))  # Hangs if the ranks differ in their steps.
        own = [] if batch.is_filler else batch.extras["source_row"]
        rows += sum(own, []) if isinstance(own, list) else own.tolist()
    dist.barrier()
    return rows

if __name__ == "__main__":
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=False))
    own, once = {"rank": dist.get_rank(), "world_size": 2}, {"rank": 0, "world_size": 1}
    dataset = TokenizingDataset("a.txt", "wordlevel")
    for entry in (lambda: TokenizingStream("a.txt", "wordlevel"), lambda: sampled(batch_size=5)):
        with pytest.raises(ValueError, match="(?s)Plain DDP.*Accelerate or Trainer"):
            entry()
    for loader in (sampled(batch_size=5, **own), streamed(TokenizingStream("a.txt", "wordlevel", **own))):
        with pytest.raises(ValueError, match="would lose rows"):
            list(accelerator.prepare(loader))

    import datasets
    shards = datasets.Dataset.from_dict({"text": ["a " * n for n in range(1, 41)]}).to_iterable_dataset(8)
    unlike = TokenizingStream(shards.shuffle(seed=dist.get_rank()), "wordlevel", repeat=True, **own)
    if dist.get_rank() == 0:
        next(iter(unlike))
    dist.barrier()
    if dist.get_rank() == 1:
        with pytest.raises(ValueError, match="Another rank has other rows"):
            next(iter(unlike))

    stream = TokenizingStream("a.txt", "wordlevel", shuffle=True, task=CausalLM(), **own)
    spawned = {"multiprocessing_context": "spawn", "persistent_workers": True}
    loaders = {
        "stream": streamed(stream),
        "stream with spawned workers": streamed(stream, num_workers=2, **spawned),
        "packed stream": streamed(stream.pack(10), num_workers=2),
        "prepared stream": accelerator.prepare(streamed(TokenizingStream("a.txt", "wordlevel", shuffle=True, **once))),
        "sampler": accelerator.prepare(sampled(max_tokens=30, by_length=True, **once)),
        "sampler with a short batch": accelerator.prepare(sampled(batch_size=7, **once)),
        "sampler of single rows": accelerator.prepare(sampled(batch_size=1, **once)),
    }
    results = {name: [epoch(loader), epoch(loader)] for name, loader in loaders.items()}

    first, second = (accelerator.prepare(sampled(batch_size=7, **once)) for _ in range(2))
    done = [batch.extras["source_row"].tolist() for batch in first]
    second.batch_sampler.batch_sampler.load_state_dict(first.batch_sampler.batch_sampler.state_dict(3))
    assert len(second) == len(done)
    assert [batch.extras["source_row"].tolist() for batch in second] == done[3:]
    accelerator.dataloader_config.use_stateful_dataloader = True
    with pytest.raises(ValueError, match="does not save the epoch"):
        list(accelerator.prepare(sampled(batch_size=7, **once)))
    pathlib.Path(f"rank{dist.get_rank()}").write_text(json.dumps(results))
    dist.destroy_process_group()
"""


def test_both_recipes_see_each_row_once_in_even_steps_and_new_orders(tmp_path):
    (tmp_path / "a.txt").write_text("".join("a " * (1 + number % 9) + "\n" for number in range(101)))
    run(RECIPES, tmp_path, launcher=torchrun(2))
    first, second = (json.loads((tmp_path / f"rank{rank}").read_text()) for rank in (0, 1))
    for name in first:
        assert [sorted(a + b) for a, b in zip(first[name], second[name], strict=True)] == [list(range(101))] * 2, name
        assert first[name][0] != first[name][1], name
