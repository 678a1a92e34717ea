"""Lengths, and which rows go in which batch on which rank."""

import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Subset

from tests.helpers.checks import expects_loss
from tests.helpers.shapes import library_tokenizer
from tests.helpers.text import PROSE
from tokdata import CausalLM, Encoder, TokenBatchSampler, TokenizingDataset
from tokdata.pipeline.batch import Filler

ENCODER = Encoder("wordlevel")


def dataset_of(lengths, **rules):
    return TokenizingDataset(["a " * length for length in lengths], ENCODER, **rules)


def on_ranks(dataset, world_size, state=None, **options):
    samplers = [TokenBatchSampler(dataset, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    for sampler in samplers if state else ():
        sampler.load_state_dict(json.loads(json.dumps(state)))
    return samplers


def rows_in(batches):
    return [row for batch in batches for row in batch if type(row) is not Filler]


@expects_loss
@pytest.mark.parametrize(
    "rules",
    [
        {}, {"max_length": 9, "padding": "max_length"}, {"max_length": 9, "return_overflowing_tokens": True},
        {"task": CausalLM()}, {"pair": "second", "max_length": 30},
    ],
)  # fmt: skip
def test_lengths_are_exact(rules):
    dataset = TokenizingDataset({"text": PROSE * 30, "second": PROSE[::-1] * 30}, library_tokenizer("bert"), **rules)
    expected = [int(item["attention_mask"].sum()) for item in dataset]
    assert dataset.lengths.tolist() == expected
    assert TokenizingDataset(list(map(dict, dataset)), dataset.encoder).lengths.tolist() == expected
    part, _ = dataset.split(0.5)
    assert part.lengths.tolist() == [int(item["attention_mask"].sum()) for item in part]
    assert dataset_of([]).lengths.tolist() == []


options = st.fixed_dictionaries({
    "by_length": st.booleans(), "shuffle": st.booleans(), "seed": st.integers(-5, 5),
    "batch_size": st.none() | st.integers(1, 9), "max_tokens": st.none() | st.integers(24, 99),
}).filter(lambda options: options["batch_size"] or options["max_tokens"])  # fmt: skip
all_lengths = st.lists(st.integers(0, 20), max_size=80)


@given(all_lengths, options, st.integers(1, 5), st.sampled_from([None, 8]), st.booleans())
def test_every_row_once_within_the_bounds_in_even_steps(lengths, options, world_size, multiple, drop_last):
    dataset = dataset_of(lengths, pad_to_multiple_of=multiple)
    samplers = on_ranks(dataset, world_size, drop_last=drop_last, **options)
    for _ in range(2):
        promised = set(map(len, samplers))
        ranks = list(map(list, samplers))
        assert len(promised) == 1
        assert set(map(len, ranks)) == promised
        batches = [batch for rank in ranks for batch in rank]
        rows = rows_in(batches)
        assert len(set(rows)) == len(rows)
        assert drop_last or sorted(rows) == list(range(len(lengths)))
        assert len(rows) == sum(map(len, batches)) or max(map(len, batches)) == 1
        for batch in batches:
            assert 0 < len(batch) <= (options["batch_size"] or 99)
            assert dataset.collate(dataset[batch])["input_ids"].numel() <= (options["max_tokens"] or 999)


@given(all_lengths, st.lists(st.tuples(options, st.integers(1, 4), st.integers(0, 6)), min_size=1, max_size=4))
def test_resuming_on_any_ranks_and_options_loses_and_repeats_nothing(lengths, runs):
    dataset, state, seen = dataset_of(lengths), None, []
    for options, world_size, steps in [*runs, (*runs[-1][:2], 999)]:
        samplers = on_ranks(dataset, world_size, state, **options)
        ranks = list(map(list, samplers))  # As far ahead as prefetching can get.
        seen += [row for rank in ranks for row in rows_in(rank[:steps])]
        state, *others = (sampler.state_dict(min(steps, len(ranks[0]))) for sampler in samplers)
        assert all(other == state for other in others)
    assert sorted(seen) == list(range(len(lengths)))


def test_ten_rows_on_three_ranks():
    ranks = list(map(list, on_ranks(dataset_of([1] * 10), 3, batch_size=2)))
    assert list(map(len, ranks)) == [2, 2, 2]
    assert sorted(row for rank in ranks for batch in rank for row in batch) == list(range(10))


@pytest.mark.parametrize("workers", [0, 1])
def test_fillers_are_marked(workers):
    dataset = dataset_of([1] * 3)
    loaders = [
        DataLoader(dataset, batch_sampler=sampler, collate_fn=dataset.collate, num_workers=workers)
        for sampler in on_ranks(dataset, 2, batch_size=1)
    ]
    assert [[batch.is_filler for batch in loader] for loader in loaders] == [[False, False], [False, True]]
    with pytest.raises(ValueError, match="mark fillers"):
        len(on_ranks(Subset(dataset, [0]), 2, batch_size=1)[0])


@pytest.mark.parametrize("limit", [{"batch_size": 16}, {"max_tokens": 2000}])
def test_by_length_pads_little_gives_like_work_and_stays_random(limit):
    rng = random.Random(0)
    lengths = np.array([rng.randint(1, 200) for _ in range(12_000)])
    samplers = on_ranks(dataset_of(lengths), 2, by_length=True, **limit)
    first, second = (list(zip(*samplers, strict=True)) for _ in range(2))
    work = np.array([[len(batch) * lengths[batch].max() for batch in step] for step in first])
    assert lengths.sum() / work.sum() > 0.97
    assert work.sum() / (2 * work.max(1).sum()) > 0.97
    assert abs(np.corrcoef([lengths[step[0]].max() for step in first], range(len(first)))[0, 1]) < 0.3
    assert len({frozenset(step[0]) for step in first} & {frozenset(step[0]) for step in second}) < len(first) / 20


def test_batches_change_even_if_no_two_lengths_are_equal():
    sampler = TokenBatchSampler(dataset_of(range(1, 100)), batch_size=8, by_length=True)
    assert set(map(frozenset, sampler)) != set(map(frozenset, sampler))


def test_epochs_advance_on_their_own_and_can_be_set():
    dataset = dataset_of([1] * 40)
    sampler, other = (TokenBatchSampler(dataset, batch_size=4) for _ in range(2))
    loader = DataLoader(range(40), batch_sampler=sampler, num_workers=1)
    epochs = [[batch.tolist() for batch in loader] for _ in range(3)]
    assert epochs == [list(other) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    sampler.set_epoch(1)
    assert (next(iter(sampler)), sampler.epoch, list(sampler)) == (epochs[1][0], 2, epochs[2])


def test_a_preview_on_one_rank_does_not_put_it_ahead():
    samplers = on_ranks(dataset_of([1] * 40), 2, batch_size=2)
    next(iter(samplers[0]))
    assert sorted(rows_in([*samplers[0], *samplers[1]])) == list(range(40))


def test_torchs_wrappers():
    both = ConcatDataset([Subset(dataset_of([9, 1, 3]), [2, 1]), dataset_of([2])])
    assert list(TokenBatchSampler(both, batch_size=2, by_length=True, shuffle=False)) == [[0, 2], [1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "batch_size or max_tokens"), ({"batch_size": 0}, "above 0"), ({"max_tokens": 4}, "Item 1 is 5 tokens wide")],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        TokenBatchSampler(dataset_of([1, 5]), **options)
