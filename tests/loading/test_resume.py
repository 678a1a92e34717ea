"""Stopping after any batch, and carrying on."""

import copy
import json
from pathlib import Path

import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.helpers.chats import chat
from tests.helpers.checks import expects_loss
from tokdata import CausalLM, Chat, Encoder, MaskedLM, TokenBatchSampler, TokenizingDataset, TokenizingStream
from tokdata.source.files import limits
from tokdata.tokenize.engine import Engine

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
ENCODER = Encoder("bytelevel")
TEXTS = [f"{number}" + "abcdefg"[: number % 8] for number in range(44)]
STORED = Path(__file__).parents[1] / "stored" / "states-1.json"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(limits, "CHUNK_BYTES", 32)
    for number, texts in enumerate([TEXTS[:3], TEXTS[3:30], TEXTS[30:]]):
        Path(f"{number}.txt").write_text("\n".join(texts))


def loader_of(kind, workers, **options):
    if "stream" in kind:
        source = (lambda: iter(TEXTS)) if "iterable" in kind else "*.txt"
        task = CausalLM() if "packed" in kind else MaskedLM(0.5)
        ranks = {"rank": 1, "world_size": 2} if "rank" in kind else {}
        data = TokenizingStream(source, ENCODER, task=task, shuffle="plain" not in kind, buffer_bytes=1500, **ranks)
        data, options["batch_size"] = data.pack(12) if "packed" in kind else data, 5
    else:
        data = TokenizingDataset(TEXTS, ENCODER, task=CausalLM() if "packed" in kind else MaskedLM(0.5))
        data = data.pack(12) if "packed" in kind else data
        options["batch_sampler"] = TokenBatchSampler(data, max_tokens=60, by_length=True)
    return StatefulDataLoader(data, collate_fn=data.collate, num_workers=workers, **options)


def content(batch):
    return batch["input_ids"].tolist(), batch["labels"].tolist()


KINDS = ["dataset", "packed dataset", "stream", "plain stream", "packed stream", "iterable stream", "stream on a rank"]


@pytest.mark.parametrize(
    "options", [{"workers": 0}, {"workers": 2}, {"workers": 2, "persistent_workers": True}], ids=str
)
@pytest.mark.parametrize("kind", KINDS)
def test_restored_at_every_step_the_rest_is_identical(kind, options):
    loader, seen, saves = loader_of(kind, **options), [], []
    for epoch in range(3):
        for batch in loader:
            seen.append((epoch, content(batch)))
            saves += [(len(seen), epoch, copy.deepcopy(loader.state_dict()))] * (epoch == 1)
        saves += [(len(seen), epoch + 1, copy.deepcopy(loader.state_dict()))] * (epoch == 1)
    assert len(saves) > 4
    for done, epoch, state in saves:
        resumed = loader_of(kind, **options)
        resumed.load_state_dict(state)
        assert [(own, content(batch)) for own in range(epoch, 3) for batch in resumed] == seen[done:], done


def test_a_stock_shuffle_resumes_with_its_masks():
    def make():
        dataset = TokenizingDataset(TEXTS, ENCODER, task=MaskedLM(0.5))
        return StatefulDataLoader(dataset, batch_size=5, shuffle=True, collate_fn=dataset.collate, num_workers=2)

    loader, resumed = make(), make()
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert list(map(content, resumed)) == list(map(content, batches))


@pytest.mark.parametrize("kind", ["dataset", "stream", "plain stream"])
def test_nothing_is_tokenized_just_to_skip_it(kind, no_held_items, monkeypatch):
    loader = loader_of(kind, 0)
    states = [copy.deepcopy(loader.state_dict()) for _ in loader]
    resumed, counts, tokenize = loader_of(kind, 0), [], Engine.tokenize

    def counting_rows(engine, texts, **options):
        counts.append(len(texts.bounds))
        return tokenize(engine, texts, **options)

    monkeypatch.setattr(Engine, "tokenize", counting_rows)
    resumed.load_state_dict(states[-2])
    assert len(list(resumed)) == 1
    assert 0 < sum(counts) < len(TEXTS) / 2


