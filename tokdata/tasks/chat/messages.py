"""Conversations and tools as a chat template expects them, from each form in which they are stored."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from tokdata.core.messages import excerpt
from tokdata.source.table import is_missing

Message = dict[str, Any]
ASSISTANT = "assistant"
_ROLES = {
    **dict.fromkeys([ASSISTANT, "gpt", "chatgpt", "model", "bot", "function_call"], ASSISTANT),
    **dict.fromkeys(["tool", "observation", "function_response"], "tool"),
    **dict.fromkeys(["user", "human"], "user"),
    "system": "system",
}
_SHAREGPT_KEYS = {"from": "role", "value": "content"}


class ChatError(ValueError):
    """What is wrong with a conversation, as words to follow "Row 3"."""


class EmptyMessageError(ChatError):
    """A message has no content, which counts as a missing value."""


def _without_filling(value: Any) -> Any:
    """Undo what storage does to nested values: drop the keys that hold None, and turn arrays into lists.

    Arrow gives each object the keys of all the others, as nulls, and pandas turns lists into arrays.
    """
    if isinstance(value, dict):
        return {key: _without_filling(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list):
        return [_without_filling(entry) for entry in value]
    return value


def _objects(value: Any, from_arrow: bool) -> Any:
    """Read a list that may be stored as JSON text, whole or entry by entry. Anything else is returned as it is."""
    if isinstance(value, str):
        return json.loads(value) if value.lstrip().startswith("[") else value
    if not isinstance(value, list | tuple | np.ndarray):
        return value
    if from_arrow or isinstance(value, np.ndarray):
        value = _without_filling(value)
    return [json.loads(entry) if isinstance(entry, str) and entry.startswith("{") else entry for entry in value]


def tools_of(value: Any, from_arrow: bool) -> Any:
    """A row's tools, or None if it has none."""
    if is_missing(value):
        return None
    tools = _objects(value, from_arrow)
    return tools if tools else None


def messages_of(value: Any, from_arrow: bool) -> list[Message]:
    """A row's conversation, which is empty if the value is missing. Raises ChatError."""
    conversation = [] if is_missing(value) else _objects(value, from_arrow)
    if not isinstance(conversation, list):
        raise ChatError(f"is {excerpt(conversation)}, not a list of messages.")
    return list(map(_message, conversation))


def _message(turn: Any) -> Message:
    """A copy of a message with the usual keys, "role" and "content", and the usual name for its role."""
    message = {key: value for key, value in turn.items() if value is not None} if isinstance(turn, Mapping) else {}
    if "role" not in message:
        message = {_SHAREGPT_KEYS.get(key, key): value for key, value in message.items()}
    if not isinstance(message.get("role"), str):
        raise ChatError(f"has the message {excerpt(turn)}, which needs role and content, or from and value.")
    if "content" not in message and not message.get("tool_calls"):
        raise EmptyMessageError(f"has the message {excerpt(turn)}, with no content. on_missing='skip' leaves it out.")
    message["role"] = _ROLES.get(message["role"].lower(), message["role"])
    return message
