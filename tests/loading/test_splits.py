"""`select`, `labels` and `split`."""

import pickle
import random
from collections import Counter

import datasets
import numpy as np
import pandas as pd
import pytest
import torch

from tests.helpers.checks import batches, lists
from tokdata import CausalLM, Collator, TokenBatchSampler, TokenizingDataset, TokenizingStream

WINDOWS = {"max_length": 3, "stride": 1, "return_overflowing_tokens": True}


def rows(count=1000):
    rng = random.Random(0)
    return [
        {
            "text": "a b " * (row % 4) + "ab", "y": int(row % 50 == 0), "kind": rng.choice("xxxxxyyz"),
            "scaffold": f"s{int(rng.paretovariate(0.4)) % 300}", "score": rng.expovariate(1),
        }
        for row in range(count)
    ]  # fmt: skip


@pytest.mark.parametrize("holds_items", [True, False])
@pytest.mark.parametrize(
    "options", [{"labels": "y"}, {"task": CausalLM()}, WINDOWS, WINDOWS | {"transform": lambda row: {}, "labels": "y"}]
)
def test_select_gives_a_full_dataset_of_those_items(request, options, holds_items):
    if not holds_items:
        request.getfixturevalue("no_held_items")
    dataset = TokenizingDataset(rows(12), "wordlevel", text="text", keep="kind", **options)
    indices = [7, -1, 2, 7, 3]
    chosen = dataset.select(indices)
    expected = [(lists(dataset[index]), dataset[index].extras) for index in indices]
    assert [(lists(item), item.extras) for item in chosen] == expected
    assert lists(chosen.select([4, 0])[0]) == expected[4][0]
    assert chosen.lengths.tolist() == dataset.lengths[indices].tolist()
    assert chosen.report().to_dict()["items"] == len(indices)
    assert sum(map(len, TokenBatchSampler(chosen, max_tokens=16))) == len(indices)
    if "transform" not in options:
        assert lists(pickle.loads(pickle.dumps(chosen))[1]) == expected[1][0]
    if options is WINDOWS:
        assert [chosen.alignment(place) for place in range(5)] == list(map(dataset.alignment, indices))
        with pytest.raises(ValueError, match="other data"):
            dataset.select([1]).load_state_dict(dataset.select([2]).select([0]).state_dict())


def test_the_forms_of_indices():
    dataset = TokenizingDataset(["a"] * 4, "wordlevel")
    mask = [False, True, False, True]
    forms = [[1, 3], range(1, 4, 2), slice(1, None, 2), torch.tensor([1, 3]), mask, pd.Series(mask), iter([1, -1])]
    assert [dataset.select(form).rows.tolist() for form in forms] == [[1, 3]] * len(forms)
    assert len(dataset.select([])) == 0
    for wrong, error in [([4], IndexError), ([0.5], TypeError), ([True], ValueError), (1, TypeError)]:
        with pytest.raises(error):
            dataset.select(wrong)


@pytest.mark.parametrize(
    "options",
    [
        {"labels": "kind", "classes": ["x", "y", "z"]},
        {"labels": ["y", "score"], **WINDOWS},
        {"labels": "twice", "transform": lambda row: {"twice": 2 * row["y"]}},
    ],
)
def test_labels_are_those_of_the_batches(options):
    whole = TokenizingDataset(rows(60), "wordlevel", text="text", **options)
    for dataset in (whole, whole.select([50, 3])):
        assert dataset.labels.tolist() == [label for batch in batches(dataset) for label in batch["labels"].tolist()]
    assert TokenizingDataset(["a"], "wordlevel", task=CausalLM()).labels is None


def test_several_fractions():
    dataset = TokenizingDataset(rows(), "wordlevel")
    parts = dataset.split([0.8, 0.1, 0.1], seed=3)
    assert list(map(len, parts)) == [800, 100, 100]
    assert sorted(np.concatenate([part.rows for part in parts])) == list(range(1000))
    # A seed gives the split that it has always given.
    assert parts[0].rows.tolist() == sorted(np.random.RandomState(3).permutation(1000)[:800])
    for wrong in ([0.8, 0.1], [1], [1.5, -0.5], [0.9999, 0.0001]):
        with pytest.raises(ValueError, match=r"add up to 1|empty"):
            dataset.split(wrong)


@pytest.mark.parametrize("form", [list, pd.DataFrame, lambda own: datasets.Dataset.from_list(own[::-1]).shuffle(0)])
def test_each_class_is_shared_out(form):
    source = form(rows())
    kinds = [row["kind"] for row in source] if isinstance(source, list) else list(source["kind"])
    dataset = TokenizingDataset(source, "wordlevel", labels="y")
    for stratify in ("y", "labels", dataset.labels):
        assert [part.labels.sum() for part in dataset.split([0.7, 0.2, 0.1], stratify=stratify)] == [14, 4, 2]
    for stratify in ("kind", kinds):
        _, valid = dataset.split(0.9, stratify=stratify)
        found = Counter(kinds[row] for row in valid.rows)
        assert all(abs(found[kind] - count / 10) <= 1 for kind, count in Counter(kinds).items())
    assert len({tuple(dataset.split(0.9, seed, stratify="score")[1].rows) for seed in range(3)}) == 3


