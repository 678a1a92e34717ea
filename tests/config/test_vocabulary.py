"""Added tokens, the ids of special tokens, and decoding."""

import pytest
import torch
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

from tests.helpers.checks import expects_loss, real
from tests.helpers.shapes import HUB, library_tokenizer
from tokdata import Collator, Encoder, MaskedLM


def test_tokens_are_appended_in_order_and_only_once():
    encoder = Encoder("smiles", add_tokens=[".", "C", "[MASK]", "Na", "."])
    assert [encoder.token(token_id) for token_id in range(42, encoder.vocab_size)] == [".", "[MASK]", "Na"]
    assert real(encoder("C.[Na]")) == [[2, 22, 42, 30, 44, 32, 3]]
    assert encoder.decode([22, 42, 43, 44]) == "C.Na"
    more = Encoder(encoder, add_tokens=["%"])
    assert (more.token(45), more.mask_id, encoder.vocab_size) == ("%", 43, 45)


@pytest.mark.parametrize("shape", ["bert", "gpt2", "t5"])
def test_added_tokens_equal_those_of_transformers(shape):
    reference = AutoTokenizer.from_pretrained(HUB[shape])
    encoder = Encoder(reference, add_tokens=["SARS-CoV-2", "<|tool|>", "<END>"], eos_token="<END>")
    reference.add_tokens(["SARS-CoV-2"])
    reference.add_tokens(["<|tool|>", "<END>"], special_tokens=True)
    texts = ["SARS-CoV-2 or sars-cov-2<|tool|> a <END>", "noSARS-CoV-2s"]
    assert real(encoder(texts)) == reference(texts)["input_ids"]
    assert "<" not in encoder.decode(encoder(texts)["input_ids"][0])


@pytest.mark.parametrize("tokens", ["[MASK]", {"a", "b"}, [""], [3], 3])
def test_add_tokens_takes_a_list_of_strings(tokens):
    with pytest.raises(TypeError, match="add_tokens takes"):
        Encoder("smiles", add_tokens=tokens)


def test_outer_whitespace_can_be_left_out():
    encoder = Encoder("smiles", strip_whitespace=True, add_tokens=["."], on_unknown="error")
    assert real(encoder([" C.O\t\n", "C.O"])) == [[2, 22, 42, 27, 3]] * 2
    assert "library" not in repr(encoder)


def test_a_new_token_never_takes_an_old_ones_id():
    with pytest.raises(ValueError, match="gaps in its ids"):
        Encoder(Tokenizer(models.WordLevel({"<pad>": 0, "a": 1, "b": 3}, "a")), add_tokens=["new"])


def test_the_error_for_a_missing_mask_shows_what_to_paste():
    with pytest.raises(ValueError, match=r"add_tokens=\['\.', '\[MASK\]'\]"):
        Collator("smiles", task=MaskedLM(), add_tokens=["."])
    batch = Collator("smiles", task=MaskedLM(1.0, seed=0), add_tokens=[".", "[MASK]"])(["C." * 40])
    assert (batch["input_ids"] == 43).sum() > 50
    assert batch["labels"][0, 1:5].tolist() == [22, 42, 22, 42]


@pytest.mark.parametrize("shape", ["bert", "roberta", "t5", "xlmr", "smollm2", "bart"])
def test_special_ids_equal_those_of_transformers(shape):
    reference = AutoTokenizer.from_pretrained(HUB[shape])
    for encoder in (Encoder(HUB[shape]), Encoder(reference)):
        for role in ("bos", "eos", "mask", "unk", "pad"):
            assert getattr(encoder, f"{role}_id") == getattr(reference, f"{role}_token_id"), role


def test_special_ids_of_a_bare_config():
    encoder = Encoder("smiles")
    assert (encoder.bos_id, encoder.eos_id, encoder.mask_id, encoder.unk_id) == (2, 3, None, 1)


@expects_loss
def test_decode_never_deletes_the_unknown_token():
    encoder = Encoder("smiles")
    ids = encoder(["CC.O", "C"])["input_ids"]
    assert encoder.decode(ids) == encoder.decode(ids.tolist()) == ["CC[UNK]O", "C"]
    assert encoder.decode(torch.tensor([2, 1, -100, 3, 0]), skip_special_tokens=False) == "[BOS][UNK][EOS][PAD]"
    assert Encoder(HUB["bert"]).decode([101, 1037, 100, 102]) == "a [UNK]"


def test_an_unknown_token_that_only_pads_is_deleted():
    encoder = Encoder(library_tokenizer("llama2"), pad_token="<unk>")
    assert "<unk>" not in encoder.decode(encoder(["a", "a b c"])["input_ids"])[0]
