"""Documents laid end to end and cut into blocks, from datasets and from streams."""

import pickle
from collections import Counter
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.helpers.checks import batches, lists, real
from tests.helpers.corpora import CAUSAL, ENCODER, assert_resumes, documents, flat, ids_of, texts_in, write
from tokdata import CausalLM, Collator, Completion, MaskedLM, TokdataWarning, TokenizingDataset, TokenizingStream
from tokdata.cli import app
from tokdata.loading.streaming import block_stage
from tokdata.source.files import limits

KINDS = pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])


@pytest.fixture
def small_windows(monkeypatch, small_chunks):
    monkeypatch.setattr(block_stage, "_TOKENS_AT_ONCE", 50)
    monkeypatch.setattr(block_stage, "_TOKENS_SHUFFLED_AT_ONCE", 100)


def rows_of(blocks, **options):
    return [row for batch in batches(blocks, **options) if not batch.is_filler for row in real(batch)]


def cut(ids, length):
    return [ids[at : at + length] for at in range(0, len(ids), length)]


@KINDS
@settings(max_examples=30)
@given(texts=st.lists(st.text("abc", max_size=60), min_size=1, max_size=12), length=st.integers(2, 40))
def test_blocks_are_the_documents_end_to_end(kind, texts, length):
    blocks = kind({"text": texts}, "bytelevel", task=CausalLM(), max_length=8).blocks(length)
    assert rows_of(blocks) == cut(ids_of(texts), length)
    for batch in batches(blocks, 1):
        assert batch.keys() == {"input_ids", "attention_mask", "labels"}
        assert batch["input_ids"].shape == (1, length)
        assert batch["labels"].tolist() == batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100).tolist()


@KINDS
def test_each_document_gets_one_end_token(kind):
    blocks = kind(["ba", "ab" + ENCODER.token(ENCODER.eos_id)], "bytelevel", **CAUSAL)
    assert rows_of(blocks.blocks(99)) == [ids_of(["ba", "ab"])]
    assert rows_of(kind(["a b", "ab"], "wordlevel", task=CausalLM()).blocks(4)) == [[5, 6, 1, 7], [1]]


@KINDS
def test_separate_documents_restart_the_positions(kind):
    blocks = kind(["a b a", "b"], "wordlevel", task=CausalLM()).blocks(5, separate_documents=True)
    (batch,) = batches(blocks)
    assert batch.pop("use_cache") is False
    assert lists(batch) == {
        "input_ids": [[5, 6, 5, 1, 6], [1, 0, 0, 0, 0]],
        "position_ids": [[0, 1, 2, 3, 0], [0, 0, 1, 2, 3]],
        "labels": [[-100, 6, 5, 1, -100], [-100] * 5],
    }


@KINDS
def test_extras_list_a_blocks_documents(kind):
    rows = {"text": ["a b a", "b", "a"], "name": ["p", "q", "r"]}
    (batch,) = batches(kind(rows, "wordlevel", task=CausalLM(), keep="name").blocks(3))
    assert batch.extras == {"name": [["p"], ["p", "q"], ["r"]], "source_row": [[0], [0, 1], [2]]}
    assert "2 docs" in batch._repr_html_()


@KINDS
def test_masked_blocks_are_masked_anew_in_each_batch(kind):
    texts = documents(40)
    blocks = kind(texts, "bytelevel", task=MaskedLM(seed=0)).blocks(64)
    (first,), (second,) = batches(blocks, 99), batches(blocks, 99)
    assert first["labels"].tolist() != second["labels"].tolist()
    is_masked = first["labels"] != -100
    assert 0.1 < is_masked.sum() / first["attention_mask"].sum() < 0.2
    first["input_ids"][is_masked] = first["labels"][is_masked]
    assert real(first) == cut(ids_of(texts), 64)


