"""Packing, and that packed documents never see each other."""

import pickle
import random

import datasets
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from transformers import PreTrainedTokenizerFast, Trainer, TrainingArguments

from tests.helpers.chats import chat
from tests.helpers.checks import batches, expects_loss, lists
from tests.helpers.shapes import library_tokenizer
from tests.helpers.tiny_models import tiny_model
from tokdata import (
    CausalLM,
    Chat,
    Completion,
    Encoder,
    MaskedLM,
    TokenBatchSampler,
    TokenizingDataset,
    TokenizingStream,
)
from tokdata.planning.packs import plan_packs

ENTRIES = [TokenizingDataset, TokenizingStream]
TEXTS = ["abcdefghijklmnopqrstuvw"[number % 7 :][: 1 + number * 5 % 13] for number in range(30)]


def packed_batch(data):
    (batch,) = batches(data, 1000)
    assert batch.pop("use_cache") is False
    for name in [name for name in batch if name.startswith(("cu_seq", "max_length"))]:
        del batch[name]  # Present where flash attention can run.
    return batch


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("source", [["a b", "ab a"], {"input_ids": [[5, 6], [7, 5]]}])
def test_positions_restart_and_first_labels_are_ignored(entry, source):
    batch = packed_batch(entry(source, "wordlevel").pack(4, return_flash_attn_kwargs=False))
    assert lists(batch) == {"input_ids": [[5, 6, 7, 5]], "position_ids": [[0, 1, 0, 1]], "labels": [[-100, 6, -100, 5]]}
    assert batch.extras == {"source_row": [[0, 1]]}


def test_cumulative_lengths_cover_the_pads_too():
    packed = TokenizingDataset(["a b a", "b b b", "ab a"], "wordlevel").pack(5, return_flash_attn_kwargs=True)
    batch = packed.collate(packed[:])
    assert batch["cu_seq_lens_q"].tolist() == batch["cu_seq_lens_k"].tolist() == [0, 3, 5, 8, 10]
    assert (batch["cu_seq_lens_q"].dtype, batch["max_length_q"], batch["max_length_k"]) == (torch.int32, 3, 3)


def best_fit(sizes, length):
    rooms = []
    for size in sorted(sizes, reverse=True):
        room = min((room for room in rooms if room >= size), default=None)
        rooms.remove(room) if room else None
        rooms.append((room or length) - size)
    return sorted(rooms)


@given(st.lists(st.integers(0, 250), max_size=60), st.integers(2, 100))
def test_the_plan_is_best_fit_and_loses_no_token(lengths, length):
    plan = plan_packs(np.array(lengths, np.int32), length, "split")
    pieces = sorted(zip(*(part.tolist() for part in plan[:3]), strict=True))
    assert pieces == [
        (n, at, min(length, size - at)) for n, size in enumerate(lengths) for at in range(0, size, length)
    ]
    rooms = [length - int(plan.sizes[start:end].sum()) for start, end in zip(plan.edges, plan.edges[1:], strict=False)]
    assert sorted(rooms) == best_fit(plan.sizes.tolist(), length)


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize(
    ("overflow", "expected"),
    [("split", [[5, 6, 7, 5], [6, 1, 7, 1]]), ("truncate", [[5, 6, 7, 5], [7, 1, 0, 0]]), ("drop", [[7, 1, 0, 0]])],
)
def test_overflow(entry, overflow, expected):
    documents = entry(["a b ab a b", "ab"], "wordlevel", task=CausalLM())
    assert packed_batch(documents.pack(4, overflow))["input_ids"].tolist() == expected
    with pytest.raises(ValueError, match="Row 0 has 6 tokens"):
        packed_batch(documents.pack(4, "error"))


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_conversation_is_never_split_or_cut_to_nothing(entry):
    encoder = Encoder("wordlevel", chat_template="{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}")
    rows = datasets.Dataset.from_dict({"messages": [chat("a", "b"), chat("a a a a", "b")]})
    for source in (rows, rows.map(encoder.mapper(task=Chat()), batched=True)):
        for task in (Chat(), None) if "labels" in source.column_names else (Chat(),):
            documents = entry(source, encoder, task=task)
            assert packed_batch(documents.pack(11))["labels"].tolist() == [[-100, -100, 6, 1, *[-100] * 5, 6, 1]]
            with pytest.raises(ValueError, match=r"Row 1 has 7 tokens.*never split"):
                packed_batch(documents.pack(5))
            with pytest.raises(ValueError, match="Row 1 has no token left to score"):
                packed_batch(documents.pack(5, "truncate"))