def test_numbers_are_stratified_by_size_and_matrices_by_their_rare_labels():
    dataset = TokenizingDataset(rows(), "wordlevel", labels="score")
    _, valid = dataset.split(0.9, stratify="score")
    assert np.histogram(valid.labels, np.quantile(dataset.labels, [0, 0.2, 0.4, 0.6, 0.8, 1]))[0].tolist() == [20] * 5
    matrix = np.random.default_rng(0).random((1000, 8)) < [0.5] * 7 + [0.03]
    _, valid = TokenizingDataset(["a"] * 1000, "wordlevel", labels=matrix).split(0.8, stratify="labels")
    assert abs(valid.labels[:, -1].sum() - matrix[:, -1].sum() / 5) <= 1


@pytest.mark.parametrize("options", [{}, WINDOWS, {"transform": lambda row: {}}])
@pytest.mark.parametrize("stratify", [None, "kind"])
def test_a_group_stays_whole(options, stratify):
    source = rows()
    dataset = TokenizingDataset(source, "wordlevel", text="text", **options)
    scaffolds = [row["scaffold"] for row in source]
    splits = [dataset.split([0.8, 0.1, 0.1], 1, groups=own, stratify=stratify) for own in ("scaffold", scaffolds)]
    part_rows = [[set(part.rows.tolist()) for part in parts] for parts in splits]
    assert part_rows[0] == part_rows[1]
    assert sum(len({scaffolds[row] for row in own}) for own in part_rows[0]) == len(set(scaffolds))
    assert np.abs(np.array(list(map(len, part_rows[0]))) - [800, 100, 100]).max() <= 5
    if stratify:
        found, total = (Counter(source[row]["kind"] for row in own) for own in (part_rows[0][1], range(1000)))
        assert all(abs(found[kind] - count / 10) <= 3 for kind, count in total.items())


def test_values_that_do_not_fit_the_rows_are_refused():
    source = rows(20)
    dataset = TokenizingDataset(source, "wordlevel")
    for options, message in [({"groups": [1, 2]}, "has 2 values"), ({"groups": [1] * 20}, "form 1 groups"),
                             ({"stratify": "knid"}, "Did you mean 'kind'")]:  # fmt: skip
        with pytest.raises(ValueError, match=message):
            dataset.split(0.5, **options)
    with pytest.raises(ValueError, match="keep="):
        pickle.loads(pickle.dumps(dataset)).split(0.5, groups="kind")
    source.reverse()
    with pytest.raises(ValueError, match="has been changed"):
        dataset.split(0.5, groups="kind")


def test_lists_of_classes_become_multi_hot_rows():
    names, expected = ["sun", "rain", "fog"], [[0, 1, 1], [0, 0, 0], [1, 0, 0]]
    declared = datasets.Features({"text": datasets.Value("string"), "y": [datasets.ClassLabel(names=names[::-1])]})
    sources = [{"text": ["a"] * 3, "y": y} for y in ([["fog", "rain"], [], ["sun"]], [[1, 2], [], [0]], expected)]
    sources.append(datasets.Dataset.from_dict({"text": ["a"] * 3, "y": [[0, 1], [], [2]]}, declared))
    for source in sources:
        dataset = TokenizingDataset(source, "wordlevel", labels="y", classes=names)
        assert (dataset.labels.tolist(), dataset.labels.dtype, dataset.classes) == (expected, np.float32, names)
        assert Collator("wordlevel", labels="y", classes=names)(list(dataset))["labels"].tolist() == expected
    mapped = sources[-1].map(dataset.encoder.mapper(labels="y", classes=names), batched=True)
    assert TokenizingDataset(mapped, "wordlevel").labels.tolist() == expected


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        ([["a"], ["b", "c"]], ["a", "b"], "row 1 .* is 'c'"),
        ([["a"], ["b", "c"]], None, r"classes=\['a', 'b', 'c'\]"),
        ([[0, 1], [1, 0]], ["a", "b"], "may list the ids"),
        ([["a"], None], ["a"], "Row 1 has a missing label"),
    ],
)
def test_lists_of_classes_that_are_refused(labels, classes, message):
    with pytest.raises(ValueError, match=message):
        TokenizingDataset({"text": ["a", "b"], "y": labels}, "wordlevel", labels="y", classes=classes)


def test_groups_and_a_matrix_of_labels_with_gaps():
    random = np.random.default_rng(0)
    matrix = np.where(random.random((4000, 12)) < 0.17, np.nan, random.random((4000, 12)) < np.linspace(0.02, 0.2, 12))
    columns = {f"assay {number}": column for number, column in enumerate(matrix.T)}
    dataset = TokenizingDataset({"text": ["a"] * 4000, **columns}, "wordlevel", labels=list(columns), on_missing="keep")
    groups = (random.random(4000) ** 3 * 1500).astype(int)
    for stratify in ("labels", list(columns)):
        parts = dataset.split([0.8, 0.1, 0.1], stratify=stratify, groups=groups)
        assert list(map(len, parts)) == pytest.approx([3200, 400, 400], rel=0.05)
        assert np.nansum(parts[2].labels, axis=0) / np.nansum(matrix, axis=0) == pytest.approx(0.1, abs=0.025)


def test_groups_and_classes_that_are_mostly_rare():
    parts = TokenizingDataset(["a"] * 900, "wordlevel").split(
        0.9, stratify=np.arange(900) // 2, groups=np.arange(900) // 3
    )
    assert list(map(len, parts)) == [810, 90]


def test_what_cannot_be_split_says_what_to_do():
    for data in (TokenizingStream(["a"], "wordlevel"), TokenizingDataset(["a"], "wordlevel").pack(4)):
        with pytest.raises(TypeError, match="validation"):
            data.split(0.5)
