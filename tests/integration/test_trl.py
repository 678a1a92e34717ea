"""Our batches and mapped rows beside TRL's own trainers."""

import copy
import re
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)
from trl import DPOConfig, DPOTrainer, RewardConfig, RewardTrainer, SFTConfig, SFTTrainer

from tests.helpers.chats import chat
from tests.helpers.published import TEMPLATES, assistant
from tests.helpers.shapes import HUB
from tokdata import CausalLM, Chat, Collator, Encoder, Preference, TokenizingDataset

PAGE = (Path(__file__).parents[2] / "docs" / "preferences.md").read_text(encoding="utf-8")
QUIET = {"use_cpu": True, "bf16": False, "report_to": [], "disable_tqdm": True, "save_strategy": "no", "max_steps": 1}
TEXTS = [
    {"prompt": "The sky is ", "chosen": "blue.", "rejected": "made of cheese."},
    {"prompt": "Q: 2+2?\nA:", "chosen": " It is 4.", "rejected": " It is 5, of course."},
]
CHATS = [
    {
        "prompt": chat("Hi", "Hello.", "Why?"),
        "chosen": [assistant("Because.")],
        "rejected": [assistant("No idea, sorry.")],
    },
    {"prompt": chat("2+2?", system="Be brief."), "chosen": [assistant("\n4")], "rejected": [assistant("Five")]},
]


def shared(rows):
    return [{side: row["prompt"] + row[side] for side in ("chosen", "rejected")} for row in rows]


PAIRS = {"texts": TEXTS, "shared texts": shared(TEXTS), "chats": CHATS, "shared chats": shared(CHATS)}


@pytest.fixture(scope="module")
def recipes():
    """The functions that the docs give."""
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, names)
    return names


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(HUB["smollm2"])


def model_of(kind, tokenizer, seed=0, **options):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(
        "llama",
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        initializer_range=0.5,
        **sizes,
        **options,
    )
    return kind.from_config(config).eval()


@pytest.mark.parametrize(("form", "template"), [*((form, None) for form in PAIRS), ("chats", "qwen3")])
def test_the_dpo_loss_of_the_docs_equals_trls(form, template, recipes, tokenizer, tmp_path):
    tokenizer = copy.copy(tokenizer)
    tokenizer.chat_template = TEMPLATES.get(template, tokenizer.chat_template)
    model, reference = (model_of(AutoModelForCausalLM, tokenizer, seed) for seed in range(2))
    dataset = TokenizingDataset(PAIRS[form], tokenizer, task=Preference())
    ours = recipes["dpo_loss"](model, reference, dataset.collate(dataset[:])).item()
    arguments = DPOConfig(tmp_path, per_device_train_batch_size=2, beta=0.1, **QUIET)
    trainer = DPOTrainer(
        model, reference, arguments, train_dataset=Dataset.from_list(PAIRS[form]), processing_class=tokenizer
    )
    assert ours == pytest.approx(trainer.train().training_loss, rel=1e-4)


def test_mapped_pairs_train_under_reward_trainer(recipes, tokenizer, tmp_path):
    model = model_of(AutoModelForSequenceClassification, tokenizer, num_labels=1)
    ours = recipes["reward_loss"](model, Collator(tokenizer, task=Preference())(CHATS)).item()
    mapped = Dataset.from_list(CHATS).map(Encoder(tokenizer).mapper(task=Preference()), batched=True)
    arguments = RewardConfig(tmp_path, per_device_train_batch_size=2, **QUIET)
    trainer = RewardTrainer(model, arguments, train_dataset=mapped, processing_class=tokenizer)
    assert ours == pytest.approx(trainer.train().training_loss, rel=1e-4)


def test_mapped_chats_train_under_sft_trainer(tokenizer, tmp_path):
    rows = [{"messages": row["prompt"] + row["chosen"]} for row in CHATS]
    model = model_of(AutoModelForCausalLM, tokenizer)
    ours = model(**Collator(tokenizer, task=Chat())(rows)).loss.item()
    mapped = Dataset.from_list(rows).map(Encoder(tokenizer).mapper(task=Chat()), batched=True)
    arguments = SFTConfig(tmp_path, per_device_train_batch_size=2, **QUIET)
    trainer = SFTTrainer(model, arguments, train_dataset=mapped, processing_class=tokenizer)
    assert ours == pytest.approx(trainer.train().training_loss, rel=1e-4)


def test_a_mask_that_trainer_would_remove_is_an_error(tokenizer, tmp_path):
    rows = Dataset.from_dict({"input_ids": [[5, 6, 7]], "completion_mask": [[0, 1, 1]]})
    model, collate = model_of(AutoModelForCausalLM, tokenizer), Collator(tokenizer, task=CausalLM())
    with pytest.raises(ValueError, match="Trainer has removed the column 'completion_mask'"):
        Trainer(model, TrainingArguments(tmp_path, **QUIET), collate, rows).train()


def test_the_trainer_of_the_docs_accumulates_and_evaluates(recipes, tokenizer, tmp_path):
    dataset = TokenizingDataset(CHATS, tokenizer, task=Preference())
    model, reference = (model_of(AutoModelForCausalLM, tokenizer, seed) for seed in range(2))
    expected = recipes["dpo_loss"](model, reference, dataset.collate(dataset[:])).item()
    sizes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2}
    arguments = TrainingArguments(tmp_path, remove_unused_columns=False, **sizes, **QUIET)
    trainer = recipes["DPOTrainer"](model, reference, arguments, dataset.collate, dataset)
    assert trainer.evaluate(dataset)["eval_loss"] == pytest.approx(expected, rel=1e-4)
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match="rejected answers too"):
        Trainer(model, arguments, dataset.collate, dataset).train()