def entries(texts=TEXTS, tokenizer=ENCODER, **rules):
    dataset = TokenizingDataset(texts, tokenizer, task=CausalLM(), **rules)
    stream = TokenizingStream(texts, tokenizer, task=CausalLM(), shuffle=True, buffer_bytes=1500, **rules)
    return {"sampler": TokenBatchSampler(dataset, max_tokens=60, by_length=True), "dataset": dataset, "stream": stream}


@expects_loss
@pytest.mark.parametrize("entry", ["sampler", "dataset", "stream"])
def test_a_state_is_small_and_plain_and_refuses_anything_else(entry):
    own = entries()[entry]
    next(iter(own))
    state = json.loads(json.dumps(own.state_dict()))
    assert len(json.dumps(state)) < 600
    entries()[entry].load_state_dict(state)
    for other, message in [
        (entries([*TEXTS[:-1], "x" + TEXTS[-1][1:]]), "other data"),
        (entries(tokenizer="wordlevel"), "another tokenizer"),
        (entries(max_length=5), "other rules"),
    ]:
        with pytest.raises(ValueError, match=message):
            other[entry].load_state_dict(state)
    with pytest.raises(ValueError, match="Upgrade tokdata"):
        own.load_state_dict(state | {"version": 2})
    with pytest.raises(ValueError, match="not the state of"):
        own.load_state_dict({})


def test_a_stream_refuses_another_iterable_and_another_rank():
    stream = TokenizingStream(iter(TEXTS), ENCODER)
    next(iter(stream))
    for other, message in [
        (TokenizingStream(iter(TEXTS[::-1]), ENCODER), "other data"),
        (TokenizingStream(iter(TEXTS), ENCODER, rank=1, world_size=2), "same ranks and workers"),
    ]:
        other.load_state_dict(stream.state_dict())
        with pytest.raises(ValueError, match=message):
            list(other)


def rest_of(entry):
    return [item if isinstance(item, list) else item.extras["source_row"] for item in entry]


def test_states_of_format_1_resume():
    for name, saved in json.loads(STORED.read_text()).items():
        entry = entries()[name]
        entry.load_state_dict(saved["state"])
        assert rest_of(entry) == saved["rest"]


def test_accelerates_count_of_epochs_does_not_undo_a_resume():
    from accelerate import Accelerator

    saved, resumed = entries()["sampler"], entries()["sampler"]
    saved.set_epoch(1)
    expected = list(saved)[2:]
    resumed.load_state_dict(saved.state_dict(2))
    loader = Accelerator(cpu=True).prepare(torch.utils.data.DataLoader(range(len(TEXTS)), batch_sampler=resumed))
    assert [batch.tolist() for _ in range(2) for batch in loader] == expected + list(saved)


def test_a_streams_state_from_between_two_epochs():
    loader, resumed = loader_of("packed stream", 0), loader_of("packed stream", 0)
    list(loader)
    loader.dataset.set_epoch(1)
    resumed.load_state_dict(loader.state_dict())
    resumed.dataset.set_epoch(1)
    assert list(map(content, resumed)) == list(map(content, loader))


def test_a_change_in_one_of_many_conversations_is_noticed():
    def sampler(answer):
        rows = [chat("a", answer if number == 1 else "b") for number in range(2000)]
        template = "{% for m in messages %}{{ m.content }} {% endfor %}"
        dataset = TokenizingDataset(rows, "wordlevel", task=Chat(), chat_template=template)
        return TokenBatchSampler(dataset, batch_size=8, by_length=True)

    own = sampler("b")
    next(iter(own))
    with pytest.raises(ValueError, match="other data"):
        sampler("b b").load_state_dict(own.state_dict())
