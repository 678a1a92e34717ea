"""The dataset and its collator, in the hands of PyTorch."""

import copy
import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, random_split

from tests.helpers.checks import expects_loss, lists, real
from tests.helpers.shapes import library_tokenizer
from tests.helpers.text import random_text
from tokdata import Batch, Collator, Encoder, TokenizingDataset


def counting(size=10, **options):
    """Row n has n tokens, the label n and the name "row n", so that a lost or mixed row shows."""
    source = {"text": ["a " * n for n in range(size)], "n": range(size), "name": [f"row {n}" for n in range(size)]}
    return TokenizingDataset(source, "wordlevel", labels="n", keep="name", **options)


def rows_of(*batches):
    rows = []
    for batch in batches:
        labels = batch["labels"].tolist()
        assert real(batch) == [[5] * n for n in labels]
        assert batch.extras["source_row"].tolist() == labels
        assert batch.extras["name"] == [f"row {n}" for n in labels]
        rows += labels
    return rows


def test_an_item_is_what_encode_gives():
    item = TokenizingDataset(["CCO"], "smiles")[0]
    encoding = library_tokenizer("smiles").encode("CCO")
    assert isinstance(item, dict)
    assert lists(item) == {
        "input_ids": encoding.ids, "token_type_ids": encoding.type_ids, "attention_mask": encoding.attention_mask,
    }  # fmt: skip


def test_indices_and_slices():
    dataset = counting()
    assert [int(dataset[i]["labels"]) for i in (0, -1, np.int32(3), torch.tensor(4), np.uint8(5))] == [0, 9, 3, 4, 5]
    assert rows_of(dataset.collate(dataset[7:1:-2])) == [7, 5, 3]
    assert rows_of(dataset.collate(dataset[[2, -1, 2]])) == [2, 9, 2]
    assert [int(item["labels"]) for item in dataset[8:99]] == [8, 9]
    assert (len(dataset[5:5]), len(list(dataset))) == (0, 10)
    for index in (10, -11, [0, 10]):
        with pytest.raises(IndexError, match="out of range for a dataset of 10"):
            dataset[index]
    for index in (1.0, "text", [True, False], None):
        with pytest.raises(TypeError, match="integers or slices"):
            dataset[index]


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"padding_side": "left", "pad_to_multiple_of": 4, "return_special_tokens_mask": True},
        {"padding": "max_length", "max_length": 4, "truncation": False, "return_offsets_mapping": True},
        {"max_length": 4, "return_overflowing_tokens": True, "return_position_ids": True},
    ],
)
def test_items_one_by_one_collate_as_they_do_in_bulk(rules):
    dataset = counting(**rules)
    bulk, listed = dataset.collate(dataset[:]), dataset.collate([dataset[i] for i in range(len(dataset))])
    assert lists(listed) == lists(bulk)
    assert listed.extras["name"] == bulk.extras["name"]
    assert listed.extras["source_row"].tolist() == bulk.extras["source_row"].tolist()


def test_changes_to_items_reach_the_batch():
    dataset = counting()
    items = dataset[1:3]
    items.sort(key=lambda item: -len(item["input_ids"]))
    for item in items:
        item["labels"] = item["input_ids"].clone()
        item["weight"] = 0.5
    batch = dataset.collate(items)
    assert (batch["labels"].tolist(), batch.extras["weight"]) == ([[5, 5], [5, -100]], [0.5, 0.5])


def test_keys_removed_from_items_stay_removed():
    dataset = counting(padding_side="left")
    batch = dataset.collate([{"input_ids": item["input_ids"]} for item in dataset[1:3]])
    assert lists(batch) == {"input_ids": [[0, 5], [5, 5]]}


def test_a_collator_takes_every_kind_of_row():
    expected = lists(Encoder("bytelevel", padding_side="left", return_token_type_ids=False)(["a", "ab"]))
    collate = Collator("bytelevel", padding_side="left", return_token_type_ids=False)
    assert lists(collate(["a", "ab"])) == lists(collate([{"text": "a"}, {"text": "ab"}])) == expected
    assert lists(collate([{"input_ids": [0, 69, 2]}, {"input_ids": [0, 69, 70, 2]}])) == expected
    assert lists(collate(TokenizingDataset(["a", "ab"], "bytelevel", return_token_type_ids=False)[:])) == expected
    with pytest.raises(ValueError, match="Row 0 has 2 input_ids but 1 attention_mask"):
        collate([{"input_ids": [1, 2], "attention_mask": [1]}])
    with pytest.raises(TypeError, match="list of rows"):
        collate("ab")


