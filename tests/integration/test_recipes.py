"""Every recipe runs as a program, on a tiny model, and its outcome is checked by another route."""

import math
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
import transformers
from datasets import Dataset
from rdkit import RDConfig
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, pipeline
from trl import DPOConfig, DPOTrainer

from tests.helpers.checks import run, torchrun
from tests.helpers.published import published
from tests.helpers.shapes import HUB

ROOT = Path(__file__).parents[2]
RECIPES = ROOT / "recipes"
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Runs a recipe in this process, and gives its variables."""
    monkeypatch.chdir(tmp_path)

    def run_recipe(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(RECIPES / f"{name}.py"), run_name="__main__")

    return run_recipe


def saved_model(folder, kind, config, tokenizer):
    torch.manual_seed(0)
    getattr(transformers, f"AutoModelFor{kind}").from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    config = AutoConfig.from_pretrained(HUB["bert"], initializer_range=0.1, **SMALL)
    tokenizer = AutoTokenizer.from_pretrained(HUB["bert"])
    return saved_model(tmp_path_factory.mktemp("bert"), "MaskedLM", config, tokenizer)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its tokens are bytes, since a large vocabulary would take nearly all of the time."""
    tokenizer = published("qwen2_5")
    tokenizer.eos_token = "<|im_end|>"
    tokenizer.chat_template = tokenizer.chat_template.replace("You are Qwen, created by Alibaba Cloud. ", "")
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
    config = AutoConfig.for_model("llama", vocab_size=len(tokenizer), initializer_range=0.2, **ids, **SMALL)
    return saved_model(tmp_path_factory.mktemp("llama"), "CausalLM", config, tokenizer)


def test_every_recipe_has_a_test_and_is_in_the_docs():
    page = (ROOT / "docs" / "recipes.md").read_text(encoding="utf-8")
    for path in RECIPES.glob("*.py"):
        assert f"(../recipes/{path.name})" in page
        assert any(name.startswith(f"test_{path.stem}_") for name in globals())


@pytest.mark.hub
def test_classifier_answers_as_it_was_trained_with_tokdata_and_without(recipe, bert):
    ran = recipe("classifier", "--model", bert, "--learning-rate", 0.01)
    assert ran["trainer"].evaluate(ran["train"])["eval_accuracy"] > 0.6  # Guessing gives a third.
    trained = ran["model"].cpu().eval()(**ran["dataset"].encoder(ran["texts"])).logits.softmax(-1)
    torch.testing.assert_close(ran["probabilities"], trained)
    assert ran["answers"] == [
        {"label": ran["dataset"].classes[row.argmax()], "score": pytest.approx(row.max().item(), abs=1e-4)}
        for row in trained
    ]


def test_molecules_are_read_whole_split_by_scaffold_augmented_and_served(recipe, tmp_path):
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5k.tpsa.csv").read_text().splitlines()
    # A salt needs more tokens, and so does a bond to a metal, which a random spelling may write as "<-".
    awkward = ["not a molecule,1.0", "CC[O-].[Na+],23.06", "CN(C)(C)->[Cu],0.0"]
    (tmp_path / "some.csv").write_text("\n".join([*lines[:299], *awkward]))
    ran = recipe("molecules", "--data", "some.csv", "--epochs", 3)
    train, test, encoder, table = ran["train"], ran["test"], ran["encoder"], ran["table"]

    assert {".", "a"} <= set(ran["missing"])
    assert encoder.decode(encoder(list(table["smiles"]))["input_ids"]) == list(table["smiles"])
    assert len(train) + len(test) == len(table) == 300
    assert not set(table["scaffold"].iloc[train.rows]) & set(table["scaffold"].iloc[test.rows])
    spellings = [len({encoder.decode(part[0]["input_ids"]) for _ in range(20)}) for part in (train, test)]
    assert spellings[0] > spellings[1] == 1
    respelled = {encoder.decode(ran["dataset"][299]["input_ids"]) for _ in range(40)}
    assert {("->" in smiles, "<-" in smiles) for smiles in respelled} == {(True, False), (False, True)}
    assert ran["error"] < ran["baseline"]
    trained = ran["model"].cpu().eval()(**encoder(ran["molecules"])).logits[:, 0]
    torch.testing.assert_close(ran["predictions"], trained * table["value"].std() + table["value"].mean())


def test_chat_lora_replies_as_the_trained_model_does(recipe, llama):
    ran = recipe("chat_lora", "--model", llama, "--epochs", 2)

    def replies_of(model):
        chats = [[{"role": "user", "content": question}] for question in ran["questions"]]
        generate = pipeline("text-generation", model, tokenizer=str(llama), device="cpu")
        answers = generate(chats, max_new_tokens=40, do_sample=False, clean_up_tokenization_spaces=False)
        return [answer["generated_text"][-1]["content"] for (answer,) in answers]

    assert ran["replies"] == replies_of(ran["model"].cpu().eval()) != replies_of(str(llama))


