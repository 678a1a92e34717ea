"""The worked examples of the rules, and the defaults where a config is silent."""

import warnings

import pytest
import torch
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer

from tests.helpers.checks import expects_loss, lists, real
from tests.helpers.shapes import HUB, library_tokenizer
from tokdata import Encoder, TokdataWarning, TokenizingDataset
from tokdata.config.locate import load_config
from tokdata.config.precedence import choose

LETTERS = {letter: 69 + place for place, letter in enumerate("abcdefghijklmnopqrstuvwxyz")}


def spelt(batch):
    """Rows of the bytelevel config as letters."""
    letters = {token_id: letter for letter, token_id in LETTERS.items()}
    return ["".join(letters.get(token_id, "|") for token_id in row).strip("|") for row in real(batch)]


@expects_loss
@pytest.mark.parametrize(
    ("config", "text", "ids"),
    [
        ("smiles", "CCO", [2, 22, 22, 27, 3]),
        ("smiles", "C" * 200, [2, *[22] * 126, 3]),
        ("smiles", "[Na+].[Cl-]", [2, 30, 26, 1, 8, 32, 1, 30, 22, 36, 9, 32, 3]),
        ("smiles", "C[PAD]O", [2, 22, 0, 27, 3]),
        ("bytelevel", "a b", [0, 69, 70, 2]),
        ("bytelevel", "aéb", [0, 69, 70, 2]),
        ("bytelevel", "ab", [0, 69, 70, 2]),
        ("bytelevel", "a <mask>", [0, 69, 4, 2]),
        ("bytelevel", "a</s>b", [0, 69, 2, 70, 2]),
        ("wordlevel", "a b ab abab", [5, 6, 7, 3]),
        ("wordlevel", "<t008>", [3, 3, 3]),
    ],
)
def test_single_texts(config, text, ids):
    assert real(Encoder(config)([text])) == [ids]


@pytest.mark.parametrize(
    ("config", "pair", "ids", "types"),
    [
        ("smiles", ("C", "O"), [22, 27], [0, 1]),
        ("bytelevel", ("a", "b"), [0, 69, 2, 2, 70, 2], [0] * 6),
        ("bytelevel", ("a", ""), [0, 69, 2, 2, 2], [0] * 5),
        ("wordlevel", ("a", "b"), [5, 6], [0, 1]),
    ],
)
def test_pairs(config, pair, ids, types):
    batch = Encoder(config)(*pair)
    assert (real(batch), real(batch, "token_type_ids")) == ([ids], [types])


def test_smiles_pads_to_its_fixed_width():
    batch = Encoder("smiles")("CCO")
    assert batch["input_ids"].tolist() == [[2, 22, 22, 27, 3, *[0] * 123]]
    assert {tensor.dtype for tensor in batch.values()} == {torch.int64}


def test_bytelevel_pads_with_its_pad_token():
    assert Encoder("bytelevel")(["a", "ab"])["input_ids"].tolist() == [[0, 69, 2, 1], [0, 69, 70, 2]]


def test_special_tokens_can_be_split():
    assert real(Encoder("bytelevel", split_special_tokens=True)("a</s>b")) == [[0, 69, 32, 19, 87, 34, 70, 2]]


@expects_loss
def test_offsets_are_right_after_a_vanished_character():
    offsets = Encoder("bytelevel", return_offsets_mapping=True)("ab cd")["offset_mapping"]
    assert offsets.tolist() == [[[0, 0], [0, 1], [1, 2], [3, 4], [4, 5], [0, 0]]]


@expects_loss
def test_offsets_count_code_points_and_restart_for_the_second_text():
    batch = Encoder("wordlevel", return_offsets_mapping=True)("𝒜 a", "b")
    assert batch["offset_mapping"].tolist() == [[[0, 1], [2, 3], [0, 1]]]


def test_batches_with_nothing_in_them():
    assert Encoder("wordlevel")(["", "", ""])["input_ids"].shape == (3, 0)
    assert Encoder("smiles")([])["input_ids"].shape == (0, 128)


@pytest.mark.parametrize(("lengths", "after_cut"), [((4, 4), (2, 3)), ((5, 4), (3, 2)), ((1, 9), (1, 4))])
def test_longest_first(lengths, after_cut):
    batch = Encoder("wordlevel", max_length=5)("a " * lengths[0], "b " * lengths[1])
    assert real(batch) == [[5] * after_cut[0] + [6] * after_cut[1]]


