"""Tune a chat model on pairs of a chosen and a rejected answer, with the DPO loss in a plain loop."""

import argparse
import copy
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM

from tokdata import Preference, TokenizingDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument(
    "--data", default=Path(__file__).parent / "data/preferences.jsonl", help="columns: prompt, chosen and rejected"
)
parser.add_argument("--output", default="outputs/preferences")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--learning-rate", type=float, default=1e-5)
parser.add_argument("--beta", type=float, default=0.1, help="a higher one keeps the model nearer to where it began")
args = parser.parse_args()
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"

dataset = TokenizingDataset(args.data, args.model, task=Preference(), max_length=1024)
train, valid = dataset.split(0.75)

# Both models stay in evaluation mode, because dropout would add noise to the difference between them.
model = AutoModelForCausalLM.from_pretrained(args.model, dtype="float32").to(device).eval()
reference = copy.deepcopy(model).requires_grad_(False)


def answer_log_probs(model, batch):
    """Only the answers have labels, so the prompt and the padding add nothing to the sum."""
    logits = model(**{name: tensor for name, tensor in batch.items() if name != "labels"}).logits
    return -F.cross_entropy(logits[:, :-1].transpose(1, 2), batch["labels"][:, 1:], reduction="none").sum(1)


def margins(batch):
    """How much more than the reference the model prefers each chosen answer. Those are a batch's first half."""
    chosen, rejected = (answer_log_probs(model, batch) - answer_log_probs(reference, batch)).chunk(2)
    return args.beta * (chosen - rejected)


optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate)
for epoch in range(1, args.epochs + 1):
    for batch in DataLoader(train, batch_size=2, shuffle=True, collate_fn=train.collate):
        loss = -F.logsigmoid(margins(batch.to(device))).mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    with torch.no_grad():
        loader = DataLoader(valid, batch_size=2, collate_fn=valid.collate)
        held_out = torch.cat([margins(batch.to(device)) for batch in loader])
    print(f"Epoch {epoch}: the model has moved towards {(held_out > 0).sum()} of {len(valid)} held-out chosen answers.")

model.save_pretrained(args.output)
dataset.encoder.save_pretrained(args.output)
