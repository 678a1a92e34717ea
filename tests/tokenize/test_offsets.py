"""Offsets from the kernels equal the library's, and common text does not need the library."""

import random

import pytest
from tokenizers import AddedToken
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from tests.helpers.differential import Pair, in_contexts, random_config
from tests.helpers.shapes import config_text, library_tokenizer
from tests.helpers.text import PROSE
from tokdata import Encoder
from tokdata.core.ragged import Texts
from tokdata.tokenize.long_rows import TokenLimit


def rows_left_to_the_library(pair, rows):
    texts = Texts.of(rows)
    _, unsure = pair.engine._aligner(texts, pair.engine.tokenize(texts), ())
    return [rows[row] for row in unsure]


@pytest.mark.parametrize("shape", ["bert", "roberta", "xlmr", "qwen", "llama2", "mistral", "prefix-space", "smiles"])
def test_prose_needs_no_library(shape):
    pair = Pair(config_text(shape))
    rows = [*PROSE, "", " ", "a\x01b ☃☃ 👍🏽", f"{pair.added[0]}{pair.added[1]} a {pair.added[-1]}"]
    assert rows_left_to_the_library(pair, rows) == []
    pair.check_offsets(rows + in_contexts(range(0, 0x3400, 29)))
    pair.check_random_offsets(random.Random(0), 300)


@pytest.mark.parametrize("shape", ["albert", "clip", "fused-unknowns", "unigram-bytes", "vanishing", "wordpiece-added"])
def test_rows_in_doubt_get_the_librarys_offsets(shape):
    pair = Pair(config_text(shape))
    assert not pair.engine.offsets_path.startswith("library")
    pair.check_random_offsets(random.Random(0), 300)


@pytest.mark.parametrize("seed", range(6))
def test_random_configs(seed):
    rng = random.Random(seed)
    Pair(random_config(rng)).check_random_offsets(rng, 200)


def test_a_removed_first_character_shifts_the_offsets_as_in_the_library():
    pair = Pair(config_text("t5"))
    assert rows_left_to_the_library(pair, ["\x01a b", "a\x01 b", "a</s>\x01b"]) == ["\x01a b", "a</s>\x01b"]
    pair.check_offsets(["\x01a b", "a\x01 b", "a</s>\x01b"])


def test_neighbouring_tokens_that_strip_spaces_need_no_library():
    tokenizer = library_tokenizer("llama2")
    tokenizer.add_special_tokens([AddedToken("<end>", rstrip=True), AddedToken("<user>", lstrip=True, rstrip=True)])
    pair, rows = Pair(tokenizer.to_str()), ["a<end>\n<user> \nb  <user><end>\n", "<end>\xa0<user>"]
    assert rows_left_to_the_library(pair, rows) == rows[1:]
    pair.check_offsets(rows)


def test_a_marker_keeps_the_place_of_whitespace_that_is_removed_later():
    tokenizer = library_tokenizer("mistral")
    tokenizer.pre_tokenizer = pre.Sequence([pre.Metaspace(), pre.WhitespaceSplit()])
    Pair(tokenizer.to_str()).check_offsets(["\na"])


def test_an_unknown_token_does_not_take_in_stripped_spaces():
    tokenizer = library_tokenizer("fused-unknowns")
    tokenizer.normalizer, tokenizer.pre_tokenizer = norm.Strip(), pre.Sequence([])
    Pair(tokenizer.to_str()).check_offsets(["a\u1254 "])


def test_a_stripped_space_joins_no_character():
    tokenizer = library_tokenizer("t5")
    tokenizer.normalizer = norm.Sequence([norm.Strip(), tokenizer.normalizer, norm.Nmt()])
    Pair(tokenizer.to_str()).check_offsets(["\ufb01\x0b", "\ufb01\x0b\u3000\u3000", " \x0b\ufb01"])


def test_spaces_that_two_added_tokens_both_strip():
    tokenizer = library_tokenizer("gpt2")
    tokenizer.add_tokens([AddedToken("<a>", rstrip=True), AddedToken("<b>", lstrip=True, normalized=False)])
    Pair(tokenizer.to_str()).check_offsets(["x<a> <b>y", "<a>  <b>", "<a><b>"])


def test_a_form_that_outgrows_its_room():
    Pair(config_text("t5")).check_offsets(["a", "ﷺ" * 300, "b"])


def test_large_inputs_and_clipped_rows():
    pair, rows = Pair(config_text("bert")), [" ".join(PROSE) * 20, "a b"] * 20
    pair.check_offsets(rows)
    clipped = pair.engine.tokenize(Texts.of(rows[:2]), offsets=True, limit=TokenLimit(10, from_end=False))
    start, end = clipped.bounds[0]
    whole = pair.reference.encode(rows[0], add_special_tokens=False).offsets
    assert 10 < end - start < len(whole)
    assert list(map(tuple, clipped.offsets[start:end, :2].tolist())) == whole[: end - start]


def test_the_path_says_where_offsets_come_from():
    assert "path: piece table" in repr(Encoder(library_tokenizer("llama2"), return_offsets_mapping=True))
    assert "path: library" in repr(Encoder(library_tokenizer("unlisted"), return_offsets_mapping=True))