@pytest.mark.parametrize("side", ["left", "right"])
def test_pads_from_earlier_do_not_get_in(side):
    encoder = Encoder("smiles", padding_side=side)
    raw = datasets.Dataset.from_dict({"text": ["CC", "O"], "id": ["x", "y"]})
    for source in (raw, raw.map(encoder.mapper(), batched=True)):
        batch = packed_batch(TokenizingDataset(source, encoder, task=CausalLM(), keep="id").pack(8))
        assert (batch["input_ids"].tolist(), batch.extras["id"]) == ([[2, 22, 22, 3, 2, 27, 3, 0]], [["x", "y"]])


def test_items_samplers_workers_and_pickles():
    packed = TokenizingDataset(TEXTS, "bytelevel", task=CausalLM()).pack(16, return_flash_attn_kwargs=False)
    expected = packed_batch(packed)
    assert packed.lengths.sum() == sum(len(text) + 2 for text in TEXTS)
    assert packed[-1]["input_ids"].tolist() == expected["input_ids"][-1].tolist()
    assert lists(packed_batch(pickle.loads(pickle.dumps(packed)))) == lists(expected)
    sampler = TokenBatchSampler(packed, max_tokens=50)
    loader = DataLoader(packed, batch_sampler=sampler, collate_fn=packed.collate, num_workers=2)
    assert sorted(row for batch in loader for pack in batch.extras["source_row"] for row in pack) == list(range(30))


def test_a_stream_fills_its_packs_across_small_files(tmp_path):
    rng = random.Random(0)
    for number in range(300):
        (tmp_path / f"{number}.txt").write_text("\n".join("a " * rng.randint(1, 30) for _ in range(5)))
    batch = packed_batch(TokenizingStream(tmp_path / "*", "wordlevel", task=CausalLM(), shuffle=True).pack(64))
    assert (batch["input_ids"] == 1).sum() == 1500
    assert (batch["input_ids"] != 0).float().mean() > 0.99


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ["gpt2", "llama", "gemma3", "mistral3"])
@pytest.mark.parametrize("flash", [False, True])
def test_each_documents_logits_and_loss_are_those_that_it_has_alone(kind, attention, flash):
    documents = TokenizingDataset(TEXTS, "bytelevel", task=CausalLM())
    model, packed = tiny_model(kind, attention), documents.pack(40, return_flash_attn_kwargs=flash)
    batch = packed.collate([dict(item) for item in packed])
    output, losses = model(**batch), []
    for logits, item in zip(output.logits, packed, strict=True):
        rows = item.extras["source_row"]
        alone = [model(**documents.collate(documents[[row]])) for row in rows]
        expected = torch.cat([own.logits[0] for own in alone])
        torch.testing.assert_close(logits[: len(expected)], expected, atol=1e-3, rtol=0)
        losses += [own.loss * (own.logits.shape[1] - 1) for own in alone]
    torch.testing.assert_close(output.loss, sum(losses) / (documents.lengths - 1).sum())


