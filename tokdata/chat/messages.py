"""Reads a conversation, in any common form, into the one form that the rest of tokdata knows.

In that form a message is a dict with a "role" and a string as its "content". The assistant's may also have
"tool_calls", whose arguments are objects, and its reasoning under each key that a template may look for.
"""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from tokdata.core.messages import excerpt
from tokdata.source.table import is_missing

Message = dict[str, Any]
SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
_ROLES = {
    **dict.fromkeys([ASSISTANT, "gpt", "chatgpt", "model", "bot", "function_call"], ASSISTANT),
    **dict.fromkeys([TOOL, "observation", "function_response", "function"], TOOL),
    **dict.fromkeys([USER, "human"], USER),
    SYSTEM: SYSTEM,
}
_SHAREGPT_KEYS = {"from": "role", "value": "content"}
_TEXT_PARTS = ("text", "input_text", "output_text")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_WEIGHT_KEYS = ("weight", "loss_weight", "train", "training")
_STARTS_A_LIST_OF_OBJECTS = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from|value)["']""")
_HAS_A_ROLE = re.compile(r"""["'](?:role|from)["']\s*:\s*["'](?:user|assistant|human|gpt)["']""")
END_OF_REASONING = "</think>"
FROM_COLUMNS = "Build a list of messages with transform=, as 'From questions and answers' in docs/chat.md shows."


class ChatError(ValueError):
    """What is wrong with a conversation, as words to follow "Row 3"."""


class EmptyMessageError(ChatError):
    """A message has no content, which counts as a missing value."""


class WrittenArguments(dict[str, Any]):
    """Arguments that were stored as JSON text. A template that takes text gets that very text."""

    _text: str

    @classmethod
    def of(cls, text: str) -> "WrittenArguments":
        value = _from_json(text, "arguments of a tool call") if text.strip() else {}
        if isinstance(value, str):  # Some published rows were encoded twice.
            return cls.of(value)
        if not isinstance(value, dict):
            raise ChatError(f"has {excerpt(text)} as the arguments of a tool call, which is not an object.")
        arguments = cls(value)
        arguments._text = text
        return arguments


def arguments_as_text(arguments: Any) -> str:
    return arguments._text if isinstance(arguments, WrittenArguments) else json.dumps(arguments, ensure_ascii=False)


def _from_json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ChatError(f"has {excerpt(text)} as the {what}, which is not JSON: {error}.") from None


def objects_of(value: Any, what: str) -> Any:
    """Read a list that may be stored as JSON text, whole or entry by entry. Anything else is returned as it is."""
    if isinstance(value, str):
        return _from_json(value, what) if value.lstrip().startswith("[") else value
    if not isinstance(value, list | tuple | np.ndarray):
        return value
    return [_from_json(entry, what) if isinstance(entry, str) and entry.startswith("{") else entry for entry in value]


def is_json_of_messages(text: str) -> bool:
    """Whether a text is a list of messages written out, as in a CSV file. It may be so in Python's way, not JSON's."""
    return _STARTS_A_LIST_OF_OBJECTS.match(text) is not None and _HAS_A_ROLE.search(text) is not None


def tools_of(value: Any) -> Any:
    """A row's tools, or None if it has none."""
    return None if is_missing(value) else _without_arrays(objects_of(value, "tools")) or None


def _without_arrays(value: Any) -> Any:
    """pandas gives arrays for lists, which a template cannot write as JSON."""
    if type(value) is dict:
        return {key: inner if type(inner) is str else _without_arrays(inner) for key, inner in value.items()}
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return list(map(_without_arrays, value)) if type(value) is list else value


def messages_of(value: Any) -> list[Message]:
    """A row's conversation, which is empty if the value is missing. Raises ChatError."""
    if type(value) is list and _are_tidy(value):
        return value
    conversation = [] if is_missing(value) else objects_of(value, "messages")
    if isinstance(conversation, Mapping):  # An answer is often stored as one message.
        conversation = [conversation]
    if not isinstance(conversation, list):
        raise ChatError(f"is {excerpt(conversation)}, not a list of messages. {FROM_COLUMNS}")
    messages = [message for message in map(_message, conversation) if message is not None]
    _name_results(messages)
    return messages


def _are_tidy(turns: list[Any]) -> bool:
    """Whether there is nothing to read, as with most conversations."""
    for turn in turns:
        if type(turn) is not dict or len(turn) != 2:
            return False
        if type(turn.get("content")) is not str or turn.get("role") not in (USER, ASSISTANT, SYSTEM):
            return False
    return True


def with_system(messages: list[Message], system: Any) -> list[Message]:
    """The conversation behind the text of the row's `system` column."""
    if system is None or is_missing(system) or not messages:
        return messages
    text = _text_of(system)
    if not text.strip():
        return messages
    if messages[0]["role"] != SYSTEM:
        return [{"role": SYSTEM, "content": text}, *messages]
    if messages[0]["content"].strip() != text.strip():
        raise ChatError(
            f"has a system message, and another text in its column 'system': {excerpt(text)}. Remove one of the two."
        )
    return messages


def is_scored(message: Message) -> bool:
    """Whether a message is the assistant's, and is not marked as context only."""
    if message["role"] != ASSISTANT:
        return False
    return len(message) == 2 or all(message.get(key, 1) for key in _WEIGHT_KEYS)


