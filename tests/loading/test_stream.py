"""The stream. Rows carry consecutive integers as labels, so that a lost or repeated one shows."""

import json
import pickle
from itertools import pairwise

import datasets
import pandas as pd
import pytest
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from tests.helpers.checks import batches, expects_loss, lists
from tests.helpers.shapes import library_tokenizer
from tests.helpers.text import PROSE
from tokdata import TokenizingDataset, TokenizingStream
from tokdata.planning.shares import Share, deal

COUNT = 101
ROWS = [{"text": "a b " * (number % 5), "y": number} for number in range(COUNT)]
pytestmark = pytest.mark.usefixtures("small_chunks")


def labels(stream, **options):
    return [label for batch in batches(stream, **options) if not batch.is_filler for label in batch["labels"].tolist()]


def write_files(folder, edges):
    for number, (start, end) in enumerate(pairwise(edges)):
        (folder / f"{number}.jsonl").write_text("\n".join(map(json.dumps, ROWS[start:end])))
    return str(folder / "*.jsonl")


class ShardsItself(IterableDataset):
    def __iter__(self):
        info = get_worker_info()
        return iter(ROWS[info.id :: info.num_workers] if info else ROWS)


@pytest.fixture(params=["one file", "even files", "uneven files", "parquet", "list", "function", "torch", "mixed"])
def source(request, tmp_path):
    edges = {"one file": [0, COUNT], "even files": [0, 25, 50, 75, COUNT], "uneven files": [0, 1, 3, COUNT]}
    if request.param in edges:
        return write_files(tmp_path, edges[request.param])
    if request.param == "parquet":
        pd.DataFrame(ROWS).to_parquet(tmp_path / "a.parquet", row_group_size=9)
        return tmp_path / "a.parquet"
    if request.param == "mixed":
        halves = [datasets.Dataset.from_list(ROWS[side::2]).to_iterable_dataset(3) for side in (0, 1)]
        return datasets.interleave_datasets(halves, stopping_strategy="all_exhausted_without_replacement")
    return {"list": ROWS, "function": lambda: iter(ROWS), "torch": ShardsItself()}[request.param]


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_row_comes_once_on_two_ranks_with_two_workers(source, shuffle):
    streams = [
        TokenizingStream(source, "wordlevel", labels="y", shuffle=shuffle, rank=rank, world_size=2) for rank in (0, 1)
    ]
    next(iter(streams[0]))  # A preview on one rank alone.
    first, second = (labels(stream, num_workers=2) for stream in streams)
    assert sorted(first + second) == list(range(COUNT))
    assert abs(len(first) - len(second)) <= 10


def test_without_shuffling_rows_keep_their_order(source):
    assert labels(TokenizingStream(source, "wordlevel", labels="y")) == list(range(COUNT))


def test_parts_of_like_size_are_dealt_whole():
    shares, sizes = [Share(part) for part in range(5)], [100, 3, 99, 50, 51]
    assert [deal(shares, sizes, index, 2) for index in (0, 1)] == [
        [Share(0), Share(1, 1, 2), Share(3)], [Share(1, 0, 2), Share(2), Share(4)],
    ]  # fmt: skip


@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}],
    ids=["no workers", "workers", "persistent workers"],
)
def test_shuffling_is_seeded_and_changes_each_epoch(tmp_path, options):
    source = write_files(tmp_path, [0, 50, COUNT])

    def epochs(count, start=None, seed=0):
        stream = TokenizingStream(source, "wordlevel", labels="y", shuffle=True, seed=seed, buffer_bytes=4000)
        loader = DataLoader(stream, batch_size=8, collate_fn=stream.collate, **options)
        if start is not None:
            stream.set_epoch(start)
        return [tuple(label for batch in loader for label in batch["labels"].tolist()) for _ in range(count)]

    orders = epochs(3)
    assert all(sorted(order) == list(range(COUNT)) for order in orders)
    assert len({*orders, *epochs(1, seed=1)}) == 4
    assert epochs(2, start=1) == orders[1:]
    assert min(orders[0][:20]) < 50 <= max(orders[0][:20])


