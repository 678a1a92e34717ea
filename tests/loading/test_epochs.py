"""Which epoch a pass is, how long it is, and whose state is saved, where loops stop early or read twice."""

import copy
import pickle
from itertools import islice

import pytest
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from accelerate.data_loader import prepare_data_loader
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.loading.test_sampler import all_lengths, dataset_of, on_ranks, options, rows_in
from tokdata import TokenBatchSampler, TokenizingStream

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated", "ignore:This DataLoader will create")
UNSHARDED = {"rank": 0, "world_size": 1}


def loader_of(kind, count=40, loader_class=DataLoader, ranks=UNSHARDED, **options):
    """A loader, and the sampler or the stream behind it."""
    if kind == "stream":
        stream = TokenizingStream(["a"] * count, "wordlevel", shuffle=True, **ranks)
        return loader_class(stream, batch_size=4, collate_fn=stream.collate, **options), stream
    dataset = dataset_of([1] * count)
    sampler = TokenBatchSampler(dataset, batch_size=4, **ranks)
    return loader_class(dataset, batch_sampler=sampler, collate_fn=dataset.collate, **options), sampler


def rows(batches):
    return [row for batch in batches if not batch.is_filler for row in batch.extras["source_row"].tolist()]


def prepared(kind, processes, index=0, count=40, **options):
    loader, source = loader_of(kind, count, **options)
    return prepare_data_loader(loader, num_processes=processes, process_index=index), source


each_kind = pytest.mark.parametrize("kind", ["sampler", "stream"])


@given(all_lengths, options, st.integers(1, 3), st.booleans())
def test_every_epoch_has_the_first_epochs_length(lengths, options, world_size, drop_last):
    sampler = on_ranks(dataset_of(lengths), world_size, drop_last=drop_last, **options)[0]
    promised = len(sampler)
    for _ in range(8):
        batches = list(sampler)
        assert len(batches) == len(sampler) == promised
        assert all(
            len(batch) * max(lengths[row] for row in batch) <= (options["max_tokens"] or 999) for batch in batches
        )
        assert world_size > 1 or drop_last or sorted(rows_in(batches)) == list(range(len(lengths)))


def test_keeping_the_length_leaves_the_batches_random():
    sampler = TokenBatchSampler(dataset_of([1 + number * 7 % 61 for number in range(5000)]), max_tokens=400)
    epochs = [set(map(frozenset, sampler)) for _ in range(8)]
    assert len(set().union(*epochs)) > 0.99 * sum(map(len, epochs))


def test_after_a_resume_the_length_is_a_whole_epochs():
    saved, resumed = (loader_of("sampler")[1] for _ in range(2))
    list(islice(saved, 7))
    resumed.load_state_dict(saved.state_dict())
    assert (len(resumed), len(list(resumed)), len(list(resumed))) == (10, 3, 10)


def test_a_loop_of_twenty_steps_on_several_ranks_gets_new_rows():
    samplers = on_ranks(dataset_of([1] * 4000), 2, batch_size=4)
    passes = [[set(rows_in(islice(sampler, 20))) for sampler in samplers] for _ in range(5)]
    assert all(len(first | second) == 160 for first, second in passes)
    assert len(set().union(*(first for first, _ in passes))) > 300


