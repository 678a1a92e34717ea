"""Each way into tokdata, side by side with `transformers`: python -m benchmarks.ways_in DATA"""

import argparse
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path
from statistics import median

import datasets
import pandas as pd
import torch
import transformers

from benchmarks.cells import HUB, NAMES
from benchmarks.features import usual_tokenizer
from benchmarks.tables import print_header, print_row
from tokdata import Chat, Collator, Encoder, TokenizingDataset

BATCH, MAX_LENGTH, RUNS = 64, 512, 3
CUT = {"truncation": True, "max_length": MAX_LENGTH}


class Model(torch.nn.Module):
    """`Trainer` keeps the keys that are named here."""

    def forward(self, input_ids, attention_mask, token_type_ids, labels): ...


@cache
def trainer():
    arguments = transformers.TrainingArguments(tempfile.gettempdir(), per_device_train_batch_size=BATCH, use_cpu=True)
    return transformers.Trainer(Model(), arguments)


def drain(iterable):
    for _ in iterable:
        pass


def each(function, values):
    """What is to be timed: a call for each of the values."""
    values = list(values)
    return lambda: drain(map(function, values))


def in_batches(rows):
    return [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]


# Each way takes the encoder, the tokenizer and some rows, and returns tokdata's job and the usual one.


def trainers_loader(encoder, tokenizer, texts):
    """One epoch, from a `datasets.Dataset` of texts and labels. The usual way maps it first."""
    raw = datasets.Dataset.from_dict({"text": texts, "label": [len(text) % 2 for text in texts]})

    def epoch(data, collate):
        own = trainer()
        own.train_dataset, own.data_collator = data, collate
        drain(own.get_train_dataloader())
        own.accelerator._dataloaders.clear()

    def ours():
        dataset = TokenizingDataset(raw, encoder, labels="label")
        epoch(dataset, dataset.collate)

    def usual():
        mapped = raw.map(lambda batch: tokenizer(batch["text"], **CUT), batched=True, remove_columns="text")
        epoch(mapped, transformers.DataCollatorWithPadding(tokenizer))

    return ours, usual


def items(encoder, tokenizer, texts):
    def ours():
        dataset = TokenizingDataset(texts, encoder)
        drain(map(dataset.__getitem__, range(len(dataset))))

    return ours, each(lambda text: {name: torch.tensor(row) for name, row in tokenizer(text, **CUT).items()}, texts)


def one_text(encoder, tokenizer, texts):
    return each(encoder, texts), each(partial(tokenizer, return_tensors="pt", **CUT), texts)


def one_text_collated(encoder, tokenizer, texts):
    usual = partial(tokenizer, return_tensors="pt", **CUT)
    return each(Collator(encoder), ([text] for text in texts)), each(usual, texts)


def one_ready_row(encoder, tokenizer, texts):
    batches = [[dict(tokenizer(text, **CUT))] for text in texts]
    return each(Collator(encoder), batches), each(transformers.DataCollatorWithPadding(tokenizer), batches)


def offsets(encoder, tokenizer, texts):
    # The usual way is faster if numpy makes the arrays.
    def usual(batch):
        arrays = tokenizer(batch, padding=True, return_offsets_mapping=True, return_tensors="np", **CUT)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    return each(Encoder(encoder, return_offsets_mapping=True), in_batches(texts)), each(usual, in_batches(texts))


def decoding(encoder, tokenizer, texts):
    batches = [encoder(batch)["input_ids"] for batch in in_batches(texts)]
    return each(encoder.decode, batches), each(partial(tokenizer.batch_decode, skip_special_tokens=True), batches)


def chat(encoder, tokenizer, conversations):
    """The usual way makes no labels here, and tokdata does."""

    def usual(batch):
        arrays = tokenizer.apply_chat_template(batch, padding=True, return_dict=True, return_tensors="np", **CUT)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    rows = [{"messages": messages} for messages in conversations]
    return each(Collator(encoder, task=Chat()), in_batches(rows)), each(usual, in_batches(conversations))


WAYS = {  # With the number of rows in a run.
    "`Trainer`'s loader": (trainers_loader, 8192),
    "`dataset[i]`": (items, 3072),
    "one text, `encoder(...)`": (one_text, 768),
    "one text, `Collator`": (one_text_collated, 768),
    "one row of ids, `Collator`": (one_ready_row, 768),
    "offsets, batch 64": (offsets, 2048),
    "`decode`, batch 64": (decoding, 2048),
}


def cell(way, model, rows, size, clock):
    """The ratio of the medians, and tokdata's time for a row. Each run has rows of its own, as far as the data goes."""
    encoder, tokenizer = Encoder(HUB[model], max_length=MAX_LENGTH), cached_tokenizer(model)
    for job in way(encoder, tokenizer, rows[-3 * BATCH :]):  # This loads the kernels, and is not timed.
        job()
    times = [], []
    for run in range(RUNS):
        part = [rows[(run * size + place) % len(rows)] for place in range(size)]
        for job, own_times in zip(way(encoder, tokenizer, part), times, strict=True):
            start = clock()
            job()
            own_times.append((clock() - start) / size * 1e6)
    ours, usual = map(median, times)
    return f"{usual / ours:.1f} ({ours:.1f} µs)"


cached_tokenizer = cache(usual_tokenizer)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ways_in", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds english.parquet, banking77_train.csv and gsm8k_test.jsonl")
    parser.add_argument("--only", nargs="+", default=[""], help="run the ways whose names hold one of these words")
    parser.add_argument("--cpu-time", action="store_true", help="in place of wall time, for a machine that is busy")
    arguments = parser.parse_args()
    folder, clock = arguments.folder, time.process_time if arguments.cpu_time else time.perf_counter

    def is_chosen(name):
        return any(word in name for word in arguments.only)

    corpora = {
        "paragraphs": pd.read_parquet(folder / "english.parquet")["text"].tolist(),
        "queries": pd.read_csv(folder / "banking77_train.csv")["text"].sample(frac=1, random_state=0).tolist(),
    }
    columns = [(model, corpus) for model in ("bert", "gpt2") for corpus in corpora]
    print_header("way in", *(f"{NAMES[model]}, {corpus}" for model, corpus in columns))
    for name, (way, size) in WAYS.items():
        if is_chosen(name):
            cells = [cell(way, model, corpora[corpus], size, clock) for model, corpus in columns]
            print_row(name, *cells)
    if is_chosen("Chat"):
        problems = pd.read_json(folder / "gsm8k_test.jsonl", lines=True)
        conversations = [
            [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            for question, answer in zip(problems["question"], problems["answer"], strict=True)
        ]
        result = cell(chat, "smollm2", conversations, 6 * BATCH, clock)
        print_header("way in", "SmolLM2, GSM8K")
        print_row("`Chat` through a `Collator`, batch 64", result)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    transformers.logging.set_verbosity_error()
    main()