def test_only_one_text_of_a_pair_is_cut():
    assert real(Encoder("wordlevel", max_length=4, truncation="only_first")("a a a", "b b b")) == [[5, 6, 6, 6]]
    encoder = Encoder("wordlevel", max_length=4, truncation="only_second")
    assert real(encoder("a a a", "b b b")) == [[5, 5, 5, 6]]
    with pytest.raises(ValueError, match=r"Row 1 .* first text alone"):
        encoder(["a", "a a a a"], ["b", "b"])


def test_windows():
    encoder = Encoder("wordlevel", max_length=3, stride=1, return_overflowing_tokens=True)
    assert real(encoder("a b ab a b")) == [[5, 6, 7], [7, 5, 6]]
    encoder = Encoder("bytelevel", max_length=6, stride=1, return_overflowing_tokens=True)
    assert spelt(encoder("abcdefgh")) == ["abcd", "defg", "gh"]
    assert spelt(Encoder(encoder, truncation_side="left")("abcdefgh")) == ["efgh", "bcde", "ab"]
    assert spelt(Encoder(encoder, return_overflowing_tokens=False)("abcdefgh")) == ["abcd"]


def test_order_of_a_pairs_windows():
    batch = Encoder("bytelevel", max_length=8, return_overflowing_tokens=True)("abcd", "wxyz")
    assert spelt(batch) == ["ab||wx", "cd||wx", "cd||yz", "ab||yz"]


def test_every_window_has_the_templates_type_ids():
    rules = {"max_length": 10, "return_overflowing_tokens": True, "return_token_type_ids": True}
    batch = Encoder(HUB["xlmr"], **rules)("one two three four five six", "seven eight nine ten eleven")
    assert len(batch["input_ids"]) > 1
    assert not batch["token_type_ids"].any()


def test_windows_carry_their_rows_labels_and_kept_columns():
    source = {"text": ["a b a b a", None, "b"], "y": [7, 8, 9], "id": ["x", "y", "z"]}
    rules = {"max_length": 2, "return_overflowing_tokens": True, "on_missing": "skip"}
    dataset = TokenizingDataset(source, "wordlevel", labels="y", keep="id", **rules)
    batch = dataset.collate(dataset[:])
    assert real(batch) == [[5, 6], [5, 6], [5], [6]]
    assert dataset.rows.tolist() == batch.extras["source_row"].tolist() == [0, 0, 0, 2]
    assert (batch["labels"].tolist(), batch.extras["id"]) == ([7, 7, 7, 9], ["x", "x", "x", "z"])


def test_what_pads_hold(config_file):
    padding = {"strategy": {"Fixed": 3}, "direction": "Left", "pad_to_multiple_of": 2, "pad_id": 4}
    path = config_file("wordlevel", padding=padding | {"pad_type_id": 7, "pad_token": "<mask>"})
    assert lists(Encoder(path, return_special_tokens_mask=True, return_offsets_mapping=True)("a b")) == {
        "input_ids": [[4, 4, 5, 6]],
        "token_type_ids": [[7, 7, 0, 0]],
        "attention_mask": [[0, 0, 1, 1]],
        "special_tokens_mask": [[1, 1, 0, 0]],
        "position_ids": [[0, 0, 0, 1]],
        "offset_mapping": [[[0, 0], [0, 0], [0, 1], [2, 3]]],
    }


def test_a_long_row_widens_a_fixed_batch():
    batch = Encoder("smiles", truncation=False, pad_to_multiple_of=8)(["C", "C" * 200])
    assert batch["input_ids"].shape == (2, 208)
    assert batch["attention_mask"].sum(1).tolist() == [3, 202]


def test_max_length_moves_a_width_that_equals_the_files_limit(config_file):
    assert Encoder("smiles", max_length=16)("C" * 50)["input_ids"].shape == (1, 16)
    assert Encoder("smiles", max_length=300)("C")["input_ids"].shape == (1, 300)
    other_limit = {"direction": "Right", "max_length": 100, "strategy": "LongestFirst", "stride": 0}
    batch = Encoder(config_file(truncation=other_limit), max_length=16)("C" * 50)
    assert (batch["input_ids"].shape, batch["attention_mask"].sum()) == ((1, 128), 16)


