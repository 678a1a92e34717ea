"""Ranks share out the same rows in the same steps, or are refused."""

import copy
import json
import random

import pytest
from accelerate.data_loader import prepare_data_loader
from tokenizers import Tokenizer
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.helpers.checks import batches, run, torchrun
from tests.helpers.shapes import config_text
from tests.loading.test_epochs import rows
from tokdata import CausalLM, TokenBatchSampler, TokenizingDataset, TokenizingStream

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated", "ignore:This DataLoader will create")
TEXTS = ["a " * (1 + number % 9) for number in range(101)]
WINDOWS = {"max_length": 4, "return_overflowing_tokens": True}


def streams(source=TEXTS, world_size=2, tokenizer="wordlevel", **options):
    return [TokenizingStream(source, tokenizer, rank=r, world_size=world_size, **options) for r in range(world_size)]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_steps_are_even_without_a_process_group(shuffle, workers):
    ranks = [batches(stream, 1, num_workers=workers) for stream in streams(world_size=3, shuffle=shuffle)]
    assert len(set(map(len, ranks))) == 1
    assert sorted(row for own in ranks for row in rows(own)) == list(range(101))


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("form", ["rows", "windows", "packs"])
def test_a_rows_rank_does_not_depend_on_the_number_of_workers(form, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(TEXTS * 5))
    stream = streams(tmp_path / "a.txt", task=CausalLM(), **(WINDOWS if form == "windows" else {}))[1]
    stream = stream.pack(2) if form == "packs" else stream

    def share(workers):
        steps = [batch for batch in batches(stream, 1, num_workers=workers) if not batch.is_filler]
        return sorted((str(batch.extras["source_row"]), batch["input_ids"].tolist()) for batch in steps)

    assert share(0) == share(2) == share(3)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("form", ["list", "function", "iterator"])
@pytest.mark.parametrize("rank", [0, 1])
def test_every_state_of_a_rank_with_fillers_is_accepted(form, rank):
    def make():
        texts = TEXTS[:45] if form == "list" else TEXTS * 21
        source = {"list": texts, "function": lambda: iter(texts), "iterator": iter(texts)}[form]
        stream = streams(source, shuffle=True, buffer_bytes=1000)[rank]
        return StatefulDataLoader(stream, batch_size=len(texts) // 20, collate_fn=stream.collate)

    loader = make()
    steps = [(rows([batch]), copy.deepcopy(loader.state_dict())) for batch in loader]
    for done, (_, state) in enumerate(steps, 1):
        resumed = make()
        resumed.load_state_dict(state)
        assert [rows([batch]) for batch in resumed] == [own for own, _ in steps[done:]]


def test_bpe_dropout_is_refused_where_ranks_would_get_other_items():
    tokenizer = Tokenizer.from_str(config_text("gpt2"))
    tokenizer.model.dropout = 0.3
    texts = ["the tokenizer and the dataset"] * 20
    plain = streams(texts, tokenizer=tokenizer, shuffle=True)
    assert sorted(rows(batches(plain[0]) + batches(plain[1]))) == list(range(20))
    assert batches(streams(texts, tokenizer=tokenizer, even=False)[0].pack(64))
    unsharded = streams(texts, 1, tokenizer, shuffle=True)[0]
    windows = TokenizingDataset(texts, tokenizer, **WINDOWS)
    for refused in [
        lambda: plain[0].pack(64),
        lambda: streams(texts, tokenizer=tokenizer, **WINDOWS),
        lambda: list(prepare_data_loader(DataLoader(unsharded), num_processes=2, process_index=0)),
        lambda: list(TokenBatchSampler(windows, batch_size=2, rank=0, world_size=2)),
    ]:
        with pytest.raises(ValueError, match="BPE dropout"):
            refused()


def test_an_iterable_that_shuffles_without_a_seed_is_refused():
    def shuffled(seed):
        return lambda: iter(random.Random(seed).sample(TEXTS, len(TEXTS)))

    used_up = iter(TEXTS)
    for source in (shuffled(None), lambda: used_up):
        with pytest.raises(ValueError, match="Seed any shuffling"):
            list(streams(source)[0])
    assert sorted(row for stream in streams(shuffled(0)) for row in rows(batches(stream))) == list(range(101))
    assert len(list(streams(shuffled(None), 1)[0])) == 101


DISAGREES = """
import json, pathlib, random, torch.distributed as dist
from accelerate import Accelerator
from itertools import islice
from torch.utils.data import DataLoader
from tokdata import TokenBatchSampler, TokenizingDataset, TokenizingStream

def stream(source, workers=0, **ranks):
    stream = TokenizingStream(source, "wordlevel", **(ranks or own))
    return DataLoader(stream, batch_size=4, collate_fn=stream.collate, num_workers=workers)

def sampler(source, seed=0):
    return TokenBatchSampler(TokenizingDataset(source, "wordlevel"), batch_size=1, seed=seed, **own)

def after_a_look(loader, steps):
    if rank == 0:
        list(islice(loader, steps))
    return loader

accelerator = Accelerator(cpu=True)
rank = dist.get_rank()
own, texts = {"rank": rank, "world_size": 2}, ["a " * (1 + number % 9) for number in range(101)]
mixed = random.Random(rank).sample(texts, len(texts))
loaders = {
    "alike": after_a_look(stream(texts, 2), 1),
    "alike sampler": after_a_look(sampler(texts), 1),
    "workers": stream(texts, 1 + rank),
    "list": stream(mixed),
    "iterator": stream(iter(mixed), 1),
    "dataset": sampler(mixed),
    "seed": sampler(texts, rank),
    "long look": after_a_look(sampler(texts), 30),
    "dispatch": accelerator.prepare(stream(texts, rank=0, world_size=1)),
}
errors = dict.fromkeys(loaders, "")
for name, loader in loaders.items():
    for turn in range(2):  # One after the other, so that it is rank 1 that finds the difference.
        try:
            if turn == rank:
                assert list(loader)
        except ValueError as error:
            errors[name] = str(error)
        dist.barrier()
pathlib.Path(f"rank{rank}").write_text(json.dumps(errors))
dist.destroy_process_group()
"""


def test_ranks_of_a_real_job_that_disagree_are_refused(tmp_path):
    run(DISAGREES, tmp_path, launcher=torchrun(2))
    errors = json.loads((tmp_path / "rank1").read_text())
    assert errors["alike"] == errors["alike sampler"] == ""
    assert "same num_workers" in errors["workers"]
    assert all("Another rank has other rows" in errors[name] for name in ("list", "iterator", "dataset", "seed"))
    assert "set_epoch" in errors["long look"]
    assert "dispatch_batches=False" in errors["dispatch"]
