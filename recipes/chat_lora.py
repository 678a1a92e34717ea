"""Teach a chat model with LoRA, save the adapter, and generate from the reloaded adapter."""

import argparse
from pathlib import Path

from peft import AutoPeftModelForCausalLM, LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments, set_seed

from tokdata import Chat, Encoder, TokenizingDataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--data", default=Path(__file__).parent / "data/chats.jsonl", help="column: messages")
parser.add_argument("--output", default="outputs/chat_lora")
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--learning-rate", type=float, default=2e-3)
args = parser.parse_args()
set_seed(0)

# Chat() applies the model's chat template, and gives labels only to the assistant's turns.
dataset = TokenizingDataset(args.data, args.model, task=Chat(), max_length=1024)
print("The first row teaches:", dataset.encoder.decode(dataset[0]["labels"], skip_special_tokens=False))

base = AutoModelForCausalLM.from_pretrained(args.model, dtype="float32")
model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear"))
arguments = TrainingArguments(
    args.output,
    num_train_epochs=args.epochs,
    learning_rate=args.learning_rate,
    per_device_train_batch_size=4,
    save_strategy="no",
)
trainer = Trainer(model, arguments, train_dataset=dataset, data_collator=dataset.collate)
trainer.train()
trainer.save_model()  # The folder gets the adapter, the tokenizer and the chat template.

# The rest needs only the folder, which names its base model.
served, encoder = AutoPeftModelForCausalLM.from_pretrained(args.output, dtype="float32"), Encoder(args.output)
questions = ["Who are you?", "When does the library open on Saturday?"]

# Prompts are padded on the left and end where the assistant begins, so every reply starts in the same column.
prompts = encoder.prompts([[{"role": "user", "content": question}] for question in questions])
generated = served.generate(**prompts, max_new_tokens=40, do_sample=False)
replies = encoder.decode(generated[:, prompts["input_ids"].shape[1] :])
for question, reply in zip(questions, replies, strict=True):
    print(f"{question} -> {reply}")
