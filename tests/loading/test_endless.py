"""Streams in which each rank and worker reads only its own share."""

import copy
from collections import Counter
from itertools import islice

import datasets
import psutil
import pytest
from torch.utils.data import DataLoader

from tests.helpers.checks import batches
from tests.helpers.corpora import assert_resumes, documents, flat, stateful, write
from tokdata import TokenizingStream
from tokdata.source.files import limits

TEXTS = documents(150)


def stream_of(source, **options):
    return TokenizingStream(source, "bytelevel", text="text", keep="text", truncation=False, **options)


def first_pass(stream):
    """An endless stream's texts, until its state says that a second pass has begun."""
    items, texts = iter(stream), []
    for item in items:
        if items.state_dict()["position"]["passes"]:
            return texts
        texts.append(item.extras["text"])
    raise AssertionError("The stream ended.")


def sharded(texts=TEXTS, count=5):
    return datasets.Dataset.from_dict({"text": texts}).to_iterable_dataset(count)


def source_named(name, folder):
    in_memory = {
        "list": lambda: {"text": TEXTS},
        "function": lambda: lambda: ({"text": text} for text in TEXTS),
        "shards": sharded,
        "shuffled shards": lambda: sharded().shuffle(seed=0, buffer_size=20),
        "skip": lambda: sharded(["left out"] * 7 + TEXTS).skip(7),
        "files": lambda: [write(folder / "a.jsonl", TEXTS[:90]), write(folder / "b.txt.gz", TEXTS[90:])],
    }
    return in_memory[name]() if name in in_memory else write(folder / name, TEXTS)


SOURCES = ["a.jsonl", "a.json", "a.txt", "a.txt.gz", "a.csv", "a.parquet", "files", "list", "function", "shards"]


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("ranks", [1, 7])
@pytest.mark.parametrize("name", [*SOURCES, "shuffled shards", "skip"])
def test_the_ranks_first_passes_have_each_row_once(tmp_path, name, ranks):
    source = source_named(name, tmp_path)
    shares = [first_pass(stream_of(source, repeat=True, rank=rank, world_size=ranks)) for rank in range(ranks)]
    assert sorted(flat(shares)) == sorted(TEXTS)
    assert max(map(len, shares)) < 1.5 * len(TEXTS) / ranks or name == "files"  # One is compressed.


def test_each_pass_has_another_order_unless_shuffling_is_off():
    passes = [item.extras["text"] for item in islice(stream_of({"text": TEXTS}, repeat=True), 300)]
    assert sorted(passes[:150]) == sorted(passes[150:]) == sorted(TEXTS)
    assert TEXTS != passes[:150] != passes[150:]
    in_order = stream_of({"text": TEXTS}, repeat=True, shuffle=False)
    assert [item.extras["text"] for item in islice(in_order, 300)] == TEXTS * 2


def test_with_fewer_rows_than_readers_every_row_still_comes_equally_often(tmp_path):
    stream = stream_of(write(tmp_path / "a.jsonl", TEXTS[:3]), repeat=True, rank=3, world_size=4)
    loader = DataLoader(stream, batch_size=6, collate_fn=stream.collate, num_workers=2)
    found = Counter(text for batch in islice(loader, 4) for text in batch.extras["text"])
    assert found == pytest.approx(dict.fromkeys(TEXTS[:3], 8), abs=1)


def test_sources_that_cannot_repeat_are_refused():
    with pytest.raises(ValueError, match="gives no rows"):
        next(iter(stream_of(list, repeat=True)))
    with pytest.raises(ValueError, match="Pass a function"):
        list(islice(stream_of(iter([{"text": "a"}]), repeat=True), 2))
    numbers = iter(range(99))
    with pytest.raises(ValueError, match="other rows when it was started a second time"):
        next(iter(stream_of(lambda: [{"text": str(next(numbers))}], repeat=True, rank=0, world_size=2)))


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("name", SOURCES)
def test_an_endless_stream_resumes(tmp_path, name):
    source = source_named(name, tmp_path)
    assert_resumes(lambda: stream_of(source, repeat=True, buffer_bytes=3000, rank=1, world_size=2), 60, [1, 11, 26, 40])


def test_an_endless_stream_resumes_in_workers(tmp_path):
    path = write(tmp_path / "a.jsonl", TEXTS)
    assert_resumes(lambda: stream_of(path, repeat=True), 80, [55], num_workers=2)


def bytes_read_by(work):
    before = psutil.Process().io_counters().read_chars
    work()
    return psutil.Process().io_counters().read_chars - before


