"""Contrastive, against sentence-transformers' own batches and under its trainer."""

import datasets
import pytest
import torch
from sentence_transformers import SentenceTransformer, SentenceTransformerTrainer, SentenceTransformerTrainingArguments
from sentence_transformers.sentence_transformer import losses
from sentence_transformers.sentence_transformer.data_collator import SentenceTransformerDataCollator
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from transformers import AutoConfig, AutoModel, AutoTokenizer

from tests.helpers.checks import expects_loss, lists
from tests.helpers.shapes import HUB
from tests.helpers.text import PROSE
from tokdata import Collator, Contrastive, TokenizingDataset

ROWS = [{"q": f"what is {number}?", "doc": f"It is {number}. " * number, "score": number / 8} for number in range(1, 9)]
TASK = Contrastive("query: {q}", "doc")


@pytest.fixture
def model(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    AutoModel.from_config(AutoConfig.from_pretrained(HUB["minilm"], **sizes)).save_pretrained(tmp_path / "base")
    AutoTokenizer.from_pretrained(HUB["minilm"]).save_pretrained(tmp_path / "base")
    modules = [Transformer(str(tmp_path / "base"), max_seq_length=20), Pooling(16)]
    return SentenceTransformer(modules=modules, prompts={"query": "query: "}, device="cpu")


def collator(model, **options):
    return Collator(model.tokenizer, task=TASK, max_length=model.max_seq_length, padding="longest", **options)


@expects_loss
def test_the_batch_is_that_of_sentence_transformers(model):
    rows = ROWS + [{"q": text, "doc": text[::-1], "score": 0.5} for text in PROSE]
    theirs = SentenceTransformerDataCollator(model.preprocess, prompts={"q": "query: "})(rows)
    expected = {name: value.tolist() for name, value in theirs.items() if torch.is_tensor(value)}
    batch = collator(model, labels="score")(rows)
    assert lists(batch) == expected
    assert [name for name in batch if name.endswith("input_ids")] == ["q_input_ids", "doc_input_ids"]


@pytest.mark.parametrize(
    ("loss", "labels", "sampler"),
    [
        (losses.MultipleNegativesRankingLoss, None, "no_duplicates"),
        (losses.CosineSimilarityLoss, "score", "batch_sampler"),
    ],
)
def test_its_trainer_gives_a_model_that_embeds_as_in_training(model, loss, labels, sampler, tmp_path):
    raw, collate = datasets.Dataset.from_list(ROWS), collator(model, labels=labels)
    arguments = SentenceTransformerTrainingArguments(
        str(tmp_path), max_steps=15, learning_rate=0.01, batch_sampler=sampler, use_cpu=True, disable_tqdm=True
    )
    trainer = SentenceTransformerTrainer(model, arguments, raw, raw, loss(model), data_collator=collate)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < 0.8 * before

    served = SentenceTransformer(str(tmp_path / "checkpoint-15"), device="cpu")
    (queries, documents), _ = trainer.collect_features(collate(ROWS))
    for features, encode, column in [(queries, served.encode_query, "q"), (documents, served.encode, "doc")]:
        expected = model.eval()(features)["sentence_embedding"]
        torch.testing.assert_close(encode(list(raw[column]), convert_to_tensor=True), expected, atol=1e-5, rtol=1e-4)


def test_names():
    row = {"text": "a", "pair": "b", "title": "ab"}
    batch = Collator("wordlevel", task=Contrastive("pair", "{title} {text}", again="pair", text="text"))([row])
    ids = {name: tensor.tolist() for name, tensor in batch.items() if name.endswith("input_ids")}
    assert ids == {
        "pair_input_ids": [[6]], "title_text_input_ids": [[7, 5]], "again_input_ids": [[6]], "text_input_ids": [[5]],
    }  # fmt: skip
    with pytest.raises(ValueError, match="both give text_input_ids"):
        Contrastive("text", "a {text}")
    with pytest.raises(ValueError, match="takes columns or templates"):
        Contrastive(["anchor", "positive"])
    with pytest.raises(ValueError, match="leave out text='title'"):
        TokenizingDataset([row], "wordlevel", text="title", task=Contrastive("text", "pair"))


def test_one_column_with_classes():
    rows, options = {"s": ["a", "b a"], "y": [1, 0]}, {"task": Contrastive("s"), "labels": "y"}
    dataset = TokenizingDataset(rows, "wordlevel", return_token_type_ids=False, **options)
    expected = {"s_input_ids": [[5, 0], [6, 5]], "s_attention_mask": [[1, 0], [1, 1]], "label": [1, 0]}
    assert lists(dataset.collate(dataset[:])) == lists(dataset.collate(list(dataset))) == expected
    mapped = dataset.encoder.mapper(**options)(rows)
    assert lists(dataset.collate(datasets.Dataset.from_dict(mapped).to_list())) == expected


def test_the_view_and_the_report():
    dataset = TokenizingDataset(ROWS, HUB["bert"], task=TASK, labels="score")
    batch = dataset.collate(dataset[:])
    assert "row 0 doc<br>label 0.125" in batch._repr_html_()
    masks = torch.cat([batch["q_attention_mask"], batch["doc_attention_mask"]], dim=1)
    figures = dataset.report().to_dict()
    assert figures["tokens"] == masks.sum()
    assert figures["padding"]["longest"] == pytest.approx(1 - masks.float().mean().item())


@pytest.mark.parametrize(
    ("rules", "options", "cause"),
    [({"add_tokens": ["new-token"]}, {}, "another vocabulary"), ({}, {"prompts": {"q": "query: "}}, "prompts=")],
)
def test_what_the_saved_model_would_not_do_is_refused(model, rules, options, cause, tmp_path):
    arguments = SentenceTransformerTrainingArguments(tmp_path, max_steps=1, use_cpu=True, **options)
    collate = Collator(model.tokenizer, task=TASK, max_length=20, **rules)
    raw = datasets.Dataset.from_list(ROWS)
    loss = losses.MultipleNegativesRankingLoss(model)
    with pytest.raises(ValueError, match=cause):
        SentenceTransformerTrainer(model, arguments, raw, loss=loss, data_collator=collate).train()
