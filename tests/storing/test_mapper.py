"""`encoder.mapper` under `datasets.map`, and the ready rows that it makes."""

import copy
import json
import pickle

import datasets
import numpy as np
import pyarrow as pa
import pytest
import torch
from datasets.fingerprint import Hasher
from transformers import AutoTokenizer

from tests.helpers.checks import batches, expects_loss, lists, run
from tests.helpers.shapes import library_tokenizer
from tests.helpers.text import PROSE
from tokdata import Chat, Collator, Encoder, TokdataWarning, TokenizingDataset, TokenizingStream, WordLabels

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
    mapper = Encoder("wordlevel").mapper("text", remove_columns=removed)
    mapped = source(iterable, form).map(mapper, batched=batched, remove_columns=removed)
    assert columns(mapped) == {name: values for name, values in SOURCE.items() if name != removed} | {
        "input_ids": [[5, 6, 7, 5, 6], [7], [6, 5]],
        "token_type_ids": [[0] * 5, [0], [0, 0]],
        "attention_mask": [[1] * 5, [1], [1, 1]],
    }


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("iterable", [False, True])
def test_windows_repeat_the_other_columns(form, iterable):
    mapper = Encoder("wordlevel", return_token_type_ids=False, **WINDOWS).mapper("text", remove_columns="text")
    mapped = columns(source(iterable, form).map(mapper, batched=True, batch_size=2, remove_columns="text"))
    assert mapped.keys() == {"y", "input_ids", "attention_mask"}
    assert (mapped["input_ids"], mapped["y"]) == ([[5, 6, 7], [7, 5, 6], [7], [6, 5]], [1, 1, 0, 1])


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
@pytest.mark.parametrize("iterable", [False, True])
def test_one_row_cannot_become_more_or_fewer(form, iterable):
    with pytest.raises(ValueError, match="batched=True"):
        columns(source(iterable, form).map(Encoder("wordlevel", **WINDOWS).mapper("text")))
    with pytest.raises(ValueError, match="batched=True"):
        Encoder("wordlevel", on_missing="skip").mapper("text")({"text": None})


@pytest.mark.parametrize("rules", [{}, WINDOWS, {"on_missing": "skip"}])
def test_a_dataset_in_its_default_format_needs_only_maps_remove_columns(rules):
    mapper = Encoder("wordlevel", return_token_type_ids=False, **rules).mapper("text")
    mapped = source(False).map(mapper, batched=True, remove_columns="text")
    assert mapped.column_names == ["y", "input_ids", "attention_mask"]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("iterable", [False, True])
def test_batches_with_and_without_skipped_rows_give_the_same_columns(form, iterable):
    dataset = datasets.Dataset.from_dict({"text": ["a", "b", None, "ab", None, None, "a"], "y": range(7)})
    dataset = (dataset.to_iterable_dataset() if iterable else dataset).with_format(form)
    mapper = Encoder("wordlevel", on_missing="skip").mapper("text")
    mapped = columns(dataset.map(mapper, batched=True, batch_size=2, remove_columns="text"))
    assert (mapped["input_ids"], mapped["y"]) == ([[5], [6], [7], [5]], [0, 1, 3, 6])


def test_repeated_columns_keep_their_features():
    kinds = {"text": datasets.Value("string"), "small": datasets.Value("int8"), "free": datasets.Json()}
    rows = {"text": ["a b ab a", "b"], "small": [1, None], "free": [{"a": 1}, {"b": [2]}]}
    dataset = datasets.Dataset.from_dict(rows, features=datasets.Features(kinds))
    mapped = dataset.map(Encoder("wordlevel", **WINDOWS).mapper(), batched=True, batch_size=1)
    assert {name: mapped.features[name] for name in kinds} == kinds
    assert {name: mapped[name] for name in kinds} == {name: [a, a, b] for name, (a, b) in rows.items()}


@pytest.mark.parametrize("iterable", [False, True])
@pytest.mark.parametrize("rules", [{}, WINDOWS])
def test_new_columns_outlive_old_ones_of_the_same_name(iterable, rules):
    dataset = datasets.Dataset.from_dict({"text": ["a b ab a", None], "labels": ["no", "yes"], "input_ids": [[1], [1]]})
    mapper = Encoder("wordlevel", **rules).mapper(
        labels="labels", classes=["yes", "no"], on_missing="skip", remove_columns=dataset.column_names
    )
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
        encoder.mapper("text", features={}), encoder.mapper("text", remove_columns="text"),
    ]  # fmt: skip
    assert len({before, *map(Hasher.hash, others)}) == len(others) + 1


def test_the_cache_hits_and_misses(tmp_path):
    source(False).save_to_disk(tmp_path)
    dataset = datasets.load_from_disk(tmp_path)
    files = [dataset.map(Encoder("wordlevel", max_length=n).mapper(), batched=True).cache_files for n in (2, 2, 3)]
    assert files[0] == files[1] != files[2]


