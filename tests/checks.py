"""Small helpers that most tests share."""

import pytest

expects_loss = pytest.mark.filterwarnings("ignore::tokdata.TokdataWarning")
FIELDS = {
    "input_ids": "ids",
    "token_type_ids": "type_ids",
    "attention_mask": "attention_mask",
    "special_tokens_mask": "special_tokens_mask",
}


def lists(batch):
    return {name: tensor.tolist() for name, tensor in batch.items()}


def real(batch, name="input_ids"):
    """Each row without its pads."""
    return [row[mask.bool()].tolist() for row, mask in zip(batch[name], batch["attention_mask"], strict=True)]


def assert_equals_library(batch, encodings):
    for name in FIELDS.keys() & batch.keys():
        assert batch[name].tolist() == [getattr(encoding, FIELDS[name]) for encoding in encodings], name
