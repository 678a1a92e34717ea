"""The kernels: which path each config takes, where they could go wrong, and the bounds on their memory."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from tests.helpers.checks import expects_loss, real
from tests.helpers.differential import Pair, all_strings, in_contexts, random_config
from tests.helpers.shapes import SHAPES, config_text, library_tokenizer
from tests.helpers.text import PROSE, random_text
from tokdata import Encoder
from tokdata.core.ragged import Texts
from tokdata.tokenize import table, trie
from tokdata.tokenize.long_rows import TokenLimit
from tokdata.tokenize.models import wordpiece
from tokdata.tokenize.steps.split import CutWithDigits

PATHS = {
    "character table": "smiles bytelevel stripped",
    "piece table, WordLevel kernel": "wordlevel large-ids atoms",
    "piece table, WordPiece kernel": "bert bert-cased mbert minilm mpnet wordpiece-added",
    "piece table, Unigram kernel": "t5 xlmr albert unigram-bytes deberta",
    "piece table, BPE kernel": "roberta gpt2 bart whisper smollm2 modernbert llama3 qwen gpt4o deepseek llama2 "
    "mistral gemma fused-unknowns prefix-space tekken bloom falcon",
    "piece table, new pieces from the library": "clip vanishing",
    "library (no kernel for the pre-tokenizer UnicodeScripts)": "unlisted",
}
PATH_OF = {shape: path for path, shapes in PATHS.items() for shape in shapes.split()}
SMALL = ["wordpiece-added", "llama3", "gpt4o", "deepseek", "llama2", "albert"]


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_takes_its_path_and_stops_early_in_long_rows(shape):
    pair = Pair(config_text(shape))
    assert pair.engine.path == PATH_OF[shape]
    assert (pair.check_clipped_rows(random.Random(0), 10) > 0) == (shape not in ("unlisted", "atoms"))


def test_the_guard_turns_to_the_library_and_says_why(monkeypatch):
    monkeypatch.setattr(wordpiece, "utf8", lambda _: np.frombuffer(b"wrong", np.uint8))
    reference = library_tokenizer("bert")
    encoder = Encoder(reference)
    assert "path: library (the fast path differs" in repr(encoder)
    assert real(encoder("tokenizers")) == [reference.encode("tokenizers").ids]


@pytest.mark.parametrize("shape", ["bert", "t5", "modernbert", "gpt4o", "albert"])
def test_code_points_in_context(shape):
    codes = [*range(0x3400), *range(0xA4D0, 0xAC40), *range(0xF900, 0x10000), *range(0x10000, 0x110000, 211)]
    Pair(config_text(shape)).check(in_contexts(codes))


@pytest.mark.parametrize("shape", ["llama3", "gpt4o", "tekken", "deepseek", "prefix-space", "clip"])
def test_every_short_string_of_the_classes_that_patterns_tell_apart(shape):
    pair = Pair(config_text(shape))
    pair.check(all_strings("sT中\u03011'./ \n\t\x01", 4) + all_strings("s'. \n", 6))


@pytest.mark.parametrize("seed", range(12))
def test_random_configs(seed):
    rng = random.Random(seed)
    pair = Pair(random_config(rng))
    assert "differs" not in pair.engine.path
    pair.check_random_rows(rng, 1000)
    pair.check_clipped_rows(rng, 5)


@pytest.mark.parametrize("shape", SMALL)
def test_long_words_and_long_runs(shape):
    rng = random.Random(0)
    words = ["".join(rng.choices("thequick中文", k=size)) for size in (61, 62, 63, 64, 65, 2100, 4100, 300_000)]
    words += ["".join(rng.choices("thequick", k=size)) for size in range(1, 70) for _ in range(5)]
    Pair(config_text(shape)).check([*words, *(run * 20_000 for run in ("a", " ", "\n ", "1", "\u0301", "A中"))])


@pytest.mark.parametrize("shape", SMALL)
def test_a_full_table_stays_right_and_within_its_cap(shape, monkeypatch):
    monkeypatch.setattr(table, "MAX_BYTES", 1 << 18)
    rng = random.Random(0)
    pair = Pair(config_text(shape))
    for _ in range(6):
        words = ["".join(rng.choices("abcdefghé", k=rng.choice([5, 8, 40]))) for _ in range(5000)]
        pair.check([" ".join(words[start : start + 50]) for start in range(0, 5000, 40)])
        (used,) = pair.engine._plan.model._idle
        assert used._slots.nbytes + used._key_bytes + 4 * used._pooled <= 1 << 18


@pytest.mark.parametrize("shape", ["gpt2", "llama3", "smollm2", "bert", "wordlevel"])
def test_anything_at_any_place_in_a_vector(shape):
    pair = Pair(config_text(shape))
    marks = ["é", "中", "  x", "12", " \n1", "\x00", "'s", pair.engine.library.added_tokens[0].content]
    text = "the quick, brown fox's 42 jumps.  " * 4
    pair.check([text[:place] + mark + rest for place in range(135) for mark in marks for rest in ("", "a", text)])


@pytest.mark.parametrize("isolates", [False, True])
@pytest.mark.parametrize("shape", ["gpt2", "llama3"])
def test_digits_are_split_off_in_the_pass_that_cuts(shape, isolates):
    config = json.loads(config_text(shape))
    splitters = config["pre_tokenizer"].get("pretokenizers", [config["pre_tokenizer"]])
    digits = {"type": "Digits", "individual_digits": isolates}
    config["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [digits, *splitters]}
    pair = Pair(json.dumps(config))
    assert isinstance(pair.engine._plan.steps[-1], CutWithDigits)
    pair.check(all_strings("s1²'. \n", 5))
    pair.check([f"a  {chr(code)}1 {chr(code)}b" for code in range(0x10000, 0x20000) if chr(code).isnumeric()])
    pair.check(in_contexts(range(0x11BF0, 0x11DF0)))  # Recent versions of Unicode have added digits here.


def test_a_trie_finds_the_longest_key_and_its_last_value():
    rng = random.Random(0)
    keys = [bytes(rng.choices(rng.choice([b"ab\0\xff", range(256)]), k=rng.randrange(6))) for _ in range(5000)]
    built = trie.build_trie(Texts.of_bytes(keys), np.arange(len(keys)))
    values = {key: value for value, key in enumerate(keys) if key}
    for key in keys:
        text = key[: rng.randrange(6)] + rng.choice(keys)
        found = [(values[text[:end]], end) for end in range(len(text) + 1) if text[:end] in values]
        assert trie.longest_match(built, trie.ROOT, list(text), 0, len(text)) == (found[-1] if found else (-1, 0))


def test_each_thread_keeps_a_warm_table(monkeypatch):
    monkeypatch.setattr(table, "usable_cores", lambda: 4)
    pair = Pair(config_text("gpt2"))
    expected = pair.theirs(PROSE)
    assert pair.engine.is_fast
    all_inside = threading.Barrier(5, timeout=60)
    tokenize = table._Table.tokenize

    def together(*arguments):
        all_inside.wait()
        return tokenize(*arguments)

    monkeypatch.setattr(table._Table, "tokenize", together)
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(pair.ours, [PROSE] * 5)) == [expected] * 5
    assert len(pair.engine._plan.model._idle) == 4


def test_an_interrupted_call_leaves_no_wrong_entries(monkeypatch):
    pair = Pair(config_text("llama3"))
    pair.check(PROSE[:1])

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(table, "store", interrupt)
        with pytest.raises(KeyboardInterrupt):
            pair.ours(PROSE)
    pair.check(PROSE)


@pytest.mark.parametrize("text", ["The quick brown fox jumps. ", "a ", "中文没有空格所以分词更难。"])
@pytest.mark.parametrize("from_end", [False, True])
def test_a_huge_row_is_read_no_further_than_a_short_one(text, from_end):
    tokens = Pair(config_text("bert")).engine.tokenize(Texts.of([text * 300_000]), limit=TokenLimit(510, from_end))
    assert 510 < len(tokens.ids) < 4000


@expects_loss
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("max_length", [20, 21])
def test_long_pairs_are_cut_as_their_true_lengths_demand(side, max_length):
    reference = library_tokenizer("bert")
    reference.enable_truncation(max_length, direction=side)
    pairs = [(("x" * 199 + " ") * a, ("y" * 199 + " ") * b) for a in (1, 100, 101) for b in (1, 100)]
    assert real(Encoder(reference)(pairs)) == [encoding.ids for encoding in reference.encode_batch(pairs)]


@pytest.mark.parametrize(
    ("normalizer", "token", "typed"),
    [
        (normalizers.NFC(), "a b c d e f g café", "a b c d e f g cafe\u0301"),
        (normalizers.NFC(), "café a b c d e f g h", "cafe\u0301 a b c d e f g h"),
        (normalizers.Replace("''", '"'), 'a b c d e f g h"', "a b c d e f g h''"),
        (normalizers.Replace(Regex(" {2,}"), ""), "a b c d e f g hh", "a b c d e f g h  h"),
    ],
)
def test_a_clip_never_falls_inside_a_normalized_added_token(normalizer, token, typed):
    tokenizer = Tokenizer(models.WordLevel({letter: id for id, letter in enumerate("?abcdefghx")}, unk_token="?"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.Whitespace()
    tokenizer.add_tokens([token])
    pair = Pair(tokenizer.to_str())
    for row in (typed + " x" * 4000, *("x " * 4000 + typed + " " * blanks for blanks in range(230, 260))):
        (whole,) = pair.theirs([row])
        assert pair.ours([row], TokenLimit(2, False))[0][:2] == whole[:2]
        assert pair.ours([row], TokenLimit(2, True))[0][-2:] == whole[-2:]


@pytest.mark.parametrize(
    "model",
    [
        {"type": "Unigram", "vocab": [["<unk>", 0.0], ["a", -1.0], ["b", -1e308]], "unk_id": 0},
        {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2**30}, "merges": ["a b"], "unk_token": "a"},
    ],
)
def test_extreme_but_valid_models_go_to_the_library(model):
    pair = Pair(json.dumps({"model": model}))
    assert not pair.engine.is_fast
    pair.check(["bb", "ab", "zz"])


def test_a_normalizer_that_panics_gives_an_ordinary_error(config_file):
    panics = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": ""}, {"type": "Lowercase"}]}
    with pytest.raises(ValueError, match="cannot be tokenized"):
        Encoder(config_file("wordlevel", normalizer=panics), max_length=2)("a " * 4000)


@expects_loss
@pytest.mark.parametrize("shape", ["bert", "roberta", "t5", "llama2", "smiles"])
def test_offsets_of_long_rows_that_are_not_read_to_their_end(shape):
    reference, rng = library_tokenizer(shape), random.Random(0)
    reference.no_padding()
    reference.enable_truncation(50)
    rows = [random_text(rng, most=30) + " plenty more words" * rng.choice([0, 2000]) for _ in range(60)]
    encoder = Encoder(reference, return_offsets_mapping=True)
    batch, expected = encoder(rows), reference.encode_batch(rows)
    assert real(batch) == [row.ids for row in expected]
    assert real(batch, "offset_mapping") == [list(map(list, row.offsets)) for row in expected]
    read = encoder._pipeline.engine.tokenize(Texts.of(rows), limit=TokenLimit(48, False))
    assert len(read.ids) < 60 * 1000 or shape == "llama2"  # Whose merges join every two letters of this text.
