"""Refuses a conversation of which the template leaves something out, since the model would never see that."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tokdata.chat.messages import END_OF_REASONING, ChatError, Message, function_of
from tokdata.chat.places import PlaceFinder, Places
from tokdata.chat.template import ChatTemplate
from tokdata.core.messages import excerpt


def check_texts(
    template: ChatTemplate, find: PlaceFinder, messages: Sequence[Message], tools: Any, places: Places
) -> None:
    for number, (message, place) in enumerate(zip(messages, places, strict=True)):
        if place is not None or not message["content"].strip():
            continue
        # gpt-oss takes the text beside a tool call for reasoning, and so shows it only until the final answer.
        if "tool_calls" in message and number + 1 < len(messages):
            so_far = messages[: number + 1]
            if find(template.render(so_far, tools), so_far, tools, prompt=False)[-1] is not None:
                continue
        raise ChatError(
            f"has text that the chat template leaves out: that of message {number}, with the role "
            f"{excerpt(message['role'])}, which is {excerpt(message['content'])}. Move it into a message that the "
            "template shows, as a transform= can, or pass a chat_template= that renders it."
        )


def calls_error(number: int) -> ChatError:
    return ChatError(
        f"has tool calls in message {number} that the chat template leaves out. Pass a chat_template= that renders "
        "them."
    )


def check_calls(turn: str, message: Message, number: int) -> None:
    """`turn` is the text that was found for the message."""
    names = Counter(str(function_of(call).get("name", "")) for call in message["tool_calls"])
    if any(turn.count(name) < count for name, count in names.items()):
        raise calls_error(number)


def check_last_reasoning(text: str, message: Message, number: int) -> None:
    """A template may drop the reasoning of earlier turns, but that of the last is there to be learned."""
    reasoning = message.get("reasoning_content", "")
    if not reasoning and END_OF_REASONING in message["content"]:
        reasoning = message["content"].partition(END_OF_REASONING)[0].replace("<think>", "")
    lines = reasoning.strip().splitlines()
    if lines and lines[-1].strip() not in text:
        raise ChatError(
            f"has reasoning in its last turn, message {number}, that the chat template leaves out. Pass a "
            "chat_template= that renders it, or remove it with a transform=."
        )
