"""`transform=`, and a `datasets.Dataset`'s own."""

import copy
import pickle
import random

import datasets
import pandas as pd
import pyarrow as pa
import pytest
import torch
from rdkit import Chem
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.helpers.checks import batches, lists
from tokdata import (
    CausalLM,
    Collator,
    Encoder,
    MaskedLM,
    TokenBatchSampler,
    TokenizingDataset,
    TokenizingStream,
    WordLabels,
)

ROWS = [{"text": "a " * (1 + row % 5), "y": row % 2} for row in range(300)]
ENCODER = Encoder("wordlevel")


def longer(row):
    return {"text": row["text"] + "b", "y": 1 - row["y"]}


def random_words(row):
    return {"text": " ".join(random.choices(["a", "b"], k=12))}


def random_length(row):
    return {"text": "a " * random.randint(1, 30)}


def all_lists(data, **options):
    return list(map(lists, batches(data, **options)))


@pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])
def test_it_equals_changing_the_rows_first(kind):
    expected = all_lists(kind(list(map(longer, ROWS)), ENCODER, labels="y"))
    assert all_lists(kind(ROWS, ENCODER, labels="y", transform=longer)) == expected


def test_the_collator_and_the_mapper_apply_it_once():
    expected = lists(Collator(ENCODER, labels="y")(list(map(longer, ROWS))))
    collate = Collator(ENCODER, labels="y", transform=longer)
    assert lists(collate(ROWS)) == expected
    assert lists(collate(list(TokenizingDataset(ROWS, ENCODER, labels="y", transform=longer)))) == expected
    mapped = datasets.Dataset.from_list(ROWS).map(ENCODER.mapper(labels="y", transform=longer), batched=True)
    assert lists(Collator(ENCODER)(list(mapped))) == expected


@pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])
@pytest.mark.parametrize("workers", [0, 2])
def test_random_results_are_new_in_each_epoch(kind, workers):
    data = kind(ROWS, ENCODER, transform=random_words, task=CausalLM())
    first, second, third = (all_lists(data, num_workers=workers) for _ in range(3))
    assert first != second != third != first


def test_it_may_give_ids_and_labels():
    def own_ids(row):
        return {"input_ids": [5] * (1 + row["y"]), "labels": [6] * (1 + row["y"])}

    dataset = TokenizingDataset(ROWS, ENCODER, transform=own_ids)
    batch = lists(dataset.collate(dataset[:2]))
    assert (batch["input_ids"], batch["labels"]) == ([[5, 0], [5, 5]], [[6, -100], [6, 6]])


def test_it_cannot_change_the_source():
    def appending(row):
        row["words"].append("b")
        return {"text": " ".join(row["words"])}

    dataset = TokenizingDataset([{"words": ["a"]}], ENCODER, transform=appending)
    assert [dataset[0]["input_ids"].tolist() for _ in range(2)] == [[5, 6], [5, 6]]


