"""Mixes of datasets and of streams."""

import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from tests.helpers.checks import batches, lists, real
from tests.helpers.corpora import CAUSAL, assert_resumes, documents, flat, ids_of, stateful, texts_in, write
from tokdata import CausalLM, Completion, MaskedLM, TokenBatchSampler, TokenizingDataset, TokenizingStream, mix
from tokdata.loading.streaming import pack_stage
from tokdata.planning import packs
from tokdata.planning.mixing import interleave

KINDS = pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])
TEXTS = {"a": documents(60, "a", 90), "b": documents(200, "b", 8), "c": documents(9, "c", 30)}
WEIGHTS = {"a": 0.5, "b": 0.3, "c": 0.2}
SHAPES = {
    "rows": lambda parts, make: make(parts),
    "blocks": lambda parts, make: make(parts).blocks(32),
    "separate blocks": lambda parts, make: make(parts).blocks(32, separate_documents=True),
    "packs": lambda parts, make: make(parts).pack(128),
    "of blocks": lambda parts, make: make({name: part.blocks(32) for name, part in parts.items()}),
    "of packs": lambda parts, make: make({name: part.pack(128) for name, part in parts.items()}),
}


def parts_of(kind, **options):
    return {name: kind(texts, "bytelevel", **CAUSAL | options) for name, texts in TEXTS.items()}


def mixed(parts, weights=WEIGHTS, size=None, **options):
    is_endless = isinstance(next(iter(parts.values() if isinstance(parts, dict) else parts)), TokenizingStream)
    return mix(parts, weights, **options if is_endless else options | {"size": size})


def first_batch(data, size):
    return next(iter(DataLoader(data, batch_size=size, collate_fn=data.collate)))


def shares_of(batch):
    tokens = Counter()
    for part, row in zip(batch.extras["part"], real(batch), strict=True):
        tokens[part] += len(row)
    return {part: count / tokens.total() for part, count in tokens.items()}


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.lists(st.integers(1, 9), max_size=9), st.integers(0, 20), st.integers(1, 4)),
        min_size=1,
        max_size=4,
    )
)
def test_the_next_item_is_from_the_part_that_is_furthest_behind(parts):
    sizes, given, weights = map(list, zip(*parts, strict=True))
    order = interleave([np.array(own, int) for own in sizes], given, weights).tolist()
    expected, left = [], [list(own) for own in sizes]
    while left[part := min(range(len(parts)), key=lambda part: given[part] / weights[part])]:
        given[part] += left[part].pop(0)
        expected.append(part)
    assert order == expected


@KINDS
def test_weights_count_tokens_in_every_stretch(kind):
    data = mixed(parts_of(kind), size=90_000)
    for batch in islice(DataLoader(data, batch_size=1200, collate_fn=data.collate), 3):
        assert shares_of(batch) == pytest.approx(WEIGHTS, abs=0.005)
        assert [text[0] for text in texts_in(flat(real(batch)))] == batch.extras["part"]


@KINDS
def test_weights_can_count_rows(kind):
    batch = first_batch(mixed(list(parts_of(kind).values()), [5, 3, 0], size=80, by="rows"), 80)
    assert Counter(batch.extras["part"]) == {0: 50, 1: 30}


@KINDS
def test_a_part_is_used_whole_before_it_repeats_and_then_in_another_order(kind):
    texts = texts_in(flat(real(first_batch(mixed(parts_of(kind), size=9000), 300))))
    own = [text for text in texts if text[0] == "c"]
    assert sorted(own[:9]) == sorted(own[9:18]) == sorted(own[18:27]) == TEXTS["c"]
    assert own[:9] != own[9:18] != own[18:27]


@KINDS
def test_the_seed_decides_the_order(kind):
    first, again, other = (lists(first_batch(mixed(parts_of(kind), seed=seed), 30)) for seed in (0, 0, 1))
    assert first == again != other


