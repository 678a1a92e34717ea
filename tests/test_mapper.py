"""`encoder.mapper` under `datasets.map`, and the ready rows that it makes."""

import datasets
import numpy as np
import pytest
import torch
from datasets.fingerprint import Hasher
from transformers import AutoTokenizer

from tests.checks import batches, expects_loss, lists, run
from tests.shapes import library_tokenizer
from tests.text import PROSE
from tokdata import Collator, Encoder, TokenizingDataset, TokenizingStream

SOURCE = {"text": ["a b ab a b", "ab", "b a"], "y": [1, 0, 1]}
WINDOWS = {"max_length": 3, "stride": 1, "return_overflowing_tokens": True}
FORMATS = [None, "numpy", "torch", "arrow", "pandas", "polars"]


def source(iterable, form=None):
    dataset = datasets.Dataset.from_dict(SOURCE)
    return (dataset.to_iterable_dataset() if iterable else dataset).with_format(form)


def columns(mapped):
    rows = list(mapped.with_format(None))
    return {name: [np.asarray(row[name]).tolist() for row in rows] for name in rows[0]}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("iterable", [False, True])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("removed", [None, "text"])
def test_every_kind_of_dataset_and_format(form, iterable, batched, removed):
    mapped = source(iterable, form).map(Encoder("wordlevel").mapper("text"), batched=batched, remove_columns=removed)
    assert columns(mapped) == {name: values for name, values in SOURCE.items() if name != removed} | {
        "input_ids": [[5, 6, 7, 5, 6], [7], [6, 5]],
        "token_type_ids": [[0] * 5, [0], [0, 0]],
        "attention_mask": [[1] * 5, [1], [1, 1]],
    }


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("iterable", [False, True])
def test_windows_repeat_the_other_columns(form, iterable):
    mapper = Encoder("wordlevel", return_token_type_ids=False, **WINDOWS).mapper("text")
    mapped = columns(source(iterable, form).map(mapper, batched=True, batch_size=2, remove_columns="text"))
    assert mapped.keys() == {"y", "input_ids", "attention_mask"}
    assert (mapped["input_ids"], mapped["y"]) == ([[5, 6, 7], [7, 5, 6], [7], [6, 5]], [1, 1, 0, 1])
    with pytest.raises(ValueError, match="batched=True"):
        columns(source(iterable, form).map(mapper))


@pytest.mark.parametrize("iterable", [False, True])
@pytest.mark.parametrize("rules", [{}, WINDOWS])
def test_new_columns_outlive_old_ones_of_the_same_name(iterable, rules):
    dataset = datasets.Dataset.from_dict({"text": ["a b ab a", None], "labels": ["no", "yes"], "input_ids": [[1], [1]]})
    mapper = Encoder("wordlevel", **rules).mapper(labels="labels", classes=["yes", "no"], on_missing="skip")
    dataset = dataset.to_iterable_dataset() if iterable else dataset
    mapped = columns(dataset.map(mapper, batched=True, remove_columns=dataset.column_names))
    expected = [[5, 6, 7], [7, 5]] if rules else [[5, 6, 7, 5]]
    assert (mapped["input_ids"], mapped["labels"], "text" in mapped) == (expected, [1] * len(expected), False)


def test_splits_processes_and_class_labels():
    dataset = source(False).cast_column("y", datasets.ClassLabel(names=["no", "yes"]))
    mapper = Encoder("wordlevel", **WINDOWS).mapper("text")
    mapped = datasets.DatasetDict(train=dataset, test=dataset).map(mapper, batched=True, num_proc=2)
    assert mapped["test"]["input_ids"] == mapped["train"]["input_ids"] == [[5, 6, 7], [7, 5, 6], [7], [6, 5]]
    assert mapped["train"].features["y"].names == ["no", "yes"]


def test_a_wrapper_may_change_the_batch_first():
    mapper = Encoder("wordlevel").mapper("text")

    def wrapper(batch):
        batch["text"] = [text[-1] for text in batch["text"]]
        return mapper(batch)

    assert source(False).map(wrapper, batched=True)["input_ids"] == [[6], [6], [5]]


@expects_loss
@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"padding": "max_length", "max_length": 20},
        {"padding": "max_length", "max_length": 20, "padding_side": "left", "return_offsets_mapping": True},
        {"padding_side": "left", "pad_to_multiple_of": 8, "return_special_tokens_mask": True},
        {"max_length": 16, "return_overflowing_tokens": True, "return_offsets_mapping": True},
    ],
)
@pytest.mark.parametrize("pair", [None, "second"])
def test_mapped_rows_give_the_batches_of_the_text(rules, pair):
    encoder = Encoder(library_tokenizer("bert"), **rules)
    raw = datasets.Dataset.from_dict({"text": PROSE, "second": PROSE[::-1], "y": [[0.5, n] for n in range(len(PROSE))]})
    expected = list(map(lists, batches(TokenizingDataset(raw, encoder, pair=pair, labels="y"))))
    mapped = raw.map(encoder.mapper("text", pair, labels="y"), batched=True, batch_size=3)
    assert (len(set(map(len, mapped["input_ids"]))) == 1) == ("padding" in rules)
    for ready in (mapped, mapped.to_list()):
        assert list(map(lists, batches(TokenizingDataset(ready, encoder)))) == expected
    assert list(map(lists, batches(TokenizingStream(mapped.to_iterable_dataset(), encoder)))) == expected
    for rows in (mapped, mapped.with_format("torch")):
        loader = torch.utils.data.DataLoader(rows, batch_size=7, collate_fn=Collator(encoder))
        assert list(map(lists, loader)) == expected