def test_a_block_is_the_same_by_any_way_in():
    texts = documents(30)
    blocks = TokenizingDataset(texts, "bytelevel", **CAUSAL).blocks(16)
    expected = cut(ids_of(texts), 16)
    assert blocks.lengths.tolist() == list(map(len, expected))
    assert real(blocks.collate(blocks[[-1, 3, 0]])) == [expected[-1], expected[3], expected[0]]
    assert real(blocks.collate([dict(blocks[-1]), dict(blocks[2])])) == [expected[-1], expected[2]]
    assert rows_of(pickle.loads(pickle.dumps(blocks))) == rows_of(blocks, num_workers=2) == expected
    with pytest.raises(IndexError, match="out of range"):
        blocks[len(blocks)]


def test_the_collator_of_blocks_pads_other_rows_as_their_dataset_would():
    train, valid = TokenizingDataset(documents(20), "bytelevel", task=CausalLM(), padding_side="left").split(0.5)
    blocks = train.blocks(16)
    assert lists(blocks.collate(valid[:])) == lists(valid.collate(valid[:]))
    assert lists(blocks.collate(list(valid))) == lists(valid.collate(valid[:]))
    assert sorted(texts_in(flat(rows_of(blocks)))) == sorted(documents(20)[row] for row in train.rows)


@KINDS
def test_blocks_of_transformed_and_of_stored_rows(kind):
    transformed = kind(["a", "b"], "bytelevel", transform=lambda row: {"text": row["text"] * 3}, **CAUSAL)
    assert rows_of(transformed.blocks(4)) == cut(ids_of(["aaa", "bbb"]), 4)
    padded = {"input_ids": [[5, 6, 0], [0, 0, 7]], "attention_mask": [[1, 1, 0], [0, 0, 1]]}
    assert rows_of(kind(padded, "wordlevel", task=CausalLM()).blocks(2)) == [[5, 6], [7]]
    labelled = {"input_ids": [[5, 6], [7, 5]], "labels": [[-100, 6], [7, 5]]}
    assert batches(kind(labelled, "wordlevel", task=CausalLM()).blocks(3))[0]["labels"].tolist() == [
        [-100, 6, 7],
        [5, -100, -100],
    ]


def test_a_long_document_is_tokenized_once(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "MAPPED_FROM", 0)
    texts = ["ab " * 3000, "b " * 3000]
    blocks = TokenizingDataset(write(tmp_path / "a.jsonl", texts), "wordlevel", task=CausalLM()).blocks(100)
    monkeypatch.setattr(type(blocks._pipeline.engine), "tokenize", None)
    assert sum(map(len, rows_of(blocks))) == 6002


@KINDS
@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, [8], "Blocks are for"),
        ({"task": Completion("answer")}, [8], "use pack"),
        ({"task": CausalLM()}, [1], "length must be"),
        ({"task": MaskedLM()}, [8, True], "is for CausalLM"),
        ({"task": MaskedLM(), "pair": "answer"}, [8], "nor pairs"),
        ({"task": CausalLM(), "max_length": 8, "return_overflowing_tokens": True}, [8], "Leave out return_overflowing"),
    ],
)
def test_what_cannot_be_cut_into_blocks_is_refused(kind, options, arguments, message):
    with pytest.raises(ValueError, match=message):
        list(kind({"text": ["a"], "answer": ["b"]}, "bytelevel", text="text", **options).blocks(*arguments))


def test_blocks_that_are_too_long_for_the_model_draw_a_warning(config_file):
    path = config_file("wordlevel", files={"config.json": {"model_type": "gpt2", "n_positions": 4}}).parent
    with pytest.warns(TokdataWarning, match=r"Use blocks\(4\)"):
        TokenizingDataset(["a"], path, task=CausalLM()).blocks(8)