def test_a_collator_reads_labels_from_text_rows_and_ready_rows():
    collate = Collator("wordlevel", labels="tag", classes=["x", "y"], keep="id", on_missing="skip")
    for key, values in [("text", ["a", "b", "a b"]), ("input_ids", [[5], [6], [5, 6]])]:
        batch = collate([{key: v, "tag": t, "id": i} for v, t, i in zip(values, ["y", None, "x"], "pqr", strict=True)])
        assert (real(batch), batch["labels"].tolist(), batch.extras["id"]) == ([[5], [5, 6]], [1, 0], ["p", "r"])


def test_torchs_wrappers():
    dataset = counting()

    def epoch(wrapped):
        return rows_of(*DataLoader(wrapped, batch_size=3, collate_fn=dataset.collate))

    assert epoch(Subset(Subset(dataset, range(2, 9)), [6, 0, -2])) == [8, 2, 7]
    assert sorted(row for part in random_split(dataset, [0.7, 0.3]) for row in epoch(part)) == list(range(10))
    assert epoch(ConcatDataset([counting(4), dataset])) == [*range(4), *range(10)]


def test_the_default_collate_needs_a_fixed_width():
    assert rows_of(*DataLoader(counting(padding="max_length", max_length=9), batch_size=4)) == list(range(10))
    with pytest.raises(ValueError, match=r"collate_fn=dataset\.collate"):
        next(iter(DataLoader(counting(), batch_size=4)))


def test_batches_are_never_overwritten_and_never_write_back():
    dataset = counting(200)
    loader = DataLoader(dataset, batch_size=8, shuffle=True, collate_fn=dataset.collate)
    for batch in loader:
        for tensor in (*batch.values(), batch.extras["source_row"]):
            tensor.fill_(-1)
    assert sorted(rows_of(*list(loader))) == list(range(200))


def test_pickles_and_copies():
    dataset = counting()
    dataset[3]
    for twin in (pickle.loads(pickle.dumps(dataset)), copy.deepcopy(dataset)):
        assert rows_of(twin.collate(twin[:])) == list(range(10))
    batch = dataset.collate(pickle.loads(pickle.dumps(dataset[:3])))
    for twin in (pickle.loads(pickle.dumps(batch)), copy.copy(batch), batch.copy(), batch.to("cpu")):
        assert isinstance(twin, Batch)
        assert rows_of(twin) == [0, 1, 2]


def test_a_batch_moves_its_inputs_and_not_its_extras():
    dataset = counting()
    moved = dataset.collate(dataset[:3]).to("meta", non_blocking=True)
    assert {tensor.device.type for tensor in moved.values()} == {"meta"}
    assert moved.extras["source_row"].tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*pin_memory.* no accelerator")
def test_pin_memory():
    dataset = counting()
    batches = list(DataLoader(dataset, batch_size=4, collate_fn=dataset.collate, pin_memory=True))
    assert rows_of(*batches) == list(range(10))
    assert batches[0]["input_ids"].is_pinned() == torch.cuda.is_available()


def test_split_gives_two_full_datasets():
    first, second = counting(20).split(0.75, seed=1)
    assert (len(first), len(second)) == (15, 5)
    assert rows_of(first.collate(first[:])) == first.rows.tolist() == counting(20).split(0.75, seed=1)[0].rows.tolist()
    assert sorted([*first.rows, *second.rows]) == list(range(20))
    assert first.rows.tolist() != counting(20).split(0.75, seed=2)[0].rows.tolist()
    assert sorted(row for part in second.split(0.4) for row in rows_of(part.collate(part[:]))) == second.rows.tolist()
    for fraction in (0, 1, 80, 0.001):
        with pytest.raises(ValueError, match="fraction"):
            first.split(fraction)


