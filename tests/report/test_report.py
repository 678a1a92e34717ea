"""The report, against counts made from the library alone."""

import json
import random
from collections import Counter

import pytest
from typer.testing import CliRunner

from tests.helpers.chats import chat
from tests.helpers.checks import batches, expects_loss
from tests.helpers.shapes import HUB, library_tokenizer
from tests.helpers.text import PROSE
from tokdata import CausalLM, Chat, Completion, MaskedLM, Seq2Seq, TokenBatchSampler, TokenizingDataset
from tokdata.cli import app

_rng = random.Random(0)
MOLECULES = [
    "".join(_rng.choices("CNO()=1a.", [40, 9, 9, 5, 5, 5, 5, 0.3, 0.3], k=_rng.randint(1, 160))) for _ in range(500)
]


def figures(source, tokenizer, **options):
    return TokenizingDataset(source, tokenizer, **options).report().to_dict()


def test_cuts_and_unknown_characters():
    reference = library_tokenizer("smiles")
    reference.no_truncation()
    reference.no_padding()
    rows, found = [row.ids for row in reference.encode_batch(MOLECULES)], figures(MOLECULES, "smiles")
    lost = [len(row) - 128 for row in rows if len(row) > 128]
    assert found["cut"] == {"rows": len(lost), "tokens": sum(lost)}
    assert found["unknown"]["rows"] == sum(1 in row for row in rows) > 0
    counts = Counter("".join(MOLECULES))
    assert {entry["text"]: entry["count"] for entry in found["unknown"]["texts"]} == {
        char: counts[char] for char in "a."
    }
    assert all(entry["text"] in MOLECULES[entry["row"]] for entry in found["unknown"]["texts"])
    assert found["vocabulary"]["used"] == len({token for row in rows for token in row})
    for bin in found["lengths"]["histogram"]:
        assert bin["rows"] == sum(bin["from"] <= len(row) <= bin["to"] for row in rows)
    assert sum(bin["rows"] for bin in found["lengths"]["histogram"]) == len(rows)
    assert 128 in [bin["to"] for bin in found["lengths"]["histogram"]]


def test_vanished_characters():
    found, counts = figures(PROSE, "bytelevel")["vanished"], Counter("".join(PROSE))
    lost = {char: count for char, count in counts.items() if not "!" <= char <= "~"}
    assert {entry["text"]: entry["count"] for entry in found["texts"]} == lost
    assert found["rows"] == sum(bool(lost.keys() & set(text)) for text in PROSE)


def test_unreachable_entries_and_unknown_words():
    reference, found = library_tokenizer("wordlevel"), figures(["a cat", "cat b dog"], "wordlevel")
    expected = [token for token, token_id in reference.get_vocab().items() if reference.encode(token).ids != [token_id]]
    assert (found["vocabulary"]["size"], found["vocabulary"]["unreachable"], len(expected)) == (128, 120, 120)
    assert found["unknown"]["texts"] == [{"text": "cat", "count": 2, "row": 0}, {"text": "dog", "count": 1, "row": 1}]


@pytest.mark.parametrize("shape", ["gpt2", "llama2", "clip", "t5"])
def test_ordinary_vocabularies_are_reachable(shape):
    assert figures(PROSE, library_tokenizer(shape))["vocabulary"]["unreachable"] == 0


def test_empty_rows_special_text_and_bos_twice():
    found = figures(["a", "", "a</s>", "<s>a", "b"], "bytelevel")
    rows = {key: [entry["row"] for entry in found[key]["examples"]] for key in ("empty", "special_text", "double_bos")}
    assert rows == {"empty": [1], "special_text": [2, 3], "double_bos": [3]}
    assert "add_special_tokens" not in str(found["advice"])
    assert "add_special_tokens=False" in str(figures(["<s>a"], "bytelevel")["advice"])


@expects_loss
def test_padding_shares_are_those_of_real_batches():
    dataset = TokenizingDataset(MOLECULES, "smiles", padding="longest")
    found = dataset.report(batch_size=16).to_dict()["padding"]
    for key, by_length in [("longest", False), ("by_length", True)]:
        sampler = TokenBatchSampler(dataset, batch_size=16, by_length=by_length)
        masks = [dataset.collate(dataset[rows])["attention_mask"] for rows in sampler]
        assert found[key] == pytest.approx(1 - sum(int(m.sum()) for m in masks) / sum(m.numel() for m in masks))
    assert found["fixed"] == pytest.approx(1 - dataset.lengths.mean() / 128)
    assert found["packed"] == pytest.approx(1 - dataset.lengths.mean() * len(dataset) / len(dataset.pack(1024)) / 1024)


def test_the_advice_can_be_pasted():
    advice = figures(MOLECULES, "smiles")["advice"][0]["argument"]
    assert 0 < figures(MOLECULES, "smiles", **eval(f"dict({advice})"))["cut"]["rows"] <= len(MOLECULES) / 100
    assert figures(["word " * 600], HUB["bert"])["advice"][0]["argument"] == "max_length=512"


TEMPLATE = "<s><s>{% for m in messages %}{{ m.content }}</s>{% endfor %}"


