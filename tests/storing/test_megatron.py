"""Megatron's .bin and .idx files: those that `tokdata encode` writes, and those of Megatron's own builder."""

import json
import pickle
import shutil
from itertools import count
from pathlib import Path

import fsspec
import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from typer.testing import CliRunner

from tests.helpers.checks import batches, lists, real
from tests.storing.megatron.write import DOCUMENTS, ID_TYPES
from tokdata import CausalLM, Files, TokenizingDataset, TokenizingStream
from tokdata.cli import app
from tokdata.source.buffers import flatten
from tokdata.source.files import limits, megatron_file
from tokdata.source.files.find import find_files
from tokdata.source.files.whole import FileTable
from tokdata.source.remote.path import RemotePath
from tokdata.storing import runs

THEIRS = Path(__file__).with_name("megatron")
TEXTS = ["a b " * (number % 7) + "ab" for number in range(200)]
EXPECTED = [[5, 6] * (number % 7) + [7, 1] for number in range(200)]
ENTRIES = [TokenizingDataset, TokenizingStream]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKDATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(limits, "CHUNK_BYTES", 300)
    monkeypatch.setattr(runs, "SHARD_BYTES", 1400)
    write_rows("rows.jsonl", TEXTS)


def write_rows(name, texts):
    Path(name).write_text("".join(json.dumps({"text": text, "y": 0}) + "\n" for text in texts))


def encode(*options, tokenizer="wordlevel", files="rows.jsonl", out="out"):
    command = ["encode", tokenizer, files, "--text", "text", "--format", "megatron", "--out", out, *options]
    return CliRunner().invoke(app, command)


def rows(source, entry=TokenizingDataset, tokenizer="wordlevel"):
    return [row for batch in batches(entry(source, tokenizer)) for row in real(batch)]


def copied(name, prefix="corpus"):
    Path(prefix).parent.mkdir(exist_ok=True)
    for ending in (".bin", ".idx"):
        shutil.copy(THEIRS / f"{name}{ending}", f"{prefix}{ending}")
    return prefix


