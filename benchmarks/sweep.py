"""Every feature through every entry point, as a multiple of the usual way's speed: python -m benchmarks.sweep DATA"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from functools import cache, cached_property, partial
from itertools import count, cycle, islice, pairwise
from pathlib import Path

import datasets
import numpy as np
import torch
import transformers
from torch.utils.data import DataLoader

from benchmarks.cells import HUB
from benchmarks.features import FEATURES, ROWS, texts_of, usual_tokenizer
from tokdata import Collator, Encoder, TokenizingDataset, TokenizingStream

TABLES = ["queries:1", "queries:100", "code:100", "CJK:100", "documents:100", "queries:10000"]
USUAL_ROWS, SECONDS, BATCH = 10_000, 0.06, 64
"""The usual way keeps nothing that grows, so a part of a large input gives its speed."""
USUAL_COMMAND = """
import sys, datasets, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
rows = datasets.load_dataset("json", data_files=sys.argv[2], split="train", cache_dir=sys.argv[3])
rows.map(lambda b: tokenizer(b["text"], truncation=True, max_length=512), batched=True).to_parquet(sys.argv[3] + "/a")
"""


class Model(torch.nn.Module):
    """`Trainer` keeps the keys that are named here."""

    def forward(
        self, input_ids, attention_mask, token_type_ids, position_ids, labels, start_positions, end_positions,
        offset_mapping,
    ): ...  # fmt: skip


def drain(iterable):
    for _ in iterable:
        pass


def columns_of(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def rows_of(columns):
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def in_batches(rows):
    return (rows[start : start + BATCH] for start in range(0, len(rows), BATCH))


@cache
def loaded(model):
    return Encoder(HUB[model])


@cache
def trainer():
    arguments = transformers.TrainingArguments(tempfile.gettempdir(), per_device_train_batch_size=BATCH, use_cpu=True)
    return transformers.Trainer(Model(), arguments)


def through_trainer(data, collate):
    own = trainer()
    own.train_dataset, own.data_collator = data, collate
    drain(own.get_train_dataloader())
    own.accelerator._dataloaders.clear()


class Entries:
    """Each entry gives tokdata's way and the usual one, as functions that take rows and return what is to be timed."""

    def __init__(self, feature):
        self.pack, options = feature.pack, dict(feature.options)
        self.options = {name: options.pop(name) for name in ("pair", "labels", "keep", "task") if name in options}
        self.encoder = Encoder(loaded(feature.model), **options)
        self.encode, self.collate, *direct = feature.usual(usual_tokenizer(feature.model))
        self.direct = direct[0] if direct else lambda batch: self.collate(rows_of(self.encode(batch)))

    @cached_property
    def collator(self):
        return Collator(self.encoder, **self.options)

    def ours(self, entry, source):
        data = entry(source, self.encoder, **self.options)
        return data.pack(self.pack) if self.pack else data

    def usual_collate(self, rows):
        return self.direct(columns_of(rows))

    def mapped(self, raw):
        return raw.map(self.encode, batched=True, remove_columns=raw.column_names)

    def call(self):
        def prepare(function, rows):
            batches = list(map(columns_of, in_batches(rows)))
            return lambda: drain(map(function, batches))

        if not self.options.keys() - {"pair"}:
            return partial(prepare, lambda b: self.encoder(b["text"], b.get("other"))), partial(prepare, self.direct)

    def items(self):
        def ours(rows):
            dataset = self.ours(TokenizingDataset, rows)
            drain(map(dataset.__getitem__, range(len(dataset))))

        def item(row):
            return [
                {k: torch.tensor(v) for k, v in own.items() if k != "id"}
                for own in rows_of(self.encode(columns_of([row])))
            ]

        return partial(partial, ours), lambda rows: lambda: drain(map(item, rows))

    def loader(self, workers=0):
        def ours(rows):
            data = self.ours(TokenizingDataset, rows)
            drain(DataLoader(data, BATCH, True, collate_fn=data.collate, num_workers=workers))

        def usual(rows):
            drain(DataLoader(rows, BATCH, True, collate_fn=self.usual_collate, num_workers=workers))

        return partial(partial, ours), partial(partial, usual)

    def collator_on_text(self):
        if not self.pack:
            ways = self.collator, self.usual_collate
            return [lambda rows, way=way: lambda: drain(map(way, in_batches(rows))) for way in ways]

    def collator_on_ids(self):
        def prepare(encode, collate, rows):
            ready = rows_of(
                {k: v for k, v in encode(columns_of(rows)).items() if k not in rows[0] or k in ("id", "label")}
            )
            return lambda: drain(map(collate, in_batches(ready)))

        if not self.pack:
            mapper = self.encoder.mapper(**self.options)
            return partial(prepare, lambda batch: batch | mapper(batch), self.collator), partial(
                prepare, self.encode, self.collate
            )

    def trainer(self):
        def ours(raw):
            data = self.ours(TokenizingDataset, raw)
            through_trainer(data, data.collate)

        return self.on_datasets(ours, lambda raw: through_trainer(self.mapped(raw), self.collate))

    def map(self):
        def ours(raw):
            raw.map(self.encoder.mapper(**self.options), batched=True, remove_columns=raw.column_names)

        if not self.pack:
            return self.on_datasets(ours, self.mapped)

    def stream(self):
        def ours(iterable):
            data = self.ours(TokenizingStream, iterable)
            drain(DataLoader(data, BATCH, collate_fn=data.collate))

        def usual(iterable):
            drain(DataLoader(self.mapped(iterable), BATCH, collate_fn=self.collate))

        return self.on_datasets(ours, usual, lambda raw: raw.to_iterable_dataset())

    def on_datasets(self, ours, usual, change=lambda raw: raw):
        return [lambda rows, way=way: partial(way, change(datasets.Dataset.from_list(rows))) for way in (ours, usual)]


