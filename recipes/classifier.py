"""Fine-tune a text classifier with `Trainer`, save it, and serve it with and without tokdata."""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments, pipeline, set_seed

from tokdata import Encoder, TokenizingDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
parser.add_argument("--data", default=Path(__file__).parent / "data/tickets.csv", help="columns: text and label")
parser.add_argument("--output", default="outputs/classifier")
parser.add_argument("--classes", nargs="+", default=["account", "billing", "delivery"])
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--learning-rate", type=float, default=1e-4)
args = parser.parse_args()
set_seed(0)

dataset = TokenizingDataset(args.data, args.model, labels="label", classes=args.classes, max_length=128)
train, valid = dataset.split(0.8, stratify="label")
model = AutoModelForSequenceClassification.from_pretrained(args.model, id2label=dict(enumerate(dataset.classes)))


def accuracy(result):
    return {"accuracy": (result.predictions.argmax(-1) == result.label_ids).mean()}


arguments = TrainingArguments(
    args.output,
    num_train_epochs=args.epochs,
    learning_rate=args.learning_rate,
    eval_strategy="epoch",
    save_strategy="no",
)
trainer = Trainer(
    model, arguments, train_dataset=train, eval_dataset=valid, data_collator=dataset.collate, compute_metrics=accuracy
)
trainer.train()
trainer.save_model()  # This also saves the tokenizer and its rules, such as max_length.

# The rest needs only the folder, so it can run in another process.
texts = ["Why did you charge my card twice?", "The parcel has still not arrived."]
served, encoder = AutoModelForSequenceClassification.from_pretrained(args.output), Encoder(args.output)
with torch.no_grad():
    probabilities = served(**encoder(texts)).logits.softmax(-1)
for text, row in zip(texts, probabilities, strict=True):
    print(f"{text} -> {served.config.id2label[row.argmax().item()]} ({row.max():.3f})")

# A server without tokdata gets the same answers. A pipeline cuts long texts only if it is told to.
answers = pipeline("text-classification", args.output)(texts, truncation=True)
print(answers)
