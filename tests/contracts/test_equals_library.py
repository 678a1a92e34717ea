"""Random text and random rules, against `encode_batch`, for every shape of config."""

import random
from functools import lru_cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import processors

from tests.helpers.checks import assert_equals_library, expects_loss, real
from tests.helpers.shapes import SHAPES, library_tokenizer
from tests.helpers.text import FRAGMENTS, PROSE, WORDS, random_text
from tokdata import Encoder, TokenizingDataset

pytestmark = expects_loss
SIDES = st.sampled_from(["left", "right"])
DROPS_CHARACTERS = {"bytelevel", "vanishing", "smollm2"}


@lru_cache(maxsize=1)
def loaded(shape):
    reference = library_tokenizer(shape)
    reference.no_padding()
    reference.no_truncation()
    added = [token.content for token in reference.get_added_tokens_decoder().values()][:40]
    return reference, Encoder(reference), added


@pytest.fixture(scope="module", params=SHAPES)
def shape(request):
    return request.param


def texts(added):
    fragment = (
        st.sampled_from(FRAGMENTS + WORDS) | st.sampled_from(added) | st.text(st.characters(codec="utf-8"), max_size=3)
    )
    return st.lists(fragment, max_size=12).map("".join)


def test_the_configs_own_rules(shape):
    reference = library_tokenizer(shape)
    encoder = Encoder(reference, return_token_type_ids=True, return_special_tokens_mask=True)
    if reference.padding is None:
        reference.enable_padding(pad_id=encoder.pad_id)
    rows = [*PROSE, "", " ".join(PROSE)]
    assert_equals_library(encoder(rows), reference.encode_batch(rows))
    pairs = list(zip(rows, rows[::-1], strict=True))
    assert_equals_library(encoder(pairs), reference.encode_batch(pairs))


@pytest.mark.parametrize("split_special_tokens", [False, True])
def test_many_hard_rows(shape, split_special_tokens):
    reference, encoder, added = loaded(shape)
    reference.no_padding()
    reference.no_truncation()
    reference.encode_special_tokens = split_special_tokens
    encoder = Encoder(encoder, split_special_tokens=split_special_tokens)
    rng = random.Random(1)
    rows = [random_text(rng, added) for _ in range(3000)]
    expected = reference.encode_batch(rows)
    reference.encode_special_tokens = False
    for _ in ("first pass", "second pass"):
        for row, ids, encoding in zip(rows, real(encoder(rows)), expected, strict=True):
            assert ids == encoding.ids, ascii(row)


@settings(max_examples=40)
@given(data=st.data())
def test_random_rules(shape, data):
    check_random_rules(*loaded(shape), data, shape in DROPS_CHARACTERS)


def template(single, pair):
    tokens = [{"id": "<two>", "ids": [1, 3], "tokens": ["<s>", "<unk>"]}, ("</s>", 2)]
    return processors.TemplateProcessing(single=single, pair=pair, special_tokens=tokens)


