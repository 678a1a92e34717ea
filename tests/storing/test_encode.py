"""`tokdata encode`, and reading what it writes."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import datasets
import pyarrow.parquet
import pytest
from filelock import FileLock
from transformers import AutoTokenizer
from typer.testing import CliRunner

from tests.helpers.checks import batches, expects_loss, lists, real, run
from tests.helpers.shapes import library_tokenizer
from tokdata import TokenizingDataset, TokenizingStream
from tokdata.cli import app
from tokdata.config.fingerprint import tokenizer_fingerprint
from tokdata.config.locate import load_config
from tokdata.source.files import limits
from tokdata.source.files.find import find_files
from tokdata.storing import runs
from tokdata.storing.mapper import Mapper

COUNT = 300
ROWS = [{"text": "a b " * (number % 5) + "ab", "y": number, "id": f"{number:03}"} for number in range(COUNT)]
BERT = "google-bert/bert-base-uncased"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(runs, "SHARD_BYTES", 2000)
    for side in (0, 1):
        Path(f"{side}.jsonl").write_text("\n".join(map(json.dumps, ROWS[side * 150 : side * 150 + 150])))


def encode(*options, tokenizer="wordlevel", files="*.jsonl", out="out"):
    return CliRunner().invoke(app, ["encode", tokenizer, files, "--text", "text", "--out", out, *options])


def assert_whole(out="out"):
    expected = list(map(lists, batches(TokenizingDataset(ROWS, "wordlevel", labels="y"))))
    assert list(map(lists, batches(TokenizingDataset(out, "wordlevel")))) == expected
    assert not list(Path().glob(".*"))
    assert {path.suffix for path in Path(out).iterdir()} == {".parquet"}


def test_shards_that_datasets_and_tokdata_read():
    result = encode("--labels", "y", "--keep", "id")
    assert (result.stdout, result.stderr) == ("out: 300 rows, 1,500 tokens, 0 rows cut\n", "")
    assert len(list(Path("out").iterdir())) > 2
    assert_whole()
    loaded = datasets.load_dataset("parquet", data_files="out/*.parquet", split="train", cache_dir="cache")
    assert loaded[1] == {
        "id": "001", "input_ids": [5, 6, 7], "token_type_ids": [0] * 3, "attention_mask": [1] * 3, "labels": 1,
    }  # fmt: skip
    (batch,) = batches(TokenizingStream("out", "wordlevel", keep="id"), COUNT)
    assert (batch["labels"].tolist(), batch.extras["id"]) == (list(range(COUNT)), [row["id"] for row in ROWS])
    assert encode("--labels", "y", "--keep", "id").stdout == result.stdout


def test_cuts_windows_skips_and_classes():
    Path("a.csv").write_text("text,kind\na b a,x\n,y\nb,y\n")
    options = ["--max-length", "2", "--on-missing", "skip", "--labels", "kind", "--classes", "y", "--classes", "x"]
    assert encode(*options, files="a.csv").stdout == "out: 2 rows, 3 tokens, 1 rows cut, 1 skipped\n"
    assert encode(*options, "--windows", files="a.csv", out="windows").exit_code == 0
    dataset = TokenizingDataset("windows", "wordlevel")
    (batch,) = batches(dataset)
    assert (real(batch), batch["labels"].tolist(), dataset.classes) == ([[5, 6], [5], [6]], [1, 1, 0], ["y", "x"])


@pytest.mark.parametrize(
    ("options", "facts"), [([], [None, False, None]), (["--max-length", "4", "--windows"], [4, True, None])]
)
def test_each_shard_says_how_its_ids_were_made(options, facts):
    encode(*options)
    for file in find_files("out", 1000):
        assert [file.mark[name] for name in ("max_length", "windows", "task")] == facts
    assert find_files("0.jsonl", 1000)[0].mark is None


@pytest.mark.parametrize("entry", [TokenizingDataset, TokenizingStream])
def test_another_tokenizer_is_refused_and_another_form_of_the_same_is_not(entry):
    encode(tokenizer=BERT)
    for same in (library_tokenizer("bert"), AutoTokenizer.from_pretrained(BERT), library_tokenizer("minilm")):
        assert next(iter(entry("out", same)))["input_ids"][:3].tolist() == [101, 11113, 102]
    cased = library_tokenizer("bert")
    cased.normalizer.lowercase = False
    for source, other in [("out", "smiles"), ("out/*.parquet", cased)]:
        with pytest.raises(ValueError, match="another tokenizer"):
            entry(source, other)


@expects_loss
def test_format_1_opens():
    dataset = TokenizingDataset(Path(__file__).parents[1] / "stored" / "corpus-1", "smiles", keep="name")
    (batch,) = batches(dataset)
    assert real(batch) == [[2, 22, 22, 27, 3], [2, 22, 3]]
    assert (batch["labels"].tolist(), batch.extras["name"], dataset.classes) == (
        [1, 0],
        ["007", "b"],
        ["gas", "liquid"],
    )
    fingerprints = [
        tokenizer_fingerprint(load_config(library_tokenizer(s), None).library)[:8] for s in ("bert", "gpt2")
    ]
    assert fingerprints == ["26c480a9", "f547b7a3"]


def test_missing_shards_and_later_formats_are_refused():
    encode()
    first = min(Path("out").iterdir())
    table = pyarrow.parquet.read_table(first)
    pyarrow.parquet.write_table(table.replace_schema_metadata({"tokdata": '{"version": 2}'}), first)
    with pytest.raises(ValueError, match="Upgrade tokdata"):
        TokenizingDataset("out", "wordlevel")
    first.unlink()
    with pytest.raises(ValueError, match="is incomplete"):
        TokenizingDataset("out", "wordlevel")


DIES = """
import os, resource, signal, sys
from tokdata.cli import app
from tokdata.storing import runs
from tokdata.source.files import limits
limits.CHUNK_BYTES, runs.SHARD_BYTES = 1000, 2000
renames = int(sys.argv[1])