def test_split_keeps_a_rows_windows_together():
    dataset = counting(20, max_length=3, return_overflowing_tokens=True)
    first, second = dataset.split(0.5)
    assert len(first) + len(second) == len(dataset)
    assert set(first.rows).isdisjoint(second.rows)
    batch = second.collate(second[:])
    assert (batch["labels"].tolist(), batch["attention_mask"].sum()) == (second.rows.tolist(), sum(set(second.rows)))


@expects_loss
@pytest.mark.parametrize("shape", ["bytelevel", "wordlevel", "wordpiece-added", "llama3", "albert", "unlisted"])
def test_threads_share_a_dataset(shape):
    rng = random.Random(0)
    texts = [random_text(rng) for _ in range(4000)]
    dataset = TokenizingDataset(texts, library_tokenizer(shape))
    with ThreadPoolExecutor(8) as pool:
        batches = pool.map(lambda start: dataset.collate(dataset[start : start + 20]), list(range(0, 4000, 20)) * 2)
    expected = [encoding.ids for encoding in library_tokenizer(shape).encode_batch(texts)]
    assert [row for batch in batches for row in real(batch)] == expected * 2


def test_a_subclass_that_changes_items_is_heard():
    class Causal(TokenizingDataset):
        def __getitem__(self, index):
            item = super().__getitem__(index)
            return item | {"labels": item["input_ids"]}

    dataset = Causal(["a", "a b"], "wordlevel")
    (batch,) = DataLoader(dataset, batch_size=2, collate_fn=dataset.collate)
    assert batch["labels"].tolist() == [[5, -100], [5, 6]]
    assert [item["labels"].tolist() for item in dataset] == [[5], [5, 6]]


def test_ready_rows_as_transformers_makes_them():
    rows = [{"input_ids": torch.tensor([[5, 6, 7]]), "label": 1}, {"input_ids": torch.tensor([[6]]), "label": 0}]
    batch = Collator("wordlevel")(rows)
    assert (real(batch), batch["labels"].tolist()) == ([[5, 6, 7], [6]], [1, 0])
    labels = Collator("wordlevel", labels="labels")([{"input_ids": [5], "labels": [3]}] * 2)["labels"]
    assert (labels.dtype, labels.tolist()) == (torch.int64, [[3], [3]])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"input_ids": [[5], [6]]}], "not one row of integers"),
        ([{"input_ids": [5.5]}], "not one row of integers"),
        ([{"input_ids": [5]}, {"input_ids": [5], "attention_mask": [0]}], "Row 0 has no attention_mask"),
        ([{"input_ids": [5]}, {"input_ids": [5], "labels": 1}], "Row 0 has a missing label"),
        ([{"input_ids": [5], "labels": float("nan")}], "Row 0 has a missing label"),
        ([{"input_ids": [5], "labels": "pos"}], "classes="),
        ([{}, {}], "remove_unused_columns"),
    ],
)
def test_bad_ready_rows(rows, message):
    with pytest.raises(ValueError, match=message):
        Collator("wordlevel")(rows)


def test_a_collators_labels_keep_one_type():
    def batches(*groups):
        collate = Collator("wordlevel", labels="y", on_missing="keep")
        return [collate([{"text": "a", "y": y} for y in group])["labels"] for group in groups]

    assert [labels.dtype for labels in batches([0.5], [1, 2], [None])] == [torch.float32] * 3
    assert [labels.tolist() for labels in batches([1, None], [None, None])] == [[1, -100], [-100, -100]]
    with pytest.raises(ValueError, match="earlier ones were integers"):
        batches([1, 2], [2.5])


def test_a_batch_from_a_worker_keeps_every_value_and_type():
    inputs = {
        "a": torch.tensor([[-128, 127]]),
        "b": torch.tensor([128, -100]),
        "c": torch.tensor([2**63 - 1, -(2**63)]),
    }
    inputs |= {
        "large": torch.arange(2**18),
        "empty": torch.zeros(2, 0, dtype=torch.int64),
        "float": torch.tensor([0.5]),
    }
    (batch,) = DataLoader([0], collate_fn=lambda _: Batch(inputs, {"id": ["x"]}), num_workers=1)
    torch.testing.assert_close(dict(batch), inputs, rtol=0, atol=0)
    assert batch.extras == {"id": ["x"]}
