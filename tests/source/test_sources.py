"""Sources, labels and kept columns."""

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from tests.helpers.checks import lists, real
from tokdata import Collator, Encoder, TokenizingDataset

COLUMNS = {"sentence": ["a", "b a", "ab"], "y": [1, 0, 2], "id": [10, 11, 12]}
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]
IDS = [[5], [6, 5], [7]]


def everything(source, tokenizer="wordlevel", **options):
    """All of a source's rows as one batch."""
    dataset = TokenizingDataset(source, tokenizer, **options)
    return dataset.collate(dataset[:])


TABLES = {
    "dicts": lambda: ROWS,
    "columns": lambda: COLUMNS,
    "arrays": lambda: {name: np.array(values) for name, values in COLUMNS.items()},
    "pandas": lambda: pd.DataFrame(COLUMNS, index=[7, 3, 5]),
    "pandas objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "pandas categories": lambda: pd.DataFrame(COLUMNS, dtype="category"),
    "arrow": lambda: pa.table(COLUMNS),
    "arrow batch": lambda: pa.record_batch(COLUMNS),
    "arrow slices": lambda: pa.concat_tables([pa.table(COLUMNS)] * 2).slice(3),
    "arrow chunks": lambda: pa.concat_tables([pa.table(COLUMNS).slice(0, 1), pa.table(COLUMNS).slice(1)]),
    "datasets": lambda: datasets.Dataset.from_dict(COLUMNS).with_format("torch"),
    "datasets selected": lambda: datasets.Dataset.from_list(ROWS[::-1]).select([2, 1, 0]),
}


@pytest.mark.parametrize("kind", TABLES)
def test_tables(kind):
    batch = everything(TABLES[kind](), labels="y", keep=["id"])
    assert (real(batch), batch["labels"].tolist(), batch.extras["id"]) == (IDS, [1, 0, 2], [10, 11, 12])
    assert list(batch) == ["input_ids", "token_type_ids", "attention_mask", "labels"]


@pytest.mark.parametrize("wrap", [list, tuple, iter, np.array, pd.Series, pa.array])
def test_bare_strings(wrap):
    assert real(everything(wrap(COLUMNS["sentence"]))) == real(Encoder("wordlevel")(wrap(COLUMNS["sentence"]))) == IDS


def test_pairs_in_each_form():
    expected = lists(Encoder("wordlevel")(["a", "b"], ["ab", ""]))
    assert lists(everything([("a", "ab"), ["b", ""]])) == expected
    assert lists(everything({"q": ["a", "b"], "r": ["ab", ""]}, pair="r")) == expected


def test_a_shuffled_and_filtered_dataset_keeps_text_and_labels_together():
    source = datasets.Dataset.from_dict({"text": ["a " * n for n in range(50)], "n": range(50)})
    source = source.shuffle(seed=1).filter(lambda row: row["n"] % 3)
    batch = everything(source, labels="n")
    assert batch["attention_mask"].sum(1).tolist() == batch["labels"].tolist() == list(source["n"])


def test_later_changes_to_the_source_do_not_reach_the_dataset():
    columns = {name: list(values) for name, values in COLUMNS.items()}
    dataset = TokenizingDataset(columns, "wordlevel", labels="y", keep="id")
    for values in columns.values():
        values.reverse()
    batch = dataset.collate(dataset[:])
    assert (real(batch), batch["labels"].tolist(), batch.extras["id"]) == (IDS, [1, 0, 2], [10, 11, 12])