@pytest.mark.usefixtures("small_windows")
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("even", [False, True])
def test_ranks_share_out_a_streams_blocks(tmp_path, shuffle, even):
    texts = documents(60)
    path, found, counts = write(tmp_path / "a.parquet", texts), Counter(), set()
    for rank in range(3):
        options = {"shuffle": shuffle, "buffer_bytes": 2000, "even": even, "rank": rank, "world_size": 3}
        blocks = TokenizingStream(path, "bytelevel", **options, **CAUSAL).blocks(16)
        blocks.set_epoch(rank)  # As after a look at a batch on some ranks.
        counts.add(len(batches(blocks, 1)))
        found.update(token for row in rows_of(blocks) for token in row)
    assert found == Counter(ids_of(texts))
    assert len(counts) == 1 or not even


@pytest.mark.usefixtures("small_windows")
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": True}, {"rank": 1, "world_size": 2}, {"repeat": True}, {"repeat": True, "shuffle": False}],
)
@pytest.mark.parametrize("task", [CausalLM(), MaskedLM(seed=1)], ids=["causal", "masked"])
def test_a_stream_of_blocks_resumes(tmp_path, options, task):
    path = write(tmp_path / "a.jsonl", documents(40, longest=90))
    make = lambda: TokenizingStream(path, "bytelevel", task=task, buffer_bytes=1500, **options).blocks(16)  # noqa: E731
    assert_resumes(make, 60, range(1, 20, 2) if options.get("rank") else range(1, 42, 3))


def test_endless_blocks_are_all_full_and_use_every_token_before_any_again():
    texts = documents(50)
    blocks = TokenizingStream(texts, "bytelevel", repeat=True, **CAUSAL).blocks(8)
    count = len(ids_of(texts)) // 8 + 1
    first_pass = [item["input_ids"].tolist() for item in islice(blocks, count)]
    assert set(map(len, first_pass)) == {8}
    assert not Counter(ids_of(texts)) - Counter(flat(first_pass))


@KINDS
@pytest.mark.parametrize("limit", [[], ["--max-length", "3"]], ids=["whole", "cut"])
def test_encoded_rows_get_the_end_token_that_their_text_would(tmp_path, kind, limit):
    texts, out = ["a b", "ab", "a b a", "a b a b a"], str(tmp_path / "encoded")
    command = ["encode", "wordlevel", write(tmp_path / "a.txt", texts), "--out", out, *limit]
    assert CliRunner().invoke(app, command).exit_code == 0
    expected = Collator("wordlevel", task=CausalLM(), max_length=3 if limit else None)(texts)
    encoded = kind(out, "wordlevel", task=CausalLM())
    assert lists(batches(encoded)[0]) == lists(expected)
    assert rows_of(encoded.blocks(4)) == cut(flat(real(expected)), 4)
    assert batches(encoded.pack(16))[0]["input_ids"][0].tolist()[:5] == [5, 6, 1, 7, 1]
    assert real(batches(kind(out, "wordlevel", task=CausalLM(end_encoded_rows=False)))[0])[:2] == [[5, 6], [7]]


@KINDS
def test_blocks_of_encoded_windows_are_refused(tmp_path, kind):
    command = ["encode", "wordlevel", write(tmp_path / "a.txt", ["a b a b a"]), "--out", str(tmp_path / "out")]
    assert CliRunner().invoke(app, [*command, "--max-length", "3", "--windows", "--stride", "1"]).exit_code == 0
    with pytest.raises(ValueError, match="without --windows"):
        list(kind(tmp_path / "out", "wordlevel", task=CausalLM()).blocks(4))


def test_an_encoded_corpus_takes_tokens_that_are_added_later(tmp_path):
    command = ["encode", "wordlevel", write(tmp_path / "a.txt", ["a b"]), "--out", str(tmp_path / "out")]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert TokenizingDataset(tmp_path / "out", "wordlevel", add_tokens=["<new>"])[0]["input_ids"].tolist() == [5, 6]
    with pytest.raises(ValueError, match="another tokenizer"):
        TokenizingDataset(tmp_path / "out", "smiles", add_tokens=["<new>"])
