"""CausalLM, Completion, Seq2Seq and prompts."""

import pytest

from tests.helpers.checks import expects_loss, lists, real
from tests.helpers.shapes import HUB, library_tokenizer
from tests.helpers.text import PROSE
from tokdata import CausalLM, Collator, Completion, Encoder, Seq2Seq, TokenizingDataset


def batch(task, rows, tokenizer="wordlevel", **options):
    return lists(Collator(tokenizer, task=task, **options)(rows))


def completion(prompt, answer, separator="", **options):
    result = batch(Completion("a", separator), [{"q": prompt, "a": answer}], **options)
    return result["input_ids"], result["labels"]


def test_labels_are_masked_by_position_and_never_by_id():
    end = Encoder("wordlevel").token(1)
    options = {"pad_token": end, "padding": "max_length", "max_length": 3}
    assert batch(CausalLM(), ["a"], **options) == {
        "input_ids": [[5, 1, 1]], "attention_mask": [[1, 1, 0]], "labels": [[5, 1, -100]],
    }  # fmt: skip
    assert batch(CausalLM(), ["a"], padding_side="left", **options)["labels"] == [[-100, -100, 1]]


@pytest.mark.parametrize("shape", ["gpt2", "roberta", "t5", "llama2", "llama3", "smiles"])
def test_exactly_one_end_token(shape):
    collate = Collator(library_tokenizer(shape), task=CausalLM())
    (plain,) = real(collate(["CC"]))
    end = collate.encoder.token(plain[-1])
    assert plain.count(plain[-1]) == 1
    assert real(collate([f"CC{end}", f"CC{end}{end}"])) == [plain] * 2


def test_a_document_that_is_cut_does_not_end():
    assert batch(CausalLM(), ["a b ab", "a b"], max_length=3)["labels"] == [[5, 6, 7], [5, 6, 1]]
    assert batch(CausalLM(), ["a b ab"], max_length=3, truncation_side="left")["labels"] == [[6, 7, 1]]
    windows = {"max_length": 3, "stride": 1, "return_overflowing_tokens": True}
    assert batch(CausalLM(), ["a b ab"], **windows)["labels"] == [[5, 6, 7], [-100, 1, -100]]


def test_ready_rows_get_labels_from_their_mask():
    rows = [{"input_ids": [5, 1, 1], "attention_mask": [1, 1, 0], "label": 3}] * 2
    assert batch(CausalLM(), rows)["labels"] == [[5, 1, -100]] * 2


def test_no_token_straddles_the_join():
    assert completion("a", "b") == ([[5, 6, 1]], [[-100, 6, 1]])
    assert completion("a", "a", "b") == ([[7, 5, 1]], [[-100, 5, 1]])
    assert completion("a", "b", tokenizer="bytelevel") == ([[0, 69, 70, 2]], [[-100, -100, 70, 2]])


def test_the_prompt_gives_way_first():
    assert completion("a b ab", "b", max_length=4) == ([[6, 7, 6, 1]], [[-100, -100, 6, 1]])
    assert completion("a b ab", "b", max_length=4, truncation_side="right")[0] == [[5, 6, 6, 1]]
    assert completion("a " * 9000 + "b", "b", max_length=3)[0] == [[6, 6, 1]]
    assert completion("a", "b ab b ab", max_length=3) == ([[5, 6, 7]], [[-100, 6, 7]])
    with pytest.raises(ValueError, match="longer than 3 tokens"):
        completion("a a", "b", max_length=3, truncation="error")


def test_windows_with_nothing_to_score_are_left_out():
    assert completion("a a a a a", "b", max_length=3, stride=1, return_overflowing_tokens=True) == (
        [[5, 6, 1]], [[-100, 6, 1]],
    )  # fmt: skip


def test_a_row_with_nothing_to_score_is_never_silent():
    rows = [{"q": "a", "a": "b"}, {"q": "", "a": ""}]
    with pytest.raises(ValueError, match="Row 1 has no token left to score"):
        batch(Completion("a"), rows)
    assert TokenizingDataset(rows, "wordlevel", task=Completion("a"), on_missing="skip").rows.tolist() == [0]


@expects_loss
@pytest.mark.parametrize("shape", ["gpt2", "llama2", "llama3", "roberta"])
def test_prompts_are_the_training_prefix(shape):
    encoder = Encoder(library_tokenizer(shape))
    trained = Collator(encoder, task=Completion("a", "\nA:"))([{"q": text, "a": " 42"} for text in PROSE])
    prompts = encoder.prompts([f"{text}\nA:" for text in PROSE])
    assert prompts.keys() == {"input_ids", "attention_mask"}
    assert prompts["attention_mask"][:, -1].all()
    for ids, labels, prompt in zip(real(trained), real(trained, "labels"), real(prompts), strict=True):
        assert (ids[: len(prompt)], labels) == (prompt, [-100] * len(prompt) + ids[len(prompt) :])
        assert encoder.decode(labels).strip() == "42"


@expects_loss
@pytest.mark.parametrize("name", ["t5", "bart"])
def test_targets_have_their_own_limit(name):
    reference, rows = library_tokenizer(name), [{"x": text, "y": text[::-1]} for text in PROSE]
    result = batch(Seq2Seq("y", max_length=9), rows, HUB[name], text="x", max_length=5, padding_side="left")
    reference.enable_truncation(9)
    assert result["labels"] == [(reference.encode(row["y"]).ids + [-100] * 9)[:9] for row in rows]
    assert (len(result["input_ids"][0]), "token_type_ids" in result) == (5, False)


def test_targets_under_windows_and_a_fixed_width():
    rows = [{"x": "a b a", "y": "b"}, {"x": "a", "y": "a a"}]
    options = {"max_length": 2, "return_overflowing_tokens": True, "padding": "max_length"}
    assert batch(Seq2Seq("y", 4), rows, **options)["labels"] == [[6, 1, -100, -100]] * 2 + [[5, 5, 1, -100]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"task": CausalLM}, TypeError, "such as CausalLM"),
        ({"task": CausalLM(), "labels": "y"}, ValueError, "leave out labels="),
        ({"task": CausalLM(), "pair": "y"}, ValueError, "takes no pair="),
        ({"task": CausalLM(), "classes": ["a"]}, ValueError, "takes no classes="),
        ({"task": CausalLM(), "return_token_type_ids": True}, ValueError, "does not work with return_token_type_ids"),
        ({"task": Completion("z")}, ValueError, "Completion's column='z' is not a column"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(options, error, message):
    with pytest.raises(error, match=message):
        TokenizingDataset({"text": ["a"], "y": ["b"]}, "wordlevel", **options)


def test_ready_rows_without_their_labels_are_refused():
    with pytest.raises(ValueError, match="not the 'labels' of Completion"):
        batch(Completion("a"), [{"input_ids": [5, 6]}])