@pytest.mark.parametrize(("steps", "workers"), [(1, 0), (10, 0), (10, 2)])
def test_a_shorter_loop_is_refused_until_it_sets_the_epoch(steps, workers):
    loader, sampler = loader_of("sampler", 4000, ranks={"rank": 0, "world_size": 2}, num_workers=workers)
    with pytest.raises(ValueError, match="set_epoch"):
        [list(islice(loader, steps)) for _ in range(20 // steps + 1)]
    passes = [sampler.set_epoch(epoch) or tuple(rows(islice(loader, steps))) for epoch in range(4)]
    assert len(set(passes)) == 4


@pytest.mark.parametrize("workers", [0, 3])
def test_looks_on_one_rank_lose_nothing(workers):
    loaders = [loader_of("sampler", 400, ranks={"rank": r, "world_size": 2}, num_workers=workers)[0] for r in (0, 1)]
    for _ in range(2):
        for _ in range(3):
            next(iter(loaders[0]))
        assert sorted(rows(loaders[0]) + rows(loaders[1])) == list(range(400))


def test_a_look_that_workers_carry_through_a_whole_epoch_is_refused():
    loader, sampler = loader_of("sampler", 24, ranks={"rank": 0, "world_size": 2}, num_workers=2)
    assert len(rows(loader)) == len(rows(loader)) == 12
    next(iter(loader))
    with pytest.raises(ValueError, match="set_epoch"):
        list(loader)
    sampler.set_epoch(2)
    assert len(rows(loader)) == 12


@each_kind
@pytest.mark.parametrize("keeps_the_look", [False, True])
def test_a_second_reader_changes_neither_the_state_nor_the_next_epoch(kind, keeps_the_look):
    loader, source = loader_of(kind, loader_class=StatefulDataLoader)
    untouched, resumed = (loader_of(kind, loader_class=StatefulDataLoader)[0] for _ in range(2))
    seen = []
    for step, batch in enumerate(loader, 1):
        seen += rows([batch])
        if step == 2:
            look = iter(source)
            next(look)
            look = look if keeps_the_look else None
        if step == 5:
            resumed.load_state_dict(copy.deepcopy(loader.state_dict()))
    assert seen == rows(untouched)
    assert rows(resumed) == seen[20:]
    assert rows(loader) == rows(resumed) == rows(untouched)


@each_kind
def test_the_state_asked_for_directly_is_the_loops_or_is_refused(kind):
    (loader, source), (resumed, resumed_source) = loader_of(kind), loader_of(kind)
    batches = iter(loader)
    seen = rows(islice(batches, 3))
    look = iter(source)
    next(look)
    with pytest.raises(ValueError, match="unclear whose state"):
        source.state_dict()
    del look
    resumed_source.load_state_dict(source.state_dict())
    assert sorted(seen + rows(resumed)) == list(range(40))


@each_kind
@pytest.mark.parametrize("ahead", ["workers", "Accelerate"])
def test_a_state_that_would_skip_fetched_batches_is_refused(kind, ahead):
    loader, source = loader_of(kind, num_workers=1) if ahead == "workers" else prepared(kind, 1)
    for step, _ in enumerate(loader):
        if step in (0, 8):
            with pytest.raises(ValueError, match="StatefulDataLoader"):
                source.state_dict()
    if kind == "stream":
        source.set_epoch(1)
    resumed, resumed_source = loader_of(kind, num_workers=1 if ahead == "workers" else 0)
    resumed_source.load_state_dict(source.state_dict())
    assert [rows(resumed), rows(resumed)] == [rows(loader), rows(loader)]


@each_kind
@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.parametrize("told", ["source", "loader"])
@pytest.mark.parametrize("after", ["nothing", "a look", "an epoch"])
def test_under_accelerate_the_epoch_that_is_set_is_the_one_given(kind, processes, told, after):
    reference, _ = prepared(kind, processes)
    epochs = [rows(reference) for _ in range(5)]
    assert len(set(map(tuple, epochs))) == 5
    for epoch in (0, 1, 3):
        loader, source = prepared(kind, processes)
        list(islice(loader, {"nothing": 0, "a look": 1, "an epoch": None}[after]))
        (source if told == "source" else loader).set_epoch(epoch)
        assert [rows(loader), rows(loader)] == epochs[epoch : epoch + 2]


@each_kind
@pytest.mark.parametrize("processes", [1, 2])
def test_accelerates_skipping_keeps_the_epoch_and_moves_on(kind, processes):
    reference, _ = prepared(kind, processes)
    epochs = [rows(reference) for _ in range(5)]
    loader, _ = prepared(kind, processes)
    skipping = skip_first_batches(loader, 2)
    skipping.set_epoch(3)
    assert [rows(skipping), rows(loader)] == [epochs[3][8:], epochs[4]]


@each_kind
def test_under_accelerate_a_look_loses_nothing_and_a_short_loop_is_refused(kind):
    loaders = [prepared(kind, 2, index, count=101)[0] for index in (0, 1)]
    for _ in range(2):
        next(iter(loaders[0]))
        assert sorted(rows(loaders[0]) + rows(loaders[1])) == list(range(101))
    with pytest.raises(ValueError, match="set_epoch"):
        [list(islice(loaders[0], 8)) for _ in range(4)]
    passes = [loaders[1].set_epoch(epoch) or tuple(rows(islice(loaders[1], 8))) for epoch in range(5)]
    assert len(set(passes)) == 5


@pytest.mark.parametrize("count", [1, 12, 14, 19, 21])
@pytest.mark.parametrize("workers", [0, 2])
def test_accelerate_repeats_no_row_of_a_stream_unmarked(count, workers):
    ranks = [list(prepared("stream", 3, index, count, num_workers=workers)[0]) for index in range(3)]
    assert sorted(row for batches in ranks for row in rows(batches)) == list(range(count))
    assert len({tuple(len(batch["input_ids"]) for batch in batches) for batches in ranks}) == 1


@each_kind
@pytest.mark.parametrize("workers", [0, 1])
def test_accelerates_stateful_loader_resumes_on_one_process(kind, workers):
    def make():
        configuration = DataLoaderConfiguration(use_stateful_dataloader=True)
        return Accelerator(cpu=True, dataloader_config=configuration).prepare(loader_of(kind, num_workers=workers)[0])

    loader, states = make(), []
    rows(loader)
    second = [states.append(copy.deepcopy(loader.state_dict())) or rows([batch]) for batch in loader]
    third = rows(loader)
    for done in (3, 10):
        resumed = make()
        resumed.load_state_dict(states[done - 1])
        expected = [row for batch in second[done:] for row in batch] + third
        assert (rows(resumed) + rows(resumed))[: len(expected)] == expected


@each_kind
def test_a_copy_made_in_the_middle_of_a_prepared_pass_works_alone(kind):
    loader, source = prepared(kind, 2)
    batches = iter(loader)
    next(batches)
    assert len(list(pickle.loads(pickle.dumps(source)))) == (10 if kind == "sampler" else 40)
