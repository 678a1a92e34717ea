"""Measure a language model's perplexity on documents of any length, with overlapping windows."""

import argparse
import math
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM

from tokdata import CausalLM, TokenBatchSampler, TokenizingDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--data", default=Path(__file__).parent / "data/prose.txt", help="a document in each row")
parser.add_argument("--window", type=int, default=32, help="the most tokens that the model sees at once")
parser.add_argument("--overlap", type=int, default=16, help="how many tokens a window shares with the one before")
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"

# A long document becomes several windows. The tokens that a window shares with the one before are only context, so
# each token is scored once. A document's end token is scored too, and its first token is not.
dataset = TokenizingDataset(
    args.data, args.model, task=CausalLM(), max_length=args.window, stride=args.overlap, return_overflowing_tokens=True
)
sampler = TokenBatchSampler(dataset, max_tokens=max(1024, args.window), by_length=True)
model = AutoModelForCausalLM.from_pretrained(args.model, dtype="float32").to(device)

total_loss, total_tokens = 0.0, 0
with torch.no_grad():
    for batch in DataLoader(dataset, batch_sampler=sampler, collate_fn=dataset.collate):
        # The model's loss is a mean over the scored tokens, and batches have different numbers of them.
        tokens = (batch["labels"][:, 1:] != -100).sum().item()
        total_loss += model(**batch.to(device)).loss.item() * tokens
        total_tokens += tokens

perplexity = math.exp(total_loss / total_tokens)
print(f"The perplexity is {perplexity:.2f}, over {total_tokens:,} tokens in {len(dataset):,} windows.")
