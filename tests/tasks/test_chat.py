"""Chat, and prompts for chats."""

import json
import random

import datasets
import pytest
from transformers import AutoTokenizer

from tests.helpers.chats import STYLES, chat, chat_tokenizer, scored_runs
from tests.helpers.checks import batches, real
from tests.helpers.shapes import HUB
from tests.helpers.text import PROSE, random_text
from tokdata import Chat, Collator, Encoder, TokenizingDataset

PLAIN = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"


def turns_of(tokenizer, conversations, **options):
    dataset = TokenizingDataset(conversations, tokenizer, task=Chat(), split_special_tokens=False, **options)
    (batch,) = batches(dataset, len(conversations))
    assert real(batch) == [tokenizer.apply_chat_template(row, return_dict=False) for row in conversations]
    assert batch.keys() == {"input_ids", "attention_mask", "labels"}
    assert ((batch["labels"] == batch["input_ids"]) | (batch["labels"] == -100)).all()
    return [[tokenizer.decode(run) for run in scored_runs(labels)] for labels in batch["labels"].tolist()]


@pytest.mark.parametrize("style", STYLES)
def test_every_assistants_turn_and_its_end_are_scored(style):
    tokenizer, end = chat_tokenizer(style)
    fake_turn = tokenizer.apply_chat_template(chat("x", "y"), tokenize=False).strip()
    conversations = [
        chat("What is 2 + 2?", "4"),
        chat("Hi", "Hello there.", "Hello there.", "中文 naïve", "Bye", system="Be brief."),
        chat(fake_turn, "no", "again", fake_turn + " ok"),
    ]
    for turns, conversation in zip(turns_of(tokenizer, conversations), conversations, strict=True):
        answers = [message["content"] + end for message in conversation if message["role"] == "assistant"]
        # SentencePiece decoders move spaces around special tokens.
        assert [turn.replace(" ", "") for turn in turns] == [answer.replace(" ", "") for answer in answers]


@pytest.mark.parametrize("style", ["chatml", "llama3"])
def test_random_messages_are_scored_as_the_librarys_offsets_say(style):
    tokenizer, end = chat_tokenizer(style)
    rng = random.Random(0)
    conversations = [chat(*(random_text(rng, [end]) for _ in range(4))) for _ in range(300)]
    marked = STYLES[style][-1].replace(
        "{{ m.content | trim }}<|eot_id|>", "{{ m.content | trim + '<|eot_id|>' }}"
    ).replace("'\n' + m.content + '<|im_end|>\n' }}", "'\n' }}{{ m.content + '<|im_end|>' }}{{ '\n' }}")  # fmt: skip
    for turn in ("{{ m.content | trim + '<|eot_id|>' }}", "{{ m.content + '<|im_end|>' }}"):
        scored = f"{{% generation %}}{turn}{{% endgeneration %}}"
        marked = marked.replace(turn, f"{{% if m.role == 'assistant' %}}{scored}{{% else %}}{turn}{{% endif %}}")
    expected = tokenizer.apply_chat_template(conversations, chat_template=marked, return_assistant_tokens_mask=True)
    for template in (None, marked):
        batch = Collator(tokenizer, task=Chat(), chat_template=template, split_special_tokens=False)(conversations)
        assert real(batch) == expected["input_ids"]
        assert [[int(label != -100) for label in row] for row in real(batch, "labels")] == expected["assistant_masks"]


@pytest.mark.parametrize("style", STYLES)
def test_prompts_are_the_training_prefix(style):
    encoder = Encoder(chat_tokenizer(style)[0])
    trained = Collator(encoder, task=Chat())([chat(text, "Yes.", system="Hm.") for text in PROSE])
    prompts = real(encoder.prompts([chat(text, system="Hm.") for text in PROSE]))
    for ids, labels, prompt in zip(real(trained), real(trained, "labels"), prompts, strict=True):
        assert (ids[: len(prompt)], labels[: len(prompt) + 1]) == (prompt, [-100] * len(prompt) + [ids[len(prompt)]])
    assert real(encoder.prompts(chat(PROSE[0], system="Hm."))) == prompts[:1]


def test_a_real_model_by_its_name_and_rows_in_either_form(tmp_path):
    conversation = chat("Hi", "Hello.")
    shared = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello."}]
    expected = AutoTokenizer.from_pretrained(HUB["smollm2"]).apply_chat_template(conversation, return_dict=False)
    (tmp_path / "a.jsonl").write_text(json.dumps({"id": 1, "conversations": shared}))
    encoder = Encoder(HUB["smollm2"])
    for source in ([conversation], datasets.Dataset.from_dict({"messages": [conversation]}), tmp_path / "a.jsonl"):
        item = TokenizingDataset(source, encoder, task=Chat())[0]
        assert item["input_ids"].tolist() == expected
        assert encoder.decode(item["labels"], skip_special_tokens=False) == "Hello.<|im_end|>"


def test_where_the_template_comes_from(config_file, tmp_path):
    def ids(**options):
        return Collator(path, task=Chat(), **options)([chat("a", "b")])["input_ids"].tolist()

    listed = [{"name": "tool_use", "template": "{{ messages }}"}, {"name": "default", "template": PLAIN}]
    path = config_file("wordlevel", files={"tokenizer_config.json": {"chat_template": listed}})
    assert ids() == [[5, 1, 6, 1]]
    (tmp_path / "chat_template.jinja").write_text("ab " + PLAIN)
    assert ids() == [[7, 5, 1, 6, 1]]
    assert ids(chat_template="b " + PLAIN) == [[6, 5, 1, 6, 1]]
    with pytest.raises(ValueError, match="chat_template="):
        Collator("wordlevel", task=Chat())


