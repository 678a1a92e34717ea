"""Every template that TRL ships, on conversations of each kind, against `transformers` and against TRL's own masks."""

import re

import jinja2
import pytest

from tests.helpers.chats import scored_runs
from tests.helpers.published import TEMPLATES, assistant, call, published, tool, user
from tokdata import Chat, Collator

TOOLS = [tool("tide", port="string")]
CALL = assistant("", tool_calls=[call("tide", {"port": "Oban"}, id="abcdefghi")])
RESULT = {"role": "tool", "name": "tide", "tool_call_id": "abcdefghi", "content": "Given 3"}
SEVERAL = [user("Given 1"), assistant("Said 1"), user("Given 2"), assistant("Said 2")]
CONVERSATIONS = {
    "plain": SEVERAL[:2],
    "several turns": [{"role": "system", "content": "Given 0"}, *SEVERAL],
    "parts": SEVERAL,
    "tools": [user("Given 1"), CALL, RESULT, assistant("Said 1")],
    "reasoning": [*SEVERAL[:3], assistant("Said 2", reasoning_content="Thought 2")],
}
# GLM's templates write no stop token after the last turn.
STOPS = {"glm": ("<|user|>", "<|observation|>"), "cohere": ("<|END_OF_TURN_TOKEN|>",), "inkling": ("_sampling|>",)}


def in_parts(messages):
    return [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]


def tidy_forms(messages):
    """A few templates take only parts, only arguments as text, or calls only where there is no content."""
    as_text = {"tool_calls": [call("tide", '{"port": "Oban"}', id="abcdefghi")]}
    without_content = {"role": "assistant", "tool_calls": CALL["tool_calls"]}
    yield from (messages, in_parts(messages))
    for calling in (without_content, CALL | as_text):
        yield [calling if message is CALL else message for message in messages]


def theirs(tokenizer, messages, **options):
    """The first tidy form of which the template shows everything, rendered. Failing that, what went wrong."""
    wanted = re.findall(r"(?:Given|Said|Thought) \d|Oban", str(messages))
    faults = []
    for form in tidy_forms(messages):
        try:
            text = tokenizer.apply_chat_template(form, tokenize=False, **options)
        except (jinja2.TemplateError, TypeError) as error:
            faults.append(str(error))
            continue
        if all(word in text for word in wanted) and "'type': 'text'" not in text:
            return form, []
        faults.append("leaves out")
    return None, faults


def outcome(name, kind):
    tokenizer, messages = published(name), CONVERSATIONS[kind]
    variables = {"enable_thinking": True} if kind == "reasoning" else {}
    options = {"tools": TOOLS if kind == "tools" else None, **variables}
    tidy, faults = theirs(tokenizer, messages, **options)
    row = {"messages": in_parts(messages) if kind == "parts" else messages, "tools": options["tools"]}
    collate = Collator(tokenizer, task=Chat(), chat_template_kwargs=variables)
    if tidy is None:
        true_causes = "|".join(re.escape(fault[:40].replace("\\", "")) for fault in faults)
        with pytest.raises(ValueError, match=true_causes):
            collate([row])
        return "refused"

    batch = collate([row])
    ids, labels = batch["input_ids"][0].tolist(), batch["labels"][0].tolist()
    expected = tokenizer.apply_chat_template(tidy, return_dict=False, **options)
    if ids != expected:
        assert (name[:3], ids[:-1], tokenizer.decode(ids[-1])) == ("glm", expected, "<|user|>")
    turns = tokenizer.batch_decode(scored_runs(labels))
    said = [message["content"] or "Oban" for message in messages if message["role"] == "assistant"]
    stops = next((tokens for family, tokens in STOPS.items() if name.startswith(family)), ">")
    for turn, text in zip(turns, said, strict=True):
        assert text in turn
        assert "Given" not in turn
        assert turn.endswith(stops)
    assert ("Thought 2" in turns[-1]) == (kind == "reasoning")
    if not name.endswith("_training"):
        return "equal"

    masks = tokenizer.apply_chat_template(tidy, return_assistant_tokens_mask=True, **options)["assistant_masks"]
    trls = tokenizer.batch_decode(
        scored_runs([token if mask else -100 for token, mask in zip(ids, masks, strict=True)])
    )
    if turns == trls:
        return "equal, with TRL's mask"
    # TRL also scores the line break after the stop token, which a model never gets to write.
    if [turn.strip() for turn in turns] == [turn.strip() for turn in trls]:
        return "equal, with TRL's mask but for outer spaces"
    # An earlier turn may have "</think>" in place of the prompt's "<think>". TRL scores it for GLM, but not here.
    assert name.startswith("deepseekv4")
    assert [turn.removeprefix("</think>") for turn in turns] == [turn.removeprefix("</think>") for turn in trls]
    return "equal, with TRL's mask but for </think>"


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_kind_equals_transformers_or_is_refused_for_its_true_cause(name):
    outcomes = {kind: outcome(name, kind) for kind in CONVERSATIONS}
    assert "refused" not in (outcomes["plain"], outcomes["parts"])
