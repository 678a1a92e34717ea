"""The quick ways for common rows must give what the general way gives, and refuse what it refuses."""

import pickle
import random
from itertools import product

import pytest
import torch
from torch.utils.data import DataLoader
from transformers.trainer_utils import RemoveColumnsCollator

from tokdata import CausalLM, Collator, Encoder, MaskedLM, Seq2Seq, TokenizingDataset

TEXTS = ["abc", "", "a", "hellothere", "abab"]
COLUMNS = {"text": TEXTS, "other": TEXTS[::-1], "y": [1, 0, 2, 1, 0], "score": [0.5, 1.0, -2.0, 3.25, 0.0]}
RULES = [
    {},
    {"padding_side": "left"},
    {"pad_to_multiple_of": 8},
    {"padding": "max_length", "max_length": 16},
    {"max_length": 6},
    {"return_token_type_ids": True},
    {"return_position_ids": True},
    {"return_special_tokens_mask": True},
]
OPTIONS = [
    {},
    {"labels": "y", "keep": "other"},
    {"labels": "score", "inputs": ["y"]},
    {"labels": ["y", "score"], "pair": "other"},
    {"task": MaskedLM(fixed=True)},
    {"task": Seq2Seq("other")},
]


def contents(mapping):
    return [(name, value.dtype, value.tolist()) for name, value in mapping.items()]


def outcome(collate, rows):
    try:
        batch = collate(rows)
    except (ValueError, TypeError) as error:
        return repr(error)
    return contents(batch), repr(batch.extras), batch.origin


@pytest.mark.parametrize("rules", RULES)
def test_strings_in_a_list_and_in_a_tuple_give_one_batch(rules):
    for collate in (Encoder("bytelevel", **rules), Collator("bytelevel", **rules)):
        for texts in (TEXTS, TEXTS[:1], ["a", None], ["a", 1], ["a", "\ud800"], ["a", ("b", "c")]):
            assert outcome(collate, texts) == outcome(collate, tuple(texts))


def damaged(rows, draw):
    row = draw.choice(rows)
    name = draw.choice([*row, "label", "labels", "id"])
    values = [None, 1, 1.5, True, float("nan"), 1e39, 2**63, "a", [], [1], [1.0], [[1]], [-1], [10**6], [2**63]]
    if draw.random() < 0.2:
        row.pop(name, None)
    else:
        row[name] = draw.choice([*values, torch.tensor(1), torch.tensor([1]), torch.tensor([1.0]), [5] * 20])


@pytest.mark.parametrize("rules", RULES)
def test_ready_rows_in_a_list_and_in_a_tuple_give_one_batch_or_one_error(rules):
    encoder, draw, batches = Encoder("bytelevel", **rules), random.Random(0), 0
    for _ in range(300):
        inputs = draw.choice([[], ["weight"]])
        as_cell = draw.choice([lambda value: value, torch.tensor])
        others = draw.choice([{}, {"label": 1}, {"labels": 2}, {"labels": 0.5}]) | dict.fromkeys(inputs, 0.25)
        planes = draw.choice([["attention_mask"], ["token_type_ids", "attention_mask"], []])
        rows = []
        for length in draw.choices([1, 1, 2, 5], k=draw.randint(1, 3)):
            row = {"input_ids": draw.choices(range(60), k=length)} | {name: [1] * length for name in planes} | others
            rows.append({name: as_cell(value) for name, value in row.items()})
        if draw.random() < 0.6:
            damaged(rows, draw)
        found = outcome(Collator(encoder, inputs=inputs), rows)
        assert found == outcome(Collator(encoder, inputs=inputs), tuple(rows))
        batches += not isinstance(found, str)
    assert batches > 100


@pytest.mark.parametrize(("rules", "options"), [*product(RULES, OPTIONS), *product(RULES[:5], [{"task": CausalLM()}])])
def test_items_are_the_same_alone_in_a_slice_and_from_a_loader_and_collate_alike_under_trainer(rules, options):
    dataset = TokenizingDataset(COLUMNS | {"text": [text + "x" for text in TEXTS]}, "bytelevel", **rules, **options)
    alone = [dataset[index] for index in range(5)]
    for items in (dataset[:], dataset.__getitems__(range(5))):
        assert [(contents(item), item.extras) for item in items] == [(contents(item), item.extras) for item in alone]
    whole = dataset.collate(dataset[:])
    for removed in ("nothing", "token_type_ids", "y", "attention_mask"):
        if removed == "attention_mask" and "task" in options:
            continue
        kept = [name for name in whole if name != removed]
        (batch,) = DataLoader(dataset, 5, collate_fn=RemoveColumnsCollator(dataset.collate, kept))
        assert contents(batch) == contents({name: whole[name] for name in kept})


def test_a_collator_between_trainer_and_ours_edits_real_values_and_each_item_alone():
    dataset = TokenizingDataset(COLUMNS, "bytelevel", labels="y")

    def edit(rows):
        assert all(isinstance(row, dict) and type(row["input_ids"]) is torch.Tensor for row in rows)
        rows[0]["input_ids"].fill_(9)
        rows[1]["labels"] += 5
        return dataset.collate(rows)

    expected = dataset.collate(dataset[:])
    expected["input_ids"][0, : len(dataset[0]["input_ids"])] = 9
    expected["labels"][1] += 5
    (batch,) = DataLoader(dataset, 5, collate_fn=RemoveColumnsCollator(edit, list(expected)))
    assert contents(batch) == contents(expected)


def test_an_item_that_is_kept_or_pickled_does_not_bring_its_neighbours():
    dataset = TokenizingDataset(["a", "b" * 10_000], "bytelevel")
    for item in (next(iter(dataset)), dataset[:][0], dataset[0]):
        assert item["input_ids"].untyped_storage().nbytes() < 100
    item = dataset.__getitems__([0, 1])[0]
    pickled = pickle.dumps(item)
    assert len(pickled) < 3000
    copy = pickle.loads(pickled)
    assert (type(copy), contents(copy), copy.extras) == (type(item), contents(item), item.extras)