def count_down(event, arguments):
    global renames
    if event == "os.rename" and ".out.partial" in str(arguments[0]) and (renames := renames - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count_down)
app(["encode", "wordlevel", "*.jsonl", "--text", "text", "--labels", "y", "--out", "out"])
"""


@pytest.mark.parametrize("moment", ["early", "while the shards get their names", "before the last step"])
def test_a_kill_leaves_nothing_complete_and_a_rerun_finishes(moment, monkeypatch):
    encode("--labels", "y", out="reference")
    count = len(list(Path("reference").iterdir()))
    renames = {"early": 2, "while the shards get their names": count + 2, "before the last step": 2 * count}[moment]
    assert subprocess.run([sys.executable, "-c", DIES, str(renames)]).returncode == -signal.SIGKILL
    assert not Path("out").exists()

    encoded, original = [], Mapper.stored
    monkeypatch.setattr(Mapper, "stored", lambda *call: encoded.extend(call[2].rows) or original(*call))
    assert encode("--labels", "y").stdout == "out: 300 rows, 1,500 tokens, 0 rows cut\n"
    assert 0 < len(encoded) < COUNT if moment == "early" else not encoded
    assert_whole()


def test_a_full_disk_is_an_error_and_a_rerun_finishes():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert encode(out="warm").exit_code == 0
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
    try:
        result = encode("--labels", "y")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.exit_code, result.stderr.count("\n"), Path("out").exists()) == (1, 1, False)
    assert encode("--labels", "y").exit_code == 0
    assert_whole()


def test_shards_from_before_a_change_are_not_reused():
    good = Path("1.jsonl").read_text()
    Path("1.jsonl").write_text(good + '\n{"text": null}')
    result = encode("--max-length", "1")
    assert (result.exit_code, result.stderr.startswith("error: Row 150 of")) == (1, True)
    Path("1.jsonl").write_text(good)
    assert encode("--labels", "y").exit_code == 0
    assert_whole()


@pytest.mark.parametrize("path", ["out", "out/notes.txt", "out/part-00000-of-00001.parquet", ".out.partial/notes.txt"])
def test_what_it_did_not_write_is_never_overwritten(path):
    Path(path).parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table({"mine": [1]}), path)
    before = Path(path).read_bytes()
    assert (encode().exit_code, Path(path).read_bytes()) == (1, before)


def test_another_jobs_corpus_and_a_second_writer_are_refused():
    Path("out").mkdir()
    assert encode().exit_code == 0
    assert "never overwritten" in encode("--max-length", "1").stderr
    Path(".other.partial").mkdir()
    with FileLock(".other.partial/.lock"):
        assert "Another `tokdata encode`" in encode(out="other").stderr


def test_a_kept_column_that_changes_its_type_loses_nothing():
    Path("1.jsonl").write_text('{"text": "a", "id": 5}')
    assert "another type" in encode("--keep", "id").stderr


ON_RAY = """
import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 1))  # Brings loopback up.

import ray
from tokdata import Encoder
from tokdata.cli import app
from tokdata.storing import runs

ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=10**8, _node_ip_address="127.0.0.1")
mapper = Encoder("wordlevel", max_length=3, stride=1, return_overflowing_tokens=True).mapper("text")
rows = ray.data.from_items([{"text": "a b ab a b", "y": 0}, {"text": "b", "y": 1}], override_num_blocks=1)
for form in ("numpy", "pyarrow", "pandas"):
    mapped = rows.map_batches(mapper, batch_format=form).take_all()
    assert [(list(row["input_ids"]), row["y"]) for row in mapped] == [([5, 6, 7], 0), ([7, 5, 6], 0), ([6], 1)], form
runs._RUN_BYTES = 0
command = ["encode", "wordlevel", "*.jsonl", "--text", "text", "--ray"]
app([*command, "--format", "megatron", "--out", "pairs"], standalone_mode=False)
app([*command, "--labels", "y", "--out", "out"])
"""


def test_on_a_real_ray(tmp_path):
    # Ray listens on every interface, so it gets a network of its own.
    isolated = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs a network namespace")
    result = run(ON_RAY, tmp_path, launcher=[*isolated, sys.executable], RAY_USAGE_STATS_ENABLED="0")
    assert result.stdout.endswith("out: 300 rows, 1,500 tokens, 0 rows cut\n")
    assert_whole()
    assert sum(len(item["input_ids"]) for item in TokenizingDataset("pairs", "wordlevel")) == 1500 + COUNT