def test_rows_from_transformers_get_no_second_template():
    tokenizer = AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    raw = datasets.Dataset.from_dict({"text": PROSE, "label": range(len(PROSE))})
    mapped = raw.map(lambda batch: tokenizer(batch["text"]), batched=True).shuffle(0)
    expected = dict(tokenizer(list(mapped["text"]), padding=True)) | {"labels": list(mapped["label"])}
    for data in (TokenizingDataset(mapped, tokenizer), TokenizingStream(mapped, tokenizer)):
        assert lists(batches(data, len(PROSE))[0]) == expected


def test_ready_rows_are_checked():
    with pytest.raises(ValueError, match="Row 1 holds input_ids outside"):
        TokenizingDataset({"input_ids": [[5], [500]]}, "wordlevel")
    with pytest.raises(ValueError, match="Row 0 already holds 3 input_ids"):
        TokenizingDataset({"input_ids": [[5, 5, 5]]}, "wordlevel", max_length=2)
    both = {"text": ["a"], "input_ids": [[6]], "labels": [[-100]]}
    assert lists(TokenizingDataset(both, "wordlevel")[0]) == {"input_ids": [6], "attention_mask": [1], "labels": [-100]}
    assert TokenizingDataset(both, "wordlevel", text="text")[0]["input_ids"].tolist() == [5]


@expects_loss
def test_the_fingerprint_follows_the_tokenizer_and_the_rules_alone(tmp_path):
    mapper = Encoder("smiles", stride=1, padding_side="left").mapper("text")
    before = Hasher.hash(mapper)
    mapper({"text": ["C" * 200]})
    script = """
from datasets.fingerprint import Hasher
from tokdata import Encoder
print(Hasher.hash(Encoder("smiles", padding_side="left").mapper("text", stride=1)))
"""
    assert before == Hasher.hash(mapper) == run(script, tmp_path).stdout.strip()
    encoder = Encoder("smiles")
    others = [
        encoder.mapper("text"), encoder.mapper("body"), encoder.mapper("text", "body"),
        encoder.mapper("text", labels="y"), encoder.mapper("text", max_length=9),
        encoder.mapper("text", split_special_tokens=True), Encoder("bytelevel").mapper("text"),
    ]  # fmt: skip
    assert len({before, *map(Hasher.hash, others)}) == len(others) + 1


def test_the_cache_hits_and_misses(tmp_path):
    source(False).save_to_disk(tmp_path)
    dataset = datasets.load_from_disk(tmp_path)
    files = [dataset.map(Encoder("wordlevel", max_length=n).mapper(), batched=True).cache_files for n in (2, 2, 3)]
    assert files[0] == files[1] != files[2]


@pytest.mark.parametrize("form", [None, "torch", "arrow"])
@pytest.mark.parametrize("iterable", [False, True])
def test_class_labels_are_read_by_name(iterable, form):
    dataset = source(False).cast_column("y", datasets.ClassLabel(names=["no", "yes"]))
    dataset = (dataset.to_iterable_dataset() if iterable else dataset).with_format(form)
    mapper = Encoder("wordlevel").mapper(labels="Y", classes=["yes", "no"])
    assert columns(dataset.map(mapper, batched=True))["labels"] == [0, 1, 0]


def test_copied_batches_filters_and_empty_rows():
    mapper = Encoder("wordlevel").mapper("text")
    assert source(False).map(lambda batch: mapper(batch.copy()), batched=True)["input_ids"][1] == [7]
    assert source(False).filter(lambda row: len(mapper(row)["input_ids"]) < 3)["text"] == ["ab", "b a"]
    empty_first = datasets.Dataset.from_dict({"text": ["", "", "a"]})
    assert empty_first.map(mapper, writer_batch_size=2)["input_ids"] == [[], [], [5]]


def test_classes_number_ready_rows_in_any_format():
    ready = datasets.Dataset.from_dict({"input_ids": [[5], [6]], "labels": [1, 2]})
    collate = Collator("wordlevel", labels="labels", classes=[1, 2])
    assert [collate(list(rows))["labels"].tolist() for rows in (ready, ready.with_format("torch"))] == [[0, 1]] * 2


def test_ready_columns_of_unequal_length():
    with pytest.raises(ValueError, match="differ in length"):
        TokenizingDataset({"input_ids": [[5], [6]], "attention_mask": [[1]]}, "wordlevel")
