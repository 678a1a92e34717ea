"""Every task through every entry, into a small real model and into `Trainer`."""

import pickle

import datasets
import pytest
import torch
import transformers
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainingArguments

from tests.helpers.chats import chat
from tests.helpers.checks import batches, lists
from tests.helpers.shapes import HUB
from tokdata import (
    AnswerSpans,
    CausalLM,
    Chat,
    Collator,
    Completion,
    Contrastive,
    Encoder,
    MaskedLM,
    MultipleChoice,
    Seq2Seq,
    SpanLabels,
    TokenBatchSampler,
    TokenizingDataset,
    TokenizingStream,
    WordLabels,
)  # fmt: skip
from tokdata.loading import readers
from tokdata.source.files import limits

TEXTS = ["abc" * (1 + number % 5) for number in range(24)]
ROWS = [
    {
        "text": text, "answer": text[:4].upper(), "messages": chat(text, "yes"), "words": [text, "x"], "tags": [0, 1],
        "context": f"{text}X{text}", "answers": {"text": ["X"], "answer_start": [len(text)]},
        "options": ["no", text[:5] + "!", "x"], "key": "B", "score": len(text) / 16,
        "spans": [{"start": 1, "end": 3, "label": "X"}],
    }
    for text in TEXTS
]  # fmt: skip
TEMPLATE = "<s>{% for m in messages %}{{ m.role[0] }}{{ m.content }}</s>{% endfor %}{{ 'a' if add_generation_prompt }}"
TASKS = {
    "causal": ({"task": CausalLM()}, "gpt2", "CausalLM"),
    "masked": ({"task": MaskedLM(0.4, seed=0)}, "bert", "MaskedLM"),
    "completion": ({"task": Completion("answer", ":")}, "llama", "CausalLM"),
    "chat": ({"task": Chat(), "text": "messages", "chat_template": TEMPLATE}, "llama", "CausalLM"),
    "seq2seq": ({"task": Seq2Seq("answer")}, "t5", "Seq2SeqLM"),
    "words": ({"task": WordLabels("tags"), "text": "words"}, "bert", "TokenClassification"),
    "answers": ({"task": AnswerSpans("answers"), "text": "text"}, "distilbert", "QuestionAnswering"),
    "spans": ({"task": SpanLabels("spans"), "classes": ["O", "B-X", "I-X"]}, "bert", "TokenClassification"),
    "choices": (
        {"task": MultipleChoice("options"), "text": "text", "labels": "key", "classes": ["A", "B", "C"]},
        "bert", "MultipleChoice",
    ),
    "contrastive": ({"task": Contrastive("q:{text}", "context"), "labels": "score"}, "bert", None),
}  # fmt: skip
SEVERAL_SEQUENCES = ["choices", "contrastive"]
RULES = [
    {},
    {"padding_side": "left", "max_length": 40, "padding": "max_length"},
    {"padding_side": "left", "max_length": 26, "stride": 2, "return_overflowing_tokens": True},
    {"max_length": 24, "stride": 0, "truncation_side": "left"},
]


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        (name, rules)
        for name in TASKS
        for rules in RULES
        if not (name in SEVERAL_SEQUENCES and rules.get("return_overflowing_tokens"))
    ],
)
def test_every_entry_gives_the_same_batch(name, rules, tmp_path, monkeypatch):
    options, encoder = TASKS[name][0], Encoder("bytelevel", **rules)

    def whole(data):
        (batch,) = batches(data, 1000)
        return lists(batch)

    expected, raw = whole(TokenizingDataset(ROWS, encoder, **options)), datasets.Dataset.from_list(ROWS)
    raw.to_parquet(tmp_path / "a.parquet")
    for source in (raw, tmp_path / "a.parquet", iter(ROWS)):
        assert whole(TokenizingStream(source, encoder, **options)) == expected
    assert lists(Collator(encoder, **options)(ROWS)) == expected
    dataset = TokenizingDataset(raw, encoder, **options)
    assert lists(dataset.collate([dict(item) for item in dataset])) == expected

    mapped = raw.map(
        pickle.loads(pickle.dumps(encoder.mapper(**options))), batched=True, remove_columns=raw.column_names
    )
    assert lists(Collator(encoder, transform=dict, **options)(ROWS)) == expected
    assert whole(TokenizingDataset(ROWS, encoder, transform=dict, **options)) == expected
    mapped.to_parquet(tmp_path / "mapped.parquet")
    for_mapped = {"task": options["task"]} if "labels" in options else options  # The labels are numbered already.
    assert whole(TokenizingDataset(mapped, encoder, **for_mapped)) == expected
    assert whole(TokenizingStream(tmp_path / "mapped.parquet", encoder, **for_mapped)) == expected
    assert lists(next(iter(DataLoader(mapped, 1000, collate_fn=Collator(encoder, **options))))) == expected

    monkeypatch.setattr(limits, "MAPPED_FROM", 0)
    monkeypatch.setattr(readers, "SMALL_BYTES", -1)
    assert whole(pickle.loads(pickle.dumps(TokenizingDataset(tmp_path / "a.parquet", encoder, **options)))) == expected