def test_the_size_of_a_mix_of_datasets():
    parts = parts_of(TokenizingDataset)
    total = sum(part.lengths.sum() for part in parts.values())
    assert total <= mix(parts, WEIGHTS).lengths.sum() < total + 100
    assert 500 <= mix(parts, WEIGHTS, size=5e2).lengths.sum() < 600
    assert len(mix(parts, WEIGHTS, by="rows")) == 269
    with pytest.raises(ValueError, match="Mix streams instead"):
        len(mix(parts, WEIGHTS, size=10**14))


def test_the_repr_has_each_parts_tokens_share_and_passes():
    parts = {name: TokenizingDataset([text] * 10, "wordlevel") for name, text in [("long", "a a a"), ("short", "b")]}
    lines = [line.split() for line in repr(mix(parts, [3, 1], size=60)).splitlines()]
    assert lines[2:4] == [
        ["'long'", "75.0%", "45", "15", "75.0%", "1.50"],
        ["'short'", "25.0%", "15", "15", "25.0%", "1.50"],
    ]
    stream = mix(parts_of(TokenizingStream), WEIGHTS)
    blocks = stream.blocks(32)
    list(islice(DataLoader(blocks, batch_size=100, collate_fn=blocks.collate, num_workers=1), 8))
    assert [float(line.split()[4][:-1]) for line in repr(stream).splitlines()[2:5]] == pytest.approx(
        [50, 30, 20], abs=0.5
    )


@KINDS
@pytest.mark.parametrize("shape", list(SHAPES)[1:])
def test_a_mix_or_its_parts_in_packs_or_blocks(kind, shape):
    parts = parts_of(kind, truncation=True, max_length=16) if "blocks" in shape else parts_of(kind)
    data = SHAPES[shape](parts, lambda parts: mixed(parts, size=60_000))
    batch = first_batch(data, 600 if "packs" in shape else 1200)
    assert batch["input_ids"].shape[1] == (128 if "packs" in shape else 32)
    assert ("position_ids" in batch) == (shape not in ("blocks", "of blocks"))
    ids = batch["input_ids"].flatten().tolist()
    if shape == "of blocks":
        assert shares_of(batch) == pytest.approx(WEIGHTS, abs=0.005)
        return
    tokens = Counter()
    for text in texts_in(ids):
        assert text in TEXTS[text[0]]
        tokens[text[0]] += len(text) + 2
    assert {part: count / tokens.total() for part, count in tokens.items()} == pytest.approx(WEIGHTS, abs=0.005)
    if shape == "packs":
        assert batch.extras["part"][0] == [text[0] for text in texts_in(ids[:128])]


@KINDS
def test_parts_may_have_different_tasks_and_kept_columns(kind):
    plain = kind({"text": ["a b"], "id": [7]}, "wordlevel", task=CausalLM(), keep="id")
    answers = kind(
        {"text": ["b a"], "answer": ["ab"]}, "wordlevel", text="text", task=Completion("answer", separator=" ")
    )
    data = mixed([plain, answers], [1, 1], size=7)
    batch = first_batch(data, 2)
    assert batch["labels"].tolist() == [[5, 6, 1, -100], [-100, -100, 7, 1]]
    assert (batch.extras["id"], batch.extras["part"]) == ([7, None], [0, 1])
    assert lists(data.collate([item | {} for item in islice(data, 2)])) == lists(batch)
    assert lists(data.collate(list(answers))) == lists(first_batch(answers, 1))
    assert first_batch(data.pack(7), 1)["labels"].tolist() == [[-100, 6, 1, -100, -100, 7, 1]]
    assert first_batch(mixed([plain.blocks(3), answers], [1, 1]), 2).extras["source_row"] == [[0], [0]]
    with pytest.raises(ValueError, match="a prompt is never split"):
        first_batch(data.pack(2), 1)
    with pytest.raises(ValueError, match="Blocks are for"):
        data.blocks(4)


@KINDS
def test_a_mix_can_be_a_part(kind):
    parts = parts_of(kind)
    inner = mixed({name: parts[name] for name in "bc"}, [3, 2], size=20_000)
    data = mixed([parts["a"], inner], [1, 1], size=30_000).blocks(50)
    texts = texts_in(first_batch(data, 500)["input_ids"].flatten().tolist())
    assert len(ids_of([text for text in texts if text[0] == "c"])) / 25_000 == pytest.approx(0.2, abs=0.015)