@pytest.mark.parametrize("max_length", [None, 8])
@pytest.mark.parametrize(
    "options",
    [{"task": CausalLM()}, {"task": Completion("answer")}, {"task": Chat(), "text": "chat", "chat_template": TEMPLATE}],
)
def test_the_share_scored(options, max_length):
    rows = [{"text": "a" * n, "answer": "bbb", "chat": chat("a", "b" * n)} for n in range(1, 9)]
    dataset = TokenizingDataset(rows, "bytelevel", max_length=max_length, **options)
    found, (batch,) = dataset.report().to_dict(), batches(dataset, 99)
    assert found["scored"] == pytest.approx((batch["labels"] != -100).sum() / batch["attention_mask"].sum())
    assert (found["tokens"], bool(found["cut"]["rows"])) == (batch["attention_mask"].sum(), bool(max_length))
    assert (found["double_bos"]["rows"], found["special_text"]["rows"]) == (8 * ("chat_template" in options), 0)


def test_windows_pairs_ready_rows_strict_rules_and_no_rows():
    windows = figures(["a b a b a"], "wordlevel", max_length=2, return_overflowing_tokens=True)
    assert (windows["rows"], windows["items"], windows["cut"]["rows"]) == (1, 3, 0)
    assert figures([("a b", "a b a")], "wordlevel", max_length=4)["cut"] == {"rows": 1, "tokens": 1}
    assert figures({"input_ids": [[5, 3, 0]], "attention_mask": [[1, 1, 0]]}, "wordlevel")["tokens"] == 2
    strict = figures(["a c a"], "wordlevel", max_length=2, truncation="error", on_unknown="error", task=CausalLM())
    assert (strict["cut"]["rows"], strict["unknown"]["rows"]) == (1, 1)
    assert figures(["ab"], "bytelevel", task=MaskedLM(0.2))["scored"] == 0.1
    assert "no rows" in repr(TokenizingDataset([], "wordlevel").report())
    assert figures([""], "wordlevel")["empty"]["rows"] == 1


def test_saving(tmp_path):
    report = TokenizingDataset(MOLECULES, "smiles").report()
    for name in ("a.json", "a.html", "a.txt"):
        report.save(tmp_path / name)
    assert json.loads((tmp_path / "a.json").read_text()) == report.to_dict()
    assert (tmp_path / "a.html").read_text(encoding="utf-8").startswith("<!doctype html>")
    assert "max_length: 128" in (tmp_path / "a.txt").read_text(encoding="utf-8")
    with pytest.raises(ValueError, match="saved as"):
        report.save(tmp_path / "a.csv")


def inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)])


def test_inspect(tmp_path):
    (data := tmp_path / "a.csv").write_text("id,smiles\n1,CCO\n2,\n3,[Na+]\n")
    result = inspect("smiles", data, "--text", "smiles", "--json", "--html", tmp_path / "a.html")
    found = json.loads(result.stdout)
    assert (found["rows"], found["empty"]["rows"], found["unknown"]["rows"], result.stderr) == (3, 1, 1, "")
    assert "unknown text" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "unreachable  120" in inspect("wordlevel").stdout
    assert json.loads(inspect("bytelevel", "--json").stdout)["characters"]["vanished"] == " \né中😀"
    for arguments in [("smiles", tmp_path / "absent.csv"), ("smiles", data, "--text", "x"), ("smiles", "--html", data)]:
        result = inspect(*arguments)
        assert (result.exit_code, result.stderr.count("\n"), result.stderr[:7]) == (1, 1, "error: ")


def test_cut_targets_and_markers_typed_in_a_chat():
    assert figures({"q": ["a"], "t": ["b " * 9]}, "wordlevel", task=Seq2Seq("t", 4))["cut"] == {"rows": 1, "tokens": 6}
    found = figures([chat("a", "b"), chat("a</s>", "b")], "bytelevel", task=Chat(), chat_template=TEMPLATE)
    assert found["special_text"] == {"rows": 1, "examples": [{"row": 1, "text": "a</s>\nb"}]}


@expects_loss
@pytest.mark.parametrize(
    ("source", "options"),
    [
        ([chat("a", "b")] * 200 + [chat("a" * 1500, "b")], {"task": Chat(), "chat_template": TEMPLATE}),
        ({"input_ids": [[5]] * 200 + [[5] * 22]}, {}),
        ([("a", "b")] * 200 + [("a" * 30, "b")], {"truncation": "only_second", "max_length": 99}),
        (["ab"], {"max_length": 128, "stride": 32, "return_overflowing_tokens": True}),
    ],
)
def test_no_advice_fails_when_it_is_followed(source, options):
    dataset = TokenizingDataset(source, "bytelevel", **options)
    for argument in (entry["argument"] for entry in dataset.report().to_dict()["advice"]):
        if argument.endswith(")"):
            assert len(eval(argument, {"dataset": dataset, "TokenBatchSampler": TokenBatchSampler}))
        else:
            assert batches(TokenizingDataset(source, "bytelevel", **options | eval(f"dict({argument})")), 999)
