"""Files that change while they are open, or between runs."""

import os
import pickle
import shutil
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from tests.helpers.checks import batches, real
from tokdata import TokenizingDataset, TokenizingStream
from tokdata.cli import app
from tokdata.source.files import limits
from tokdata.storing import runs

pytestmark = pytest.mark.usefixtures("small_chunks")
CHANGED = "since it was opened"
WORD_IDS = {"a": 5, "b": 6}


@pytest.fixture(autouse=True)
def all_mapped(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "MAPPED_FROM", 0)
    monkeypatch.chdir(tmp_path)


def write(name, word, count=200):
    """Overwrites a file in place with `count` rows of the word "a" or "b". Its modification time is always the same."""
    table = pa.table({"text": [word] * count, "input_ids": [[WORD_IDS[word]]] * count})
    if name.endswith(".arrow"):
        with pa.ipc.new_stream(name, table.schema) as writer:
            writer.write_table(table, max_chunksize=10)
    elif name.endswith(".parquet"):
        pyarrow.parquet.write_table(table, name, row_group_size=10)
    elif name.endswith(".jsonl"):
        Path(name).write_text(f'{{"text": "{word}"}}\n' * count)
    else:
        header = "text\n" if name.endswith(".csv") else ""
        Path(name).write_text(header + f"{word}\n" * count)
    os.utime(name, (315532800, 315532800))
    return name


@pytest.mark.parametrize("count", [200, 1, 400], ids=["equal size", "shorter", "longer"])
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "a.parquet", "a.arrow"])
def test_a_stream_stops_with_an_error(name, count):
    items = iter(TokenizingStream(write(name, "a"), "wordlevel"))
    seen = []
    next(items)
    write(name, "b", count)
    with pytest.raises(ValueError, match=CHANGED):
        seen.extend(item["input_ids"].item() for item in items)
    assert set(seen) <= {5}


USES = {
    "an item": lambda dataset: dataset[-1],
    "lengths": lambda dataset: dataset.lengths,
    "a state": lambda dataset: dataset.state_dict(),
    "the report": lambda dataset: dataset.report(),
    "an alignment": lambda dataset: dataset.alignment(0),
    "a pickle": lambda dataset: pickle.loads(pickle.dumps(dataset)),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("opened", [str, datasets.Dataset.from_file], ids=["path", "datasets"])
def test_a_mapped_file_that_is_cut_short_is_never_read(opened, use):
    dataset = TokenizingDataset(opened(write("a.arrow", "a", 5000)), "wordlevel", text="text")
    write("a.arrow", "b", 1)
    with pytest.raises(ValueError, match=CHANGED):
        USES[use](dataset)


@pytest.mark.parametrize("options", [{}, {"text": "text", "keep": "input_ids"}], ids=["stored ids", "kept"])
def test_items_that_are_not_yet_made_are_checked_too(options):
    dataset = TokenizingDataset(write("a.arrow", "a"), "wordlevel", **options)
    items = dataset[:5]
    write("a.arrow", "b")
    with pytest.raises(ValueError, match=CHANGED):
        dataset.collate(items)


def test_a_stream_of_a_mapped_dataset():
    items = iter(TokenizingStream(datasets.Dataset.from_file(write("a.arrow", "a")), "wordlevel"))
    next(items)
    write("a.arrow", "b")
    with pytest.raises(ValueError, match=CHANGED):
        list(items)


@pytest.mark.parametrize("by_datasets", [False, True])
def test_a_batch_checks_only_the_files_that_it_reads(by_datasets):
    source = [write(f"{number}.arrow", "a", 10) for number in range(5)]
    changed = range(30, 40)
    if by_datasets:
        source = datasets.concatenate_datasets(list(map(datasets.Dataset.from_file, source))).select(range(49, -1, -1))
        changed = range(10, 20)
    dataset = TokenizingDataset(source, "wordlevel")
    write("3.arrow", "b", 10)
    for item in range(50):
        if item in changed:
            with pytest.raises(ValueError, match=r"3\.arrow has changed"):
                dataset[item]
        else:
            assert dataset[item]["input_ids"].tolist() == [5]


def test_what_leaves_the_rows_alone_is_no_error():
    dataset = TokenizingDataset(write("dataset.arrow", "a"), "wordlevel")
    stream = TokenizingStream(write("stream.arrow", "a"), "wordlevel")
    for path in Path().glob("*.arrow"):
        path.chmod(0o400)
        os.link(path, path.with_suffix(".backup"))
    assert len(list(dataset)) == len(list(stream)) == 200
    os.replace(write("new.arrow", "b"), "dataset.arrow")
    assert dataset[0]["input_ids"].tolist() == [5]


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
def test_the_cache_notices_a_replacement_of_equal_size_and_time(name):
    first = TokenizingDataset(write(name, "a"), "wordlevel")
    os.replace(write(f"new{name}", "b"), name)
    assert TokenizingDataset(name, "wordlevel")[0]["input_ids"].tolist() == [6]
    assert first[0]["input_ids"].tolist() == [5]


def encode():
    return CliRunner().invoke(app, ["encode", "wordlevel", "a.txt", "--out", "out"])


def test_encode_notices_a_replacement_of_equal_size_and_time(monkeypatch):
    monkeypatch.setattr(runs, "SHARD_BYTES", 2000)
    write("a.txt", "a")
    assert encode().exit_code == 0
    write("a.txt", "b")
    assert "replaced or touched" in encode().stderr

    shutil.move("out", ".out.partial")
    assert encode().exit_code == 0
    assert real(batches(TokenizingDataset("out", "wordlevel"), 999)[0]) == [[6]] * 200