@pytest.mark.parametrize(
    ("name", "repeat"), [("a.jsonl", True), ("a.txt", True), ("a.parquet", True), ("a.parquet", False)]
)
def test_each_of_64_ranks_reads_a_64th_of_one_file(tmp_path, monkeypatch, name, repeat):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 16 << 10)
    texts = [f"{number}:" + "".join(str(number * step % 9973) for step in range(250)) for number in range(8000)]
    path, found = write(tmp_path / name, texts), []
    batches(stream_of({"text": texts[:9]}))  # Kernels are read from disk too.
    first_pass(stream_of(path, repeat=True, buffer_bytes=1, rank=0, world_size=64))
    for rank in range(64):
        stream = stream_of(path, repeat=repeat, shuffle=False, rank=rank, world_size=64)
        read = first_pass if repeat else lambda stream: [item.extras["text"] for item in stream]
        size = bytes_read_by(lambda: found.extend(read(stream)))  # noqa: B023
        # That includes the start of its second pass, and of Parquet the footer and the row groups at its two ends.
        assert size < (2.5 if name == "a.parquet" else 1.8) * (tmp_path / name).stat().st_size / 64
    assert sorted(found) == sorted(texts)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("count", [1, 10, 61])
def test_ranks_that_read_ranges_of_rows_take_the_same_steps(tmp_path, count, workers):
    path = write(tmp_path / "a.parquet", TEXTS[:count])
    by_rank = [
        batches(stream_of(path, shuffle=True, rank=rank, world_size=3), 2, num_workers=workers) for rank in range(3)
    ]
    assert len(set(map(len, by_rank))) == 1
    found = [text for own in by_rank for batch in own if not batch.is_filler for text in batch.extras["text"]]
    assert sorted(found) == sorted(TEXTS[:count])


def test_a_range_of_rows_resumes_up_to_its_filler(tmp_path):
    path = write(tmp_path / "a.parquet", TEXTS[:9])
    assert_resumes(lambda: stream_of(path, rank=0, world_size=2), 5, range(1, 6), batch_size=1)


class Counting:
    """An iterable with a state of its own. With `lag`, that state is wrong."""

    def __init__(self, lag=0):
        self.next, self.lag, self.rows_made = 0, lag, 0

    def __iter__(self):
        while self.next < 5000:
            self.next, self.rows_made = self.next + 1, self.rows_made + 1
            yield {"text": str(self.next)}
        self.next = 0

    def state_dict(self):
        return {"next": max(self.next - self.lag, 0)}

    def load_state_dict(self, state):
        self.next = state["next"]


def rest_after(steps, make):
    loader = stateful(stream_of(make()), 100)
    items = iter(loader)
    list(islice(items, steps))
    state = copy.deepcopy(loader.state_dict())
    expected, source = [batch.extras["text"] for batch in items], make()
    loader = stateful(stream_of(source), 100)
    loader.load_state_dict(state)
    assert [batch.extras["text"] for batch in loader] == expected
    return source


def test_an_iterable_resumes_through_its_own_state():
    assert rest_after(43, Counting).rows_made < 1024


def test_an_iterable_whose_state_is_inexact_is_read_again():
    assert rest_after(43, lambda: Counting(lag=1)).rows_made > 5000
    rest_after(23, lambda: sharded(documents(5000)).shuffle(seed=0, buffer_size=300))


def test_an_iterable_dataset_resumes_without_its_earlier_shards():
    opened = []

    def rows(shards):
        for shard in shards:
            opened.append(shard)
            yield from ({"text": f"{shard}:{number}"} for number in range(1000))

    def make():
        opened.clear()
        return datasets.IterableDataset.from_generator(rows, gen_kwargs={"shards": list(range(6))})

    rest_after(45, make)
    assert opened == [4, 5]
    next(iter(stream_of(make(), repeat=True, rank=1, world_size=3)))
    assert sorted(opened) == [2, 3]


def test_a_share_comes_from_all_over_a_sorted_file(tmp_path):
    path = write(tmp_path / "a.jsonl", [letter * 500 for letter in "ab" for _ in range(4000)])
    for rank in (0, 3):
        found = Counter(text[0] for text in first_pass(stream_of(path, repeat=True, rank=rank, world_size=4)))
        assert 0.4 < found["a"] / found.total() < 0.6


def test_a_small_source_is_soon_held_in_memory(tmp_path):
    def make():
        return stream_of(write(tmp_path / "a.jsonl", TEXTS[:12]), repeat=True, rank=1, world_size=4)

    assert_resumes(make, 12, range(1, 9))
    items = iter(make())
    list(islice(items, 12))
    (tmp_path / "a.jsonl").unlink()
    assert {item.extras["text"] for item in islice(items, 15)} == set(TEXTS[:12])


@pytest.mark.parametrize("repeat", [False, True])
def test_checking_an_iterable_with_a_state_does_not_move_it_on(repeat):
    streams = [stream_of(Counting(), repeat=repeat, rank=rank, world_size=2) for rank in range(2)]
    found = [first_pass(stream) if repeat else [item.extras["text"] for item in stream] for stream in streams]
    assert sorted(map(int, flat(found))) == list(range(1, 5001))
