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
    **{"user": "user", "human": "user", "system": "system"},
}


class ChatError(ValueError):
    """What is wrong with a conversation, as words to follow "Row 3"."""


class EmptyMessageError(ChatError):
    pass


def _without_filling(value: Any) -> Any:
    """Arrow gives each object the keys of all the others, as nulls, and pandas turns its lists into arrays."""
    if isinstance(value, dict):
        return {key: _without_filling(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list | np.ndarray):
        return list(map(_without_filling, value if isinstance(value, list) else value.tolist()))
    return value


def _objects(value: Any, from_arrow: bool) -> Any:
    """A list, which may be stored as JSON text, whole or entry by entry."""
    if isinstance(value, str):
        return json.loads(value) if value.lstrip().startswith("[") else value
    if not isinstance(value, list | tuple | np.ndarray):
        return value
    value = _without_filling(value) if from_arrow or isinstance(value, np.ndarray) else value
    return [json.loads(entry) if isinstance(entry, str) and entry.startswith("{") else entry for entry in value]


def tools_of(value: Any, from_arrow: bool) -> Any:
    return None if is_missing(value) else _objects(value, from_arrow) or None


def messages_of(value: Any, from_arrow: bool) -> list[Message]:
    conversation = [] if is_missing(value) else _objects(value, from_arrow)
    if not isinstance(conversation, list):
        raise ChatError(f"is {excerpt(conversation)}, not a list of messages.")
    return list(map(_message, conversation))


def _message(turn: Any) -> Message:
    message = {key: value for key, value in turn.items() if value is not None} if isinstance(turn, Mapping) else {}
    if "role" not in message:
        message = {{"from": "role", "value": "content"}.get(key, key): value for key, value in message.items()}
    if not isinstance(message.get("role"), str):
        raise ChatError(f"has the message {excerpt(turn)}, which needs role and content, or from and value.")
    if "content" not in message and not message.get("tool_calls"):
        raise EmptyMessageError(f"has the message {excerpt(turn)}, with no content. on_missing='skip' leaves it out.")
    message["role"] = _ROLES.get(message["role"].lower(), message["role"])
    return message
