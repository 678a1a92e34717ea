"""Finds where each message's text lies in a rendered conversation, and which texts the template has left out.

The conversation is rendered once more with tags at the ends of the texts. Most conversations need no second rendering,
since they turn out to be just their texts put into what the template writes for any messages with those roles.
"""

import re
from collections.abc import Sequence
from typing import Any

from tokdata.chat.dialect import STAND_IN
from tokdata.chat.messages import ASSISTANT, END_OF_REASONING, SYSTEM, ChatError, Message
from tokdata.chat.template import ChatTemplate

Span = tuple[int, int]
"""A start and an end in the rendered text."""
UNKNOWN = (-1, -1)
"""The place of a text that may be there, but cannot be found."""
Places = list[Span | None]
"""For each message, where its text lies without its outer spaces, or None if the template leaves it out.

Only the end of the assistant's text is found, since a template may drop the reasoning at its start."""
_TAG = re.compile(rf"{STAND_IN}([se])(\d+)x")
_MOST_OUTLINES, _MOST_MESSAGES = 256, 128


def _has_tags(message: Message) -> bool:
    """A tag would make an empty text no longer empty, and templates ask that of the system's and the assistant's."""
    content = message["content"]
    return isinstance(content, str) and (message["role"] not in (ASSISTANT, SYSTEM) or bool(content.strip()))


def _tagged(message: Message, number: int) -> Message:
    if not _has_tags(message):
        return message
    # The tags go inside any outer spaces, so that a template which trims those still does.
    content = message["content"]
    core = content.strip()
    start = len(content) - len(content.lstrip())
    end = start + len(core)
    start_tag = "" if message["role"] == ASSISTANT else f"{STAND_IN}s{number}x"
    return message | {"content": f"{content[:start]}{start_tag}{core}{STAND_IN}e{number}x{content[end:]}"}


class PlaceFinder:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._outlines: dict[tuple[Any, ...], list[str] | None] = {}
        """By `prompt` and the roles: what the template writes around such messages' texts."""

    def __call__(self, text: str, messages: Sequence[Message], tools: Any, *, prompt: bool) -> Places:
        """`text` is what the template has made of the other arguments."""
        if tools is None and (places := self._by_outline(text, messages, prompt)) is not None:
            return places
        return self._by_tags(text, messages, tools, prompt)

    def _by_outline(self, text: str, messages: Sequence[Message], prompt: bool) -> Places | None:
        outline = self._outline(prompt, *[message["role"] for message in messages])
        if outline is None or not text.startswith(outline[0]):
            return None
        places: Places = []
        at = len(outline[0])
        for message, after in zip(messages, outline[1:], strict=True):
            content = message["content"]
            if not isinstance(content, str):
                return None
            core = content.strip()  # Most texts have no outer spaces, and this is then the same object.
            if core is not content and text.startswith(content + after, at):
                start, at = at + len(content) - len(content.lstrip()), at + len(content)
            elif text.startswith(core, at) and text.startswith(after, at + len(core)):
                start, at = at, at + len(core)
            else:
                return None
            places.append((start, start + len(core)))
            at += len(after)
        return places if at == len(text) else None

    def _outline(self, prompt: bool, *roles: str) -> list[str] | None:
        key = (prompt, *roles)
        if key not in self._outlines:
            if len(roles) > _MOST_MESSAGES or len(self._outlines) >= _MOST_OUTLINES:
                return None
            stand_ins = [{"role": role, "content": f"{STAND_IN}e{number}x"} for number, role in enumerate(roles)]
            parts = self._parts(stand_ins, None, prompt)
            shows_each_in_order = parts[2::3] == [str(number) for number in range(len(roles))]
            self._outlines[key] = parts[::3] if parts and shows_each_in_order else None
        return self._outlines[key]

    def _parts(self, tagged: Sequence[Message], tools: Any, prompt: bool) -> list[str]:
        """A text, and then for each tag its kind, its message's number and the text after it. Empty if refused."""
        try:
            return _TAG.split(self._template.render(tagged, tools, prompt=prompt))
        except ChatError:
            return []

    def _by_tags(self, text: str, messages: Sequence[Message], tools: Any, prompt: bool) -> Places:
        parts = self._parts([_tagged(message, number) for number, message in enumerate(messages)], tools, prompt)
        if not parts:
            return _by_search(text, messages)
        edges = {}
        at = len(parts[0])
        for kind, digits, after in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
            edges[kind, int(digits)] = at
            at += len(after)
        # The tags can change what a template writes, if it looks at how a text starts. They still show what it drops.
        searched = None if "".join(parts[::3]) == text else _by_search(text, messages)
        places: Places = []
        for number, message in enumerate(messages):
            if not _has_tags(message):
                places.append(UNKNOWN)
            elif ("e", number) not in edges:
                places.append(None)
            elif searched is not None:
                places.append(searched[number])
            else:
                end = edges["e", number]
                places.append((edges.get(("s", number), end), end))
        return places


def _by_search(text: str, messages: Sequence[Message]) -> Places:
    places: Places = []
    at = 0
    for message in messages:
        content = message["content"]
        core = content.rpartition(END_OF_REASONING)[2].strip() if isinstance(content, str) else ""
        start = text.find(core, at) if core else -1
        if start < 0:
            places.append(UNKNOWN)
            continue
        at = start + len(core)
        places.append((start, at))
    return places