def test_a_failure_names_the_row():
    dataset = TokenizingDataset({"n": [1] * 99 + [0]}, ENCODER, transform=lambda row: {"text": "a" * (1 // row["n"])})
    with pytest.raises(ZeroDivisionError, match="row 99"):
        dataset[99]
    with pytest.raises(TypeError, match="must return a dict"):
        TokenizingDataset(ROWS, ENCODER, transform=lambda row: row["text"])


def read_by_plan(plan, transform):
    windows = {"max_length": 8, "return_overflowing_tokens": True} if plan == "windows" else {}
    dataset = TokenizingDataset(ROWS, ENCODER, transform=transform, task=CausalLM(), **windows)
    if plan == "max_tokens":
        return [dataset.collate(dataset[items]) for items in TokenBatchSampler(dataset, max_tokens=64, by_length=True)]
    return batches(dataset.pack(32) if plan == "packs" else dataset)


@pytest.mark.parametrize("plan", ["max_tokens", "packs", "windows"])
def test_a_read_that_does_not_fit_the_plan_is_an_error(plan):
    random.seed(0)
    assert read_by_plan(plan, random_words)
    with pytest.raises(ValueError, match=r"Row \d+ .*transform"):
        read_by_plan(plan, random_length)


@pytest.mark.parametrize("packs", [False, True])
def test_a_stream_resumes_with_the_same_random_rows(packs):
    def loader():
        stream = TokenizingStream(ROWS, ENCODER, transform=random_length, task=CausalLM(), shuffle=True)
        stream = stream.pack(32) if packs else stream
        return StatefulDataLoader(stream, batch_size=16, collate_fn=stream.collate)

    whole, resumed = loader(), loader()
    steps = [(batch["input_ids"].tolist(), copy.deepcopy(whole.state_dict())) for batch in whole]
    resumed.load_state_dict(steps[3][1])
    assert [batch["input_ids"].tolist() for batch in resumed] == [ids for ids, _ in steps[4:]]


def test_ranks_may_not_share_out_packs_of_random_rows():
    stream = TokenizingStream(ROWS, ENCODER, transform=random_length, task=CausalLM(), rank=0, world_size=2)
    with pytest.raises(ValueError, match="even=False"):
        batches(stream.pack(32))


@pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])
def test_a_datasets_own_transform_comes_first(kind):
    source = datasets.Dataset.from_list(ROWS).shuffle(0)
    own = source.with_transform(lambda batch: {"text": ["b " + text for text in batch["text"]], "y": batch["y"]})
    expected = all_lists(kind([longer(row) for row in own], ENCODER, labels="y"))
    assert all_lists(kind(own, ENCODER, labels="y", transform=longer)) == expected
    assert all_lists(kind(own, ENCODER)) == all_lists(kind(list(own), ENCODER))


def reworded(row):
    return row | {"text": row["text"] + " b"}


@pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])
@pytest.mark.parametrize("is_the_datasets_own", [False, True])
def test_class_names_outlive_a_transform(kind, is_the_datasets_own):
    source = datasets.Dataset.from_dict({"text": ["a"] * 3, "y": [0, 1, -1]})
    source = source.cast_column("y", datasets.ClassLabel(names=["no", "yes"]))
    options = {"labels": "y", "on_missing": "skip"}
    if is_the_datasets_own:
        source = source.with_transform(lambda batch: batch)
    else:
        options["transform"] = reworded
    assert kind(source, ENCODER, **options).classes == ["no", "yes"]
    assert all_lists(kind(source, ENCODER, classes=["yes", "no"], **options))[0]["labels"] == [1, 0]


@pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])
def test_the_names_of_tags_outlive_a_transform(kind):
    source = datasets.Dataset.from_dict({"words": [["a", "b"]], "tags": [[0, 1]]})
    source = source.cast_column("tags", datasets.List(datasets.ClassLabel(names=["O", "X"])))
    data = kind(source, ENCODER, text="words", task=WordLabels("tags"), classes=["X", "O"], transform=lambda _: {})
    assert all_lists(data)[0]["labels"] == [[1, 0]]


@pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])
def test_the_texts_of_a_csv_file_stay_as_typed(kind, tmp_path):
    (tmp_path / "rows.csv").write_text("version,stock,y\n3.10,NA,1\n2,4,0\n")
    options = {"text": "{version}:{stock}", "labels": "y", "transform": lambda row: {"y": row["y"] + 1}}
    (batch,) = batches(kind(tmp_path / "rows.csv", "bytelevel", **options))
    assert lists(batch) == lists(Encoder("bytelevel")(["3.10:NA", "2:4"])) | {"labels": [2, 1]}