@KINDS
@pytest.mark.parametrize(
    ("make_other", "message"),
    [
        (lambda kind: kind(["a"], "wordlevel", task=CausalLM()), "different tokenizers"),
        (lambda kind: kind(["a"], "bytelevel", task=MaskedLM()), "made in different ways"),
        (lambda kind: kind(["a"], "bytelevel", task=CausalLM(), padding_side="left"), "padded by different rules"),
        (lambda kind: kind(["a"], "bytelevel", task=CausalLM()).pack(8), "only one keeps its documents apart"),
        (lambda kind: kind({"text": ["a"], "w": [1]}, "bytelevel", task=CausalLM(), inputs="w"), "different tensors"),
        (lambda kind: kind({"text": ["a"], "part": [1]}, "bytelevel", task=CausalLM(), keep="part"), "Rename"),
    ],
)
def test_parts_that_cannot_share_a_batch_are_refused(kind, make_other, message):
    with pytest.raises(ValueError, match=message):
        first_batch(mix([kind(["a"], "bytelevel", task=CausalLM()), make_other(kind)], [1, 1]), 4)


@KINDS
def test_labels_must_be_alike(kind):
    def part(labels, **options):
        return kind({"text": ["a", "b"], "y": labels}, "wordlevel", labels="y", **options)

    batch = first_batch(mixed([part([0, 1]), part([2, 3])], [1, 1]), 4)
    assert sorted(zip(batch.extras["part"], batch["labels"].tolist(), strict=True)) == [(0, 0), (0, 1), (1, 2), (1, 3)]
    with pytest.raises(ValueError, match=r"torch\.int64.*torch\.float32"):
        first_batch(mixed([part([0, 1]), part([0.5, 1.5])], [1, 1]), 4)
    with pytest.raises(ValueError, match="different classes"):
        mixed([part(["p", "q"], classes=["p", "q"]), part(["p", "q"], classes=["q", "p"])], [1, 1])