def _message(turn: Any) -> Message | None:
    """A copy of a message in the one form. It is None for a system message with no content."""
    message = {key: value for key, value in turn.items() if not is_missing(value)} if isinstance(turn, Mapping) else {}
    if "role" not in message:
        message = {_SHAREGPT_KEYS.get(key, key): value for key, value in message.items()}
    if not isinstance(message.get("role"), str):
        raise ChatError(f"has the message {excerpt(turn)}, which needs role and content, or from and value.")
    given_role = message["role"].lower()
    role = message["role"] = _ROLES.get(given_role, message["role"])
    has_content = "content" in message
    content = message.get("content", "")
    # A tool may give any object as its result, which the template writes out.
    message["content"] = content if role == TOOL and _is_an_object(content) else _text_of(content)
    if role == ASSISTANT:
        if given_role == "function_call" and not message.get("tool_calls"):
            message |= _sharegpt_calls(message["content"])
        _read_calls(message)
        _read_reasoning(message)
        _check_weight(message)
    if has_content or role == TOOL or "tool_calls" in message or "reasoning_content" in message:
        return message
    if role == SYSTEM:
        return None
    raise EmptyMessageError(f"has the message {excerpt(turn)}, with no content. on_missing='skip' leaves it out.")


def _is_an_object(content: Any) -> bool:
    if isinstance(content, list | tuple):
        return not content or not all(isinstance(part, Mapping) and "type" in part for part in content)
    return isinstance(content, Mapping)


def _text_of(content: Any) -> str:
    """Content as one string. It may be a list of parts."""
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple | np.ndarray):
        return "".join(map(_text_of_part, content))
    if isinstance(content, int | float):  # `datasets.Json` gives the text "3" back as a number.
        return json.dumps(content)
    return _text_of_part(content)


def _text_of_part(part: Any) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, Mapping) and part.get("type", "text") in _TEXT_PARTS:
        for key in ("text", "value", "content"):
            if isinstance(part.get(key), str):
                return str(part[key])
    raise ChatError(
        f"has {excerpt(part)} in a message, which is not text. Content must be a string, or parts such as "
        "{'type': 'text', 'text': 'Hi'}. Remove or convert any other part, as a transform= can."
    )


def _sharegpt_calls(text: str) -> Message:
    """ShareGPT writes one call or a list of calls as JSON, perhaps after some reasoning."""
    reasoning, end, calls = text.rpartition(END_OF_REASONING)
    functions = _from_json(calls, "value of a function_call turn")
    listed = functions if isinstance(functions, list) else [functions]
    if not all(isinstance(function, dict) and "name" in function for function in listed):
        raise ChatError(f"has the function_call turn {excerpt(calls)}, which needs a name and arguments.")
    return {"content": reasoning + end, "tool_calls": [as_function(function) for function in listed]}


def as_function(described: Any) -> Any:
    """A tool or a call in OpenAI's wrapping, unless it has that already."""
    is_bare = isinstance(described, Mapping) and "name" in described and "function" not in described
    if not is_bare:
        return described
    outer = {key: described[key] for key in ("id",) if key in described}
    return {"type": "function", **outer, "function": {k: v for k, v in described.items() if k not in ("id", "type")}}


def _read_calls(message: Message) -> None:
    if "function_call" in message and "tool_calls" not in message:  # OpenAI's older form.
        message["tool_calls"] = [as_function(message.pop("function_call"))]
    calls = objects_of(message.pop("tool_calls", []), "tool calls")
    if isinstance(calls, Mapping):
        calls = [calls]
    if not calls:  # Templates take the key itself to mean that there are calls.
        return
    if not isinstance(calls, list) or not all(isinstance(call, Mapping) for call in calls):
        raise ChatError(f"has the tool calls {excerpt(calls)}, which are not a list of objects.")
    message["tool_calls"] = [with_arguments(call, _parsed) for call in calls]


def _parsed(arguments: Any) -> Any:
    if arguments is None:
        return {}
    return WrittenArguments.of(arguments) if isinstance(arguments, str) else _without_arrays(arguments)


def function_of(call: Mapping[str, Any]) -> Mapping[str, Any]:
    """The part of a call that has its name and arguments."""
    inner = call.get("function")
    return inner if isinstance(inner, Mapping) else call


def with_arguments(call: Mapping[str, Any], change: Any) -> dict[str, Any]:
    """A copy of a call, with `change` applied to its arguments."""
    function = function_of(call)
    changed = {**function, "arguments": change(function.get("arguments"))} if "name" in function else dict(function)
    return changed if function is call else {**call, "function": changed}


def _read_reasoning(message: Message) -> None:
    """Templates differ in the key that they read, so `transformers` fills in these two from any of three."""
    reasoning = next((message[key] for key in _REASONING_KEYS if key in message), None)
    if reasoning is not None:
        message["reasoning_content"] = _text_of(reasoning)
        message.setdefault("thinking", message["reasoning_content"])


def _check_weight(message: Message) -> None:
    for key in _WEIGHT_KEYS:
        if message.get(key, 1) not in (0, 1):
            raise ChatError(
                f"has a turn whose {key} is {excerpt(message[key])}. A turn is either scored or not, so it must be "
                "0 or 1, or false or true."
            )


def _name_results(messages: list[Message]) -> None:
    """ShareGPT's results do not say which tool gave them, and some templates write that. It is the one just called."""
    for call, result in pairwise(messages):
        calls = call.get("tool_calls", ())
        if result["role"] == TOOL and len(calls) == 1 and not result.keys() & {"name", "tool_call_id"}:
            result["name"] = function_of(calls[0]).get("name", "")
