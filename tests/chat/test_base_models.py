"""A chat template that the user brings, and rows that are not yet conversations."""

import re

import pytest

from tests.helpers.chats import STYLES, chat, chat_tokenizer
from tests.helpers.checks import batches
from tests.helpers.published import assistant, byte_tokenizer
from tests.report.test_advice import followed, warnings_of
from tokdata import Chat, Completion, Preference, TokenizingDataset

CHATML = STYLES["chatml"][-1]
MARKERS = ["<|im_start|>", "<|im_end|>"]
ROWS = [{"messages": chat("a", "b"), "prompt": chat("a"), "chosen": [assistant("b")], "rejected": [assistant("c")]}]


@pytest.mark.parametrize("task", [Chat(), Completion("chosen"), Preference()])
@pytest.mark.parametrize("added", [[], MARKERS])
def test_a_template_that_does_not_suit_draws_one_warning_with_a_remedy(task, added):
    def use(**rules):
        dataset = TokenizingDataset(ROWS, byte_tokenizer(""), task=task, chat_template=CHATML, **rules)
        batches(dataset)
        dataset.report()
        return dataset

    (message,) = warnings_of(lambda: use(add_tokens=added))
    rules = {"add_tokens": added} | followed(re.search(r"Pass (.*)\. Give", message)[1])
    assert rules == {"add_tokens": MARKERS, "eos_token": "<|im_end|>"}
    dataset = use(**rules)
    assert dataset.encoder.eos_id in dataset.collate(dataset[:])["labels"]


@pytest.mark.parametrize("style", STYLES)
def test_an_instruct_model_draws_no_warning_even_with_an_edited_template(style):
    tokenizer, _ = chat_tokenizer(style)
    edited = tokenizer.chat_template + "{# Edited. #}"
    assert not warnings_of(lambda: batches(TokenizingDataset(ROWS, tokenizer, task=Chat(), chat_template=edited)))


@pytest.mark.parametrize("text", [None, "question"])
def test_columns_of_questions_and_answers_point_to_a_transform(text):
    with pytest.raises(ValueError, match="messages with transform="):
        TokenizingDataset([{"question": "a", "answer": "b"}], chat_tokenizer("chatml")[0], text=text, task=Chat())
