"""A folder follows what its files declare, as `transformers` does. A path to tokenizer.json gives that file's ids."""

import json

import pytest
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer
from typer.testing import CliRunner

from tests.helpers.chats import chat
from tests.helpers.checks import expects_loss, real
from tests.helpers.shapes import HUB
from tokdata import CausalLM, Encoder, TokenizingDataset
from tokdata.cli import app

pytestmark = expects_loss
TEXTS = ["Paris Café", "<think>a <b>b <verse> <image> <|endoftext|>x", "中文 ! [PAD]"]
GPT2, GENERIC = {"tokenizer_class": "GPT2Tokenizer"}, {"tokenizer_class": "PreTrainedTokenizerFast"}
NUMBERED = {"50258": {"content": "<b>", "special": True, "lstrip": True}, "50257": {"content": "<think>"}}
DECLARATIONS = {
    "lower case": ("bert-cased", {"tokenizer_class": "BertTokenizer", "do_lower_case": True}, {}),
    "cased": ("bert", {"tokenizer_class": "BertTokenizerFast", "do_lower_case": False}, {}),
    "accents": ("bert", {"tokenizer_class": "BertTokenizer", "strip_accents": False}, {}),
    "chinese": ("bert", {"tokenizer_class": "BertTokenizer", "tokenize_chinese_chars": False}, {}),
    "prefix space": ("roberta", {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": True}, {}),
    "no prefix marker": ("llama2", {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}, {}),
    "no metaspace prefix": ("mistral", {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False}, {}),
    "split": ("gpt2", GPT2 | {"split_special_tokens": True}, {}),
    "numbered tokens": ("gpt2", GPT2 | {"added_tokens_decoder": NUMBERED, "mask_token": "<verse>"}, {}),
    "listed tokens": ("gpt2", GPT2 | {"additional_special_tokens": ["<verse>", "<b>"], "pad_token": "[PAD]"}, {}),
    "own roles": ("gpt2", GPT2 | {"extra_special_tokens": {"image_token": "<image>"}, "sep_token": "<b>"}, {}),
    "an ordinary pad": ("gpt2", GPT2 | {"pad_token": "!"}, {}),
    "older files": (
        "gpt2", GPT2 | {"pad_token": "<|endoftext|>"},
        {"added_tokens.json": {"[PAD]": 50258, "<think>": 50257}, "special_tokens_map.json": {"pad_token": "[PAD]"}},
    ),
    "a stale older file": (
        "gpt2", GPT2 | {"added_tokens_decoder": NUMBERED, "pad_token": "<b>"},
        {"special_tokens_map.json": {"pad_token": "[PAD]"}},
    ),
    "another pad than the file's": ("smiles", GENERIC | {"pad_token": "[EOS]"}, {}),
    "settings that no class reads": ("bert-cased", GENERIC | {"do_lower_case": True, "pad_token": "[PAD]"}, {}),
}  # fmt: skip


@pytest.mark.parametrize("case", DECLARATIONS)
def test_a_folder_equals_transformers_and_the_file_equals_tokenizers(case, config_file):
    shape, settings, more = DECLARATIONS[case]
    path = config_file(shape, {"tokenizer_config.json": settings, **more})
    reference, encoder = AutoTokenizer.from_pretrained(path.parent), Encoder(path.parent)
    assert real(encoder(TEXTS)) == reference(TEXTS)["input_ids"]
    assert encoder.vocab_size == len(reference)
    assert reference.pad_token_id in (None, encoder.pad_id)
    library = Tokenizer.from_file(str(path))
    library.no_padding()
    assert real(Encoder(path)(TEXTS)) == [encoding.ids for encoding in library.encode_batch(TEXTS)]


def test_the_declared_sides_outrank_the_files(config_file):
    path = config_file("smiles", {"tokenizer_config.json": {"padding_side": "left", "truncation_side": "left"}})
    assert Encoder(path.parent, max_length=4)(["NCO", "C"])["input_ids"].tolist() == [[2, 22, 27, 3], [0, 2, 22, 3]]
    assert Encoder(path, max_length=4)(["NCO", "C"])["input_ids"].tolist() == [[2, 26, 22, 3], [2, 22, 3, 0]]


def test_a_token_that_only_config_json_names_reaches_a_chat_template():
    template = "{{ bos_token }}{{ messages[0].content }}"
    assert real(Encoder(HUB["gpt2"], chat_template=template).prompts(chat("a"))) == [[50256, 64]]


@pytest.mark.parametrize("declared", [{"added_tokens_decoder": ["a"]}, {"pad_token": {"text": "a"}}])
def test_malformed_declarations(declared, config_file):
    with pytest.raises(ValueError, match=r"declares beside its tokenizer\.json are malformed"):
        Encoder(config_file("smiles", {"tokenizer_config.json": declared}).parent)


def test_a_corpus_encoded_without_the_declarations_still_opens(config_file, tmp_path):
    path = config_file("smiles", {"tokenizer_config.json": {"mask_token": "[MASK]"}})
    (tmp_path / "rows.txt").write_text("CCO\n")
    arguments = ["encode", str(path), str(tmp_path / "rows.txt"), "--out", str(tmp_path / "corpus")]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert TokenizingDataset(tmp_path / "corpus", tmp_path)[0]["input_ids"][:5].tolist() == [2, 22, 22, 27, 3]


def test_a_decoder_with_no_pad_token_pads_with_its_end(config_file):
    files = {"tokenizer_config.json": {"eos_token": "</s>"}, "config.json": {"model_type": "llama"}}
    folder = config_file("bytelevel", files).parent
    assert Encoder(folder).pad_id == Encoder(folder).eos_id == 2  # Though the vocabulary has a "<pad>".
    assert Encoder(folder, add_tokens=["[PAD]"]).pad_id == Encoder(folder).vocab_size
    files["config.json"]["pad_token_id"] = 1
    assert Encoder(config_file("bytelevel", files).parent).pad_id == 1


def test_an_unknown_key_is_named(config_file):
    with pytest.raises(ValueError, match=r"has the key 'normaliser'.* Did you mean 'normalizer'"):
        Encoder(config_file(normaliser=None))


def refuses_packs(tokenizer):
    with pytest.raises(ValueError, match="'lfm2'"):
        TokenizingDataset(["a", "b"], tokenizer, task=CausalLM()).pack(8)
    return True


def test_an_adapter_takes_its_facts_from_its_base_model(tmp_path):
    base, adapter = tmp_path / "base", tmp_path / "adapter"
    tokenizer = AutoTokenizer.from_pretrained(HUB["gpt2"])
    tokenizer.save_pretrained(base)
    AutoConfig.for_model("lfm2").save_pretrained(base)
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))
    assert refuses_packs(adapter)  # It has no tokenizer of its own yet.
    tokenizer.save_pretrained(adapter)
    assert refuses_packs(adapter)
    assert refuses_packs(AutoTokenizer.from_pretrained(adapter))
    assert refuses_packs(AutoTokenizer.from_pretrained(tmp_path, subfolder="base"))
    base.rename(tmp_path / "moved")
    with pytest.raises(FileNotFoundError, match=r"holds an adapter of .* no such folder"):
        Encoder(adapter)


def test_an_adapter_of_a_hub_model(config_file):
    files = {"adapter_config.json": {"base_model_name_or_path": HUB["roberta"]}}
    batch = Encoder(config_file("roberta", files).parent, return_position_ids=True)("a")
    assert (list(batch), batch["position_ids"].tolist()) == (
        ["input_ids", "attention_mask", "position_ids"],
        [[2, 3, 4]],
    )