def test_a_rules_origin_is_where_its_value_came_from():
    from_file = load_config(HUB["minilm"], None)
    assert choose("padding_side", from_file, {}) == ("right", "file")
    assert choose("max_length", from_file, {}) == (128, "file")
    assert choose("max_length", from_file, {"max_length": 8}) == (8, "argument")
    assert choose("stride", load_config("wordlevel", None), {}) == (0, "default")

    tokenizer = AutoTokenizer.from_pretrained(HUB["minilm"], padding_side="left")
    assert choose("padding_side", load_config(tokenizer, None), {}) == ("left", "model's files")
    assert Encoder(tokenizer)("a")["attention_mask"][0, 0] == 0


def test_limits_default_to_the_models():
    batch = Encoder(HUB["bert"], truncation=True, padding="max_length")(["a", "a " * 600])
    assert batch["attention_mask"].sum(1).tolist() == [3, 512]


def test_items_are_unpadded_where_the_config_is_silent():
    assert [len(item["input_ids"]) for item in TokenizingDataset(["a", "a b a"], "wordlevel")] == [1, 3]


def test_the_pad_token_is_found_in_order(config_file):
    assert Encoder(config_file("wordlevel"), pad_token="b").pad_id == 6
    assert Encoder(config_file("wordlevel")).pad_id == 0
    assert Encoder(config_file("wordlevel", {"config.json": {"model_type": "x", "pad_token_id": 2}})).pad_id == 2
    files = {"tokenizer_config.json": {"pad_token": {"content": "<mask>"}}}
    assert Encoder(config_file("wordlevel", files)).pad_id == 4
    assert Encoder(config_file("smiles", {"tokenizer_config.json": {"pad_token": "[UNK]"}})).pad_id == 0
    for gpt2 in (HUB["gpt2"], library_tokenizer("gpt2")):
        assert (Encoder(gpt2).pad_id, Encoder(gpt2).vocab_size) == (50256, 50257)

    no_specials = Tokenizer(models.WordLevel({"a": 0, "?": 1}, unk_token="?"))
    assert Encoder(no_specials, eos_token="?").pad_id == 1
    with pytest.raises(ValueError, match="pad_token="):
        Encoder(no_specials)


@pytest.mark.parametrize(
    ("model", "present"),
    [
        (HUB["bert"], True), (HUB["minilm"], True), ("distilbert/distilbert-base-uncased", False),
        (HUB["roberta"], False), (HUB["mpnet"], False), (HUB["gpt2"], False), (HUB["t5"], False),
        (HUB["bart"], False), (HUB["whisper"], False),
    ],
)  # fmt: skip
def test_type_ids_go_only_to_models_with_segments(model, present):
    encoder = Encoder(model)
    assert ("token_type_ids" in encoder("a")) == ("token_type_ids" in encoder("a", "b")) == present


def test_type_ids_by_the_files_beside_the_config(config_file):
    names = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
    assert "token_type_ids" not in Encoder(config_file(files={"tokenizer_config.json": {"a": 1}}))("C")
    assert "token_type_ids" in Encoder(config_file(files={"tokenizer_config.json": names}))("C")
    decoder = {"architectures": ["FalconForCausalLM"], "type_vocab_size": 2}
    assert "token_type_ids" not in Encoder(config_file(files={"config.json": decoder}))("C")


@pytest.mark.parametrize(("shape", "for_singles"), [("gpt2", False), ("vanishing", False), ("roberta", True)])
def test_type_ids_of_a_bare_config(shape, for_singles):
    encoder = Encoder(library_tokenizer(shape))
    assert ("token_type_ids" in encoder("a")) == for_singles
    assert "token_type_ids" in encoder("a", "t")


def test_positions_come_with_left_padding_only():
    assert "position_ids" not in Encoder("wordlevel")("a")
    assert "position_ids" not in Encoder("wordlevel", padding_side="left", return_position_ids=False)("a")
    assert Encoder("wordlevel", padding_side="left")(["a", "a b a"])["position_ids"].tolist() == [[0, 0, 0], [0, 1, 2]]
    assert Encoder(HUB["roberta"], padding_side="left")(["", "a"])["position_ids"].tolist() == [[1, 2, 3], [2, 3, 4]]


