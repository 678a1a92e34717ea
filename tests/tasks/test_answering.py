"""Completion and Preference: a prompt and its answers, as texts or as messages."""

import json

import datasets
import pytest
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.helpers.chats import chat, chat_tokenizer
from tests.helpers.checks import batches, lists, real
from tests.helpers.published import assistant, published
from tests.helpers.shapes import HUB, library_tokenizer
from tokdata import Chat, Collator, Completion, Encoder, Preference, TokenizingDataset, TokenizingStream

CHATML = published("qwen2")
HISTORY = chat("Hi", "Weak", "Why?")
GOOD, BAD = [assistant("Good one")], [assistant("Bad")]


def scored(batch, tokenizer=CHATML):
    return [tokenizer.decode([label for label in row if label != -100]) for row in batch["labels"].tolist()]


@pytest.mark.parametrize("shape", ["llama2", "mistral", "prefix-space", "gpt2", "xlmr"])
def test_an_answer_is_tokenized_as_a_continuation(shape):
    tokenizer = library_tokenizer(shape)
    rows = [{"q": "It was the", "a": " best of times"}, {"q": "It was.", "a": "The best"}]
    first, second = real(Collator(tokenizer, text="q", task=Completion("a"), add_special_tokens=False)(rows))
    whole = [tokenizer.encode(row["q"] + row["a"], add_special_tokens=False) for row in rows]
    assert first[:-1] == whole[0].ids
    if shape != "xlmr":  # It drops the spaces, and marks every word.
        assert "".join(map(tokenizer.id_to_token, second[:-1])) == "".join(whole[1].tokens)


@pytest.mark.parametrize(("prompt", "answer", "kept"), [(9, 9, (4, 4)), (2, 9, (2, 6)), (9, 1, (6, 2)), (3, 4, (3, 5))])
def test_a_long_row_keeps_its_prompt_up_to_half_the_budget(prompt, answer, kept):
    batch = Collator("wordlevel", text="q", task=Completion("a"), max_length=8)(
        [{"q": "a " * prompt, "a": "b " * answer}]
    )
    labels = batch["labels"][0]
    assert ((labels == -100).sum(), (labels != -100).sum()) == kept


def test_a_completion_of_messages_scores_only_the_answer(tmp_path):
    tokenizer, _ = chat_tokenizer("llama3")  # Its template has a start token, which must not come twice.
    row = {"prompt": HISTORY, "completion": GOOD, "system": "Be brief."}
    expected = lists(
        Collator(tokenizer, task=Chat(turns="last"))([{"messages": HISTORY + GOOD, "system": "Be brief."}])
    )
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    task = Completion("completion")
    mapped = datasets.Dataset.from_list([row]).map(Encoder(tokenizer).mapper(task=task), batched=True)
    for source in ([row], [row | {"completion": "Good one"}], tmp_path / "rows.jsonl", mapped):
        for kind in (TokenizingDataset, TokenizingStream):
            assert lists(batches(kind(source, tokenizer, task=task))[0]) == expected
    cut = Collator(tokenizer, task=task, max_length=18)([row])
    assert real(cut) == [expected["input_ids"][0][:1] + expected["input_ids"][0][-17:]]


PAIRS = {
    "apart": {"prompt": HISTORY, "chosen": GOOD, "rejected": BAD},
    "shared": {"chosen": HISTORY + GOOD, "rejected": HISTORY + BAD},
    "both": {"prompt": "Why?", "chosen": HISTORY + GOOD, "rejected": HISTORY + BAD},
    "answers as text": {"prompt": HISTORY, "chosen": "Good one", "rejected": "Bad"},
    "ShareGPT": {
        "conversations": HISTORY,
        "chosen": {"from": "gpt", "value": "Good one"},
        "rejected": {"from": "gpt", "value": "Bad"},
    },
}


