"""The mapper, ready rows, the stream and `encode` beside the usual ways: python -m benchmarks.entry_points DATA"""

import json
import shutil
import statistics
import subprocess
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

from benchmarks.cells import config_path, corpus
from tokdata import Encoder, TokenizingDataset, TokenizingStream

CELLS = [("bert", "english"), ("gpt2", "english"), ("smiles", "hiv")]
DATATROVE = """
import sys
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.tokens import DocumentTokenizer
if __name__ == "__main__":
    config, folder, out, tasks = sys.argv[1:]
    steps = [ParquetReader(folder), DocumentTokenizer(out, config, shuffle_documents=False)]
    LocalPipelineExecutor(steps, tasks=int(tasks), logging_dir=out + "/logs", start_method="fork").run()
"""


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def report(label, rows, ours, theirs):
    print(f"  {label}: {rows / ours / 1000:,.1f} / {rows / theirs / 1000:,.1f} = {theirs / ours:.2f}x", flush=True)


def usual_tokenizer(path):
    encoder = Encoder(path)
    return PreTrainedTokenizerFast(tokenizer_file=str(path), pad_token=encoder.token(encoder.pad_id))


def one_pass(data, collate, **options):
    return timed(lambda: sum(1 for _ in DataLoader(data, batch_size=64, collate_fn=collate, **options)))[0]


def on_disk(texts, scratch):
    datasets.Dataset.from_dict({"text": texts}).save_to_disk(scratch / "raw")
    return datasets.load_from_disk(scratch / "raw")


def mapping(folder, scratch):
    print("Thousands of rows a second: our mapper / a transformers tokenizer; then collating the ready rows")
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
        report(f"map, {name}", len(raw), statistics.median(taken for taken, _ in runs), theirs)

        ready = TokenizingDataset(mapped, path)
        ready[0]
        ours = one_pass(ready, ready.collate, shuffle=True)
        usual = min(
            one_pass(mapped, DataCollatorWithPadding(tokenizer), shuffle=True, num_workers=count) for count in (0, 2)
        )
        report(f"ready rows, {name}", len(raw), ours, usual)


def streaming(folder, scratch):
    print("Thousands of rows a second, from opening a Parquet file to the end of a pass: stream / dataset")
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
    print("Thousands of rows a second, to the end of a first pass: rows with a prefix / a column that already has it")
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


def encoding(folder, scratch, copies=20):
    print("Thousands of rows a second: the whole `tokdata encode` command / datatrove's tokenizing step alone")
    rows = pyarrow.parquet.read_metadata(folder / "english.parquet").num_rows
    # datatrove keeps nothing that grows, so two copies give its speed.
    for count in (copies, 2):
        (scratch / str(count)).mkdir()
        for number in range(count):
            shutil.copy(folder / "english.parquet", scratch / str(count) / f"{number}.parquet")
    out = scratch / "out"

    def command(*words):
        shutil.rmtree(out, ignore_errors=True)
        return timed(lambda: subprocess.run(list(map(str, words)), check=True, capture_output=True))[0]

    def datatrove(path, tasks):
        command(sys.executable, "-c", DATATROVE, path, scratch / "2", out, tasks)
        return json.loads((out / "logs" / "stats.json").read_bytes())[1]["time_stats"]["total"] / tasks / 2

    for name in ("bert", "gpt2"):
        path, files = config_path(name, folder), scratch / str(copies) / "*"
        ours = statistics.median(command("tokdata", "encode", path, files, "--out", out) for _ in range(3))
        report(name, rows, ours / copies, min(datatrove(path, tasks) for tasks in (1, 2)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    for part in (mapping, streaming, shaping, encoding):
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(sys.argv[1]), Path(scratch))
