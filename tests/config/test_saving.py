"""A saved encoder gives the same tensors again, and the same ids to `transformers` and to `tokenizers`."""

import json
import pickle

import pytest
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer

from tests.helpers.chats import chat, chat_tokenizer
from tests.helpers.checks import expects_loss, lists, real
from tests.helpers.shapes import HUB, library_tokenizer
from tests.helpers.text import PROSE
from tokdata import CausalLM, Chat, Collator, Completion, Encoder, TokenBatchSampler, TokenizingDataset, WordLabels

pytestmark = expects_loss
TEXTS = [*PROSE[:4], "In 2024, it cost  1234.50!", " café ｆｕｌｌ\n", "CC(=O)O.[Na+]", "a b </s> [SEP] ab"]
TOKENIZERS = ["smiles", "bytelevel", "wordlevel", HUB["smollm2"], HUB["t5"], HUB["minilm"], HUB["gpt2"], "llama2"]
# `transformers` rebuilds a tokenizer from the class that goes with each of these, and for Qwen2 it insists on that.
MODELS = [None, "bert", "roberta", "gpt2", "llama", "t5", "qwen2"]
RULES = [
    {"max_length": 9, "truncation_side": "left", "padding_side": "left"},
    {"max_length": 12, "padding": "max_length", "return_special_tokens_mask": True},
    {"max_length": 8, "stride": 2, "return_overflowing_tokens": True, "pad_to_multiple_of": 16},
    {"add_special_tokens": False, "return_offsets_mapping": True},
    {"split_special_tokens": True, "truncation": False, "return_token_type_ids": False},
    {"strip_whitespace": True, "add_tokens": ["  "]},
    {"add_tokens": ["[MASK]", "cost", "1234", "."], "pad_token": "!"},
]


def served_ids(folder, texts, **options):
    return AutoTokenizer.from_pretrained(folder)(texts, **options)["input_ids"]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_whatever_models_config_lies_beside_it(name, tmp_path):
    encoder = Encoder(library_tokenizer(name) if name == "llama2" else name, return_position_ids=True)
    encoder.save_pretrained(tmp_path)
    for model in MODELS:
        if model:
            AutoConfig.for_model(model).save_pretrained(tmp_path)
        again = Encoder(tmp_path)
        assert lists(again(TEXTS)) == lists(encoder(TEXTS)), model
        assert lists(again(TEXTS, TEXTS)) == lists(encoder(TEXTS, TEXTS)), model
        for fact in ("vocab_size", "pad_id", "bos_id", "eos_id", "mask_id", "unk_id"):
            assert getattr(again, fact) == getattr(encoder, fact), (model, fact)
        served = AutoTokenizer.from_pretrained(tmp_path)
        assert served(TEXTS, truncation=True)["input_ids"] == real(encoder(TEXTS)), model
        assert (len(served), served.pad_token_id) == (encoder.vocab_size, encoder.pad_id), model


@pytest.mark.parametrize("rules", RULES, ids=range(len(RULES)))
@pytest.mark.parametrize("name", [HUB["minilm"], HUB["roberta"]])
def test_the_rules_are_saved(name, rules, tmp_path):
    encoder = Encoder(name, **rules)
    encoder.save_pretrained(tmp_path / "new" / "folder")
    folder = tmp_path / "new" / "folder"
    Encoder(folder).save_pretrained(tmp_path / "again")
    for again in (Encoder(folder), Encoder(tmp_path / "again"), Encoder(AutoTokenizer.from_pretrained(folder))):
        assert lists(again(TEXTS)) == lists(encoder(TEXTS))
        assert lists(again.prompts(TEXTS)) == lists(encoder.prompts(TEXTS))
    if not rules.get("return_overflowing_tokens"):
        assert served_ids(folder, TEXTS, truncation=True) == real(encoder(TEXTS))
    if not rules.keys() & {"return_overflowing_tokens", "split_special_tokens"}:  # tokenizer.json cannot say these.
        encodings = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(TEXTS)
        assert [encoding.ids for encoding in encodings] == encoder(TEXTS)["input_ids"].tolist()


def test_a_saved_rule_can_be_overridden(tmp_path):
    Encoder("smiles", max_length=4, add_special_tokens=False).save_pretrained(tmp_path)
    assert Encoder(tmp_path, max_length=6, add_special_tokens=True)("CCO")["input_ids"].tolist() == [
        [2, 22, 22, 27, 3, 0]
    ]


def test_what_transformers_changes_and_saves_again_is_followed(tmp_path):
    Encoder("bytelevel", padding_side="right", max_length=4, chat_template="{{ messages }}").save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path, padding_side="left")
    tokenizer.add_tokens(["abc"])
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(tmp_path)
    encoder = Encoder(tmp_path)
    assert encoder(["abc", "aaaaa"])["input_ids"].tolist() == [[1, 0, len(tokenizer) - 1, 2], [0, 69, 69, 2]]
    assert real(encoder.prompts(chat("a"))) == [[69]]


