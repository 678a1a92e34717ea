"""Each form in which conversations are published gives what the tidy form gives."""

import json

import datasets
import pandas as pd
import pytest
from torch.utils.data import DataLoader

from tests.helpers.chats import scored_runs
from tests.helpers.checks import batches, real
from tests.helpers.published import TEMPLATES, assistant, byte_tokenizer, call, published, tool, user
from tokdata import CausalLM, Chat, Collator, Completion, Encoder, Preference, TokenizingDataset, TokenizingStream

QWEN = published("qwen3")
SYSTEM = {"role": "system", "content": "Be brief."}
CALLED = assistant("", tool_calls=[call("tide", {"port": "Oban", "days": 3})])
RESULT = {"role": "tool", "content": "High"}
WRITTEN = '{"port":"Oban","days":3}'
SHAREGPT = [
    {"from": "human", "value": "Tide?"},
    {"from": "function_call", "value": f'{{"name": "tide", "arguments": {WRITTEN}}}'},
    {"from": "observation", "value": "High"},
    {"from": "gpt", "value": "It is high."},
]
WITH_CALL = [user("Tide?"), CALLED, RESULT, assistant("It is high.")]
PLAIN = [user("Hi there"), assistant("Hello")]
FORMS = {
    "parts": ({"messages": [user([{"type": "text", "text": "Hi"}, " there"]), PLAIN[1]]}, PLAIN),
    "parts with a value": ({"messages": [PLAIN[0], assistant([{"type": "text", "value": "Hello"}])]}, PLAIN),
    "null and empty keys": (
        {"messages": [SYSTEM | {"content": None}, PLAIN[0], assistant("Hello", tool_calls=[])]},
        PLAIN,
    ),
    "a system column": ({"System": "Be brief.", "messages": PLAIN}, [SYSTEM, *PLAIN]),
    "a system column that repeats": ({"system": "Be brief.", "messages": [SYSTEM, *PLAIN]}, [SYSTEM, *PLAIN]),
    "an empty system column": ({"system": "", "messages": PLAIN}, PLAIN),
    "arguments as text": (
        {"messages": [user("Tide?"), assistant(None, tool_calls=[call("tide", WRITTEN)])]},
        WITH_CALL[:2],
    ),
    "an older call": (
        {"messages": [user("Tide?"), assistant(None, function_call=call("tide", WRITTEN)["function"])]},
        WITH_CALL[:2],
    ),
    "arguments encoded twice": (
        {"messages": [user("Tide?"), assistant("", tool_calls=[call("tide", json.dumps(WRITTEN))])]},
        WITH_CALL[:2],
    ),
    "ShareGPT": ({"conversations": SHAREGPT}, WITH_CALL),
    "JSON text": ({"conversations": json.dumps(SHAREGPT)}, WITH_CALL),
    **{
        key: (
            {"messages": [PLAIN[0], assistant("Hello", **{key: "Hm"})]},
            [PLAIN[0], assistant("Hello", reasoning_content="Hm")],
        )
        for key in ("reasoning", "thinking")
    },
}


def shown(batch, name="input_ids", tokenizer=QWEN):
    return [tokenizer.decode([token for token in row if token != -100]) for row in real(batch, name)]


def turns(batch, tokenizer=QWEN):
    return tokenizer.batch_decode(scored_runs(batch["labels"][0].tolist()))


@pytest.mark.parametrize("form", FORMS)
def test_a_form_equals_the_tidy_one_from_every_source(form, tmp_path):
    row, tidy = FORMS[form]
    expected = Collator(QWEN, task=Chat())([tidy])
    assert shown(expected) == [QWEN.apply_chat_template(tidy, tokenize=False)]
    path = tmp_path / "rows.jsonl"
    path.write_text(json.dumps(row))
    for data in (
        TokenizingDataset([row], QWEN, task=Chat()),
        TokenizingDataset(path, QWEN, task=Chat()),
        TokenizingStream(path, QWEN, task=Chat()),
    ):
        (batch,) = batches(data)
        assert (real(batch), real(batch, "labels")) == (real(expected), real(expected, "labels"))


@pytest.mark.parametrize("storage", ["structs", "json", "parquet", "pandas", "mapper"])
def test_arguments_reach_the_template_as_they_were_written(storage, tmp_path):
    arguments = [{"x": 3}, {"x": 2.5, "city": "Oban"}]
    if storage != "structs":  # Only JSON can tell a null from a missing key, or hold 3.0 beside 3.
        arguments.append({"y": None, "x": 3.0, "city": ["a"]})
    rows = [
        {
            "messages": [user("3"), assistant("", tool_calls=[call("f", own)])],
            "tools": [tool("f", **dict.fromkeys(own, "number"))],
        }
        for own in arguments
    ]
    options = {} if storage == "structs" else {"on_mixed_types": "use_json"}
    source = datasets.Dataset.from_list(rows, **options)
    if storage == "parquet":
        source.to_parquet(tmp_path / "rows.parquet")
    source = {"parquet": tmp_path / "rows.parquet", "pandas": source.to_pandas()}.get(storage, source)
    if storage == "mapper":
        source = source.map(Encoder(QWEN).mapper(task=Chat()), batched=True)
    (batch,) = batches(TokenizingDataset(source, QWEN, task=Chat()))
    assert shown(batch) == [QWEN.apply_chat_template(row["messages"], row["tools"], tokenize=False) for row in rows]


def test_a_template_that_takes_arguments_as_text_gets_that_text():
    tokenizer = published("deepseekv3_v2")
    row = [user("Tide?"), assistant(None, tool_calls=[call("tide", WRITTEN)])]
    assert WRITTEN in shown(Collator(tokenizer, task=Chat())([row]), "labels", tokenizer)[0]