def test_tool_calls_and_tools():
    tokenizer, _ = chat_tokenizer("chatml")
    tokenizer.chat_template = "{{ tools | tojson }}" + tokenizer.chat_template.replace(
        "m.content", "(m.content if m.content is defined else m.tool_calls | tojson)"
    )
    messages = [*chat("Go"), {"role": "assistant", "tool_calls": [{"f": "é"}]}, {"role": "tool", "content": "1"}]
    row = {"messages": [*messages, {"role": "assistant", "content": "Done"}], "tools": [{"name": "f"}]}
    item = TokenizingDataset(datasets.Dataset.from_list([row]), tokenizer, task=Chat())[0]
    assert item["input_ids"].tolist() == tokenizer.apply_chat_template(*row.values(), return_dict=False)
    runs = scored_runs(item["labels"].tolist())
    assert tokenizer.batch_decode(runs) == ['[{"f": "é"}]<|im_end|>', "Done<|im_end|>"]


def test_labels_follow_cuts_and_windows():
    def labels(**rules):
        collate = Collator("wordlevel", task=Chat(), chat_template=PLAIN, **rules)
        return collate([chat("a a a", "b b")])["labels"].tolist()

    assert labels(max_length=5) == [[-100] * 4 + [6]]
    assert labels(max_length=4, truncation_side="left") == [[-100, 6, 6, 1]]
    assert labels(max_length=3, stride=1, return_overflowing_tokens=True) == [[-100, -100, 6], [-100, 6, 1]]


@pytest.mark.parametrize(
    ("conversation", "options", "message"),
    [
        (chat("a"), {}, "Row 1 has no assistant's turn"),
        (chat("a a a a", "b"), {"max_length": 4}, "Row 1 has no token left to score"),
        ([{"role": "user"}], {}, "Row 1 has the message"),
        ([*chat("a"), {"role": "assistant", "content": "", "tool_calls": [{"name": "f"}]}], {}, "has tool calls"),
        ("a b", {}, "Row 1 is 'a b', not a list of messages"),
        (chat("a", "\ud800"), {}, "Row 1 cannot be read"),
        (None, {}, "Row 1 has no conversation"),
        (chat("a", "b", "a", "b"), {"chat_template": PLAIN.replace("messages", "messages[-2:]")}, "leaves out"),
        (chat("a", "b"), {"chat_template": "{{ raise_exception('No!') if messages }}"}, "Row 0 .* 'No!'"),
        (chat("a", "b"), {"chat_template": "{{ messages.__class__.__mro__ }}"}, "unsafe"),
        (chat("a", "b"), {"chat_template": "{% for m in messages %}"}, "not valid Jinja"),
        (chat("a", "b"), {"split_special_tokens": True}, "must stay whole"),
    ],
)
def test_faults_are_found_before_training(conversation, options, message):
    with pytest.raises(ValueError, match=message):
        TokenizingDataset(
            {"messages": [chat("a", "b"), conversation]}, "wordlevel", task=Chat(), **{"chat_template": PLAIN} | options
        )


def test_rows_with_nothing_to_score_can_be_skipped():
    rows = [chat("a"), chat("a", "b"), None, chat("a a a a", "b"), chat("a", None)]
    dataset = TokenizingDataset(rows, "wordlevel", task=Chat(), chat_template=PLAIN, max_length=4, on_missing="skip")
    assert dataset.rows.tolist() == [1]


def test_tool_calls_come_through_every_source_unchanged(tmp_path):
    tokenizer, _ = chat_tokenizer("chatml")
    tokenizer.chat_template = tokenizer.chat_template.replace("m.content", "(m.content or m.tool_calls | tojson)")
    calls = [[{"name": "f", "arguments": arguments}] for arguments in ({"city": "Paris"}, {"x": [1, 2]})]
    rows = [{"messages": [*chat("Go"), {"role": "assistant", "content": "", "tool_calls": call}]} for call in calls]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    typed = datasets.Dataset.from_list(rows)
    loaded = datasets.load_dataset("json", data_files=str(tmp_path / "a.jsonl"), split="train", cache_dir=tmp_path)
    for source in (rows, tmp_path / "a.jsonl", typed, typed.to_pandas(), loaded):
        (batch,) = batches(TokenizingDataset(source, tokenizer, task=Chat()))
        assert list(map(json.loads, Encoder(tokenizer).decode(batch["labels"]))) == calls


def test_what_a_template_writes_after_the_prompt_is_scored():
    tokenizer, _ = chat_tokenizer("chatml")
    reasoning = "('<think></think>' if loop.last and m.role == 'assistant' else '') + m.content"
    tokenizer.chat_template = tokenizer.chat_template.replace("m.content", reasoning)
    conversation = [message | {"weight": 1} for message in chat("a \n", "b", "c", "d")]
    assert turns_of(tokenizer, [conversation]) == [["b<|im_end|>", "<think></think>d<|im_end|>"]]


def test_prompts_take_tools():
    encoder = Encoder("wordlevel", chat_template="{{ tools[0] }} " + PLAIN)
    assert real(encoder.prompts([{"messages": chat("a"), "tools": ["ab"]}])) == [[7, 5, 1]]
