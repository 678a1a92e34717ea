"""Adapt a masked language model to your own text under Lightning, with a checkpoint and an exact resume."""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import AutoModelForMaskedLM

from tokdata import LightningLoader, MaskedLM, TokenBatchSampler, TokenizingDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
parser.add_argument("--data", default=Path(__file__).parent / "data/prose.txt", help="a document in each row")
parser.add_argument("--output", type=Path, default="outputs/lightning_resume")
parser.add_argument("--steps", type=int, default=12)
parser.add_argument("--save-every", type=int, default=7)
parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in the output folder")
args = parser.parse_args()
lightning.seed_everything(0)

dataset = TokenizingDataset(args.data, args.model, task=MaskedLM(), max_length=128)


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = AutoModelForMaskedLM.from_pretrained(args.model).train()

    def train_dataloader(self):
        # The loader is made here because the rank is known only once the trainer has started.
        ranks = {"rank": self.trainer.global_rank, "world_size": self.trainer.world_size}
        sampler = TokenBatchSampler(dataset, max_tokens=256, by_length=True, **ranks)
        loader = StatefulDataLoader(dataset, batch_sampler=sampler, collate_fn=dataset.collate)
        return LightningLoader(loader, self.trainer)

    def training_step(self, batch):
        # The loader restores the rows and their masks. Lightning saves no random state, so dropout is seeded here.
        torch.manual_seed(self.global_step * self.trainer.world_size + self.global_rank)
        loss = self.model(**batch).loss
        self.print(f"Step {self.global_step + 1}: loss {loss.item():.4f}")
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=5e-5)


module = Module()
saver = ModelCheckpoint(args.output, "checkpoint", every_n_train_steps=args.save_every, enable_version_counter=False)
trainer = lightning.Trainer(max_steps=args.steps, callbacks=[saver], logger=False, enable_progress_bar=False)
trainer.fit(module, ckpt_path=args.output / "checkpoint.ckpt" if args.resume else None)

if trainer.is_global_zero:
    module.model.save_pretrained(args.output)
    dataset.encoder.save_pretrained(args.output)