@pytest.mark.parametrize("form", PAIRS)
def test_pairs_of_conversations_in_every_form(form, tmp_path, small_chunks):
    rows = [PAIRS[form]] * 3
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sources = [
        TokenizingDataset(rows, CHATML, task=Preference()),
        TokenizingStream(tmp_path / "rows.jsonl", CHATML, task=Preference()),
    ]
    for batch in [*(batches(source)[0] for source in sources), Collator(CHATML, task=Preference())(rows)]:
        assert list(batch) == ["input_ids", "attention_mask", "labels"]
        assert real(batch) == [
            CHATML.apply_chat_template(HISTORY + side, return_dict=False) for side in [GOOD] * 3 + [BAD] * 3
        ]
        assert scored(batch) == ["Good one<|im_end|>\n"] * 3 + ["Bad<|im_end|>\n"] * 3
        assert batch.extras["source_row"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("side", ["left", "right"])
def test_pairs_of_texts_apart_or_shared_at_every_entry_point(side, tmp_path, small_chunks):
    encoder = Encoder(HUB["gpt2"], padding_side=side)
    apart = [
        {"prompt": "The sky is ", "chosen": "blue.", "rejected": "green and red."},
        {"prompt": "2+2=", "chosen": "4", "rejected": "5"},
    ]
    shared = [{name: row["prompt"] + row[name] for name in ("chosen", "rejected")} for row in apart]
    expected = Collator(encoder, task=Preference())(apart)
    assert encoder.decode(expected["labels"]) == [" blue.", "4", " green and red.", "5"]
    for rows in (apart, shared):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        dataset = TokenizingDataset(rows, encoder, task=Preference())
        mapped = datasets.Dataset.from_list(rows).map(encoder.mapper(task=Preference()), batched=True)
        found = [
            dataset.collate(dataset[:]), dataset.collate([dict(item) for item in dataset]),
            *batches(TokenizingStream(tmp_path / "rows.jsonl", encoder, task=Preference())),
            *batches(TokenizingDataset(mapped, encoder, task=Preference())),
            Collator(encoder, task=Preference())(list(mapped)),
        ]  # fmt: skip
        assert [lists(batch) for batch in found] == [lists(expected)] * 5


def test_both_sides_have_the_same_prompt_tokens_whatever_joins_or_is_cut():
    tokenizer, _ = chat_tokenizer("chatml")
    row = {
        "prompt": chat("one two three four " * 5),
        "chosen": [assistant("\n\nYes " * 9)],
        "rejected": [assistant("No")],
    }
    for max_length in (None, 40, 16):
        batch = Collator(tokenizer, task=Preference(), max_length=max_length)([row])
        prompts = [
            [token for token, label in zip(*own, strict=True) if label == -100]
            for own in zip(real(batch), real(batch, "labels"), strict=True)
        ]
        assert prompts[0] == prompts[1]
        assert len(prompts[0]) >= (max_length or 0) // 2
        assert batch["input_ids"].shape[1] <= (max_length or 1000)


def test_a_pair_is_skipped_or_refused_whole():
    whole = {"prompt": HISTORY, "chosen": GOOD, "rejected": BAD}
    rows = [
        whole | {"rejected": None},
        whole,
        whole | {"chosen": [assistant("Good one", weight=0)]},
        whole | {"chosen": [assistant(None)]},
    ]
    assert TokenizingDataset(rows, CHATML, task=Preference(), on_missing="skip").rows.tolist() == [1]
    with pytest.raises(ValueError, match="Row 1 has no assistant's turn"):
        TokenizingDataset(rows[1:], CHATML, task=Preference())


@pytest.mark.parametrize(("chosen", "rejected"), [("Yes", "No"), (GOOD, BAD)])
def test_a_prompt_in_an_unknown_column_is_not_left_out_in_silence(chosen, rejected):
    rows = [{"asked": "Why? ", "chosen": chosen, "rejected": rejected}]
    with pytest.raises(ValueError, match=r"do not start alike.* text="):
        TokenizingDataset(rows, CHATML, task=Preference())
    assert "Why?" in CHATML.decode(
        TokenizingDataset(rows, CHATML, text="asked", task=Preference())[0]["chosen_input_ids"]
    )


def test_a_stream_of_pairs_resumes():
    rows = [{"prompt": f"{number}:", "chosen": "a" * number, "rejected": "b"} for number in range(20)]

    def loader():
        stream = TokenizingStream(rows, "bytelevel", task=Preference(), shuffle=True)
        return StatefulDataLoader(stream, batch_size=3, collate_fn=stream.collate)

    first, resumed = loader(), loader()
    remaining = iter(first)
    next(remaining)
    resumed.load_state_dict(first.state_dict())
    assert list(map(lists, resumed)) == list(map(lists, remaining))


ALIKE = {"chosen": "It is 1", "rejected": "It is 2"}


@pytest.mark.parametrize("entry", [TokenizingDataset, TokenizingStream])
@pytest.mark.parametrize(
    ("row", "task", "error"),
    [
        ({"question": "Q?", **ALIKE}, Preference(), "text='question'"),
        ({"system": "Be brief.", "prompt": "Q?", **ALIKE}, Preference(), "keep='system'"),
        ({"system": "Be brief.", "text": "Q?", "answer": "A"}, Completion("answer"), "keep='system'"),
        ({"system": "Be brief.", "question": "Q?", "chosen": GOOD, "rejected": BAD}, Preference(), "with text="),
    ],
)
def test_no_part_of_a_prompt_is_left_out_in_silence(entry, row, task, error, tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text(json.dumps(row))
    with pytest.raises(ValueError, match=error):
        batches(entry(path, CHATML, task=task))


@pytest.mark.parametrize(
    ("more", "options", "start"),
    [
        ({"source": "web", "model": "m", "system": "", "input": None}, {}, ""),
        ({"question": "It is"}, {}, ""),
        ({"question": "Q?"}, {"text": "chosen"}, ""),
        ({"question": "Q?"}, {"text": "question"}, "Q?"),
        ({"system": "S.", "prompt": "Q?"}, {"keep": "system"}, "Q?"),
        ({"system": "S.", "prompt": "Q?"}, {"text": "{system}{prompt}"}, "S.Q?"),
    ],
)
def test_other_columns_beside_plain_pairs(more, options, start):
    item = TokenizingDataset([ALIKE | more], CHATML, task=Preference(), **options)[0]
    assert CHATML.decode(item["chosen_input_ids"]) == f"{start}It is 1<EOS>"


@pytest.mark.parametrize("transform", [None, lambda row: {"prompt": chat(row["prompt"])}])
def test_pairs_that_trainer_has_emptied_name_the_remedy(transform):
    dataset = TokenizingDataset([{"prompt": "Q?", **ALIKE}], CHATML, task=Preference(), transform=transform)
    with pytest.raises(ValueError, match="remove_unused_columns=False"):
        dataset.collate([{}, {}])
