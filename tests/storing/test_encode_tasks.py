"""`tokdata encode` under a task, and on several threads."""

import json
from pathlib import Path

import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from tests.helpers.checks import batches, lists
from tokdata import CausalLM, Chat, Completion, TokenizingDataset, TokenizingStream
from tokdata.cli import app
from tokdata.source.files import limits
from tokdata.source.files.find import find_files
from tokdata.source.files.json_shape import has_tool_key
from tokdata.storing import runs

TEMPLATE = "{% for m in messages %}{{ m.content }} {{ eos_token }}{% endfor %}"


def row(number):
    question, answer = "a " * (number % 6) + "b ", "ab " * (number % 3) + "a"
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return {"q": question, "a": answer, "chat": turns * (1 + number % 2), "n": number}


ROWS = list(map(row, range(60)))
CASES = {
    "documents": ("--text q --task CausalLM", {"text": "q", "task": CausalLM()}),
    "another end": ("--text q --task causallm --eos-token ab", {"text": "q", "task": CausalLM(), "eos_token": "ab"}),
    "cut documents": ("--text q --task CausalLM --max-length 4", {"text": "q", "task": CausalLM(), "max_length": 4}),
    "windows": (
        "--text q --task CausalLM --max-length 4 --windows --stride 1",
        {"text": "q", "task": CausalLM(), "max_length": 4, "return_overflowing_tokens": True, "stride": 1},
    ),
    "completions": (
        "--text q --task Completion --answer a --before-answer a --max-length 7",
        {"text": "q", "task": Completion("a", "a"), "max_length": 7},
    ),
    "chats": ("--text chat --task Chat", {"text": "chat", "task": Chat()}),
    "last turns": ("--text chat --task Chat --last-turn", {"text": "chat", "task": Chat("last")}),
    "chats with no task": ("--text chat --max-length 9", {"text": "chat", "max_length": 9}),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(runs, "SHARD_BYTES", 300)
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    Path("chat.jinja").write_text(TEMPLATE)


def encode(options, out="out", tokenizer="wordlevel", files="rows.jsonl"):
    command = ["encode", tokenizer, files, "--chat-template", "chat.jinja", "--out", out, *options.split()]
    return CliRunner().invoke(app, command)


@pytest.mark.parametrize("entry", [TokenizingDataset, TokenizingStream])
@pytest.mark.parametrize("name", CASES)
def test_encoded_rows_give_the_batches_of_the_raw_rows(name, entry):
    command, options = CASES[name]
    assert encode(f"{command} --keep n").stderr == ""
    raw = batches(entry(ROWS, "wordlevel", keep="n", chat_template=TEMPLATE, **options))
    rules = {name: value for name, value in options.items() if name in ("task", "eos_token")}
    stored = batches(entry("out", "wordlevel", keep="n", chat_template=TEMPLATE, **rules))
    assert [(lists(own), own.extras["n"]) for own in stored] == [(lists(own), own.extras["n"]) for own in raw]


@pytest.mark.parametrize("rules", [{}, {"padding_side": "left"}])
def test_rows_are_stored_without_the_pads_of_the_tokenizers_file(rules):
    Path("a.txt").write_text("CCO\nC\n")
    encode("--task CausalLM", tokenizer="smiles", files="a.txt")
    (shard,) = Path("out").iterdir()
    assert pyarrow.parquet.read_table(shard).to_pydict() == {"input_ids": [[2, 22, 22, 27, 3], [2, 22, 3]]}
    (stored,), (raw,) = (batches(TokenizingDataset(s, "smiles", task=CausalLM(), **rules)) for s in ("out", "a.txt"))
    assert lists(stored) == lists(raw)


@pytest.mark.parametrize("name", ["cut documents", "completions", "chats with no task"])
def test_a_row_that_just_fits_does_not_count_as_cut(name):
    command, options = CASES[name]
    uncut = TokenizingDataset(ROWS, "wordlevel", chat_template=TEMPLATE, **options | {"max_length": None})
    lengths = [len(item["input_ids"]) for item in uncut]
    assert options["max_length"] in lengths
    assert f", {sum(length > options['max_length'] for length in lengths)} rows cut" in encode(command).stdout


def test_chats_with_nothing_to_score_count_as_skipped():
    Path("a.jsonl").write_text("".join(json.dumps({"chat": ROWS[0]["chat"][:size]}) + "\n" for size in (1, 2, 1)))
    result = encode("--text chat --task Chat --on-missing skip", files="a.jsonl")
    assert result.stdout == "out: 1 rows, 4 tokens, 0 rows cut, 2 skipped\n"


def test_the_task_and_its_options_make_another_job():
    commands = ["--text q", "--text q --task Completion --answer a", *(command for command, _ in CASES.values())]
    for number, command in enumerate(commands):
        encode(command, out=str(number))
    Path("chat.jinja").write_text("a " + TEMPLATE)
    encode("--text chat --task Chat", out=str(len(commands)))
    marks = [find_files(str(number), 1000)[0].mark for number in range(len(commands) + 1)]
    assert len({mark["job"] for mark in marks}) == len(marks)
    assert [mark["task"] for mark in marks[:3]] == [None, "Completion", "CausalLM"]


@pytest.mark.parametrize("options", ["--answer a", "--task Completion", "--task CausalLM --last-turn"])
def test_options_that_do_not_suit_the_task(options):
    result = encode(f"--text q {options}")
    assert (result.exit_code, "--task" in result.stderr) == (1, True)


@pytest.mark.parametrize("options", ["--text chat --task Chat --keep n", "--text q --format megatron"])
def test_threads_do_not_change_a_byte(options, monkeypatch):
    monkeypatch.setattr(runs, "SHARD_BYTES", 100)
    contents = []
    for threads in (1, 2, 9):
        encode(f"{options} --threads {threads}", out=str(threads))
        contents.append({path.name: path.read_bytes() for path in Path(str(threads)).iterdir()})
    assert len(contents[0]) > 4
    assert contents[0] == contents[1] == contents[2]


@pytest.mark.parametrize("threads", [1, 9])
def test_threads_report_the_first_fault(threads):
    lines = Path("rows.jsonl").read_bytes().splitlines()
    lines[40], lines[50], lines[59] = b'{"q": null}', b"{", b"\xff"
    Path("rows.jsonl").write_bytes(b"\n".join(lines))
    assert encode(f"--text q --threads {threads}").stderr.startswith("error: Row 40 of")


def test_a_line_that_is_too_long_for_arrow_is_read(monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 2 << 20)
    texts = ["a " * 5000] * 3 + ["b " * 510_000, "ab"]
    Path("a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    assert encode("", files="a.jsonl").stdout == "out: 5 rows, 525,001 tokens, 0 rows cut\n"


@pytest.mark.parametrize(("word", "is_key"), [(b'"tools"', True), (b'"tool_calls"', True), (b'"toolset"', False)])
def test_a_key_of_tools_is_found_wherever_it_lies(word, is_key):
    filler = b'"tool" ' * 10 + b"x" * 70_000
    for place in [*range(200), *range(len(filler) - 200, len(filler) + 1)]:
        assert has_tool_key(filler[:place] + word + filler[place:]) is is_key


def test_threads_give_a_warning_once():
    Path("a.jsonl").write_text('{"text": "a ? b a b"}\n' * 1000)
    assert encode("--threads 9 --max-length 3", files="a.jsonl").stderr.count("warning:") == 1