@pytest.mark.parametrize(("vocabulary_size", "id_type"), [(65499, "uint16"), (65500, "int32")])
def test_it_writes_what_megatrons_builder_writes_and_then_its_mark(vocabulary_size, id_type):
    vocabulary = {f"w{number}": number for number in range(vocabulary_size) if number not in (1, 5, 6, 7)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary | {"</s>": 1, "a": 5, "b": 6, "ab": 7}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save("tokenizer.json")
    write_rows("rows.jsonl", ["a b ab", "b", "", "ab ab a b a"])
    assert encode(tokenizer="tokenizer.json").stdout == "out: 4 rows, 13 tokens, 0 rows cut\n"
    assert Path("out/part-00000-of-00001.bin").read_bytes() == (THEIRS / f"{id_type}.bin").read_bytes()
    ours, theirs = Path("out/part-00000-of-00001.idx").read_bytes(), (THEIRS / f"{id_type}.idx").read_bytes()
    assert ours[: len(theirs)] == theirs
    assert json.loads(ours[len(theirs) :])["tokdata"]["task"] == "CausalLM"


@pytest.mark.parametrize("entry", ENTRIES)
def test_ours_give_the_batches_of_the_raw_rows_and_only_to_their_tokenizer(entry):
    first = encode()
    assert len(list(Path("out").iterdir())) > 4
    stored, raw = (batches(entry(source, "wordlevel", task=CausalLM())) for source in ("out", "rows.jsonl"))
    assert list(map(lists, stored)) == list(map(lists, raw))
    with pytest.raises(ValueError, match="another tokenizer"):
        entry("out", "smiles")
    assert encode().stdout == first.stdout
    assert "never overwritten" in encode("--format", "parquet", "--task", "CausalLM").stderr


def test_no_task_adds_no_end_token():
    encode("--task", "none")
    assert rows("out") == [ids[:-1] for ids in EXPECTED]


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("task", ["CausalLM", "none"])
def test_blocks_hold_each_document_with_one_end_token(task, entry):
    encode("--task", task)
    ids = [token for block in entry("out", "wordlevel", task=CausalLM()).blocks(20) for token in block["input_ids"]]
    expected = [token for document in EXPECTED for token in document]
    assert ids[: len(expected)] == expected


def test_ranks_share_a_stream():
    encode()
    streams = [TokenizingStream("out", "wordlevel", rank=rank, world_size=4) for rank in range(4)]
    assert sorted(item["input_ids"].tolist() for stream in streams for item in stream) == sorted(EXPECTED)


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("name", [*ID_TYPES, "sentences", "text_mode"])
def test_files_that_megatron_wrote(name, entry, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 20)
    monkeypatch.setattr(megatron_file, "_DOCUMENTS_AT_ONCE", 3)
    assert rows(THEIRS / name, entry) == DOCUMENTS


def test_files_of_different_types_together():
    assert rows([THEIRS / name for name in ID_TYPES]) == DOCUMENTS * len(ID_TYPES)


@pytest.mark.parametrize(
    "source",
    ["a b", "a b/c", "a b/c.bin", "a b/c.idx", "a b/*", "a b/c.*", "a b/*.idx", "a b/*c", "a*", "a b/**", ["a b"],
     ["a b/c"], ["a b/c.idx", "a b/c.bin"], Files("a b/c")],
)  # fmt: skip
def test_each_way_to_name_a_pair_reads_it_once(source):
    copied("uint16", "a b/c")
    assert rows(source) == DOCUMENTS


def test_a_pair_that_is_named_twice_is_read_twice():
    assert rows([copied("uint16")] * 2) == DOCUMENTS * 2


def test_a_folder_of_splits_is_refused():
    copied("uint16", "data/wiki_train_text_document")
    copied("uint16", "data/wiki_valid_text_document")
    with pytest.raises(ValueError, match="splits 'train', 'val'"):
        rows("data")


def test_a_dataset_checks_only_a_sample_of_the_ids(monkeypatch):
    monkeypatch.setattr("tokdata.pipeline.checks._SAMPLED_ROWS", 4)
    ids = np.fromfile(copied("uint16") + ".bin", np.uint16)
    ids[[4, 6]] = 999  # These are in rows 1 and 2, and every second row is checked.
    ids.tofile("corpus.bin")
    with pytest.raises(ValueError, match="Row 2 holds input_ids outside"):
        TokenizingDataset("corpus", "wordlevel")


def test_a_dataset_maps_the_ids_where_they_lie():
    encode()
    table = FileTable(find_files("out", 1000))
    ids, bounds = flatten(table.stored("input_ids"), in_place=table.is_mapped)
    assert ids.dtype == np.uint16
    dataset = pickle.loads(pickle.dumps(TokenizingDataset("out", "wordlevel")))
    assert dataset[199]["input_ids"].tolist() == EXPECTED[199]
    assert not Path("cache").exists()
    with max(Path("out").glob("*.bin")).open("r+b") as file:
        file.seek(-2, 2)
        file.write(b"\5\0")
    assert ids[bounds[-1, 1] - 1] == 5
    with pytest.raises(ValueError, match="has changed"):
        dataset[199]


def test_each_part_is_read_alone_and_knows_its_rows(monkeypatch):
    monkeypatch.setattr(runs, "SHARD_BYTES", 10**6)
    encode()
    (file,) = find_files("out", 1000)
    assert len(file.part_sizes()) > 8
    assert all(550 < size < 650 for size in file.part_sizes()[:-1])
    for part in range(len(file.part_sizes())):
        (chunk,) = file.chunks(part=part)
        assert chunk.first == file.first_row(part)
        assert chunk.values("input_ids").to_pylist() == EXPECTED[chunk.first : file.first_row(part + 1)]
        assert not list(file.chunks(part=part, start=chunk.next))
    assert chunk.next.row == len(EXPECTED)


def test_a_shuffled_stream_resumes():
    encode()
    whole, stopped, resumed = (TokenizingStream("out", "wordlevel", shuffle=True) for _ in range(3))
    expected = [item["input_ids"].tolist() for item in whole]
    assert sorted(expected) == sorted(EXPECTED)
    items = iter(stopped)
    for _ in range(70):
        next(items)
    resumed.load_state_dict(stopped.state_dict())
    assert [item["input_ids"].tolist() for item in resumed] == expected[70:]


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("ending", [".bin", ".idx"])
def test_a_file_that_is_cut_short_anywhere_is_refused(ending, entry):
    path = Path(copied("sentences") + ending)
    content = path.read_bytes()
    for size in [*range(0, len(content), 3), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match=rf"corpus\{ending} .*damaged or cut short"):
            entry("corpus", "wordlevel")


def test_any_wrong_byte_in_an_index_is_refused():
    path = Path(copied("uint16") + ".idx")
    content = path.read_bytes()
    for place in range(len(content)):
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x90]) + content[place + 1 :])
        with pytest.raises(ValueError, match=r"corpus\.(idx|bin)"):
            find_files("corpus", 1000)[0].part_sizes()