def test_choosing_the_text_column():
    assert real(everything({"title": ["a"], "Text": ["b"]})) == [[6]]
    assert real(everything({"review": ["a"], "tag": ["x"]}, labels="tag", classes=["x"])) == [[5]]
    with pytest.raises(ValueError, match=r"text=.*'title', 'body'"):
        everything({"title": ["a"], "body": ["b"], "n": [1]})
    with pytest.raises(ValueError, match=r"text='bdy' is not a column.*Did you mean 'body'"):
        everything({"title": ["a"], "body": ["b"]}, text="bdy")
    with pytest.raises(ValueError, match="bare text"):
        everything(["a"], labels="y")


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (["a", None], {}, ValueError, "Row 1 has no text.*on_missing"),
        (["a", float("nan")], {}, ValueError, "Row 1 has no text"),
        (pd.DataFrame({"text": ["a", None]}), {}, ValueError, "Row 1 has no text in column 'text'"),
        ([("a", "b"), ("a", None)], {}, ValueError, "Row 1 has no text of pairs"),
        (["a", 7], {"on_missing": "skip"}, TypeError, "Row 1 is int 7"),
        (["a", b"b"], {}, TypeError, "Row 1 is bytes"),
        (pa.table({"text": [b"a"]}), {}, TypeError, "Row 0 in column 'text' is bytes"),
        (["a", "b\ud800"], {}, ValueError, "Row 1 holds a lone surrogate"),
        (pa.array([b"a", b"\xf0"]).view(pa.string()), {}, ValueError, "not valid UTF-8"),
        (["a", ("a", "b")], {}, TypeError, "Row 1 is tuple"),
        ([("a", "b"), "ab"], {}, TypeError, "Row 1 is 'ab', where a pair"),
        ([{"text": "a"}, "b"], {}, TypeError, "Row 1 is 'b', where a dict"),
        ({"text": ["a", "b"], "y": [1]}, {"labels": "y"}, ValueError, "differ in length"),
        ({"text": "a b"}, {}, TypeError, "a value for each row"),
        (datasets.DatasetDict(train=datasets.Dataset.from_dict(COLUMNS)), {}, TypeError, "splits 'train'"),
        ({"text": ["a", "b"], "y": [1, None]}, {"labels": "y"}, ValueError, "Row 1 has a missing label"),
        ({"text": ["a", "b"], "y": [1.0, np.nan]}, {"labels": "y"}, ValueError, "Row 1 has a missing label"),
        ({"text": ["a", "b"], "y": [1.0, 1e300]}, {"labels": "y"}, ValueError, "row 1 .* not a finite"),
        ({"text": ["a", "b"], "y": [1, "x"]}, {"labels": "y"}, TypeError, "row 1"),
        ({"text": ["a", "b"], "y": [[1], [1, 2]]}, {"labels": "y"}, ValueError, "Row 1 .* 2 labels"),
        ({"text": ["a", "b"], "y": ["p", "q"]}, {"labels": "y", "classes": ["p"]}, ValueError, "row 1 .* 'q'"),
        ({"text": ["a"], "y": ["p"]}, {"labels": "y", "classes": {"p"}}, TypeError, "must be a list"),
        ({"text": ["a"], "y": ["p"]}, {"labels": "y", "classes": ["p", "p"]}, ValueError, "twice"),
        (["a"], {"classes": ["p"]}, ValueError, "labels="),
    ],
)
def test_bad_rows(source, options, error, message):
    with pytest.raises(error, match=message):
        TokenizingDataset(source, "wordlevel", **options)


def test_bad_rows_in_the_encoder_and_the_collator():
    for entry_point in (Encoder("wordlevel"), Collator("wordlevel")):
        with pytest.raises(ValueError, match="Row 1 has no text"):
            entry_point(["a", None])
        with pytest.raises(TypeError, match="Row 1 is bytes"):
            entry_point(["a", b"a"])
    with pytest.raises(ValueError, match="differ in length"):
        Encoder("wordlevel")(["a", "b"], ["a"])


