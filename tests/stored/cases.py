"""The runs whose states are stored. Files are named relative to the folder of `sources.write_sources`."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import tokdata
from tests.stored.sources import long_texts, small_rows
from tokdata import TokenBatchSampler, TokenizingDataset, TokenizingStream

LAST_BATCH, AFTER_THE_EPOCH = "last batch", "after the epoch"
_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
TASKS = {
    "no task": {"text": "text", "pair": "reply", "labels": "y"},
    "CausalLM": {"text": "text", "task": tokdata.CausalLM()},
    "Completion": {"text": "text", "task": tokdata.Completion("reply", separator=":")},
    "Chat": {"text": "messages", "task": tokdata.Chat(), "chat_template": _TEMPLATE},
    "MaskedLM": {"text": "text", "task": tokdata.MaskedLM(0.3)},
    "Seq2Seq": {"text": "text", "task": tokdata.Seq2Seq("reply", max_length=30)},
    "WordLabels": {"text": "words", "task": tokdata.WordLabels("tags")},
    "AnswerSpans": {"text": "reply", "pair": "text", "task": tokdata.AnswerSpans("answers"), "max_length": 150},
}
_PACKED = {"text": "spaced", "task": tokdata.CausalLM(), "tokenizer": "wordlevel"}


class Case(NamedTuple):
    loader: Callable[[], DataLoader]
    """Makes the loader anew, as a restarted program would."""
    batches_done: int | str
    """When the state is saved. A negative number counts from the end of the epoch."""
    epoch: int = 0
    passes: int = 1
    """How many passes follow the save. The first is the rest of its epoch, if there is any."""


def _loader(data, workers, **options):
    """With a number of workers, the state is torchdata's. Without, it is those of tokdata's own objects."""
    if workers is None:
        return DataLoader(data, collate_fn=data.collate, **options)
    return StatefulDataLoader(data, collate_fn=data.collate, num_workers=workers, **options)


def sampled(options, *, pack=None, workers=None, **sampling):
    dataset = TokenizingDataset(small_rows(), "tokenizer.json", **options)
    dataset = dataset.pack(pack) if pack else dataset
    return _loader(dataset, workers, batch_sampler=TokenBatchSampler(dataset, seed=5, **sampling))


def streamed(source, options, *, batch_size=8, pack=None, workers=None, **streaming):
    stream = TokenizingStream(source, **({"tokenizer": "tokenizer.json"} | options), **streaming)
    return _loader(stream.pack(pack) if pack else stream, workers, batch_size=batch_size)


def shuffled(options, source="small-*.jsonl", buffer_bytes=25_000, **streaming):
    return streamed(source, options, shuffle=True, seed=7, buffer_bytes=buffer_bytes, **streaming)


def _cases():
    cases = {}
    for name, options in TASKS.items():
        cases[f"dataset, {name}"] = Case(partial(sampled, options, batch_size=16, by_length=True), 7, epoch=1)
        cases[f"stream, {name}"] = Case(partial(shuffled, options), 9, epoch=1)
    masked, short = TASKS["MaskedLM"], {"max_length": 12}

    cases["dataset, random batches"] = Case(partial(sampled, masked, batch_size=16), 7, passes=2)
    windows = {"text": "text", "max_length": 64, "stride": 8, "return_overflowing_tokens": True}
    cases["dataset, windows"] = Case(partial(sampled, windows, max_tokens=900), 12)
    cases["packed dataset"] = Case(partial(sampled, TASKS["CausalLM"], pack=96, batch_size=8), 9, epoch=1)
    cases["packed dataset of chats"] = Case(partial(sampled, TASKS["Chat"], pack=256, batch_size=8), 6)

    cases["packed stream"] = Case(partial(shuffled, _PACKED, buffer_bytes=9000, pack=8, batch_size=4), 14, epoch=1)
    long_packs = partial(shuffled, {"task": tokdata.CausalLM()}, "long.txt", 1 << 20, pack=4096, batch_size=2)
    cases["packed stream of long packs"] = Case(long_packs, -3)
    # Ids are most of this buffer's bytes, and it would end one block sooner if they counted for 2% more.
    many_packs = partial(shuffled, {"task": tokdata.CausalLM()}, lambda: iter(long_texts()[:6000]), 5_800_000, pack=512)
    cases["packed stream of an iterable"] = Case(many_packs, -4)
    kept = {"text": "text", "keep": ["name", "y", "weights"]}
    cases["stream with kept columns"] = Case(partial(shuffled, kept), 9)

    # Each state lies in the second chunk.
    for name in [
        "long.csv", "long.tsv", "long.jsonl", "lines.json", "document.json", "long.parquet", "long.arrow", "long.txt",
        "long.smi", "long.jsonl.zst",
    ]:  # fmt: skip
        cases[f"stream of {name}"] = Case(partial(streamed, name, short, batch_size=1000), 15)
    cases["stream of a list"] = Case(lambda: streamed(long_texts(), short, batch_size=1000), 15)
    cases["stream of an iterable"] = Case(
        partial(streamed, lambda: iter(long_texts()[:5000]), short, batch_size=500), 3
    )
    iterable = partial(shuffled, short, lambda: iter(long_texts()[:5000]), 200_000, batch_size=50)
    cases["shuffled stream of an iterable"] = Case(iterable, -2, epoch=1)
    row_groups = partial(shuffled, short, "long.parquet", 1 << 20, batch_size=100)
    cases["shuffled stream of row groups"] = Case(row_groups, -2, epoch=1)
    cases["shuffled stream of many large files"] = Case(partial(shuffled, short, "wide-*.txt", 10_000), 2)

    for rank in range(2):
        ranks = {"rank": rank, "world_size": 2}
        budget = partial(sampled, masked, max_tokens=700, by_length=True, **ranks)
        cases[f"dataset under max_tokens, rank {rank}"] = Case(budget, 4, epoch=3)
        cases[f"stream, rank {rank}"] = Case(partial(shuffled, masked, buffer_bytes=12_000, **ranks), 5, epoch=2)
        uneven = partial(shuffled, short, "uneven-*.txt", 1 << 20, batch_size=100, even=False, **ranks)
        cases[f"stream of its own files, rank {rank}"] = Case(uneven, -2)

    for workers in (0, 2):
        loaders = {
            "dataset": partial(sampled, masked, batch_size=16, by_length=True, workers=workers),
            "stream": partial(shuffled, masked, buffer_bytes=12_000, batch_size=16, workers=workers),
        }
        for name, loader in loaders.items():
            prefix = f"torchdata, {name}, {workers} workers"
            cases[f"{prefix}, mid-epoch"] = Case(loader, 5, epoch=1, passes=2)
            cases[f"{prefix}, last batch"] = Case(loader, LAST_BATCH, epoch=1, passes=2)
            cases[f"{prefix}, after the epoch"] = Case(loader, AFTER_THE_EPOCH, epoch=1)
    return cases


CASES = _cases()


def holders_of_state(loader):
    if isinstance(loader, StatefulDataLoader):
        return {"loader": loader}
    if isinstance(loader.dataset, TokenizingStream):
        return {"stream": loader.dataset}
    return {"dataset": loader.dataset, "sampler": loader.batch_sampler}


def resumed_passes(case, states):
    """What a new loader gives after it has loaded the states."""
    loader = case.loader()
    for name, holder in holders_of_state(loader).items():
        holder.load_state_dict(states[name])
    return [summary(loader) for _ in range(case.passes)]


def summary(batches):
    """The rows of some batches in their order, and a digest of the batches' ids and labels."""
    rows, digest = [], hashlib.sha256()
    for batch in batches:
        if batch.is_filler:
            continue
        rows += _rows(batch)
        for name in ("input_ids", "labels", "start_positions", "end_positions"):
            if name in batch:
                digest.update(f"{name} {tuple(batch[name].shape)}".encode())
                digest.update(batch[name].numpy().astype("<i8").tobytes())
    return {"rows": _as_ranges(rows), "digest": digest.hexdigest()[:16]}


def _rows(batch):
    """Where the source is several files, each one's name ends in the number of its first row."""
    rows = batch.extras["source_row"]
    rows = np.hstack(rows) if isinstance(rows, list) else rows.numpy()  # Each pack has a list of rows.
    if "source_file" in batch.extras:
        files = np.hstack(batch.extras["source_file"])
        rows = rows + [int(Path(file).stem.split("-")[-1]) for file in files]
    return rows.tolist()


def _as_ranges(rows):
    """[7, 1, 2, 3] becomes "7 1-3"."""
    ranges = []
    for row in rows:
        if ranges and ranges[-1][1] == row - 1:
            ranges[-1][1] = row
        else:
            ranges.append([row, row])
    return " ".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)