def test_old_ids_never_take_the_place_of_changed_text():
    rows = [{"text": "a", "input_ids": [5], "y": 0}]
    assert TokenizingDataset(rows, ENCODER, text="text", transform=reworded)[0]["input_ids"].tolist() == [5, 6]
    assert TokenizingDataset(rows, ENCODER, labels="y", transform=lambda row: row | {"y": 1})[0]["labels"] == 1
    with pytest.raises(ValueError, match="Pass text='text'"):
        TokenizingDataset(rows, ENCODER, transform=reworded)


def test_a_label_of_another_type_names_its_row():
    rows = {"text": ["a"] * 200, "n": list(range(200))}
    dataset = TokenizingDataset(rows, ENCODER, labels="y", transform=lambda row: {"y": 0.5 if row["n"] == 177 else 1})
    with pytest.raises(ValueError, match="row 177 are floats"):
        dataset[177]


def random_smiles(row):
    return {"text": Chem.MolToSmiles(Chem.MolFromSmiles(row["text"]), doRandom=True)}


MOLECULES = ["CC(=O)Oc1ccccc1C(=O)NCCc1ccc(O)cc1"] * 4


def test_rdkit_draws_anew_in_each_worker_and_epoch_and_alike_in_a_seeded_stream():
    def texts(data, **options):
        return [text for batch in batches(data, 1, **options) for text in data.encoder.decode(batch["input_ids"])]

    torch.manual_seed(0)
    dataset = TokenizingDataset(MOLECULES, "smiles", transform=random_smiles)
    assert len({*texts(dataset, num_workers=2), *texts(dataset, num_workers=2)}) > 6
    first, second = (texts(TokenizingStream(MOLECULES, "smiles", transform=random_smiles)) for _ in range(2))
    assert first == second != first[:1] * 4


def test_fixed_masks_fix_a_random_transform_too():
    train = TokenizingDataset(MOLECULES, "smiles", transform=random_smiles, task=MaskedLM(), add_tokens=["[MASK]"])
    valid = train.with_fixed_masks()
    assert valid[0]["input_ids"].tolist() == valid[0]["input_ids"].tolist()
    assert len({tuple(train[0]["input_ids"].tolist()) for _ in range(4) if valid[0]}) > 1


@pytest.mark.parametrize("labels", ["y", list(range(6))], ids=["by name", "by value"])
def test_a_validation_set_without_the_transform(labels):
    rows = {"text": ["a", "b", "ab"] * 2, "y": list(range(6))}
    dataset = TokenizingDataset(rows, "wordlevel", labels=labels, transform=lambda row: {"text": "a a a"})
    valid = dataset.select([4, 2, 4]).without_transform()
    batch = valid.collate(valid[:])
    assert (batch["input_ids"].tolist(), batch["labels"].tolist()) == ([[6], [7], [6]], [4, 2, 4])
    assert dataset.collate(valid[:])["input_ids"].tolist() == [[6], [7], [6]]
    with pytest.raises(ValueError, match="has no transform"):
        valid.without_transform()


def test_a_row_has_its_own_windows_without_the_transform():
    options = {"max_length": 2, "return_overflowing_tokens": True, "transform": lambda row: {"text": "a"}}
    valid = TokenizingDataset(["a", "b b b"], "wordlevel", **options).select([1]).without_transform()
    assert [item["input_ids"].tolist() for item in valid] == [[6, 6], [6]]


def doubled(row):
    return {"text": f"{row['text']} {row['text']}"}


@pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])
@pytest.mark.parametrize("form", [list, pd.DataFrame, pa.Table.from_pylist, datasets.Dataset.from_list])
def test_rows_in_memory_with_a_transform_can_go_to_a_spawned_worker(kind, form):
    rows = form([{"text": "a", "y": 1}, {"text": "b", "y": 0}])
    copy = pickle.loads(pickle.dumps(kind(rows, "wordlevel", labels="y", transform=doubled)))
    assert [(item["input_ids"].tolist(), item["labels"].item()) for item in copy] == [([5, 5], 1), ([6, 6], 0)]
    if kind is TokenizingDataset:
        assert copy.without_transform()[1]["input_ids"].tolist() == [6]
