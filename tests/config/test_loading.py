"""Every form of `tokenizer`, and every way in which a config or a rule can be wrong."""

import json
import pickle
from pathlib import Path

import huggingface_hub
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoTokenizer

from tests.helpers.checks import lists, real
from tests.helpers.shapes import HUB, config_text, edited, library_tokenizer
from tokdata import Collator, Encoder, TokenizingDataset

CCO = [[2, 22, 22, 27, 3]]


def test_paths_and_folders(tmp_path):
    odd = tmp_path / "config.txt"
    odd.write_text(config_text("smiles"), encoding="utf-8-sig")
    (tmp_path / "tokenizer.json").write_text(config_text("smiles"))
    for form in (odd, str(odd), tmp_path, str(tmp_path)):
        assert real(Encoder(form)("CCO")) == CCO


def test_a_tokenizers_object_is_copied_and_never_changed():
    tokenizer = library_tokenizer("smiles")
    before = tokenizer.to_str()
    encoder = Encoder(tokenizer, max_length=8, split_special_tokens=True)
    assert (tokenizer.to_str(), tokenizer.encode_special_tokens) == (before, False)
    tokenizer.add_tokens(["CC"])
    assert real(encoder("CCO")) == CCO


@pytest.mark.parametrize("model", [HUB["bert"], HUB["minilm"], HUB["roberta"], HUB["gpt2"], HUB["bart"]])
def test_a_transformers_object_equals_its_hub_id(model):
    tokenizer = AutoTokenizer.from_pretrained(model)
    before = tokenizer.backend_tokenizer.to_str()
    batches = [Encoder(form, return_position_ids=True)(["a b", "c"], ["d", "e"]) for form in (tokenizer, model)]
    assert lists(batches[0]) == lists(batches[1])
    assert tokenizer.backend_tokenizer.to_str() == before


def test_a_transformers_object_brings_its_settings_but_not_its_last_call():
    tokenizer = AutoTokenizer.from_pretrained(HUB["gpt2"], padding_side="left", pad_token="!")
    tokenizer(["a b c"], max_length=2, truncation=True, padding="max_length")
    assert Encoder(tokenizer)(["a b c", "a"])["input_ids"].tolist() == [[64, 275, 269], [0, 0, 64]]


def test_a_transformers_object_keeps_its_files_width():
    tokenizer = AutoTokenizer.from_pretrained(HUB["minilm"])
    tokenizer(["a"], padding="max_length", max_length=400)
    assert Encoder(tokenizer)("a")["input_ids"].shape == (1, 128)


def test_a_saved_bert_tokenizer_keeps_its_type_ids(tmp_path):
    AutoTokenizer.from_pretrained(HUB["bert"]).save_pretrained(tmp_path)
    assert Encoder(tmp_path)("a", "b")["token_type_ids"].tolist() == [[0, 0, 0, 1, 1]]


def test_an_encoder_lends_its_rules_and_stays_as_it_is():
    base = Encoder("smiles", max_length=4, padding_side="left")
    assert Encoder(base, max_length=6)("CCO")["input_ids"].tolist() == [[0, 2, 22, 22, 27, 3]]
    assert base("CCO")["input_ids"].tolist() == [[2, 22, 22, 3]]
    for name in ("max_length", "pad_id"):
        with pytest.raises(AttributeError):
            setattr(base, name, 3)


def test_a_pickle_keeps_the_rules():
    encoder = Encoder("bytelevel", split_special_tokens=True)
    fresh = pickle.dumps(encoder)
    expected = lists(encoder("a</s>b"))
    assert lists(pickle.loads(fresh)("a</s>b")) == lists(pickle.loads(pickle.dumps(encoder))("a</s>b")) == expected


@pytest.mark.parametrize("name", ["missing.json", "here/missing", "a/b/c", "/no/where", "./x", Path("gpt2"), ""])
def test_a_missing_path_is_not_sought_on_the_hub(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: pytest.fail("asked"), raising=False)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        Encoder(name)