@pytest.mark.parametrize(("name", "fault"), [("float32", "not token ids"), ("image_mode", "multimodal")])
def test_what_is_not_text_is_refused(name, fault):
    with pytest.raises(ValueError, match=fault):
        rows(THEIRS / name)


def test_a_corpus_that_has_lost_something_is_refused():
    encode()
    index = min(Path("out").glob("*.idx"))
    index.write_bytes(index.read_bytes()[:-1])
    with pytest.raises(ValueError, match="cut short"):
        rows("out")
    index.with_suffix(".bin").unlink()
    with pytest.raises(FileNotFoundError, match=r"\.bin is not beside it"):
        rows("out")
    index.unlink()
    with pytest.raises(ValueError, match="is incomplete"):
        rows("out")


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        (["--keep", "y"], "no place for 'y'"),
        (["--labels", "y", "--task", "none"], "no place for 'labels'"),
        (["--pair", "text", "--task", "none"], "no place for pairs"),
        (["--task", "Completion", "--answer", "text"], "no place for 'labels'"),
        (["--max-length", "4", "--windows"], "no place for windows"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(options, fault):
    assert fault in encode(*options).stderr
    assert [path.name for path in Path().iterdir()] == ["rows.jsonl"]


@pytest.mark.parametrize("task", ["Chat", "none"])
def test_chats_are_refused(task):
    write_rows("rows.jsonl", [[{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]])
    Path("chat.jinja").write_text("{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}")
    assert "no place for chats" in encode("--task", task, "--chat-template", "chat.jinja").stderr


def test_no_empty_pair_is_written(monkeypatch):
    monkeypatch.setattr(runs, "_RUN_BYTES", 0)
    write_rows("skipped.jsonl", [None])
    assert encode("--on-missing", "skip", files="*.jsonl").stdout.endswith("1 skipped\n")
    assert all(path.stat().st_size for path in Path("out").iterdir())
    assert rows("out") == EXPECTED


class Killed(BaseException):
    pass


@pytest.mark.parametrize("is_remote", [False, True])
def test_after_two_stops_between_any_moves_the_same_command_finishes(is_remote, tmp_path, monkeypatch):
    write_rows("rows.jsonl", TEXTS[:100])
    moves_left = 0

    def stopping(move):
        def counted(path, target):
            nonlocal moves_left
            if (moves_left := moves_left - 1) < 0:
                raise Killed
            return move(path, target)

        return counted

    for kind, name in [(RemotePath, "rename")] if is_remote else [(Path, "rename"), (Path, "replace")]:
        monkeypatch.setattr(kind, name, stopping(getattr(kind, name)))
    for first_stop in count():
        out = f"memory://{tmp_path.name}/{first_stop}" if is_remote else str(first_stop)
        stops = 0
        for moves_left in (first_stop, first_stop % 3, 1000):  # noqa: B007
            try:
                assert encode(out=out).exit_code == 0
                break
            except Killed:
                stops += 1
                with pytest.raises((ValueError, FileNotFoundError)):
                    rows(out)
        assert rows(out, ENTRIES[first_stop % 2]) == EXPECTED[:100]
        filesystem, path = fsspec.url_to_fs(out)
        assert len(filesystem.ls(path)) == 4
        if not stops:
            break
    assert first_stop >= 8