def warnings_from(action):
    """Run an action twice, and return the messages of all its warnings, which must point at this file."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
        action()
    assert {(warning.category, warning.filename) for warning in caught} <= {(TokdataWarning, __file__)}
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("offsets", [False, True])
def test_vanished_characters_warn_once_with_an_example(offsets):
    encoder = Encoder("bytelevel", return_offsets_mapping=offsets)
    (message,) = warnings_from(lambda: encoder(["ab", "aéb", "a b"]))
    assert "Row 1 ('aéb') holds 'é'" in message


def test_vanishing_is_seen_in_models_with_merges():
    encoder = Encoder(library_tokenizer("vanishing"))
    assert warnings_from(lambda: encoder("the  tea\tNew York 中文")) == []
    (message,) = warnings_from(lambda: encoder("the t☃ea"))
    assert "'☃'" in message


def test_what_a_normalizer_or_a_strip_removes_has_not_vanished():
    assert warnings_from(lambda: Encoder(HUB["bert"], on_unknown="error")("é\x00  b")) == []
    assert warnings_from(lambda: Encoder("bytelevel", on_unknown="error")("a  <mask>")) == []


def test_only_the_files_own_limit_warns():
    encoder = Encoder("smiles")
    (message,) = warnings_from(lambda: encoder(["C", "C" * 127]))
    assert "Row 1" in message
    assert "128" in message
    assert warnings_from(lambda: Encoder("smiles")("C" * 126)) == []
    assert warnings_from(lambda: Encoder("smiles", max_length=128)("C" * 200)) == []
    assert warnings_from(lambda: Encoder("smiles", return_overflowing_tokens=True)("C" * 200)) == []


def test_a_row_past_the_models_limit_is_whole_and_warns_once():
    encoder = Encoder(HUB["bert"])
    (message,) = warnings_from(lambda: encoder(["a", "a " * 600]))
    assert "Row 1 has 602 tokens" in message
    assert "max_length=512" in message


@pytest.mark.parametrize(
    ("config", "rules", "rows", "message"),
    [
        ("bytelevel", {"on_unknown": "error"}, ["a", "b", "a b"], "Row 2 .* holds ' '"),
        ("smiles", {"on_unknown": "error"}, ["C", "C[UNK]", "CaC"], "Row 2 .* holds 'a'"),
        ("wordlevel", {"on_unknown": "error"}, ["a", "b", "a abab"], "Row 2 .* holds 'abab'"),
        (HUB["t5"], {"on_unknown": "error"}, ["a", "<unk>", "a 中"], "Row 2 .* holds '中'"),
        ("smiles", {"truncation": "error"}, ["C", "C" * 126, "C" * 127], "Row 2 .* longer than 128"),
    ],
)
def test_loss_can_be_refused(config, rules, rows, message):
    dataset = TokenizingDataset(rows, config, **rules)
    assert len(dataset.collate(dataset[:2])["input_ids"]) == 2
    with pytest.raises(ValueError, match=message):
        dataset[[1, 2]]


def test_decode():
    smiles = Encoder("smiles")
    ids = smiles(["CCl", "O"])["input_ids"]
    assert smiles.decode(ids[0]) == "CCl"
    assert smiles.decode(ids) == smiles.decode(ids.numpy()) == smiles.decode(list(ids)) == ["CCl", "O"]
    assert smiles.decode([2, -100, 22, 3], skip_special_tokens=False) == "[BOS]C[EOS]"
    assert (smiles.decode([]), smiles.decode(ids[:0])) == ("", [])
    assert Encoder("wordlevel").decode([5, 6, 7]) == "a b ab"
    gpt2 = Encoder(HUB["gpt2"])
    assert gpt2.decode(gpt2(["héllo  wörld", "a"])["input_ids"]) == ["héllo  wörld", "a"]
    for wrong in ([-1], [1.5], "CCl", [[[1]]]):
        with pytest.raises(ValueError, match="token ids"):
            smiles.decode(wrong)


@pytest.mark.parametrize("config", ["smiles", "bytelevel", "wordlevel"])
@expects_loss
def test_bundled_configs_run_in_kernels(config):
    encoder = Encoder(config)
    encoder("é中𝒜 [PAD] <mask>")
    assert "table" in repr(encoder)
