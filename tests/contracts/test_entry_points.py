"""For a random config, rules and task, every entry gives the same rows, or all refuse alike."""

import json
import pickle
import tempfile
from functools import cache
from pathlib import Path

import datasets
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.chats import chat
from tests.helpers.checks import batches, expects_loss, lists
from tests.helpers.shapes import library_tokenizer
from tests.helpers.text import random_text
from tokdata import (
    AnswerSpans,
    CausalLM,
    Chat,
    Collator,
    Completion,
    Encoder,
    MaskedLM,
    Seq2Seq,
    TokenizingDataset,
    TokenizingStream,
    WordLabels,
)  # fmt: skip

SHAPES = ["smiles", "bytelevel", "wordlevel", "llama2", "llama3", "albert", "wordpiece-added", "vanishing", "unlisted"]
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
USES = [
    {"text": "text"}, {"text": "text", "pair": "other", "labels": "y"}, {"text": "text", "labels": ["y", "z"]},
    {"text": "text", "task": CausalLM()}, {"text": "text", "pair": "other", "task": MaskedLM(0.3, seed=0)},
    {"text": "text", "task": Completion("other", " ")}, {"text": "chat", "task": Chat()},
    {"text": "text", "task": Seq2Seq("other", 9)}, {"text": "words", "task": WordLabels("tags")},
    {"text": "other", "pair": "context", "task": AnswerSpans("answers")},
]  # fmt: skip
rules = st.fixed_dictionaries({}, optional={
    "max_length": st.integers(20, 60), "padding": st.sampled_from(["longest", "longest", "max_length"]),
    "padding_side": st.just("left"), "truncation_side": st.just("left"), "pad_to_multiple_of": st.just(8),
    "add_special_tokens": st.booleans(), "on_missing": st.sampled_from(["skip", "keep"]),
})  # fmt: skip
extra_rules = st.lists(
    st.sampled_from(["overflowing_tokens", "offsets_mapping", "special_tokens_mask", "position_ids"]), max_size=2
)


@cache
def encoder_of(shape):
    base = Encoder(library_tokenizer(shape), chat_template=TEMPLATE)
    return Encoder(base, mask_token=base.token(3), eos_token=base.token(2))


def row_of(rng):
    text, other = random_text(rng), random_text(rng, most=3)
    return {
        "text": text, "other": other, "y": rng.randrange(3), "z": 0.5, "chat": chat(other, "ab " + text),
        "words": text.split(), "tags": [len(word) % 3 for word in text.split()], "context": f"{text} a {text}",
        "answers": {"text": ["a"], "answer_start": [len(text) + 1]},
    }  # fmt: skip


def whole(data):
    return lists((batches(data, 10_000) or [data.collate([])])[0])


def entries(rows, encoder, use, path):
    raw = datasets.Dataset.from_list(rows)
    path.write_text("\n".join(map(json.dumps, rows)))

    def by_items():
        dataset = pickle.loads(pickle.dumps(TokenizingDataset(raw, encoder, **use)))
        return lists(dataset.collate([dict(dataset[index]) for index in range(len(dataset))]))

    def by_map():
        mapped = raw.map(encoder.mapper(**use), batched=True, batch_size=2, remove_columns=raw.column_names)
        return whole(TokenizingDataset(mapped, encoder, task=use.get("task")))

    return {
        "dataset": lambda: whole(TokenizingDataset(rows, encoder, **use)),
        "file": lambda: whole(TokenizingDataset(path, encoder, **use)),
        "stream": lambda: whole(TokenizingStream(path, encoder, **use)),
        "iterable": lambda: whole(TokenizingStream(iter(rows), encoder, **use)),
        "collator": lambda: lists(Collator(encoder, **use)(rows)),
        "items": by_items,
        "map": by_map,
    }


@expects_loss
@settings(max_examples=200)
@given(st.sampled_from(SHAPES), rules, extra_rules, st.sampled_from(USES), st.randoms(use_true_random=True))
def test_every_entry_agrees(shape, rules, extra_rules, use, rng):
    try:
        encoder = Encoder(encoder_of(shape), **rules, **{f"return_{name}": True for name in extra_rules})
    except ValueError as error:
        assert "Pass max_length=" in str(error)  # noqa: PT017
        return
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, entry in entries([row_of(rng) for _ in range(5)], encoder, use, Path(folder, "a.jsonl")).items():
            try:
                results[name] = entry()
            except ValueError as error:
                results[name] = {"refused": str(error)}
    expected = results["dataset"]
    for name, result in results.items():
        assert ("refused" in result) if "refused" in expected else result == expected, name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 9, "max_length": 9}, "stride=9 must be below"),
        (
            {"task": WordLabels(), "return_offsets_mapping": True},
            "WordLabels does not work with return_offsets_mapping",
        ),
        ({"task": Seq2Seq("y"), "pair": "y"}, "Seq2Seq takes no pair="),
        ({"return_overflowing_tokens": True, "truncation": "error", "max_length": 9}, "needs truncation"),
    ],
)
@pytest.mark.parametrize("entry", [TokenizingDataset, TokenizingStream])
def test_what_makes_no_sense_is_refused_at_construction(entry, options, message):
    with pytest.raises(ValueError, match=message):
        entry({"text": ["a"], "y": ["b"]}, "wordlevel", **options)