def test_a_folder_without_a_config(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"has no tokenizer\.json"):
        Encoder(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps({"class_name": "Tokenizer", "config": {"word_counts": "x" * 100_000}}), "Keras"),
        (json.dumps({f"word{number}": number for number in range(50_000)}), "bare vocabulary"),
        (json.dumps(["a", "b"]), "list"),
        (json.dumps("x" * 100_000), "str"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "LFS"),
        (config_text("smiles")[:900], "cut short"),
        ("", "cut short"),
        (json.dumps({"tokenizer_class": "BertTokenizer", "model_max_length": 512}), "tokenizer.json beside"),
        ("\udcff\udcfe{", "UTF-8"),
    ],
    ids=range(9),
)
def test_files_that_are_not_configs(content, cause, tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_text(content, errors="surrogateescape")
    with pytest.raises(ValueError, match=f"is not a `tokenizers` config.*{cause}") as error:
        Encoder(path)
    assert len(str(error.value)) < 400


def test_the_format_of_tokenizers_1(config_file):
    with pytest.raises(ValueError, match=r'"2\.0" format'):
        Encoder(config_file(version="2.0"))


def test_a_panic_becomes_an_ordinary_error(config_file):
    with pytest.raises(ValueError, match="not a valid `tokenizers` config"):
        Encoder(config_file(normalizer={"type": "Precompiled", "precompiled_charsmap": "AA"}))


def test_a_row_that_the_library_fails_on_is_named():
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "<pad>": 1}, unk_token="absent"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    with pytest.raises(ValueError, match=r"Row 70000 \('b'\) cannot be tokenized"):
        TokenizingDataset(["a a a"] * 70_000 + ["b"], tokenizer)[:]


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ({"max_lenght": 3}, TypeError, "Did you mean 'max_length'"),
        ({"max_length": "8"}, TypeError, "must be an integer"),
        ({"max_length": True}, TypeError, "must be an integer"),
        ({"max_length": 0}, ValueError, "at least 1"),
        ({"max_length": 2}, ValueError, "no room for text"),
        ({"max_length": 5, "stride": 3}, ValueError, "stride=3 must be below"),
        ({"padding": "max"}, ValueError, "'max_length'"),
        ({"padding": 1}, ValueError, "padding takes"),
        ({"padding_side": "Left"}, ValueError, "'left', 'right'"),
        ({"add_special_tokens": "no"}, TypeError, "True, False"),
        ({"pad_token": "[nope]"}, ValueError, "not in the vocabulary"),
        ({"truncation": True}, ValueError, "max_length="),
        ({"padding": "max_length"}, ValueError, "max_length="),
        ({"return_overflowing_tokens": True}, ValueError, "max_length="),
        ({"return_overflowing_tokens": True, "truncation": False}, ValueError, "needs truncation"),
    ],
)
def test_wrong_rules_fail_at_construction(rules, error, message):
    for entry_point in (Encoder, Collator, lambda *args, **rules: TokenizingDataset(["a"], *args, **rules)):
        with pytest.raises(error, match=message):
            entry_point("bytelevel", **rules)


def test_not_a_tokenizer():
    with pytest.raises(TypeError, match="got dict"):
        Encoder({})


@pytest.mark.parametrize(
    ("rules", "message"), [({"max_length": 4}, "no room"), ({"max_length": 6, "stride": 2}, "stride")]
)
def test_rules_that_only_pairs_break_fail_at_the_first_pair(rules, message):
    encoder = Encoder("bytelevel", **rules)
    assert real(encoder("a")) == [[0, 69, 2]]
    with pytest.raises(ValueError, match=message):
        encoder("a", "b")
    with pytest.raises(ValueError, match=message):
        TokenizingDataset([("a", "b")], encoder)


def test_wrong_values_in_the_file(config_file):
    config = json.loads(config_text("smiles"))
    with pytest.raises(ValueError, match=r"pad id, 999, .* pad_token="):
        Encoder(config_file(padding=config["padding"] | {"pad_id": 999}))
    for limits in ({"max_length": 2}, {"max_length": 1}, {"stride": 126}, {"stride": 500}):
        with pytest.raises(ValueError, match="max_length"):
            Encoder(config_file(truncation=config["truncation"] | limits))
    with pytest.raises(ValueError, match=r"template uses '\[BOS\]'"):
        Encoder(config_file(post_processor=config["post_processor"] | {"special_tokens": {}}))
    with pytest.raises(ValueError, match=r"single template uses \$B"):
        Encoder(config_file(post_processor=config["post_processor"] | {"single": config["post_processor"]["pair"]}))


def test_a_pair_needs_a_template_with_b(config_file):
    template = json.loads(config_text("smiles"))["post_processor"]
    encoder = Encoder(config_file(post_processor=template | {"pair": template["single"]}))
    assert real(encoder("CCO")) == CCO
    with pytest.raises(ValueError, match=r"no \$B"):
        encoder("C", "O")


def test_two_processors_that_add_tokens_are_refused():
    tokenizer = library_tokenizer("bytelevel")
    tokenizer.post_processor = processors.Sequence([processors.BertProcessing(("</s>", 2), ("<s>", 0))] * 2)
    with pytest.raises(ValueError, match="Two members"):
        Encoder(tokenizer)


def test_dropout_is_drawn_afresh_each_time():
    encoder = Encoder(edited(library_tokenizer("qwen"), lambda config: config["model"].update(dropout=0.5)))
    text = "The quick brown fox"
    dataset = TokenizingDataset([text], encoder)
    rows = {tuple(dataset[0]["input_ids"].tolist()) for _ in range(20)}
    assert len(rows) > 1
    assert set(encoder.decode(list(rows))) == {text}
    assert "library (BPE dropout" in repr(encoder)