@expects_loss
@pytest.mark.parametrize(
    "rules", [{}, {"padding_side": "left"}, {"max_length": 12, "return_overflowing_tokens": True, "stride": 2}]
)
def test_batches_and_items_equal_the_datasets(tmp_path, rules):
    path = tmp_path / "a.csv"
    pd.DataFrame({"text": PROSE, "y": range(len(PROSE)), "id": PROSE}).to_csv(path, index=False)
    stream, dataset = (
        entry(path, library_tokenizer("bert"), labels="y", keep="id", **rules)
        for entry in (TokenizingStream, TokenizingDataset)
    )
    for ours, theirs in zip(batches(stream), batches(dataset), strict=True):
        assert (lists(ours), ours.extras["id"]) == (lists(theirs), theirs.extras["id"])
        assert ours.extras["source_row"].tolist() == theirs.extras["source_row"].tolist()
    copies = pickle.loads(pickle.dumps(list(pickle.loads(pickle.dumps(stream)))))
    assert [(lists(item), item.extras) for item in copies] == [(lists(item), item.extras) for item in dataset]


def test_changed_items_and_the_default_collate():
    stream = TokenizingStream(["CC", "C"], "smiles", padding="longest")
    items = list(stream)
    items[1]["input_ids"][1] = 27
    assert stream.collate(items)["input_ids"].tolist() == [[2, 22, 22, 3], [2, 27, 3, 0]]
    assert next(iter(DataLoader(TokenizingStream(["CC", "C"], "smiles"), batch_size=2)))["input_ids"].shape == (2, 128)


def test_rows_say_which_file_they_are_from(tmp_path):
    (batch,) = batches(TokenizingStream(write_files(tmp_path, [0, 2, 3]), "wordlevel"))
    assert batch.extras["source_row"].tolist() == [0, 1, 0]
    assert batch.extras["source_file"] == [str(tmp_path / f"{number}.jsonl") for number in (0, 0, 1)]


def test_errors_number_rows_as_the_source_does(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n' * 50 + '{"text": null}')
    with pytest.raises(ValueError, match=r"Row 50 of .*a\.jsonl has no text"):
        list(TokenizingStream(tmp_path / "a.jsonl", "wordlevel"))
    with pytest.raises(TypeError, match="Row 2000 is int"):
        list(TokenizingStream(iter(["a"] * 2000 + [5]), "wordlevel"))


def test_labels_keep_their_type_and_their_classes(tmp_path):
    (tmp_path / "a.csv").write_text("text,y\na,0.5\n" + "a,1\n" * 100)
    stream = TokenizingStream(tmp_path / "a.csv", "wordlevel", labels="y")
    assert all(batch["labels"].is_floating_point() for batch in batches(stream))
    named = datasets.Dataset.from_list(ROWS[:2]).cast_column("y", datasets.ClassLabel(names=["no", "yes"]))
    assert labels(TokenizingStream(named.to_iterable_dataset(), "wordlevel", labels="y", classes=["yes", "no"])) == [
        1,
        0,
    ]
    with pytest.raises(TypeError, match="name of a column"):
        TokenizingStream(iter("ab"), "wordlevel", labels=[0, 1])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_used_iterator_is_an_error_and_not_an_empty_epoch(workers):
    stream = TokenizingStream(iter(ROWS), "wordlevel", labels="y")
    assert labels(stream, num_workers=workers) == list(range(COUNT))
    with pytest.raises(ValueError, match="an earlier pass has used it"):
        labels(stream, num_workers=workers)


@pytest.mark.parametrize("ranks", [{"rank": 0}, {"world_size": 2}, {"rank": 2, "world_size": 2}])
def test_bad_ranks(ranks):
    with pytest.raises(ValueError, match="rank < world_size"):
        TokenizingStream(ROWS, "wordlevel", **ranks)


def test_files_that_order_their_classes_otherwise(tmp_path):
    for names in (["no", "yes"], ["yes", "no"]):
        dataset = datasets.Dataset.from_list(ROWS[:2]).cast_column("y", datasets.ClassLabel(names=names))
        dataset.to_parquet(tmp_path / f"{names[0]}.parquet")
    assert labels(TokenizingStream(tmp_path / "*", "wordlevel", labels="y")) == [0, 1, 1, 0]


def test_epochs_do_not_change_which_rows_an_iterable_gives():
    mixed = datasets.Dataset.from_list(ROWS).to_iterable_dataset(7).shuffle(seed=1, buffer_size=20)
    stream = TokenizingStream(mixed.skip(30), "wordlevel", labels="y", shuffle=True, rank=0, world_size=2)
    assert sorted(labels(stream)) == sorted(labels(stream)) == sorted([row["y"] for row in mixed.skip(30)][::2])
