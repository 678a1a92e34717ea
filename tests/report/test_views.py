"""What a notebook and a terminal show."""

import pickle

import pytest
from typer.testing import CliRunner

from tests.helpers.checks import batches, expects_loss
from tests.helpers.pages import Page
from tests.helpers.shapes import HUB, library_tokenizer
from tokdata import (
    AnswerSpans,
    Batch,
    Collator,
    Completion,
    Encoder,
    MaskedLM,
    Seq2Seq,
    TokenizingDataset,
    TokenizingStream,
    WordLabels,
)
from tokdata.cli import app

HOSTILE = ["<script>alert(1)</script>", "</td>\x1b[2J\x9b\u202e", '[bold]" onclick="x', "{{ 7 * 7 }}"]


@pytest.mark.parametrize("shape", ["gpt2", "llama2", "xlmr"])
def test_chips_show_real_characters(shape):
    text = "Naïve 中文 is 😀"
    chips = Page(Encoder(library_tokenizer(shape), add_special_tokens=False)(text)).chips
    assert "".join(text for _, text, _, _ in chips).replace("…", "").strip() == text
    assert chips[0][3].startswith("id ")


@expects_loss
def test_kinds_of_token_and_folded_pads():
    page = Page(Encoder("smiles")([("CC", "Oa")]))
    assert (page.of_kind("second"), page.of_kind("unknown"), page.of_kind("pad")) == (
        ["O", "[UNK]"],
        ["[UNK]"],
        ["[PAD]/×124"],
    )
    page = Page(Encoder("bytelevel", padding_side="left")([("a", "bc"), ("a", "b")]))
    assert (page.of_kind("second"), page.of_kind("special")[:4]) == (["b", "c", "b"], ["<s>", "</s>", "</s>", "</s>"])


def test_each_tasks_labels():
    def scored(task, row, **options):
        return Page(Collator("bytelevel", task=task, **options)([row])).of_kind("scored")

    assert scored(Completion("a"), {"q": "x", "a": "y"}) == ["y", "</s>"]
    assert scored(Seq2Seq("a"), {"q": "x", "a": "y"}) == ["<s>", "y", "</s>"]
    assert scored(WordLabels("t"), {"w": ["xy"], "t": [7]}) == ["x/7"]
    answer = {"question": "q", "context": "wxyz", "a": {"text": ["xy"], "answer_start": [1]}}
    assert scored(AnswerSpans("a"), answer) == ["x", "y"]
    assert "<mask>/x" in Page(Collator("bytelevel", task=MaskedLM(1.0, seed=0))(["xxxx"])).of_kind("masked")


def test_packs_show_their_boundaries():
    packed = TokenizingDataset(["a b", "ab a", "b b"], "wordlevel").pack(12, return_flash_attn_kwargs=True)
    page = Page(packed.collate(packed[:]))
    assert (len(page.of_kind("boundary")), page.of_kind("pad")) == (2, ["<pad>/×6"])


def test_large_batches_are_folded():
    page = Page(Encoder("wordlevel")(["a " * 5000] * 500))
    assert all(words in page.text for words in ("494 more rows", "468 not drawn", "4,600 more"))
    assert len(page.chips) < 15_000


def test_a_batch_from_a_worker_draws_itself_and_does_not_carry_the_tokenizer():
    dataset = TokenizingDataset(["hello"], HUB["bert"], labels=[3])
    (batch,) = batches(dataset, num_workers=1)
    assert len(pickle.dumps(batch)) < 3000
    assert [chip[1] for chip in Page(batch.to("cpu")).chips] == ["[CLS]", "hello", "[SEP]"]
    assert "label 3" in Page(batch).text
    assert [chip[1] for chip in Page(Batch(batch)).chips] == ["101", "7592", "102"]
    assert repr(batch) == "<Batch of input_ids, token_type_ids, attention_mask: 1×3; labels: 1>"
    assert Page(Encoder("wordlevel")([])).chips == []


def test_rules_say_where_they_came_from():
    def rules(thing):
        return Page(thing).text.split("\n")

    assert {"max_length128file", "padding_sideleftargument", "return_position_idsTruedefault"} <= set(
        rules(Encoder("smiles", padding_side="left"))
    )
    dataset = TokenizingDataset([("a", "b")], HUB["bert"], task=AnswerSpans())
    assert {"max_length512model's files", "truncationonly_secondtask"} <= set(rules(dataset))


@expects_loss
def test_users_text_stays_text(tmp_path):
    tokenizer = library_tokenizer("bytelevel")
    tokenizer.add_tokens(HOSTILE)
    tokenizer.save(str(config := tmp_path / "<script>\x1b[2J.json"))
    dataset = TokenizingDataset([f"{text} é" for text in HOSTILE], config, pad_token=HOSTILE[0])
    streamed = next(iter(TokenizingStream(HOSTILE, dataset.encoder)))
    labelled = TokenizingDataset(["a"], "wordlevel", labels=[HOSTILE[0]], classes=HOSTILE)
    items = dataset[0], dataset[:], dataset.pack(64)[0], streamed, labelled[0]
    for thing in (*items, dataset.collate(dataset[:]), dataset, dataset.encoder, dataset.report()):
        page = Page(thing)
        assert page.tags <= {"style", "div", "span", "small", "br"}
        assert page.attributes <= {"class", "title", "style"}
        assert HOSTILE[0] in page.text
        assert all(line.isprintable() for line in (page.text + repr(thing)).split("\n"))
    assert "{{ 7 * 7 }}" in Page(dataset.collate(dataset[:])).text

    (tmp_path / "a.txt").write_text(" é\n".join(HOSTILE), encoding="utf-8")
    printed = CliRunner().invoke(app, ["inspect", str(config), str(tmp_path / "a.txt")]).stdout
    assert all(text in printed for text in ("<script>", r"</td>\x1b[2J\x9b\u202e", "[bold]"))
    assert all(line.isprintable() for line in printed.split("\n"))
