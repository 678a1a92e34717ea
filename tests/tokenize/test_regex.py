"""Split and Replace with any pattern: the same pieces as the library's, in linear time, or else a reason."""

import random
import re

import pytest
from tokenizers import Regex, normalizers, pre_tokenizers

from tests.helpers.differential import Pair, all_strings
from tests.helpers.regexes import BEHAVIORS, LETTERS, check_random_regex, check_split, split
from tests.helpers.shapes import ATOMS, BLOOM, GPT4O, byte_bpe, config_text
from tests.helpers.text import random_text
from tokdata.tokenize.long_rows import TokenLimit
from tokdata.tokenize.regex import automaton
from tokdata.tokenize.steps import regex

BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)


def pair_with(splitter, normalizer=None):
    return Pair(byte_bpe(splitter=pre_tokenizers.Sequence([splitter, BYTES]), normalizer=normalizer).to_str())


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_every_behaviour_with_empty_and_neighbouring_matches(behavior, invert):
    for pattern in ["", "a", "aa", "a*", "a*?", "|a", "a|", "a|ab|b", "é?b?", "^", "$"]:
        check_split(pattern, behavior, invert, all_strings("abé\n", 5))


@pytest.mark.parametrize(
    "pattern",
    [
        ATOMS, BLOOM, GPT4O, r"\[[^]]+]|.", r"[a-z&&[^b]]+", r"[[:upper:][:digit:]]", r"\w+", r"[\w]+", r"\h\H",
        r"\b.", r".\B", r"\n^", r"\A +| +\z", r"(?<=a)b|(?<!\s)\s", r"a++a|b?+b|c*+", r"a{,2}b{2,}?", r"a{b}|{",
        r"(?i:k|s|'re)", r"\x61\u0062|\x{1d49c}|\-\_", r"(?<name>a|ab)(?:c|bc)?", r"(a+)?b",
    ],
)  # fmt: skip
def test_constructs(pattern):
    rng = random.Random(0)
    rows = ["".join(rng.choices(LETTERS, k=20)) + random_text(rng, rare=0) for _ in range(500)]
    check_split(pattern, "removed", True, [*rows, "a{b}", "[C@@H]Cl%12>>"])


def test_random_regexes():
    rng = random.Random(0)
    assert sum(check_random_regex(rng) for _ in range(60)) > 45


@pytest.mark.parametrize(
    "splitter",
    [
        *(pre_tokenizers.Split(string, "merged_with_next") for string in ["", " ", "aa", ".", "[", "中文"]),
        pre_tokenizers.Split(Regex(GPT4O), "contiguous"),
        pre_tokenizers.Split(Regex(r"\s+"), "removed"),
        pre_tokenizers.CharDelimiterSplit(" "),
        pre_tokenizers.FixedLength(3),
    ],
    ids=lambda splitter: str(splitter)[:40],
)
def test_other_splitters_take_the_fast_path(splitter):
    pair, rng = pair_with(splitter), random.Random(0)
    assert pair.engine.is_fast
    pair.check_random_rows(rng, 500)
    pair.check_clipped_rows(rng, 3)


@pytest.mark.parametrize("pattern", [r"\A +| +\z", r"\s{2,}|[\n\r\t]", r"\d", r"<[^>]*>"])
@pytest.mark.parametrize("content", ["", "▁😀"])
def test_replace(pattern, content):
    pair = pair_with(pre_tokenizers.Digits(), normalizers.Replace(Regex(pattern), content))
    assert pair.engine.is_fast
    pair.check_random_rows(random.Random(0), 500)


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        (r"(a)\1", r"'\1' at position 3"),
        (r"(?i)a", "'(?i)' at position 0"),
        (r"(?>a|ab)c", "'(?>a' at position 0"),
        (r"a{2}?", "'?' at position 4"),
        (r"a{1,2}+", "'+' at position 6"),
        (r"\xc3\xa9", r"'\xc3' at position 0"),
        (r"a{3,1}", "the count {3,1}"),
        (r"(?i:ss)", "when case is ignored"),
        (r"a(?=bc)", "look-around at anything but one character"),
        (r"(a|)*b", "a repeat of something that can be empty"),
        (r"(?:a+?)+", "a repeat of a repeat"),
        (r"(?=b).*c", "straight after an anchor or a look-around"),
        (r"\B(?:.)+c", "straight after an anchor or a look-around"),
        (r"[ab]*a[ab]{20}", "too large an automaton"),
        (r"(a{1000}b){1000}", "more than 10,000 parts"),
        ("(" * 40 + "a" + ")" * 40, "nested more than 30 deep"),
    ],
)
def test_what_cannot_be_reproduced_goes_to_the_library_with_its_reason(pattern, reason):
    pair = pair_with(pre_tokenizers.Split(Regex(pattern), "isolated"))
    assert re.fullmatch(rf"library \(no kernel for a regex with .*{re.escape(reason)}.*\)", pair.engine.path)
    pair.check(["aab abc ß é"])


def test_rare_characters_may_bring_new_classes_and_even_too_many_states(monkeypatch):
    splitter = pre_tokenizers.Split(Regex("\U00020000{40}|t"), "removed")
    pair = pair_with(splitter)
    assert pair.engine.is_fast
    monkeypatch.setattr(automaton, "MOST_STATES", 20)
    for _ in range(2):
        pair.check(["the" + "\U00020000" * 41])
        pair.check(["the rest"])
    monkeypatch.undo()
    automaton.automaton.cache_clear()
    check_split("\U00020000{40}|t", "removed", False, ["the" + "\U00020000" * 41])


@pytest.mark.parametrize(("pattern", "unit"), [(ATOMS, "["), ("(aaa)*b|a", "a"), ("(中|中中)*b", "中")])
def test_searches_that_fail_far_away_take_linear_time(pattern, unit, monkeypatch):
    reads = []
    char_at = regex.char_at
    monkeypatch.setattr(regex, "_split", regex._split.py_func)
    monkeypatch.setattr(regex, "span_at", lambda spans, index: spans[index].tolist())
    monkeypatch.setattr(regex, "char_at", lambda data, at: reads.append(at) or char_at(data, at))
    assert "".join(split(pattern, "isolated", False, [unit * 1500])[0]) == unit * 1500
    assert 1500 < len(reads) < 150 * 1500


@pytest.mark.parametrize("pattern", [r"\[[^\]]+]|a", "(aaa)*b|aa", "a.*b|é.*?c", "(aé|a)+$"])
def test_long_searches_that_share_their_failures(pattern):
    rng = random.Random(0)
    rows = ["".join(rng.choices("aé[]bc\n", [900, rng.choice([0, 90]), 9, 1, 2, 2, 1], k=700)) for _ in range(100)]
    check_split(pattern, "isolated", False, rows)


def test_a_long_row_is_read_whole_where_its_end_can_change_its_start():
    pair = Pair(config_text("atoms"))
    row = "[" + "CCO" * 5000 + "]C"
    assert pair.ours([row], TokenLimit(5, False)) == pair.theirs([row])
