"""Resumes that leave the documented recipe are right all the same, or are refused by name."""

import lightning
import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import Trainer, TrainingArguments

from tests.helpers.hosts import UNSHARDED, Log, Model, Module, data_of, fit, loader_of
from tokdata import LightningLoader

pytestmark = pytest.mark.filterwarnings("ignore")


def lightning_runs(folder, make_loader, checkpoint, **options):
    whole, resumed = Log(), Log()
    fit(Module(whole, make_loader, folder), **options)
    fit(Module(resumed, make_loader), whole.checkpoints[checkpoint], **options)
    return whole.epochs, resumed.epochs


@pytest.mark.parametrize(
    ("kind", "loader_class", "workers", "checkpoint", "remedy"),
    [
        ("max_tokens", DataLoader, 0, (1, "over"), None),
        ("max_tokens", StatefulDataLoader, 0, (1, 2), None),
        ("max_tokens", StatefulDataLoader, 1, (1, 2), None),
        ("max_tokens", DataLoader, 0, (1, 2), "StatefulDataLoader"),
        ("max_tokens", DataLoader, 1, (1, "over"), r"sampler.set_epoch\(2\)"),
        ("stream", DataLoader, 0, (1, "over"), "stream.set_epoch"),
        ("stream", DataLoader, 0, (0, 2), "LightningLoader"),
        ("stream", StatefulDataLoader, 0, (1, 2), "LightningLoader"),
        ("stream", StatefulDataLoader, 1, (1, 2), "LightningLoader"),
    ],
)
def test_lightning_with_a_bare_loader(kind, loader_class, workers, checkpoint, remedy, tmp_path):
    def make_loader(_):
        return loader_of(kind, 71, UNSHARDED, loader_class, num_workers=workers)

    if remedy:
        with pytest.raises(ValueError, match=remedy):
            lightning_runs(tmp_path, make_loader, checkpoint)
        return
    whole, resumed = lightning_runs(tmp_path, make_loader, checkpoint)
    assert resumed == [[], [] if checkpoint[1] == "over" else whole[1][2:], whole[2]]


@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_counts_on_from_the_epoch_that_the_user_set(workers):
    def make_loader(_):
        loader = loader_of("max_tokens", 71, UNSHARDED, num_workers=workers)
        loader.batch_sampler.set_epoch(3)
        return loader

    log, expected, loader = Log(), Log(), make_loader(None)
    fit(Module(log, make_loader))
    for epoch in range(3):
        for batch in loader:
            expected.note(epoch, batch)
    assert log.epochs == expected.epochs


def test_lightnings_limit_on_batches_gives_new_rows_on_several_ranks():
    log = Log()
    fit(Module(log, lambda _: loader_of("dataset", 71, {"rank": 0, "world_size": 2})), limit_train_batches=2)
    assert log.epochs[0] != log.epochs[1] != log.epochs[2]


def test_a_lightning_loader_refuses_what_it_cannot_resume():
    with pytest.raises(TypeError, match="StatefulDataLoader"):
        LightningLoader(loader_of("stream", 5, UNSHARDED), None)
    with pytest.raises(TypeError, match="TokenBatchSampler"):
        LightningLoader(StatefulDataLoader(data_of("dataset", 5, UNSHARDED)), None)
    loader = LightningLoader(loader_of("stream", 5, UNSHARDED, StatefulDataLoader), lightning.Trainer(logger=False))
    with pytest.raises(ValueError, match="bare loader"):
        loader.load_state_dict(loader.loader.state_dict())
    with pytest.raises(ValueError, match="saved on 2 processes"):
        loader.load_state_dict({name: states * 2 for name, states in loader.state_dict().items()})


def trainers_batches(folder, count, checkpoint=None, **options):
    stream, model, seen = data_of("stream", count, UNSHARDED), Model(), []
    model.register_forward_pre_hook(lambda _, __, inputs: seen.append(inputs["input_ids"].tolist()), with_kwargs=True)
    arguments = TrainingArguments(
        folder, max_steps=12, save_steps=99 if checkpoint else 7, per_device_train_batch_size=3, use_cpu=True,
        disable_tqdm=True, report_to=[], **options,
    )  # fmt: skip
    Trainer(model, arguments, train_dataset=stream, data_collator=stream.collate).train(checkpoint)
    return seen


@pytest.mark.parametrize(
    ("count", "accumulated", "workers"), [(8, 1, 0), (8, 1, 2), (11, 2, 0)], ids=["alone", "workers", "accumulating"]
)
def test_trainer_resumes_a_stream_several_passes_on(count, accumulated, workers, tmp_path):
    options = {"gradient_accumulation_steps": accumulated, "dataloader_num_workers": workers}
    whole = trainers_batches(tmp_path, count, **options)
    assert trainers_batches(tmp_path, count, str(tmp_path / "checkpoint-7"), **options) == whole[7 * accumulated :]


def test_trainer_is_refused_where_it_has_lost_count_of_a_streams_batches(tmp_path):
    trainers_batches(tmp_path, 8, gradient_accumulation_steps=2)
    with pytest.raises(ValueError, match="gradient_accumulation_steps=2"):
        trainers_batches(tmp_path, 8, str(tmp_path / "checkpoint-7"), gradient_accumulation_steps=2)


@pytest.mark.parametrize("kind", ["max_tokens", "stream"])
def test_a_lightning_loader_gives_the_epochs_of_a_plain_loop(kind):
    def make_loader():
        return loader_of(kind, 9, UNSHARDED, StatefulDataLoader, num_workers=2)

    log, expected, loader = Log(), Log(), make_loader()
    fit(Module(log, lambda trainer: LightningLoader(make_loader(), trainer)))
    for epoch in range(3):
        for batch in loader:
            expected.note(epoch, batch)
    assert log.epochs == expected.epochs