def test_bad_arguments_are_refused():
    datasets, streams = parts_of(TokenizingDataset), parts_of(TokenizingStream)
    for parts, weights, options, message in [
        (datasets, [1, 1], {}, "3 parts and 2 weights"),
        (datasets, {"a": 1, "b": 1, "d": 1}, {}, "The weights are for"),
        (datasets, [1, -1, 1], {}, "from 0 up"),
        (datasets, [0, 0, 0], {}, "not all 0"),
        (datasets, [1, float("nan"), 1], {}, "from 0 up"),
        (datasets, WEIGHTS, {"by": "bytes"}, "by takes"),
        (datasets, WEIGHTS, {"size": 0}, "size must be"),
        (streams, WEIGHTS, {"size": 9}, "endless"),
        ([datasets["a"], streams["a"]], [1, 1], {}, "all tokdata's datasets or all its streams"),
        ([datasets["a"], datasets["b"].select([])], [1, 1], {}, "is empty"),
        ([streams["a"], parts_of(TokenizingStream, rank=1, world_size=2)["a"]], [1, 1], {}, "the same rank"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            mix(parts, weights, **options)


@pytest.mark.parametrize("shape", ["rows", "blocks", "of packs"])
def test_a_mix_of_datasets_resumes_on_other_ranks(shape):
    def make(weights=WEIGHTS):
        return SHAPES[shape](parts_of(TokenizingDataset), lambda parts: mix(parts, weights))

    data, options = make(), {"shuffle": False, "batch_size": 2}
    samplers = [TokenBatchSampler(data, rank=rank, world_size=2, **options) for rank in range(2)]
    passes = list(map(iter, samplers))
    seen = [item for own in passes for batch in islice(own, 5) for item in batch]
    state = samplers[0].state_dict(5)
    for rank in range(3):
        sampler = TokenBatchSampler(make(), rank=rank, world_size=3, **options)
        sampler.load_state_dict(state)
        seen += [item for batch in sampler for item in batch if type(item) is int]
    assert sorted(seen) == list(range(len(data)))
    assert batches(pickle.loads(pickle.dumps(data)))[3]["input_ids"].tolist() == batches(data)[3]["input_ids"].tolist()
    with pytest.raises(ValueError, match="The state was saved with other"):
        TokenBatchSampler(make([1, 1, 1]), **options).load_state_dict(state)


@pytest.fixture
def streams(tmp_path, monkeypatch, small_chunks):
    """Makes a stream of each part, in a format of its own."""
    monkeypatch.setattr(pack_stage, "PACKS_AT_ONCE", 8)
    paths = [write(tmp_path / name, TEXTS[name[0]]) for name in ("a.jsonl", "b.parquet", "c.csv")]
    options = CAUSAL | {"buffer_bytes": 4000, "rank": 1, "world_size": 2}
    return lambda: {
        name: TokenizingStream(path, "bytelevel", **options) for name, path in zip(TEXTS, paths, strict=True)
    }


@pytest.mark.parametrize("shape", SHAPES)
def test_a_mix_of_streams_resumes(streams, shape):
    assert_resumes(lambda: SHAPES[shape](streams(), mixed), 40, [1, 2, 7, 18, 33])


def test_a_mix_of_streams_resumes_in_workers(streams):
    assert_resumes(lambda: mixed(streams()).blocks(32), 40, [19], num_workers=2)


@pytest.mark.parametrize("shape", ["rows", "blocks", "packs"])
def test_new_weights_hold_from_a_resume_on_and_no_row_is_lost(streams, shape):
    def run(weights, steps, state=None):
        loader = stateful(SHAPES[shape](streams(), lambda parts: mix(parts, weights)))
        if state:
            loader.load_state_dict(state)
        ids = [
            token for batch in islice(loader, steps) for token in batch["input_ids"].flatten().tolist() if token != 1
        ]
        return ids, loader.state_dict()

    before, state = run(WEIGHTS, 4)
    after, _ = run([0, 1, 3], 150, state)
    texts = texts_in(after)[50:]
    assert len(ids_of([text for text in texts if text[0] == "c"])) / len(ids_of(texts)) == pytest.approx(0.75, abs=0.02)
    assert "a" not in [text[0] for text in texts]
    # The part comes in its own order whatever the weights, though packs reorder their documents.
    own = [text for text in texts_in(before + after) if text[0] == "b"]
    unchanged = [text for text in texts_in(run([0, 1, 0], 50)[0]) if text[0] == "b"]
    assert own[:60] == unchanged[:60] or (shape == "packs" and set(unchanged[:20]) <= set(own))
    # A second resume, in the middle of the change.
    some, state = run([0, 1, 3], 1, state)
    assert some + run([0, 1, 3], 149, state)[0] == after


@KINDS
@pytest.mark.parametrize("overflow", ["split", "truncate", "drop"])
def test_weights_count_the_tokens_that_packs_have_in_every_stretch(kind, overflow, monkeypatch):
    monkeypatch.setattr(packs, "PACKS_AT_ONCE", 20)
    monkeypatch.setattr(pack_stage, "PACKS_AT_ONCE", 20)
    texts = [["a " * (1 + number % 40) for number in range(200)], ["b"] * 50]
    data = mixed([kind(own, "wordlevel", task=CausalLM()) for own in texts], [1, 1], size=20_000).pack(16, overflow)
    for batch in islice(DataLoader(data, batch_size=300, collate_fn=data.collate), 3):
        is_real = batch["input_ids"] != 0
        assert 2 * (batch["input_ids"] == 6).sum() / is_real.sum() == pytest.approx(0.5, abs=0.02)


@KINDS
def test_a_part_that_is_dropped_whole_is_an_error(kind):
    parts = [kind([text], "wordlevel", task=CausalLM()) for text in ("a " * 900, "b")]
    with pytest.raises(ValueError, match="overflow='drop' leaves no"):
        list(islice(mix(parts, [1, 1]).pack(4, "drop"), 9))


def test_an_error_names_its_part():
    parts = {"web": TokenizingStream(["a"], "wordlevel"), "once": TokenizingStream(iter(["b"]), "wordlevel")}
    with pytest.raises(ValueError, match="the part 'once' of a mix"):
        list(islice(mix(parts, [1, 1]), 9))