def class_labelled(iterable, form, labels=(1, 0, 1)):
    dataset = datasets.Dataset.from_dict(SOURCE | {"y": labels})
    dataset = dataset.to_iterable_dataset() if iterable else dataset
    return dataset.cast_column("y", datasets.ClassLabel(names=["no", "yes"])).with_format(form)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("iterable", [False, True])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [([1, 0, 1], {"classes": ["yes", "no"]}, [0, 1, 0]), ([1, -1, 0], {"on_missing": "keep"}, [1, -100, 0])],
)
def test_class_labels_are_read_by_name_or_refused(iterable, form, batched, labels, options, expected):
    dataset = class_labelled(iterable, form, labels)

    def mapped(**more):
        mapper = Encoder("wordlevel").mapper("text", labels="Y", **options, **more)
        return columns(dataset.map(mapper, batched=batched))["labels"]

    assert mapped(features=dataset.features) == expected
    if form is None and not iterable:
        assert mapped() == expected
    else:
        with pytest.raises(ValueError, match=r"features=dataset\.features"):
            mapped()


def test_integers_that_need_no_names():
    def labels(values, **options):
        return Encoder("wordlevel").mapper(labels="y", **options)({"text": ["a", "b"], "y": values})["labels"]

    assert labels([1, 0]) == [1, 0]
    assert labels([-1.0, 0.5]) == [-1.0, 0.5]
    assert labels([-1, 1], classes=[-1, 1]) == [0, 1]
    assert labels([-1, 1], features={}) == [-1, 1]
    assert labels([1, 0], classes=["no", "yes"], features={}) == [1, 0]
    with pytest.raises(TypeError, match="features must be"):
        labels([1, 0], features=["no", "yes"])


def test_labels_that_a_wrapper_renumbered_lose_their_names():
    mapper = Encoder("wordlevel").mapper(labels="y", classes=["yes", "no"])

    def wrapper(batch, change):
        batch["y"] = list(map(change, batch["y"]))
        return mapper(batch)

    dataset = class_labelled(False, None)
    assert dataset.map(lambda batch: wrapper(batch, int), batched=True)["labels"] == [0, 1, 0]
    with pytest.raises(ValueError, match="features="):
        dataset.map(lambda batch: wrapper(batch, lambda label: 1 - label), batched=True)


@pytest.mark.parametrize("form", [None, "numpy", "torch", "arrow"])
@pytest.mark.parametrize("iterable", [False, True])
@pytest.mark.parametrize("batched", [False, True])
def test_a_row_of_words_or_messages_is_not_taken_for_a_batch(form, iterable, batched):
    def mapped(dataset, **options):
        dataset = (dataset.to_iterable_dataset() if iterable else dataset).with_format(form)
        return columns(dataset.map(Encoder("wordlevel").mapper(**options), batched=batched))

    words = datasets.Dataset.from_dict({"words": [["a", "b"], ["ab"]], "tags": [[0, 1], [1]]})
    words = words.cast_column("tags", datasets.List(datasets.ClassLabel(names=["O", "X"])))
    options = {"task": WordLabels("tags"), "classes": ["X", "O"]}
    assert mapped(words, **options, features=words.features)["labels"] == [[1, 0], [0]]
    if form is None and not iterable:
        assert mapped(words, **options)["labels"] == [[1, 0], [0]]
    else:
        with pytest.raises(ValueError, match="features="):
            mapped(words, **options)

    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    template = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    for stored in (chat, json.dumps(chat), list(map(json.dumps, chat))):
        chats = datasets.Dataset.from_dict({"messages": [stored] * 2})
        assert mapped(chats, task=Chat(), chat_template=template)["labels"] == [[-100, -100, 6, 1]] * 2


def test_an_earlier_batch_does_not_change_the_type_of_labels():
    mapper = Encoder("wordlevel").mapper(labels="y")
    labels = [mapper({"text": ["a"], "y": [value]})["labels"][0] for value in (0.5, 1, 0.5)]
    assert list(map(type, labels)) == [float, int, float]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("iterable", [False, True])
@pytest.mark.parametrize("rules", [{}, WINDOWS])
def test_the_batch_is_not_changed(form, iterable, rules):
    mapper = Encoder("wordlevel", **rules).mapper("text", labels="y", remove_columns="text")

    def wrapper(batch):
        before = repr(copy.deepcopy(batch))
        result = mapper(batch)
        assert repr(batch) == before
        return result

    assert columns(source(iterable, form).map(wrapper, batched=True, remove_columns="text"))["labels"][-2:] == [0, 1]


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
@pytest.mark.parametrize("iterable", [False, True])
@pytest.mark.parametrize("batched", [False, True])
def test_two_mappers_in_one_function(form, iterable, batched):
    encoder = Encoder("wordlevel")

    def prepare(batch):
        result = encoder.mapper("source")(batch)
        result["labels"] = encoder.mapper("target")(batch)["input_ids"]
        return result

    dataset = datasets.Dataset.from_dict({"source": ["a a", "a"], "target": ["b", "ab b"]})
    dataset = (dataset.to_iterable_dataset() if iterable else dataset).with_format(form)
    mapped = columns(dataset.map(prepare, batched=batched))
    assert (mapped["input_ids"], mapped["labels"]) == ([[5, 5], [5]], [[6], [7, 6]])


