"""Labels with gaps under `Trainer`."""

import re
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

from tokdata import TokenizingDataset

PAGE = (Path(__file__).parents[2] / "docs" / "labels.md").read_text(encoding="utf-8")
SOURCE = {"text": ["CCO", "CN"], "a": [1, None], "b": [0, 1]}


def trainer_of(folder, workers=0, batch_size=2, **options):
    dataset = TokenizingDataset(SOURCE, "smiles", labels=["a", "b"], on_missing="keep")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    torch.manual_seed(0)
    config = BertConfig(vocab_size=64, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0, **sizes)
    arguments = TrainingArguments(
        folder, use_cpu=True, report_to=[], disable_tqdm=True, save_strategy="no", max_steps=1,
        dataloader_num_workers=workers, per_device_train_batch_size=batch_size,
        gradient_accumulation_steps=2 // batch_size,
    )  # fmt: skip
    return Trainer(BertForSequenceClassification(config), arguments, dataset.collate, dataset, **options)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_models_own_loss_is_refused_only_for_training(workers, tmp_path):
    trainer = trainer_of(tmp_path, workers)
    with pytest.raises(ValueError, match="compute_loss_func="):
        trainer.train()
    assert trainer.predict(trainer.train_dataset).predictions.shape == (2, 2)


def test_a_spawned_worker_refuses_it_too(tmp_path):
    trainer = trainer_of(tmp_path)
    dataset = trainer.train_dataset
    loader = DataLoader(dataset, 2, collate_fn=dataset.collate, num_workers=1, multiprocessing_context="spawn")
    trainer.get_train_dataloader = lambda: loader
    with pytest.raises(ValueError, match="compute_loss_func="):
        trainer.train()


def test_the_loss_of_the_docs_trains_alike_under_accumulation(tmp_path):
    names = {"torch": torch}
    exec(re.search(r"def masked_loss.*?(?=```)", PAGE, re.DOTALL)[0], names)
    trainers = [trainer_of(tmp_path, batch_size=size, compute_loss_func=names["masked_loss"]) for size in (1, 2)]
    accumulated, whole = (trainer.train().training_loss for trainer in trainers)
    assert 0 < whole == pytest.approx(accumulated, rel=1e-4)
    assert all(weights.isfinite().all() for weights in trainers[0].model.parameters())