@pytest.mark.filterwarnings("ignore:.*pin_memory.* no accelerator")
@pytest.mark.parametrize("entry", ENTRIES)
def test_trainer_keeps_documents_apart(entry, tmp_path):
    rows = {"text": TEXTS, "answer": TEXTS[::-1]}
    documents, model = TokenizingDataset(rows, "bytelevel", task=Completion("answer")), tiny_model("llama")
    packed = entry(rows, "bytelevel", task=Completion("answer")).pack(90, return_flash_attn_kwargs=False)
    arguments = TrainingArguments(tmp_path, max_steps=3, per_device_eval_batch_size=99, use_cache=True)
    trainer = Trainer(model, arguments, train_dataset=packed, eval_dataset=packed, data_collator=packed.collate)
    trainer.train()
    loss = trainer.evaluate()["eval_loss"]
    assert loss == pytest.approx(model(**documents.collate(documents[:])).loss.item(), abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*pin_memory.* no accelerator")
@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("copies_items", [True, False])
@pytest.mark.parametrize("rules", [{}, {"return_position_ids": True, "padding_side": "left"}])
def test_one_trainer_trains_on_packs_and_evaluates_unpacked(entry, copies_items, rules, tmp_path):
    def data(texts):
        return entry({"text": texts, "answer": texts[::-1]}, "bytelevel", task=Completion("answer"), **rules)

    packed, valid = data(TEXTS[:20]).pack(90, return_flash_attn_kwargs=True), data(TEXTS[20:])
    model = tiny_model("llama")
    arguments = TrainingArguments(tmp_path, max_steps=2, remove_unused_columns=copies_items)
    trainer = Trainer(model, arguments, train_dataset=packed, eval_dataset=valid, data_collator=packed.collate)
    trainer.train()
    alone = Trainer(model, arguments, eval_dataset=valid, data_collator=valid.collate)
    assert trainer.evaluate()["eval_loss"] == alone.evaluate()["eval_loss"]
    with pytest.raises(ValueError, match=r"Pass packed\.collate"):
        Trainer(model, arguments, train_dataset=packed, data_collator=valid.collate).train()
    with pytest.raises(ValueError, match="another task"):
        trainer.evaluate(entry(TEXTS, "bytelevel", task=CausalLM()))


@pytest.mark.parametrize("entry", ENTRIES)
def test_the_collator_of_packs_pads_unpacked_rows_as_their_own_would(entry):
    documents = entry({"text": TEXTS, "id": range(30)}, "bytelevel", task=CausalLM(), keep="id")
    packed = documents.pack(40)
    collate, expected = pickle.loads(pickle.dumps(packed.collate)), batches(documents, 99)[0]
    (batch,) = DataLoader(documents, 99, collate_fn=packed.collate)
    assert (lists(batch), batch.extras["id"]) == (lists(expected), list(range(30)))
    texts = [{"text": text, "id": 0} for text in TEXTS]
    for rows in (list(documents), [dict(item) for item in documents], texts):
        assert lists(collate(rows)) == lists(expected)


def test_a_pack_is_never_taken_for_an_unpacked_row():
    documents = TokenizingDataset(["a b", "a b"], "wordlevel", task=CausalLM())
    packed = documents.pack(6)
    with_a_mask = dict(packed[0]) | {"attention_mask": torch.ones(6, dtype=torch.int64)}
    assert "attention_mask" not in packed.collate([with_a_mask])
    for rows in ([documents[0], packed[0]], [packed[0], documents[0]]):
        with pytest.raises(ValueError, match="cannot share a batch"):
            packed.collate(rows)
        with pytest.raises(ValueError, match="same inputs"):
            packed.collate([dict(row) for row in rows])


def test_accelerate_does_not_slice_cumulative_lengths():
    from accelerate import Accelerator

    packed = TokenizingStream(TEXTS, "bytelevel").pack(40, return_flash_attn_kwargs=True)
    loader = DataLoader(packed, collate_fn=packed.collate)
    expected = [batch["cu_seq_lens_q"].tolist() for batch in loader]
    assert [batch["cu_seq_lens_q"].tolist() for batch in Accelerator(cpu=True).prepare(loader)] == expected


def test_other_collate_functions_and_lost_positions_are_refused():
    documents = TokenizingDataset(["a b", "a b"], "wordlevel")
    packed = documents.pack(4)
    for collate in (None, documents.collate):
        with pytest.raises(ValueError, match="collate"):
            list(DataLoader(packed, collate_fn=collate))
    with pytest.raises(ValueError, match="lost their position_ids"):
        packed.collate([{"input_ids": packed[0]["input_ids"]}])


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("kind", ["bloom", "mpt", "mamba", "lfm2"])
def test_a_model_that_is_not_known_to_be_safe(config_file, entry, kind):
    documents = entry(["a"], config_file("wordlevel", files={"config.json": {"model_type": kind}}), task=CausalLM())
    with pytest.raises(ValueError, match=f"'{kind}' .* allow_cross_document_attention=True"):
        documents.pack(4)
    assert len(list(documents.pack(4, allow_cross_document_attention=True))) == 1


@pytest.mark.parametrize("options", [{"task": MaskedLM()}, {"labels": "y"}, {"pair": "second"}])
def test_what_cannot_be_packed(options):
    with pytest.raises(ValueError, match=r"Packing is for|takes neither labels="):
        TokenizingDataset({"text": ["a"], "second": ["b"], "y": [1]}, "bytelevel", **options).pack(9)


@pytest.mark.filterwarnings("ignore:.*pin_memory.* no accelerator")
@pytest.mark.parametrize("entry", ENTRIES)
def test_trainers_padding_collator_is_refused(entry, tmp_path):
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=library_tokenizer("bytelevel"), pad_token="<pad>")
    packed = entry(TEXTS, "bytelevel").pack(40, return_flash_attn_kwargs=False)
    arguments = TrainingArguments(tmp_path, max_steps=1)
    with pytest.raises(ValueError, match=r"data_collator=packed\.collate"):
        Trainer(tiny_model("llama"), arguments, train_dataset=packed, processing_class=tokenizer).train()


@expects_loss
def test_pads_stay_within_the_models_positions(config_file):
    path = config_file("wordlevel", files={"config.json": {"model_type": "gpt2", "n_positions": 4}})
    assert TokenizingDataset(["a b"], path).pack(9)[0]["position_ids"].tolist() == [0, 1, 0, 1, 2, 3, 0, 1, 2]