def test_preferences_saves_a_model_whose_margins_trl_agrees_with(recipe, llama):
    ran = recipe("preferences", "--model", llama, "--learning-rate", 0.001)
    assert (ran["held_out"] > 0).all()
    pairs = Dataset.from_json(str(ran["args"].data)).select(ran["valid"].rows)
    tuned, reference = (AutoModelForCausalLM.from_pretrained(folder) for folder in (ran["args"].output, llama))
    arguments = DPOConfig("trl", beta=0.1, use_cpu=True, bf16=False, report_to=[])
    tokenizer = AutoTokenizer.from_pretrained(ran["args"].output)
    trainer = DPOTrainer(
        tuned, reference, arguments, train_dataset=pairs, eval_dataset=pairs, processing_class=tokenizer
    )
    assert trainer.evaluate()["eval_rewards/margins"] == pytest.approx(ran["held_out"].mean().item(), rel=1e-3)


@pytest.mark.hub
def test_embeddings_are_served_as_they_were_trained(recipe, bert):
    ran = recipe("embeddings", "--model", bert, "--learning-rate", 0.01, "--epochs", 15)
    model = ran["model"].cpu().eval()

    def scores_in_training(rows):
        batch, names = ran["collate"](list(rows)), ["input_ids", "attention_mask"]
        sides = [{name: batch[f"{side}_{name}"] for name in names} for side in ("question", "passage")]
        return model.similarity(*(model(side)["sentence_embedding"] for side in sides))

    assert scores_in_training(ran["pairs"]["train"]).argmax(1).tolist() == list(range(12))
    torch.testing.assert_close(ran["scores"], scores_in_training(ran["pairs"]["test"]))


@pytest.mark.parametrize(("window", "overlap"), [(32, 16), (50, 1), (512, 16)])
def test_perplexity_equals_a_direct_computation(recipe, llama, window, overlap):
    ran = recipe("perplexity", "--model", llama, "--window", window, "--overlap", overlap)
    model, tokenizer, losses = ran["model"].cpu(), Tokenizer.from_file(str(llama / "tokenizer.json")), []
    for document in ran["args"].data.read_text().splitlines():
        ids, first_unscored = torch.tensor([*tokenizer.encode(document).ids, model.config.eos_token_id]), 1
        for start in range(0, len(ids) - overlap, window - overlap):
            shown = ids[start : start + window]
            each = torch.nn.functional.cross_entropy(model(shown[None]).logits[0, :-1], shown[1:], reduction="none")
            losses += each[first_unscored - start - 1 :].tolist()
            first_unscored = start + window
    assert ran["total_tokens"] == len(losses)
    assert ran["perplexity"] == pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-4)


def assert_resumes_exactly(launch):
    """`launch` runs a recipe with more arguments, and gives what it printed."""
    arguments, weights = ["--steps", "12", "--save-every", "7", "--output", "out"], Path("out/model.safetensors")
    whole = re.findall(r"Step \d+: .*", launch(*arguments))
    expected = load_file(weights.rename("whole.safetensors"))
    assert len(whole) == 12
    assert re.findall(r"Step \d+: .*", launch(*arguments, "--resume")) == whole[7:]
    torch.testing.assert_close(load_file(weights), expected, rtol=0, atol=0)


@pytest.fixture
def printed_by(recipe, capsys):
    def launch(*arguments):
        recipe(*arguments)
        return capsys.readouterr().out

    return launch


def test_pretraining_resumes_to_the_same_weights(printed_by, llama):
    assert_resumes_exactly(lambda *more: printed_by("pretraining", "--tokenizer", llama, *more))


def test_pretraining_resumes_to_the_same_weights_under_torchrun(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = f"import runpy; runpy.run_path({str(RECIPES / 'pretraining.py')!r})"
    assert_resumes_exactly(
        lambda *more: run(script, tmp_path, "--tokenizer", llama, *more, launcher=torchrun(2)).stdout
    )


@pytest.mark.hub
def test_lightning_resume_gives_the_same_weights(printed_by, bert):
    assert_resumes_exactly(lambda *more: printed_by("lightning_resume", "--model", bert, *more))


def test_flex_packs_gives_each_document_the_logits_that_it_gets_alone(recipe, llama):
    # This backend traces the same graph as the default one, and spares the C++ compiler's time.
    ran = recipe("flex_packs", "--tokenizer", llama, "--backend", "aot_eager", "--epochs", 2)
    assert ran["loss"] < math.log(ran["packs"].encoder.vocab_size) - 1
    torch.testing.assert_close(ran["together"], ran["alone"], atol=1e-4, rtol=0)

    batch = ran["packs"].collate(ran["packs"][:]).to(ran["device"])
    ids, positions = batch["input_ids"], batch["position_ids"]
    masked = ran["model"](ids, positions, ran["document_mask"](positions, flex=False))
    torch.testing.assert_close(masked[:1], ran["alone"], atol=1e-4, rtol=0)
    assert (ran["model"](ids, positions)[:1] - ran["alone"]).abs().max() > 0.1, "Without the mask, documents must leak."