@pytest.mark.parametrize("name", ["spans", *SEVERAL_SEQUENCES])
def test_a_stream_and_a_sampler_resume(name, small_chunks, tmp_path):
    datasets.Dataset.from_list(ROWS).to_json(tmp_path / "a.jsonl")

    def from_a_stream():
        stream = TokenizingStream(tmp_path / "a.jsonl", "bytelevel", shuffle=True, **TASKS[name][0])
        return StatefulDataLoader(stream, 5, collate_fn=stream.collate)

    def by_tokens():
        dataset = TokenizingDataset(tmp_path / "a.jsonl", "bytelevel", **TASKS[name][0])
        sampler = TokenBatchSampler(dataset, max_tokens=100)
        return StatefulDataLoader(dataset, batch_sampler=sampler, collate_fn=dataset.collate)

    for make in (from_a_stream, by_tokens):
        expected, first, second = list(make()), make(), make()
        assert sorted(row for batch in expected for row in batch.extras["source_row"].tolist()) == list(range(24))
        next(iter(first))
        second.load_state_dict(first.state_dict())
        assert list(map(lists, second)) == list(map(lists, expected[1:]))


@pytest.mark.parametrize("name", ["spans", *SEVERAL_SEQUENCES])
def test_mapped_rows_report_as_their_text_does(name):
    options, raw = TASKS[name][0], datasets.Dataset.from_list(ROWS)
    mapped = raw.map(Encoder("bytelevel").mapper(**options), batched=True, remove_columns=raw.column_names)
    of_text = TokenizingDataset(raw, "bytelevel", **options).report().to_dict()
    of_ids = TokenizingDataset(mapped, "bytelevel", task=options["task"]).report().to_dict()
    for figure in ("tokens", "lengths", "padding", "scored"):
        assert of_ids[figure] == of_text[figure]


@pytest.mark.parametrize("name", ["causal", "completion", "seq2seq", *SEVERAL_SEQUENCES])
def test_kept_ids_give_the_same_labels(name):
    dataset = TokenizingDataset(ROWS * 2000, HUB["gpt2"], max_length=5, **TASKS[name][0])
    fresh = lists(dataset.collate(dataset[:500]))
    assert lists(dataset.collate(dataset[:500])) == fresh
    assert dataset._reader._items is not None


class Similarity(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.EmbeddingBag(Encoder("bytelevel").vocab_size, 8, padding_idx=1)

    def forward(self, text_input_ids, context_input_ids, label, **others):
        similarity = torch.cosine_similarity(self.embed(text_input_ids), self.embed(context_input_ids))
        return transformers.modeling_outputs.SequenceClassifierOutput(((similarity - label) ** 2).mean(), similarity)


def small_model(name):
    torch.manual_seed(0)
    _, kind, head = TASKS[name]
    if head is None:
        return Similarity()
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    sizes |= {"hidden_dim": 32, "d_ff": 32, "num_decoder_layers": 1, "decoder_start_token_id": 1}
    if head == "TokenClassification":
        sizes["num_labels"] = 3
    tokens = {"vocab_size": Encoder("bytelevel").vocab_size, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    return getattr(transformers, f"AutoModelFor{head}").from_config(AutoConfig.for_model(kind, **sizes, **tokens))


@pytest.mark.parametrize("name", TASKS)
def test_the_loss_falls(name):
    dataset, model = TokenizingDataset(ROWS, "bytelevel", **TASKS[name][0]), small_model(name)
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(15):
        loss = model(**dataset.collate(dataset[:])).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.filterwarnings("ignore:.*pin_memory.* no accelerator")
@pytest.mark.parametrize("entry", ["dataset", "stream", "map"])
@pytest.mark.parametrize("name", TASKS)
def test_trainer_takes_it(name, entry, tmp_path):
    options = TASKS[name][0]
    if entry == "map":
        data = datasets.Dataset.from_list(ROWS).map(Encoder("bytelevel").mapper(**options), batched=True)
        collate = Collator("bytelevel", **options)
    else:
        data = {"dataset": TokenizingDataset, "stream": TokenizingStream}[entry](ROWS, "bytelevel", **options)
        collate = data.collate
    arguments = TrainingArguments(tmp_path, max_steps=12, learning_rate=0.01, save_strategy="no")
    trainer = Trainer(small_model(name), arguments, train_dataset=data, eval_dataset=data, data_collator=collate)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before


def test_a_prompt_generates_the_same_in_a_batch_as_alone():
    model, encoder = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), Encoder("distilbert/distilgpt2")

    def generate(prompts):
        ids = model.generate(**encoder.prompts(prompts), max_new_tokens=6, do_sample=False, pad_token_id=encoder.pad_id)
        return ids[:, -6:].tolist()

    prompts = ["The capital of", "Once upon a time, in a land a long way away, there was a"]
    assert generate(prompts) == [generate(prompt)[0] for prompt in prompts]
