"""Three epochs of training under each host, and resumes from their checkpoints.

`python -m tests.helpers.hosts`, alone or under torchrun, writes what each rank trained on to `rank<number>.json`.
"""

import copy
import json
import logging
import os
import re
import sys
import time
import warnings
from pathlib import Path

import lightning
import torch
import torch.distributed as dist
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import Trainer, TrainerCallback, TrainingArguments

from tokdata import CausalLM, Encoder, LightningLoader, TokenBatchSampler, TokenizingDataset, TokenizingStream

RANK, WORLD_SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
OWN_SHARE, UNSHARDED = {"rank": RANK, "world_size": WORLD_SIZE}, {"rank": 0, "world_size": 1}
KINDS = ["dataset", "max_tokens", "packs", "stream"]
EPOCHS, BATCH_SIZE = 3, 3
ENCODER = Encoder("bytelevel")


def row_count(host, kind):
    """Trainer's own sampler repeats rows to fill a last step, as with any dataset, so there the count divides."""
    return 72 if host == "Trainer" and kind in ("dataset", "packs") else 71


def data_of(kind, count, ranks):
    # Each text spells its own number, since Trainer hands only the tensors on.
    most_letters = 2 if kind == "packs" else 9  # Any two short texts fit in a pack, and no three.
    texts = [f"{number:02}" + "a" * (1 + number % most_letters) for number in range(count)]
    if kind == "stream":
        return TokenizingStream(texts, ENCODER, task=CausalLM(), shuffle=True, **ranks)
    dataset = TokenizingDataset(texts, ENCODER, task=CausalLM())
    return dataset.pack(12) if kind == "packs" else dataset


def loader_of(kind, count, ranks, loader_class=DataLoader, **options):
    data = data_of(kind, count, ranks)
    if kind == "stream":
        return loader_class(data, batch_size=BATCH_SIZE, collate_fn=data.collate, **options)
    size = {"max_tokens": 40} if kind == "max_tokens" else {"batch_size": BATCH_SIZE}
    sampler = TokenBatchSampler(data, **size, **ranks)
    return loader_class(data, batch_sampler=sampler, collate_fn=data.collate, **options)


class Log:
    """The rows of each step, and a checkpoint after each step and each epoch."""

    def __init__(self):
        self.epochs, self.checkpoints = [[] for _ in range(EPOCHS)], {}

    def note(self, epoch, batch):
        numbers = re.findall(r"\d\d", " ".join(ENCODER.decode(batch["input_ids"])))
        self.epochs[epoch].append([] if batch.is_filler else list(map(int, numbers)))

    def save(self, epoch, checkpoint, *, is_over=False):
        self.checkpoints[epoch, "over" if is_over else len(self.epochs[epoch])] = checkpoint


def loop(log, loader, first_epoch, state):
    for epoch in range(first_epoch, EPOCHS):
        for step, batch in enumerate(loader, 1):
            if WORLD_SIZE > 1:
                dist.all_reduce(torch.ones(1))  # Hangs if the ranks differ in their steps.
            log.note(epoch, batch)
            log.save(epoch, (epoch, copy.deepcopy(state(step))))
        log.save(epoch, (epoch + 1, copy.deepcopy(state(None))), is_over=True)


def plain(log, kind, count, checkpoint):
    loader = loader_of(kind, count, OWN_SHARE, num_workers=0 if kind == "stream" else 1)
    holder = loader.dataset if kind == "stream" else loader.batch_sampler
    epoch, state = checkpoint or (0, None)
    if state:
        holder.load_state_dict(state)
    loop(log, loader, epoch, lambda step: holder.state_dict() if kind == "stream" else holder.state_dict(step))


def torchdata(log, kind, count, checkpoint):
    loader = loader_of(kind, count, OWN_SHARE, StatefulDataLoader, num_workers=2)
    epoch, state = checkpoint or (0, {})
    loader.load_state_dict(state)
    loop(log, loader, epoch, lambda _: loader.state_dict())


def accelerate(log, kind, count, checkpoint):
    configuration = DataLoaderConfiguration(dispatch_batches=False if WORLD_SIZE > 1 else None)
    accelerator = Accelerator(cpu=True, dataloader_config=configuration)
    loader = accelerator.prepare(loader_of(kind, count, UNSHARDED))
    first_epoch, steps_done = checkpoint or (0, 0)
    loader.set_epoch(first_epoch)
    for epoch in range(first_epoch, EPOCHS):
        is_cut_short = epoch == first_epoch and steps_done
        for step, batch in enumerate(accelerator.skip_first_batches(loader, steps_done) if is_cut_short else loader, 1):
            accelerator.gather(torch.ones(1))
            assert batch.extras["source_row"] is not None
            log.note(epoch, batch)
            log.save(epoch, (epoch, step))
        log.save(epoch, (epoch + 1, 0), is_over=True)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(ENCODER.vocab_size, 1)

    def forward(self, input_ids, labels, attention_mask=None, position_ids=None, use_cache=None):
        return {"loss": self.embedding(input_ids).mean()}