@pytest.mark.parametrize("wrap", [dict, pd.DataFrame, pa.table])
def test_missing_values_are_skipped_or_kept(wrap):
    source = wrap({"text": ["a", None, "b", "ab"], "y": [0.5, 1.5, None, 2.5], "c": ["p", "p", None, "q"]})
    skipped = everything(source, labels="y", on_missing="skip")
    assert (real(skipped), skipped["labels"].tolist()) == ([[5], [7]], [0.5, 2.5])
    assert skipped.extras["source_row"].tolist() == [0, 3]
    kept = everything(source, labels="y", on_missing="keep")
    assert (real(kept), kept["labels"].isnan().tolist()) == ([[5], [], [6], [7]], [False, False, True, False])
    assert everything(source, labels="c", classes=["q", "p"], on_missing="keep")["labels"].tolist() == [1, 1, -100, 0]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([3, 0], torch.int64, [3, 0]),
        ([True, False], torch.int64, [1, 0]),
        ([True, 2], torch.int64, [1, 2]),
        (np.array([3, 0], np.uint8), torch.int64, [3, 0]),
        (torch.tensor([3, 0]), torch.int64, [3, 0]),
        ([1, 0.5], torch.float32, [1.0, 0.5]),
        ([[1, 0], [0, 1]], torch.float32, [[1.0, 0.0], [0.0, 1.0]]),
    ],
)
def test_label_types(values, dtype, expected):
    for batch in (everything({"text": ["a", "b"], "y": values}, labels="y"), everything(["a", "b"], labels=values)):
        assert (batch["labels"].dtype, batch["labels"].tolist()) == (dtype, expected)


def test_several_label_columns_make_a_matrix():
    source = {"text": ["a", "b"], "p": [1, None], "q": [True, False]}
    labels = everything(source, labels=["p", "q"], on_missing="keep")["labels"]
    assert (labels.dtype, labels.nan_to_num(-1).tolist()) == (torch.float32, [[1, 1], [-1, 0]])
    assert everything(source, labels=["p", "q"], on_missing="skip")["labels"].tolist() == [[1, 1]]


def test_string_labels_need_classes_and_the_error_has_the_list():
    source = {"text": ["a", "b", "a"], "y": ["pos", "neg", "pos"]}
    with pytest.raises(ValueError, match=r"classes=\['neg', 'pos'\]"):
        everything(source, labels="y")
    assert everything(source, labels="y", classes=["pos", "other", "neg"])["labels"].tolist() == [0, 2, 0]


def test_classes_for_numbers():
    source = {"text": ["a", "b"], "y": [1, 2]}
    assert everything(source, labels="y", classes=[1, 2, 3])["labels"].tolist() == [0, 1]
    assert everything(source, labels="y", classes=["1", "2"])["labels"].tolist() == [0, 1]
    assert everything(source, labels="y", classes=["low", "mid", "high"])["labels"].tolist() == [1, 2]
    with pytest.raises(ValueError, match="row 1"):
        everything(source, labels="y", classes=["low", "high"])


def test_a_class_label_brings_its_own_names():
    features = datasets.Features(text=datasets.Value("string"), y=datasets.ClassLabel(names=["neg", "pos"]))
    source = datasets.Dataset.from_dict({"text": ["a", "b", "a"], "y": [1, 0, -1]}, features=features)
    with pytest.raises(ValueError, match="Row 2 has a missing label"):
        everything(source, labels="y")
    dataset = TokenizingDataset(source, "wordlevel", labels="y", on_missing="keep")
    assert (dataset.classes, dataset.collate(dataset[:])["labels"].tolist()) == (["neg", "pos"], [1, 0, -100])
    assert everything(source, labels="y", classes=["pos", "neg"], on_missing="skip")["labels"].tolist() == [0, 1]
    renumbered = TokenizingDataset(source, "wordlevel", labels="y", classes=["pos", "neg"], on_missing="skip")
    for rows in (list(source), list(renumbered)):
        assert renumbered.collate(rows)["labels"].tolist() == [0, 1]


def test_lists_of_declared_classes_become_multi_hot_rows():
    features = datasets.Features(text=datasets.Value("string"), y=[datasets.ClassLabel(names=["p", "q", "r"])])
    source = datasets.Dataset.from_dict({"text": ["a", "b"], "y": [[0, 2], [1, 2]]}, features=features)
    assert everything(source, labels="y")["labels"].tolist() == [[1, 0, 1], [0, 1, 1]]


def test_labels_given_as_values():
    frame = pd.DataFrame({"text": ["a", "b"], "p": [1, 0], "q": [0, 1]})
    assert everything(frame, labels=frame[["p", "q"]])["labels"].tolist() == [[1, 0], [0, 1]]
    assert everything(frame, labels=["y", "x"], classes=["x", "y"])["labels"].tolist() == [1, 0]
    with pytest.raises(TypeError, match="Row 0"):
        Encoder("wordlevel")(frame[["text"]])
