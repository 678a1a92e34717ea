"""Each of these fails if `datasets` changes something private that tokdata/compat/datasets.py relies on."""

import datasets
import pyarrow.parquet
import pytest

from tokdata.compat import datasets as insides

NAMES = ["neg", "pos"]
FEATURES = datasets.Features(
    n=datasets.Value("int64"),
    label=datasets.ClassLabel(names=NAMES),
    tags=datasets.Sequence(datasets.ClassLabel(names=NAMES)),
    listed=[datasets.ClassLabel(names=NAMES)],
    nested={"names": datasets.Value("string")},
)
EXPECTED_CLASSES = {"n": None, "label": NAMES, "tags": NAMES, "listed": NAMES, "nested": None}


@pytest.fixture
def dataset():
    rows = [{"n": n, "label": n % 2, "tags": [0], "listed": [1], "nested": {"names": "x"}} for n in range(6)]
    return datasets.Dataset.from_list(rows, FEATURES)


def test_the_order_of_shuffled_rows(dataset):
    assert insides.row_order(dataset) is None
    shuffled = dataset.shuffle(0).select([4, 0, 2])
    assert shuffled.data.column("n").take(insides.row_order(shuffled)).to_pylist() == list(shuffled["n"])


def test_the_files_behind_each_range_of_rows(dataset, tmp_path):
    dataset.save_to_disk(tmp_path / "left")
    datasets.Dataset.from_dict({"other": range(6)}).save_to_disk(tmp_path / "right")
    left = datasets.load_from_disk(tmp_path / "left")
    right = datasets.load_from_disk(tmp_path / "right")
    left_path = left.cache_files[0]["filename"]
    right_path = right.cache_files[0]["filename"]

    assert insides.stored_rows(dataset) == [(6, [])]
    assert insides.stored_rows(left) == [(6, [left_path])]
    assert insides.stored_rows(datasets.concatenate_datasets([left, dataset])) == [(6, [left_path]), (6, [])]
    assert insides.stored_rows(datasets.concatenate_datasets([left, right], axis=1)) == [(6, [left_path, right_path])]


def test_class_names_of_feature_objects_and_of_saved_features(dataset, tmp_path):
    dataset.to_parquet(tmp_path / "a.parquet")
    saved = insides.saved_features(pyarrow.parquet.read_schema(tmp_path / "a.parquet"))
    for features in (dataset.features, saved):
        assert {name: insides.class_names(feature) for name, feature in features.items()} == EXPECTED_CLASSES


@pytest.mark.parametrize("batched", [False, True])
def test_what_map_passes(dataset, batched):
    seen = []
    dataset.map(seen.append, batched=batched)
    lazy = seen[0]
    assert (insides.is_lazy_batch(lazy), insides.is_lazy_row(lazy)) == (batched, not batched)
    assert insides.lazy_features(lazy) == FEATURES

    assert lazy["label"] in (0, [0, 1] * 3)
    lazy["n"] = "replaced"
    assert [insides.is_untouched(lazy, name) for name in ("label", "n", "tags")] == [False, False, True]
    assert insides.arrow_table(lazy)["n"][0].as_py() == 0


def test_map_removes_columns_from_a_lazy_batch_that_is_returned(dataset):
    def replace(batch):
        return insides.lazy_batch_of({"n": [7], "new": [8]}, like=batch)

    assert dataset.map(replace, batched=True, remove_columns=dataset.column_names).to_list() == [{"new": 8}]
