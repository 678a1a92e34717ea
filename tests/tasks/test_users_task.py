"""A task that a user writes works everywhere with no other change."""

from dataclasses import dataclass

import datasets
import pytest
import torch
from tokenizers import Tokenizer
from transformers import Trainer, TrainingArguments

from tests.helpers.checks import batches, lists
from tests.helpers.shapes import config_text
from tokdata import (
    Collator,
    Encoder,
    Output,
    Task,
    TaskSpec,
    TokenBatchSampler,
    TokenizingDataset,
    TokenizingStream,
    Tokens,
)

ROWS = [{"text": "a" * (1 + row % 7), "reply": "b" * (1 + row % 4), "times": 1 + row % 2} for row in range(300)]
ENCODER = Encoder("bytelevel", max_length=8)


@dataclass(frozen=True)
class TwoSided(Task):
    column: str = "reply"

    def spec(self, tools):
        outputs = [Output("query"), Output("reply", column="reply", labels="tokens", template="none")]
        return TaskSpec(columns={"reply": self.column}, values={"times": "times"}, outputs=outputs)

    def encode(self, rows, tools):
        replies = zip(tools.tokenize(rows, "reply").to_lists(), rows.values("times"), strict=True)
        repeated = Tokens.of([ids * times for ids, times in replies])
        return {"query": tools.tokenize(rows), "reply": tools.join(repeated.scored(), tools.end_id)}


def dataset_of(task=None, **options):
    return TokenizingDataset(ROWS, ENCODER, task=task or TwoSided(), **options)


def test_each_output_is_cut_and_padded_apart():
    library = Tokenizer.from_str(config_text("bytelevel"))
    library.enable_truncation(8)
    for row, item in zip(ROWS, dataset_of(), strict=True):
        reply = library.encode(row["reply"], add_special_tokens=False).ids * row["times"]
        assert item["query_input_ids"].tolist() == library.encode(row["text"]).ids
        assert item["reply_input_ids"].tolist() == [*reply, 2][:8]
        assert item["reply_labels"].tolist() == [*reply, -100][:8]


def test_every_entry_point_agrees():
    dataset, collate = dataset_of(), Collator(ENCODER, task=TwoSided())
    mapped = datasets.Dataset.from_list(ROWS).map(ENCODER.mapper(task=TwoSided()), batched=True)
    mapped = mapped.remove_columns(list(ROWS[0]))
    starts = range(0, len(ROWS), 7)
    expected = [lists(collate(ROWS[start : start + 7])) for start in starts]
    for made in [
        batches(dataset),
        batches(dataset),  # Now from the cache.
        batches(dataset, num_workers=1),
        batches(TokenizingStream(ROWS, ENCODER, task=TwoSided())),
        batches(TokenizingDataset(mapped, ENCODER, task=TwoSided())),
        [dataset.collate([dict(item) for item in dataset[start : start + 7]]) for start in starts],
        [collate(list(mapped)[start : start + 7]) for start in starts],
    ]:
        assert list(map(lists, made)) == expected


def test_the_view_and_the_report_show_both_outputs():
    dataset = dataset_of()
    page = dataset.collate(dataset[:2])._repr_html_()
    assert "0 query" in page
    assert "0 reply" in page
    assert "tokens in query_input_ids" in str(dataset.report())
    assert "packed" not in str(dataset.report())


def test_a_budget_of_tokens_covers_both_outputs():
    dataset = dataset_of()
    for items in TokenBatchSampler(dataset, max_tokens=64):
        batch = dataset.collate(dataset[items])
        assert batch["query_input_ids"].numel() + batch["reply_input_ids"].numel() <= 64


def test_an_input_cannot_take_the_place_of_an_output():
    with pytest.raises(ValueError, match="TwoSided makes itself"):
        dataset_of(inputs="query_input_ids")


def test_a_state_refuses_the_task_with_other_options():
    state = TokenBatchSampler(dataset_of(), batch_size=4).state_dict()
    with pytest.raises(ValueError, match="other"):
        TokenBatchSampler(dataset_of(TwoSided("{reply}")), batch_size=4).load_state_dict(state)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda tokens: {"query": tokens}, "outputs that its spec declares"),
        (lambda tokens: {"query": tokens, "reply": tokens.to_lists()}, "must give Tokens"),
        (lambda tokens: {"query": tokens, "reply": tokens}, "have no labels"),
        (lambda tokens: {"query": tokens, "reply": Tokens.of([]).scored()}, "a sequence for each"),
    ],
)
def test_a_result_that_breaks_the_declaration_is_explained(result, message):
    class Faulty(TwoSided):
        def encode(self, rows, tools):
            return result(tools.tokenize(rows))

    with pytest.raises((TypeError, ValueError), match=message):
        dataset_of(Faulty())[0]


class TwoTowers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(ENCODER.vocab_size, 1)

    def forward(
        self, query_input_ids, query_attention_mask, reply_input_ids, reply_attention_mask, reply_labels,
        query_token_type_ids=None, reply_token_type_ids=None,
    ):  # fmt: skip
        return {"loss": self.embedding(query_input_ids).mean() * self.embedding(reply_input_ids).mean()}


@pytest.mark.parametrize("kind", ["dataset", "stream", "mapped", "dataset of mapped"])
def test_it_trains_under_trainers_defaults(kind):
    mapped = datasets.Dataset.from_list(ROWS).map(ENCODER.mapper(task=TwoSided()), batched=True)
    data = {
        "dataset": dataset_of(),
        "stream": TokenizingStream(ROWS, ENCODER, task=TwoSided()),
        "mapped": mapped,
        "dataset of mapped": TokenizingDataset(mapped, ENCODER, task=TwoSided()),
    }[kind]
    collate = Collator(ENCODER, task=TwoSided()) if kind == "mapped" else data.collate
    arguments = TrainingArguments("out", max_steps=2, use_cpu=True, report_to=[], save_strategy="no")
    assert Trainer(TwoTowers(), arguments, train_dataset=data, data_collator=collate).train().global_step == 2
