"""Train a step under `Trainer` and save. A new process, with `transformers` alone, then gets the same logits."""

import json

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, Trainer, TrainingArguments

from tests.helpers.chats import chat, chat_tokenizer
from tests.helpers.checks import run
from tests.helpers.shapes import HUB
from tokdata import Chat, Encoder, Seq2Seq, TokenizingDataset, WordLabels

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
TEXT = "Paris isn't  far: 1234 km."
WORDS = ["Paris", "is", "near"]
CONVERSATION = chat("What is 1234 + 1?", "It is 1235.")

# Each hook notes the logits of the model's first call, for whatever text the pipeline has made of the input.
SERVE = f"""
import json, sys
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

def served(task, folder, given, **options):
    # For an adapter, `pipeline` takes the base model's tokenizer unless it is told otherwise.
    pipe, seen = pipeline(task, folder, tokenizer=folder if "lora" in folder else None), []
    pipe.model.register_forward_hook(lambda module, inputs, output: seen.append(output.logits[0].tolist()))
    pipe(given, **options)
    return seen[0]

logits = {{
    "classifier": served("text-classification", "classifier/checkpoint-1", {TEXT * 5!r}, truncation=True),
    "molecules": served("text-classification", "molecules/checkpoint-1", "CC.O"),
    "tagger": served("token-classification", "tagger/checkpoint-1", {" ".join(WORDS)!r}),
    "chat": served("text-generation", "chat/checkpoint-1", {CONVERSATION[:1]!r}, max_new_tokens=1)[-1],
    "lora": served("text-generation", "lora/checkpoint-1", {CONVERSATION[:1]!r}, max_new_tokens=1)[-1],
}}
tokenizer = AutoTokenizer.from_pretrained("seq2seq/checkpoint-1")
model = AutoModelForSeq2SeqLM.from_pretrained("seq2seq/checkpoint-1")
logits["seq2seq"] = model(**tokenizer({TEXT!r}, text_target="Yes.", return_tensors="pt")).logits[0].tolist()
assert "tokdata" not in sys.modules
json.dump(logits, open("logits.json", "w"))
"""


def model_of(kind, config):
    torch.manual_seed(0)
    return getattr(transformers, f"AutoModelFor{kind}").from_config(config)


def trained(model, dataset, folder, *, as_processing_class=False, **options):
    """The model after one step, which leaves a checkpoint."""
    arguments = TrainingArguments(folder, max_steps=1, learning_rate=0.01, use_cpu=True, disable_tqdm=True, **options)
    processing_class = dataset.encoder if as_processing_class else None
    Trainer(model, arguments, dataset.collate, dataset, processing_class=processing_class).train()
    return model.eval()


def classifier(folder):
    dataset = TokenizingDataset({"text": [TEXT * 5, "No."], "y": [0, 1]}, HUB["bert"], labels="y", max_length=20)
    model = model_of("SequenceClassification", AutoConfig.from_pretrained(HUB["bert"], **SMALL))
    model = trained(model, dataset, folder, as_processing_class=True, train_sampling_strategy="group_by_length")
    return model(**dataset.collate(dataset[:])).logits[0]


def molecules(folder):
    """A bare config, extended, beside a model whose own tokenizer class `transformers` insists on."""
    dataset = TokenizingDataset({"text": ["CC.O", "N"], "y": [0.5, 1.5]}, "smiles", labels="y", add_tokens=["."])
    encoder = dataset.encoder
    sizes = {"vocab_size": encoder.vocab_size, "pad_token_id": encoder.pad_id, "num_key_value_heads": 2}
    model = model_of("SequenceClassification", AutoConfig.for_model("qwen2", num_labels=1, **sizes, **SMALL))
    return trained(model, dataset, folder)(**dataset.collate(dataset[:])).logits[0]


def tagger(folder):
    dataset = TokenizingDataset({"words": [WORDS], "tags": [[1, 0, 0]]}, HUB["roberta"], task=WordLabels("tags"))
    model = model_of("TokenClassification", AutoConfig.from_pretrained(HUB["roberta"], **SMALL))
    return trained(model, dataset, folder)(**dataset.collate(dataset[:])).logits[0]


def seq2seq(folder):
    dataset = TokenizingDataset({"text": [TEXT], "answer": ["Yes."]}, HUB["t5"], task=Seq2Seq("answer"))
    config = AutoConfig.from_pretrained(HUB["t5"], d_model=16, d_ff=16, num_layers=1, num_decoder_layers=1)
    model = trained(model_of("Seq2SeqLM", config), dataset, folder, label_smoothing_factor=0.1)
    return model(**dataset.collate(dataset[:])).logits[0]


def chat_model(folder, *, with_lora=False):
    dataset = TokenizingDataset([CONVERSATION], chat_tokenizer("chatml")[0], task=Chat())
    config = AutoConfig.for_model("llama", vocab_size=dataset.encoder.vocab_size, intermediate_size=16, **SMALL)
    model = model_of("CausalLM", config)
    if with_lora:
        model.save_pretrained(folder / "base")
        model = transformers.AutoModelForCausalLM.from_pretrained(folder / "base")
        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM"))
    batch = dataset.collate(dataset[:])
    first_of_answer = int((batch["labels"][0] != -100).nonzero()[0])
    logits = trained(model, dataset, folder)(**batch).logits[0, first_of_answer - 1]
    prompt = Encoder(folder / "checkpoint-1").prompts(CONVERSATION[:1])["input_ids"]
    assert prompt.tolist() == batch["input_ids"][:, :first_of_answer].tolist()
    return logits


JOBS = {
    "classifier": classifier, "molecules": molecules, "tagger": tagger, "seq2seq": seq2seq, "chat": chat_model,
    "lora": lambda folder: chat_model(folder, with_lora=True),
}  # fmt: skip


@pytest.fixture(scope="module")
def logits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    from_batches = {name: job(folder / name) for name, job in JOBS.items()}
    run(SERVE, folder)
    return from_batches, json.loads((folder / "logits.json").read_text())


@pytest.mark.parametrize("job", JOBS)
def test_a_saved_model_reads_text_as_it_did_in_training(logits, job):
    from_batches, served = logits
    torch.testing.assert_close(torch.tensor(served[job]), from_batches[job], atol=1e-4, rtol=1e-4)
