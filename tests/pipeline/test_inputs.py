"""`inputs=`: numbers that reach the model."""

import datasets
import pytest
import torch
from transformers import Trainer, TrainingArguments

from tests.helpers.checks import batches
from tokdata import Collator, Encoder, TokenizingDataset, TokenizingStream

ROWS = [{"text": "a " * (1 + row), "y": row % 2, "weight": row / 2, "size": [row, 2**24 + 1]} for row in range(4)]
ENCODER = Encoder("wordlevel")
OPTIONS = {"labels": "y", "inputs": ["weight", "size"]}


def mapped(**options):
    return datasets.Dataset.from_list(ROWS).map(ENCODER.mapper(labels="y", **options), batched=True)


def test_every_entry_point_gives_the_same_tensors():
    dataset = TokenizingDataset(ROWS, ENCODER, **OPTIONS)
    for batch in [
        *batches(dataset),
        dataset.collate(list(dataset)),
        *batches(TokenizingStream(ROWS, ENCODER, **OPTIONS)),
        Collator(ENCODER, **OPTIONS)(ROWS),
        Collator(ENCODER, inputs=OPTIONS["inputs"])(list(mapped(inputs=OPTIONS["inputs"]))),
    ]:
        assert (batch["weight"].tolist(), batch["weight"].dtype) == ([0, 0.5, 1, 1.5], torch.float32)
        assert batch["size"].tolist() == [row["size"] for row in ROWS]


@pytest.mark.parametrize(("name", "message"), [("text", "columns of numbers"), ("input_ids", "input_ids")])
def test_a_column_that_cannot_be_an_input(name, message):
    with pytest.raises(ValueError, match=message):
        TokenizingDataset(ROWS, ENCODER, inputs=name)


@pytest.mark.parametrize("on_missing", ["error", "keep"])
def test_nothing_stands_in_for_a_missing_input(on_missing):
    rows = {"text": ["a", "b"], "weight": [1, None]}
    assert len(TokenizingDataset(rows, ENCODER, inputs="weight", on_missing="skip")) == 1
    with pytest.raises(ValueError, match="Row 1 has no value"):
        TokenizingDataset(rows, ENCODER, inputs="weight", on_missing=on_missing)


class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.weights = torch.nn.Embedding(ENCODER.vocab_size, 1), []

    def forward(self, input_ids, attention_mask=None, token_type_ids=None, labels=None, weight=None):
        self.weights += weight.tolist()
        return {"loss": self.embedding(input_ids).mean()}


def train(kind, inputs, trainer_class=Trainer):
    if kind == "rows with ids":
        data, collate = mapped(), Collator(ENCODER, inputs=inputs)
    else:
        data = kind(ROWS, ENCODER, labels="y", inputs=inputs)
        collate = data.collate
    model = Weighted()
    arguments = TrainingArguments("out", max_steps=1, use_cpu=True, report_to=[], save_strategy="no")
    trainer_class(model, arguments, train_dataset=data, data_collator=collate).train()
    return sorted(model.weights)


@pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream, "rows with ids"])
def test_under_trainer_a_column_that_forward_names_arrives_or_is_an_error(kind):
    assert train(kind, ["weight"]) == [0, 0.5, 1, 1.5]
    with pytest.raises(ValueError, match=r"inputs=\['weight'\]"):
        train(kind, [])


def test_trainers_copy_of_a_batch_does_not_claim_to_be_no_filler():
    class Asking(Trainer):
        def compute_loss(self, model, inputs, **_):
            return inputs.is_filler

    with pytest.raises(ValueError, match="training_step or prediction_step"):
        train(TokenizingDataset, ["weight"], Asking)
