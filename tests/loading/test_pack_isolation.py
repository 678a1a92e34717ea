"""Which models keep packed documents apart, found by running them, and what `DataParallel` does to packs."""

import copy
import pickle

import pytest
import torch
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

from tests.helpers.tiny_models import (
    FLASH,
    CpuDataParallel,
    tiny_config,
    tiny_model,
    use_cpu_for_gpus,
    use_torch_for_flash_kernels,
)
from tokdata import CausalLM, TokenizingDataset, TokenizingStream
from tokdata.loading.packing import packer
from tokdata.loading.packing.safety import SAFE_MODELS, SAFE_WITHOUT_FLASH

ATTENTIONS = ["eager", "sdpa", FLASH]
LEAKERS = ["bloom", "lfm2", "mamba", "mpt"]
# Every pack of 20 holds two of these documents, the longer ones with more tokens than the models' sliding window.
TEXTS = ["abcdefghijklmnopq"[start : start + 6 + start % 3] for start in range(8)]


@pytest.fixture(autouse=True)
def flash_is_installed(monkeypatch):
    use_torch_for_flash_kernels(monkeypatch)
    monkeypatch.setattr(packer, "may_use_flash_attention", lambda: True)


@pytest.fixture(autouse=True)
def one_thread():
    """With models this small, torch's threads mostly wait for each other, and far longer on a busy machine."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


def documents_and_batch(texts=TEXTS, length=20):
    documents = TokenizingDataset(texts, "bytelevel", task=CausalLM())
    packed = documents.pack(length)
    return documents, packed.collate(packed[:])


@torch.no_grad()
def is_each_as_if_alone(model, documents, batch, logits):
    for own_logits, rows in zip(logits, batch.extras["source_row"], strict=True):
        alone = torch.cat([model(input_ids=documents[row]["input_ids"][None]).logits[0] for row in rows])
        if not torch.allclose(own_logits[: len(alone)], alone, atol=5e-3, rtol=0):
            return False
    return True


def attentions_that_leak(kind, **changes):
    """It tries each attention that the model supports."""
    (documents, batch), supporter, leaks = documents_and_batch(), tiny_model(kind, "eager", **changes), []
    is_supported = {"eager": True, "sdpa": supporter._supports_sdpa, FLASH: supporter._supports_flash_attn}
    for attention in filter(is_supported.get, ATTENTIONS):
        model = tiny_model(kind, attention, **changes)
        if not is_each_as_if_alone(model, documents, batch, model(**batch).logits):
            leaks.append(attention)
    return leaks


@pytest.mark.parametrize("kind", [*sorted(SAFE_MODELS | SAFE_WITHOUT_FLASH), *LEAKERS])
def test_the_lists_say_what_real_models_do(kind):
    leaks = attentions_that_leak(kind)
    assert (kind in SAFE_MODELS) == (leaks == [])
    assert (kind in SAFE_WITHOUT_FLASH) == (leaks == [FLASH])


@pytest.mark.parametrize("text_kind", ["mistral", "ministral3", "mistral4"])
def test_mistral3_is_safe_around_each_of_its_text_models(text_kind):
    assert attentions_that_leak("mistral3", text_config=tiny_config(text_kind)) == []


def test_flash_attention_leaks_without_the_lengths():
    (documents, batch), model = documents_and_batch(), tiny_model("llama", FLASH)
    logits = model(input_ids=batch["input_ids"], position_ids=batch["position_ids"], use_cache=False).logits
    assert not is_each_as_if_alone(model, documents, batch, logits)


@pytest.mark.parametrize("entry", [TokenizingDataset, TokenizingStream])
def test_a_model_that_leaks_under_flash_attention_is_refused_where_that_may_run(config_file, entry, monkeypatch):
    path = config_file("wordlevel", files={"config.json": {"model_type": "stablelm"}})
    documents = entry(["a"], path, task=CausalLM())
    with pytest.raises(ValueError, match=r"'stablelm' .* return_flash_attn_kwargs=False"):
        documents.pack(4)
    assert len(list(documents.pack(4, return_flash_attn_kwargs=False))) == 1
    monkeypatch.setattr(packer, "may_use_flash_attention", lambda: False)
    assert len(list(documents.pack(4))) == 1


@pytest.mark.parametrize("kind", ["gemma3", "mistral3"])
def test_a_composite_model_is_packed_for(config_file, kind):
    path = config_file("wordlevel", files={"config.json": tiny_config(kind).to_dict()})
    assert len(TokenizingDataset(["a"], path, task=CausalLM()).pack(4)) == 1


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("gpus", [2, 3, 4, 8])
@pytest.mark.parametrize("texts", [TEXTS, ["a" * 18] * 4, ["a" * 18] * 8], ids=["short", "4 full", "8 full"])
def test_data_parallel_gives_every_document_its_own_logits(monkeypatch, attention, gpus, texts):
    """Packs of one document have so few lengths that those would make fewer chunks than the rows do."""
    use_cpu_for_gpus(monkeypatch, 8)
    (documents, batch), model = documents_and_batch(texts), tiny_model("llama", attention)
    assert is_each_as_if_alone(model, documents, batch, CpuDataParallel(model, gpus)(**batch))


def test_data_parallel_is_refused_to_a_model_that_reads_the_lengths(monkeypatch, tmp_path):
    model = tiny_model("llama", FLASH)
    trainer = Trainer(model, TrainingArguments(tmp_path))
    use_cpu_for_gpus(monkeypatch, 2)
    packed = TokenizingDataset(TEXTS, "bytelevel", task=CausalLM()).pack(20)
    (batch,) = DataLoader(packed, 99, collate_fn=packed.collate, num_workers=1)
    on_a_device = batch.to("meta").to("meta")  # Accelerate moves a batch, and then so does Trainer.
    assert type(on_a_device["cu_seq_lens_q"]) is torch.Tensor  # Compiled flash kernels take no subclass.
    copies = trainer._prepare_inputs(batch), copy.deepcopy(batch), pickle.loads(pickle.dumps(batch))
    for inputs in (batch, on_a_device, *copies):
        with pytest.raises(ValueError, match=r"DataParallel would cut .* torchrun"):
            CpuDataParallel(model, 2)(**inputs)
    with pytest.raises(ValueError, match="a model of your own"):
        CpuDataParallel(torch.nn.Identity(), 2)(**batch)


@pytest.mark.parametrize("texts", [TEXTS, ["a" * 18] * 4])
def test_flash_attention_works_beside_several_gpus_if_nothing_cuts_the_batch(monkeypatch, texts):
    use_cpu_for_gpus(monkeypatch, 4)
    (documents, batch), model = documents_and_batch(texts), tiny_model("llama", FLASH)
    assert is_each_as_if_alone(model, documents, batch, model(**batch).logits)
    assert is_each_as_if_alone(model, documents, batch, CpuDataParallel(model, 1)(**batch).logits)


def test_a_rank_of_a_distributed_job_gets_plain_lengths(monkeypatch):
    use_cpu_for_gpus(monkeypatch, 4)
    monkeypatch.setenv("LOCAL_RANK", "0")
    lengths = documents_and_batch(["a" * 18] * 4)[1]["cu_seq_lens_q"]
    assert (type(lengths), lengths.tolist()) == (torch.Tensor, [0, 20, 40, 60, 80])