def test_bare_tools_and_calls_are_wrapped_for_a_template_that_needs_it():
    tokenizer, tools = published("gemma4"), [tool("tide", port="string")]
    row = {"conversations": SHAREGPT, "tools": json.dumps([tools[0]["function"]])}
    tidy = [*WITH_CALL[:2], RESULT | {"name": "tide"}, WITH_CALL[3]]
    assert shown(Collator(tokenizer, task=Chat())([row]), tokenizer=tokenizer) == [
        tokenizer.apply_chat_template(tidy, tools, tokenize=False)
    ]


def test_the_tool_use_template_serves_rows_with_tools():
    tokenizer = byte_tokenizer(TEMPLATES["qwen2_5"])
    tokenizer.chat_template = {"default": TEMPLATES["qwen2"], "tool_use": TEMPLATES["qwen2_5"]}
    rows = [{"messages": PLAIN, "tools": tools} for tools in ([tool("tide")], None)]
    expected = [tokenizer.apply_chat_template(*row.values(), tokenize=False) for row in rows]
    assert shown(Collator(tokenizer, task=Chat())(rows), tokenizer=tokenizer) == expected


@pytest.mark.parametrize("mark", [{"weight": 0}, {"train": False}, {"loss_weight": 0.0}])
def test_a_turn_that_is_marked_as_context_is_not_scored(mark):
    tokenizer = published("qwen2")
    conversation = [user("2+2?"), assistant("five", **mark), user("No."), assistant("four", weight=1)]
    for source in ([conversation], datasets.Dataset.from_dict({"messages": [conversation]})):
        (batch,) = batches(TokenizingDataset(source, tokenizer, task=Chat()))
        assert turns(batch, tokenizer) == ["four<|im_end|>"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [user([{"type": "image", "url": "a.png"}]), PLAIN[1]]}, "'image'.* which is not text"),
        ({"messages": [PLAIN[0], assistant("Hello", weight=0.5)]}, "weight is 0.5"),
        ({"messages": [PLAIN[0], assistant("Hello", weight=0)]}, "no assistant's turn to learn from"),
        ({"messages": [PLAIN[0], assistant("", tool_calls=[call("f", "{'a': 1}")])]}, "arguments .* not JSON"),
        ({"messages": [PLAIN[0], {"from": "function_call", "value": "tide(Oban)"}]}, "function_call turn.* not JSON"),
        ({"messages": [SYSTEM, *PLAIN], "system": "Be long."}, "another text in its column 'system'"),
        ({"messages": PLAIN, "chat_template_kwargs": "no"}, "variables that cannot be used"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_row(row, cause):
    with pytest.raises(ValueError, match=f"Row 1 .*{cause}"):
        TokenizingDataset([{"messages": PLAIN}, row], QWEN, task=Chat())


MASKED = {"input_ids": [[5, 6, 7, 1], [5, 1]], "completion_mask": [[0, 1, 1, 1], [0, 1]]}


@pytest.mark.parametrize("task", [None, CausalLM(), Chat(), Completion("a")])
def test_rows_that_hold_ids_are_scored_by_trls_masks(task, tmp_path):
    options = {"task": task, "chat_template": "{{ messages }}"}
    datasets.Dataset.from_dict(MASKED).to_parquet(tmp_path / "rows.parquet")
    for data in (
        TokenizingDataset(MASKED, "wordlevel", **options),
        TokenizingStream(tmp_path / "rows.parquet", "wordlevel", **options),
    ):
        (batch,) = batches(data)
        assert list(batch)[-1] == "labels"
        assert batch["labels"].tolist() == [[-100, 6, 7, 1], [-100, 1, -100, -100]]
    both = datasets.Dataset.from_dict(MASKED | {"assistant_masks": [[1, 1, 0, 1], [0, 1]]})
    (batch,) = DataLoader(both, 2, collate_fn=Collator("wordlevel", **options))
    assert batch["labels"].tolist() == [[-100, 6, -100, 1], [-100, 1, -100, -100]]


def test_masked_rows_can_be_packed():
    packs = TokenizingDataset(MASKED, "wordlevel", task=CausalLM()).pack(6)
    assert packs[0]["labels"].tolist() == [-100, 6, 7, 1, -100, 1]


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize(
    "options",
    [{"task": Chat()}, {"labels": "y"}, {"task": Completion("chosen")}, {"task": Preference()}],
    ids=["Chat", "no task", "Completion", "Preference"],
)
def test_every_task_reads_the_system_column_of_a_file(options, ending, tmp_path):
    has_answers = isinstance(options.get("task"), Completion | Preference)
    lists = {"messages": PLAIN[:1] if has_answers else PLAIN, "chosen": PLAIN[1:], "rejected": [assistant("No")]}
    row = {name: json.dumps(value) for name, value in lists.items()} if ending == "csv" else lists
    frame = pd.DataFrame([row | {"y": 1, "system": "Be brief."}] * 3)
    path = tmp_path / f"rows.{ending}"
    if ending == "csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path, row_group_size=1)
    for kind in (TokenizingDataset, TokenizingStream):
        (batch,) = batches(kind(path, QWEN, text="messages", **options))
        assert shown(batch)[:3] == [QWEN.apply_chat_template([SYSTEM, *PLAIN], tokenize=False)] * 3


def test_messages_that_pandas_wrote_to_a_csv_file_are_not_taken_for_text(tmp_path):
    pd.DataFrame([{"chosen": PLAIN, "rejected": PLAIN}]).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(ValueError, match=r"Row 0 .* as the messages, which is not JSON"):
        TokenizingDataset(tmp_path / "rows.csv", QWEN, task=Preference())