def test_the_files_of_an_earlier_tokenizer_are_not_read(tmp_path):
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"eos_token": "<stale>", "pad_token": "<old>"}))
    (tmp_path / "added_tokens.json").write_text(json.dumps({"CC": 99}))
    Encoder("smiles").save_pretrained(tmp_path)
    assert real(Encoder(tmp_path)("CC")) == served_ids(tmp_path, ["CC"]) == [[2, 22, 22, 3]]


def test_both_decode_alike(tmp_path):
    Encoder("smiles").save_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).decode([2, 22, 36, 3], skip_special_tokens=True) == "Cl"


def test_chat_templates_are_saved(tmp_path):
    tokenizer, _ = chat_tokenizer("llama3")
    tokenizer.chat_template = {"default": tokenizer.chat_template, "tool_use": "{{ tools }}{{ messages }}"}
    conversation = chat("Hello", "Hi there", system="Be brief.")
    Encoder(tokenizer).save_pretrained(tmp_path)
    served = AutoTokenizer.from_pretrained(tmp_path)
    assert served.chat_template == tokenizer.chat_template
    expected = tokenizer.apply_chat_template(conversation)["input_ids"]
    assert served.apply_chat_template(conversation)["input_ids"] == expected
    assert real(Collator(tmp_path, task=Chat())([conversation])) == [expected]


@pytest.mark.parametrize(
    ("rows", "options", "has_type_ids"),
    [
        (["C"], {"tokenizer": "smiles"}, True),
        (["C"], {"tokenizer": "smiles", "task": CausalLM()}, False),
        (["a"], {"tokenizer": "gpt2"}, False),
        ([("a", "b")], {"tokenizer": "gpt2"}, True),
    ],
)
def test_the_served_model_gets_type_ids_if_it_was_trained_with_them(rows, options, has_type_ids, tmp_path):
    dataset = TokenizingDataset(rows, library_tokenizer(options["tokenizer"]), task=options.get("task"))
    assert ("token_type_ids" in dataset[0]) == has_type_ids
    pickle.loads(pickle.dumps(dataset.encoder)).save_pretrained(tmp_path)
    assert ("token_type_ids" in AutoTokenizer.from_pretrained(tmp_path)("a")) == has_type_ids


def test_a_completions_prompt_is_served_without_an_end(tmp_path):
    dataset = TokenizingDataset({"q": ["CC"], "a": ["O"]}, "smiles", text="q", task=Completion("a"), padding="longest")
    dataset.pack(8).collate.tokenizer.save_pretrained(tmp_path)
    assert [*served_ids(tmp_path, "CC"), 27, 3] == dataset[0]["input_ids"].tolist()
    assert real(Encoder(tmp_path)("CC")) == [[2, 22, 22, 3]]


@pytest.mark.parametrize("shape", ["roberta", "llama3", "gemma"])
def test_a_taggers_first_word_is_served_with_its_space(shape, tmp_path):
    words = ["Paris", "isn't", "in", "2024", "!"]
    tokenizer = HUB.get(shape) or library_tokenizer(shape)
    dataset = TokenizingDataset({"words": [words]}, tokenizer, task=WordLabels(), eos_token="!")
    dataset.encoder.save_pretrained(tmp_path)
    trained_on = dataset[0]["input_ids"].tolist()
    served = AutoTokenizer.from_pretrained(tmp_path)
    sentence = served(" ".join(words), return_offsets_mapping=True)
    assert sentence["input_ids"] == served(words, is_split_into_words=True)["input_ids"] == trained_on
    assert next(start for start, end in sentence["offset_mapping"] if end) == 0
    assert TokenizingDataset({"words": [words]}, tmp_path, task=WordLabels())[0]["input_ids"].tolist() == trained_on


def test_a_run_resumes_with_the_encoder_from_its_checkpoint(tmp_path):
    def sampler(tokenizer, **rules):
        return TokenBatchSampler(TokenizingDataset(TEXTS, tokenizer, **rules), batch_size=2)

    rules = {"add_tokens": ["."], "max_length": 20, "add_special_tokens": False, "chat_template": "{{ messages }}"}
    Encoder("smiles", **rules).save_pretrained(tmp_path)
    first, resumed = sampler("smiles", **rules), sampler(tmp_path)
    batches = iter(first)
    next(batches)
    resumed.load_state_dict(first.state_dict())
    assert list(resumed) == list(batches)


def test_a_later_format_is_refused(tmp_path):
    Encoder("smiles").save_pretrained(tmp_path)
    path = tmp_path / "tokenizer_config.json"
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(ValueError, match="Upgrade tokdata"):
        Encoder(tmp_path)