def edit_the_first_row_alone(column):
    next(iter(column)).append(9)


def edit_every_row(column):
    for row in column:
        row[0] = 9


def replace_a_row(column):
    column[-1] = [*column[0], 9]


def reverse(column):
    column.reverse()


def make_a_float(column):
    column[0][0] = 0.5


@pytest.mark.parametrize("edit", [edit_the_first_row_alone, edit_every_row, replace_a_row, make_a_float, reverse])
@pytest.mark.parametrize("unpack", [False, True])
@pytest.mark.parametrize("rules", [{}, {"on_missing": "skip"}])
def test_a_wrappers_edits_take_effect(edit, unpack, rules):
    mapper = Encoder("wordlevel", **rules).mapper("text")

    def wrapper(batch):
        result = {**mapper(batch)} if unpack else mapper(batch)
        edit(result["input_ids"])
        return result

    expected = [[5, 6, 7, 5, 6], [7], [6, 5]]
    edit(expected)
    twice = datasets.concatenate_datasets([source(False)] * 2)  # `datasets` reads its first batch more closely.
    assert twice.map(wrapper, batched=True, batch_size=3)["input_ids"] == expected * 2


def test_the_columns_behave_as_lists():
    mapper, batches, expected = Encoder("wordlevel").mapper("text"), [], [[5, 6, 7, 5, 6], [7], [6, 5]]
    source(False).map(batches.append, batched=True)
    assert list(mapper(batches[0])) == ["input_ids", "token_type_ids", "attention_mask"]
    assert json.loads(json.dumps(mapper(batches[0])["input_ids"])) == expected
    assert TokenizingDataset({**mapper(batches[0])}, "wordlevel")[1]["input_ids"].tolist() == expected[1]
    assert pickle.loads(pickle.dumps(mapper(batches[0]))) == mapper(SOURCE)
    uses = [
        len, list, repr, sorted, copy.copy, copy.deepcopy, lambda c: c, lambda c: c[1], lambda c: c[:0:-1],
        lambda c: c * 2, lambda c: expected + c, lambda c: c + expected, lambda c: expected == c, lambda c: [7] in c,
        Encoder("wordlevel").decode, lambda c: pickle.loads(pickle.dumps(c)), lambda c: pa.array(c).to_pylist(),
    ]  # fmt: skip
    for use in uses:
        assert use(mapper(batches[0])["input_ids"]) == use({**mapper(batches[0])}["input_ids"]) == use(expected)


def test_map_stores_ids_without_making_lists_of_them():
    mapper, results = Encoder("wordlevel").mapper(), []

    def remembering(batch):
        results.append(mapper(batch))
        return results[-1]

    mapped = datasets.concatenate_datasets([source(False)] * 3).map(remembering, batched=True, batch_size=3)
    assert mapped.features["attention_mask"].feature.dtype == "int8"
    assert [column._is_made for result in results for column in result.values()] == [False] * 9


def test_work_does_not_change_a_fingerprint():
    encoder = Encoder("smiles", chat_template="{{ messages[0].content }}")

    def fingerprints():
        return [Hasher.hash(value) for value in (encoder, lambda batch: encoder(batch["text"]), encoder.mapper())]

    before = fingerprints()
    with pytest.warns(TokdataWarning):
        encoder("C" * 200)
    encoder.decode(encoder("C", "N")["input_ids"])
    encoder.prompts("C")
    encoder.prompts([{"role": "user", "content": "C"}])
    TokenizingDataset(["C"], encoder).report()
    assert fingerprints() == before
    assert Hasher.hash(Encoder(encoder, max_length=9)) != before[0]


def test_a_warning_does_not_change_a_collators_fingerprint():
    collate = Collator("smiles")
    collate(["C"])
    before = Hasher.hash(collate)
    with pytest.warns(TokdataWarning):
        collate(["C" * 200])
    assert Hasher.hash(collate) == before


def test_a_spawned_worker_shares_an_encoders_warnings(tmp_path):
    script = """
import warnings
from torch.utils.data import DataLoader
from tokdata import Encoder
if __name__ == "__main__":
    encoder = Encoder("smiles")
    list(DataLoader(["C" * 200], collate_fn=encoder, num_workers=1, multiprocessing_context="spawn"))
    warnings.simplefilter("error")
    encoder("C" * 200)
"""
    assert run(script, tmp_path).stderr.count("is cut to") == 1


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