ENTRIES = {
    "`encoder()`": Entries.call, "`dataset[i]`": Entries.items, "loader": Entries.loader,
    "2 workers": partial(Entries.loader, workers=2), "`Collator`, text": Entries.collator_on_text,
    "`Collator`, ids": Entries.collator_on_ids, "`Trainer`": Entries.trainer, "`map`": Entries.map,
    "stream": Entries.stream,
}  # fmt: skip


def others():
    """What has one entry only."""
    tokenizer, encoder = usual_tokenizer("bert"), Encoder(loaded("bert"), max_length=512)

    def decoding(decode, rows):
        batches = [encoder(batch["text"])["input_ids"] for batch in map(columns_of, in_batches(rows))]
        return lambda: drain(map(decode, batches))

    def usual_report(rows):
        ids = tokenizer([row["text"] for row in rows])["input_ids"]
        return np.histogram(list(map(len, ids))), Counter(token for row in ids for token in row)

    def command(words, rows):
        folder = tempfile.TemporaryDirectory()
        Path(folder.name, "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return lambda: subprocess.run(
            words(f"{folder.name}/a.jsonl", f"{folder.name}/out"), check=True, capture_output=True
        )

    return {
        "decode": (
            partial(decoding, encoder.decode),
            partial(decoding, partial(tokenizer.batch_decode, skip_special_tokens=True)),
        ),
        "report": (lambda rows: lambda: TokenizingDataset(rows, encoder).report(), partial(partial, usual_report)),
        "command line": (
            partial(
                command, lambda file, out: ["tokdata", "encode", HUB["bert"], file, "--max-length=512", "--out", out]
            ),
            partial(command, lambda file, out: [sys.executable, "-c", USUAL_COMMAND, HUB["bert"], file, out]),
        ),
    }


def seconds_a_row(prepare, rows, size):
    """The median of some runs, each on the next rows, after one that loads what is needed."""
    prepare(rows[: min(size, 3)])()
    source, times = cycle(rows), []
    for _ in count():
        action, start = prepare(list(islice(source, size))), time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
        if (sum(times) > SECONDS and len(times) >= 3) or sum(times) > 5 * SECONDS:
            return np.median(times) / size


def ratio(ways, rows, size, part=USUAL_ROWS):
    if ways is None:
        return ""
    for encoder in map(loaded, {feature.model for feature in FEATURES.values()}):
        encoder._pipeline.engine._plan.model._idle.clear()  # No cell gains from the pieces that another has met.
    return f"{seconds_a_row(ways[1], rows, min(size, part)) / seconds_a_row(ways[0], rows, size):.1f}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds banking77_train.csv and xquad_zh.jsonl")
    parser.add_argument("--tables", nargs="+", default=TABLES, help="each as data:rows")
    parser.add_argument("--features", nargs="+", default=[*FEATURES, "decode", "report", "command line"])
    parser.add_argument("--entries", nargs="+", default=list(ENTRIES), choices=ENTRIES)
    arguments = parser.parse_args()
    for table in arguments.tables:
        kind, size = table.split(":")
        texts, size = texts_of(kind, arguments.folder), int(size)
        print(
            f"\n| {kind}, {size:,} |",
            " | ".join(arguments.entries),
            "|\n" + "|---" * (len(arguments.entries) + 1) + "|",
        )
        for name in arguments.features:
            rows = [ROWS[FEATURES.get(name, FEATURES["plain"]).row](*pair) for pair in pairwise(texts)]
            if name in FEATURES:
                entries = Entries(FEATURES[name])
                cells = [ratio(ENTRIES[entry](entries), rows, size) for entry in arguments.entries]
            else:  # A command's time is mostly its start, so both get the whole input.
                cells = [ratio(others()[name], rows, size, size if name == "command line" else USUAL_ROWS)]
            print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    transformers.logging.set_verbosity_error()
    main()
