"""A batch that has all the chosen rows and then all the rejected ones, in the view and in the report."""

import re

import pytest

from tokdata import Preference, TokenizingDataset

ROWS = [{"prompt": "a", "chosen": " b", "rejected": " a a a"}, {"prompt": "a b", "chosen": " ab ab", "rejected": " b"}]


def test_each_pair_is_drawn_together():
    dataset = TokenizingDataset(ROWS, "wordlevel", task=Preference())
    page = dataset.collate(dataset[[1, 0]])._repr_html_()
    lines = re.findall(r'<div class="name">(row [^<]*)</div>(.*?)</div>', page, re.DOTALL)
    scored = {title: re.findall(r'class="chip scored"[^>]*>([^<]*)', chips) for title, chips in lines}
    assert list(scored.items()) == [
        ("row 1 chosen", ["ab", "ab"]), ("row 1 rejected", ["b"]),
        ("row 0 chosen", ["b"]), ("row 0 rejected", ["a"] * 3),
    ]  # fmt: skip


def test_the_figures_are_those_of_the_batch():
    dataset = TokenizingDataset([ROWS[0], ROWS[0] | {"prompt": "a b"}], "wordlevel", task=Preference())
    batch, figures = dataset.collate(dataset[:]), dataset.report().to_dict()
    tokens = batch["attention_mask"].sum().item()
    assert (figures["items"], figures["tokens"]) == (2, tokens)
    assert figures["scored"] == pytest.approx((batch["labels"] != -100).sum().item() / tokens)
    assert figures["padding"]["longest"] == pytest.approx(1 - tokens / batch["input_ids"].numel())


def test_items_leave_no_ids_among_the_extras():
    dataset = TokenizingDataset(ROWS, "wordlevel", task=Preference())
    assert list(dataset.collate(list(dataset)).extras) == ["source_row"]