def trainer(log, kind, count, checkpoint):
    folder = Path(f"trainer-{kind}")
    data = data_of(kind, count, UNSHARDED)
    # Trainer takes a stream for a number of steps, and its own count of epochs starts again at a resume.
    options = {"dispatch_batches": False} if WORLD_SIZE > 1 else {}
    steps = {"stream": {1: 24, 2: 13}[WORLD_SIZE], "dataset": 24 // WORLD_SIZE, "packs": 12 // WORLD_SIZE}.get(kind)
    steps = steps or -(-len(loader_of(kind, count, UNSHARDED)) // WORLD_SIZE)

    class Logged(Trainer):
        def get_train_dataloader(self):
            if kind == "max_tokens":
                return self.accelerator.prepare(loader_of(kind, count, UNSHARDED))
            return super().get_train_dataloader()

        def training_step(self, model, inputs, *more):
            epoch, saved = self.state.global_step // steps, folder / f"checkpoint-{self.state.global_step + 1}"
            log.note(epoch, inputs)
            log.save(epoch, str(saved))
            log.save(epoch, str(saved), is_over=True)
            return super().training_step(model, inputs, *more)

    class Saves(TrainerCallback):
        def on_step_end(self, arguments, state, control, **_):
            control.should_save = not checkpoint and state.global_step % steps in (0, 2)

    arguments = TrainingArguments(
        folder, max_steps=EPOCHS * steps, per_device_train_batch_size=BATCH_SIZE, accelerator_config=options,
        use_cpu=True, disable_tqdm=True, log_level="error", report_to=[],
    )  # fmt: skip
    Logged(Model(), arguments, train_dataset=data, data_collator=data.collate, callbacks=[Saves]).train(checkpoint)


class Module(lightning.LightningModule):
    def __init__(self, log, make_loader, folder=None):
        super().__init__()
        self.model, self.steps, self.make_loader, self.folder = Model(), log, make_loader, folder

    def train_dataloader(self):
        return self.make_loader(self.trainer)

    def training_step(self, batch, _):
        self.steps.note(self.current_epoch, batch)
        return self.model(**batch)["loss"]

    def on_train_batch_end(self, *_):
        if len(self.steps.epochs[self.current_epoch]) == 2 or self.trainer.is_last_batch:
            self.save(is_over=False)

    def on_train_epoch_end(self):
        self.save(is_over=True)

    def save(self, is_over):
        if self.folder:
            path = f"{self.folder}/{self.global_step}-{is_over}.ckpt"
            self.trainer.save_checkpoint(path)
            self.steps.save(self.current_epoch, path, is_over=is_over)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(module, checkpoint=None, **options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False)
    several = {"strategy": "ddp", "devices": WORLD_SIZE} if WORLD_SIZE > 1 else {}
    options = {"accelerator": "cpu", "max_epochs": EPOCHS} | quiet | several | options
    trainer = lightning.Trainer(**options)
    trainer.fit(module, ckpt_path=checkpoint)
    return trainer


def under_lightning(log, kind, count, checkpoint):
    def make_loader(trainer):
        workers = 0 if kind == "dataset" else 2
        return LightningLoader(loader_of(kind, count, OWN_SHARE, StatefulDataLoader, num_workers=workers), trainer)

    fit(Module(log, make_loader, None if checkpoint else f"lightning-{kind}"), checkpoint)


HOSTS = {
    "plain": plain, "torchdata": torchdata, "Accelerate": accelerate, "Trainer": trainer, "Lightning": under_lightning,
}  # fmt: skip


def runs_of(host, kind):
    """The steps of a whole run, and of each resumed one."""
    whole, count = Log(), row_count(host, kind)
    HOSTS[host](whole, kind, count, None)
    runs = {"whole": whole.epochs}
    last = len(whole.epochs[1])
    for name, (epoch, step) in {
        "first epoch": (0, 2), "second epoch": (1, 2), "last batch": (1, last), "epoch's end": (1, "over"),
        "third epoch": (2, 2),
    }.items():  # fmt: skip
        resumed = Log()
        HOSTS[host](resumed, kind, count, whole.checkpoints[epoch, step])
        runs[name] = resumed.epochs
    return runs


def lightnings_defaults():
    try:
        fit(Module(Log(), lambda _: loader_of("dataset", 71, OWN_SHARE)))
    except TypeError as error:
        return str(error)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if WORLD_SIZE > 1:
        Accelerator(cpu=True)  # Starts the process group.
        if sys.version_info < (3, 12):
            # Just after a collective, gloo's threads enter Python to free its tensors. A worker that is forked at that
            # instant inherits a held interpreter lock, and hangs inside `os.fork` (CPython's gh-112275). This program
            # forks after a collective hundreds of times, so it lets those threads finish first.
            os.register_at_fork(before=lambda: time.sleep(0.02))
    results = {f"{host}, {kind}": runs_of(host, kind) for host in HOSTS for kind in KINDS}
    results["Lightning's defaults"] = lightnings_defaults()
    Path(f"rank{RANK}.json").write_text(json.dumps(results))
