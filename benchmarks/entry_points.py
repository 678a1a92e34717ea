"""The mapper, ready rows, the stream and templates beside the usual ways: python -m benchmarks.entry_points DATA"""

import statistics
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet
from torch.utils.data import DataLoader
from transformers import DataCollatorWithPadding, PreTrainedTokenizerFast

from benchmarks.cells import NAMES, config_path, corpus
from benchmarks.tables import print_header, print_row, thousands
from tokdata import Encoder, TokenizingDataset, TokenizingStream

CELLS = [("bert", "english"), ("smiles", "hiv")]


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def report(label, rows, ours, theirs):
    print_row(label, thousands(rows / ours), thousands(rows / theirs), f"{theirs / ours:.1f}")


def usual_tokenizer(path):
    encoder = Encoder(path)
    return PreTrainedTokenizerFast(tokenizer_file=str(path), pad_token=encoder.token(encoder.pad_id))


def one_pass(data, collate, **options):
    return timed(lambda: sum(1 for _ in DataLoader(data, batch_size=64, collate_fn=collate, **options)))[0]


def on_disk(texts, scratch):
    datasets.Dataset.from_dict({"text": texts}).save_to_disk(scratch / "raw")
    return datasets.load_from_disk(scratch / "raw")


def mapping(folder, scratch):
    print_header("step, tokenizer", "tokdata", "the usual way", "times as fast")
    for name, data in CELLS:
        path, raw = config_path(name, folder), on_disk(corpus(data, folder), scratch / name)
        tokenizer = usual_tokenizer(path)
        rules = {"padding": "max_length", "truncation": True, "max_length": 128} if name == "smiles" else {}
        run = partial(raw.map, batched=True, remove_columns="text", load_from_cache_file=False)
        Encoder(path).mapper()({"text": ["a"]})  # Loads the kernels; each timed mapper starts with an empty table.
        runs = [timed(partial(run, Encoder(path, return_token_type_ids=True).mapper())) for _ in range(3)]
        usual = partial(tokenizer, return_token_type_ids=True, **rules)
        theirs, expected = min(
            (timed(partial(run, usual, input_columns="text", num_proc=count)) for count in (None, 2)),
            key=lambda r: r[0],
        )
        mapped = runs[0][1]
        assert all(mapped.data[key].equals(expected.data[key]) for key in expected.column_names)
        report(f"`map`, {NAMES.get(name, name)}", len(raw), statistics.median(taken for taken, _ in runs), theirs)

        ready = TokenizingDataset(mapped, path)
        ready[0]
        ours = one_pass(ready, ready.collate, shuffle=True)
        usual = min(
            one_pass(mapped, DataCollatorWithPadding(tokenizer), shuffle=True, num_workers=count) for count in (0, 2)
        )
        report(f"batching mapped rows, {NAMES.get(name, name)}", len(raw), ours, usual)


def streaming(folder, scratch):
    print_header("a pass over a Parquet file", "stream", "dataset", "ratio")
    for name, data in CELLS:
        pyarrow.parquet.write_table(pa.table({"text": (texts := corpus(data, folder))}), path := scratch / "a.parquet")

        def first_pass(entry, shuffle, name=name, path=path):
            encoder = Encoder(config_path(name, folder))
            for_entry = {"shuffle": shuffle} if entry is TokenizingStream else {}
            for_loader = {} if entry is TokenizingStream else {"shuffle": shuffle}
            opening, source = timed(lambda: entry(path, encoder, **for_entry))
            return opening + one_pass(source, source.collate, **for_loader)

        for shuffle in (False, True):
            entries = TokenizingStream, TokenizingDataset
            times = zip(*([first_pass(entry, shuffle) for entry in entries] for _ in range(5)), strict=True)
            report(f"{name}, shuffle={shuffle}", len(texts), *map(statistics.median, times))


def shaping(folder, _scratch):
    print_header("a first pass", "adding a prefix", "a column that has it", "ratio")
    texts = corpus("english", folder)
    table = pa.table({"text": texts, "ready": ["query: " + text for text in texts]})

    def first_pass(**options):
        encoder = Encoder(config_path("bert", folder), max_length=512)
        opening, dataset = timed(lambda: TokenizingDataset(table, encoder, **options))
        return opening + one_pass(dataset, dataset.collate, shuffle=True)

    ways = {
        "template": {"text": "query: {text}"},
        "transform": {"text": "text", "transform": lambda row: {"text": "query: " + row["text"]}},
    }
    for name, options in ways.items():
        times = zip(*((first_pass(**options), first_pass(text="ready")) for _ in range(5)), strict=True)
        report(name, len(texts), *map(statistics.median, times))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    for part in (mapping, streaming, shaping):
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(sys.argv[1]), Path(scratch))