TRIM = processors.ByteLevel(add_prefix_space=True, trim_offsets=True)
BERT = processors.BertProcessing(("</s>", 2), ("<s>", 1))
PROCESSORS = {
    "trims": TRIM,
    "trims the prefix space too": processors.RobertaProcessing(("</s>", 2), ("<s>", 1), True, False),
    "second text first": template("$A:3 <two>:2", "<two> $B:2 </s>:1 $A:5"),
    "trims, then wraps": processors.Sequence([TRIM, BERT]),
    "wraps, then trims": processors.Sequence([BERT, TRIM]),
    "trims twice": processors.Sequence([TRIM, processors.RobertaProcessing(("</s>", 2), ("<s>", 1))]),
    "retypes, then wraps": processors.Sequence([template("$A:1", "$A:1 $B:0"), BERT]),
    "swaps, wraps, then trims": processors.Sequence([template("$A", "$B $A:1"), BERT, TRIM]),
    "RoBERTa, then trims": processors.Sequence([processors.RobertaProcessing(("</s>", 2), ("<s>", 1)), TRIM]),
    "nested": processors.Sequence([processors.Sequence([template("<two> $A", "$A </s> $B:1")]), TRIM]),
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_each_post_processor(name):
    reference = library_tokenizer("prefix-space")
    reference.post_processor = PROCESSORS[name]
    encoder = Encoder(reference)

    @settings(max_examples=80)
    @given(data=st.data())
    def check(data):
        check_random_rules(reference, encoder, ["<l>", "<r>"], data, drops_characters=False)

    check()


@pytest.mark.parametrize("name", PROCESSORS)
@pytest.mark.parametrize("pair", [("\t", "  \x1c"), ("  \x1c", "\t"), ("a b c d", "e f g h")], ids=ascii)
def test_offsets_where_a_cut_leaves_a_space_at_the_start_of_either_text(name, pair):
    reference = library_tokenizer("prefix-space")
    reference.post_processor = PROCESSORS[name]
    max_length = 4 + reference.num_special_tokens_to_add(True)
    rules = {"max_length": max_length, "truncation_side": "left", "return_offsets_mapping": True}
    dataset = TokenizingDataset([pair], reference, **rules)
    reference.enable_truncation(max_length, direction="left")
    expected = reference.encode(*pair).offsets
    assert list(map(tuple, dataset[0]["offset_mapping"].tolist())) == expected
    assert dataset.alignment(0).offsets == expected


def test_offsets_are_refused_where_copies_of_a_text_are_trimmed_differently():
    reference = library_tokenizer("prefix-space")
    reference.post_processor = processors.Sequence([template("$A", "$A $B $A"), BERT, TRIM])
    assert real(Encoder(reference)([("a", "b")])) == [reference.encode("a", "b").ids]
    with pytest.raises(ValueError, match="trims the offsets of each copy differently"):
        Encoder(reference, return_offsets_mapping=True)([("a", "b")])


def check_random_rules(reference, encoder, added, data, drops_characters):
    draw = data.draw
    pair, special, offsets = draw(st.booleans()), draw(st.booleans()), draw(st.booleans())
    rows = draw(st.lists(st.tuples(texts(added), texts(added)) if pair else texts(added), min_size=1, max_size=4))
    rules = {"add_special_tokens": special, "return_offsets_mapping": offsets, "truncation": False}
    reference.no_truncation()
    reference.no_padding()
    if draw(st.integers(0, 3)):
        budget = draw(st.integers(4, 24))
        rules |= {
            "max_length": budget + special * reference.num_special_tokens_to_add(pair),
            "truncation": draw(st.sampled_from(["longest_first"] * 3 + ["only_first", "only_second"])),
            "truncation_side": draw(SIDES),
            "stride": draw(st.integers(0, budget // 2 - 1)),
            "return_overflowing_tokens": draw(st.booleans()),
        }
        windows = rules["return_overflowing_tokens"]
        stride = rules["stride"] * windows
        how = {"stride": stride, "strategy": rules["truncation"], "direction": rules["truncation_side"]}
        reference.enable_truncation(rules["max_length"], **how)
    side, multiple = draw(SIDES), draw(st.sampled_from([None, 1, 3, 8]))
    fixed = rules.get("max_length") if draw(st.booleans()) else None
    rules |= {"padding": "max_length" if fixed else "longest", "padding_side": side, "pad_to_multiple_of": multiple}
    encoder = Encoder(encoder, return_token_type_ids=True, return_special_tokens_mask=True, **rules)
    reference.enable_padding(direction=side, pad_id=encoder.pad_id, length=fixed, pad_to_multiple_of=multiple)

    try:
        expected = reference.encode_batch(rows, add_special_tokens=special)
    except BaseException as error:
        if "Truncation error" not in str(error) and "`stride` must be" not in str(error):
            raise
        with pytest.raises(ValueError, match=r"Row \d"):
            encoder(rows)
        return
    batch = encoder(rows)
    sources = list(range(len(rows)))
    if rules.get("return_overflowing_tokens"):
        groups = [[main, *main.overflowing] for main in expected]
        sources = [row for row, group in enumerate(groups) for _ in group]
        expected = [window for group in groups for window in group]
        # The library gives later windows the wrong type ids, so only each main row is a reference.
        types = batch.pop("token_type_ids").tolist()
        assert [types[sources.index(row)] for row in range(len(rows))] == [g[0].type_ids for g in groups]
    assert batch.extras["source_row"].tolist() == sources
    assert_equals_library(batch, expected)
    if offsets and not drops_characters:
        assert batch["offset_mapping"].tolist() == [list(map(list, row.offsets)) for row in expected]


@pytest.mark.parametrize("name", ["bytelevel", "vanishing"])
def test_offsets_point_at_the_token_where_characters_vanish(name):
    reference = library_tokenizer(name)
    rng = random.Random(2)
    rows = ["".join(rng.choices("the quick,12 é中\u0e33", k=20)) for _ in range(200)]
    batch = Encoder(reference, return_offsets_mapping=True, add_special_tokens=False)(rows)
    for text, ids, offsets in zip(rows, real(batch), real(batch, "offset_mapping"), strict=True):
        assert ids == reference.encode(text, add_special_tokens=False).ids
        for token_id, (start, end) in zip(ids, offsets, strict=True):
            token = reference.id_to_token(token_id).removeprefix("##")
            assert (text[start], text[end - 1]) == (token[0], token[-1])
