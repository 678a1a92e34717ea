"""Lightning's epochs that end early."""

import multiprocessing

import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.helpers.hosts import OWN_SHARE, Log, Module, fit, loader_of
from tokdata import LightningLoader

pytestmark = pytest.mark.filterwarnings("ignore")
KINDS = ["max_tokens", "stream"]


def module_of(kind, folder=None, *, peeks=False, **options):
    def make_loader(trainer):
        loader = LightningLoader(loader_of(kind, 23, OWN_SHARE, StatefulDataLoader, **options), trainer)
        if peeks:
            next(iter(loader))
        return loader

    return Module(Log(), make_loader, folder)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"max_steps": 1000}])
@pytest.mark.parametrize("saved", ["at the epoch's end", "after fit"])
def test_a_run_that_max_steps_stopped_resumes_with_the_rest_of_its_epoch(tmp_path, kind, options, saved):
    whole, stopped, resumed = module_of(kind), module_of(kind, tmp_path), module_of(kind)
    fit(whole)
    first, second, third = whole.steps.epochs
    fit(stopped, max_steps=len(first) + 3).save_checkpoint(tmp_path / "after.ckpt")
    checkpoint = tmp_path / "after.ckpt" if saved == "after fit" else stopped.steps.checkpoints[1, "over"]
    fit(resumed, checkpoint, **options)
    assert resumed.steps.epochs == [[], second[3:], third]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("step", [2, "over"])
def test_after_the_last_of_limited_batches_comes_the_next_epoch(tmp_path, kind, step):
    whole, resumed = module_of(kind, tmp_path), module_of(kind)
    fit(whole, limit_train_batches=2)
    fit(resumed, whole.steps.checkpoints[0, step], limit_train_batches=2)
    assert resumed.steps.epochs == [[], *whole.steps.epochs[1:]]


@pytest.mark.parametrize("kind", KINDS)
def test_a_look_at_the_first_batch_does_not_disturb_a_resume(tmp_path, kind):
    whole, resumed = module_of(kind, tmp_path, peeks=True), module_of(kind, peeks=True)
    fit(whole)
    first, *later = whole.steps.epochs
    fit(resumed, whole.steps.checkpoints[0, len(first)])
    assert resumed.steps.epochs == [[], *later]


def test_persistent_workers_end_with_fit():
    before = set(multiprocessing.active_children())
    trainer = fit(module_of("max_tokens", num_workers=1, persistent_workers=True), max_steps=2)
    assert trainer.global_step == 2
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("kind", [*KINDS, "bare loader"])
def test_a_checkpoint_in_the_middle_of_an_optimizer_step_is_refused(tmp_path, kind):
    def module(folder=None):
        if kind == "bare loader":
            return Module(Log(), lambda _: loader_of("max_tokens", 23, OWN_SHARE, StatefulDataLoader), folder)
        return module_of(kind, folder)

    for accumulated in (2, 3):  # The checkpoint follows the second batch.
        whole, resumed = module(tmp_path / str(accumulated)), module()
        fit(whole, accumulate_grad_batches=accumulated, max_epochs=1)
        options = {"accumulate_grad_batches": accumulated, "max_epochs": 1}
        if accumulated == 2:
            fit(resumed, whole.steps.checkpoints[0, 2], **options)
            assert resumed.steps.epochs[0] == whole.steps.epochs[0][2:]
        else:
            with pytest.raises(ValueError, match="saves no gradients"):
                fit(resumed, whole.steps.checkpoints[0, 2], **options)
