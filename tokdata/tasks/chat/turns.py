"""Finds the assistant's turns in a rendered conversation.

The conversation is rendered once more with a tag at each end of everyone else's text. Between two tags lie the
template's opening, the assistant's turn and the template's closing, so those two are read off the ends of that
stretch, and no marker typed in a message can mislead. Where that fails, a turn is what it adds to the prompt.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from os.path import commonprefix
from typing import Any, NamedTuple

from tokdata.tasks.chat.messages import ASSISTANT, ChatError, Message
from tokdata.tasks.chat.template import ChatTemplate

Span = tuple[int, int]
_STAND_IN = "x7Qk2ZvW9aTq"
_TAGS = re.compile(rf"{_STAND_IN}(\d*)x")
_OPEN_TAG = re.compile(r"<[^<>]*\Z")


class _Frame(NamedTuple):
    """The text that a template puts around an assistant's turn."""

    full_prompt: str
    """From the end of the user's text to where the model starts to write."""
    prompt: str
    """The part of that which opens every turn."""
    header: str
    """The part of that which belongs to the assistant."""
    between: str
    """From the end of its text to the user's next."""
    last: str
    """From the end of its text to the end of the conversation."""
    closing: str
    """The part of `between` that the model writes."""
    last_closing: str


def _shared(*texts: str) -> str:
    return commonprefix(texts)  # noqa: RUF071


def _tagged(message: Message, place: int) -> Message:
    content = message.get("content")
    if message["role"] == ASSISTANT or not isinstance(content, str):
        return message
    core = content.strip()  # Templates trim.
    lead = len(content) - len(content.lstrip())
    return message | {"content": f"{content[:lead]}{_STAND_IN}x{core}{_STAND_IN}{place}x{content[lead + len(core) :]}"}


class TurnFinder:
    def __init__(self, template: ChatTemplate) -> None:
        self._render, self._markers = template.render, template.markers

    @cached_property
    def _frame(self) -> _Frame | None:
        user, assistant = ({"role": role, "content": _STAND_IN} for role in ("user", ASSISTANT))
        try:
            _, opening, between, last_opening, last = self._render([user, assistant] * 2).split(_STAND_IN)
            (_, asked), (_, prompted) = (self._render([user], prompt=on).split(_STAND_IN) for on in (False, True))
        except ValueError:
            return None
        markers = "|".join(map(re.escape, sorted(self._markers, key=len, reverse=True))) or "(?!)"
        plain = _shared(between, last).rstrip() or _shared(between, last)
        closings = (match[0] if (match := re.match(rf"\s*(?:{markers})", text)) else plain for text in (between, last))
        # A prompt may go on with text that training does not show, such as the start of some reasoning.
        prompt = _shared(prompted, opening, last_opening)
        prompt = prompt if prompt == prompted else _OPEN_TAG.sub("", prompt)
        return _Frame(prompted, prompt, prompt[len(_shared(asked, prompt)) :], between, last, *closings)

    def __call__(self, text: str, messages: Sequence[Message], tools: Any) -> list[Span]:
        """Each turn from where the model starts to write, through the token that ends it."""
        stretches, spans = self._stretches(text, messages, tools), list[Span]()
        for turn, message in enumerate(messages):
            if message["role"] != ASSISTANT:
                continue
            is_alone = turn + 1 == len(messages) or messages[turn + 1]["role"] != ASSISTANT
            start, end = self._within(text, stretches.get(turn - 1), is_alone and not message.get("tool_calls"))
            if start < 0:
                start = self._prefix(text, self._render(messages[:turn], tools, prompt=True))
            if end < 0:
                end = self._prefix(text, self._render(messages[: turn + 1], tools).rstrip())
            if end < 0 and is_alone:
                end = self._last_closing(text, stretches.get(turn - 1))
            if not (spans[-1][1] if spans else 0) <= start <= end or not self._shows(text[start:end], message):
                raise ChatError(
                    f"has an assistant's turn, message {turn}, that cannot be located: the chat template leaves it or "
                    "its tool calls out. Pass a chat_template= that renders them."
                )
            spans.append((start, end))
        return spans

    def _stretches(self, text: str, messages: Sequence[Message], tools: Any) -> dict[int, Span]:
        """For each message that is not the assistant's, from the end of its text to the start of the next such."""
        parts = _TAGS.split(self._render([_tagged(m, place) for place, m in enumerate(messages)], tools))
        if "".join(parts[::2]) != text:
            return {}
        stretches, at = {}, len(parts[0])
        for place, part in zip(parts[1::2], parts[2::2], strict=True):
            if place:
                content = messages[int(place)]["content"] if int(place) < len(messages) else ""
                spaces = content[len(content.rstrip()) :] if content.strip() else ""
                is_kept = self._frame and part.startswith(spaces + self._frame.prompt)
                stretches[int(place)] = at + len(spaces) * bool(is_kept), at + len(part)
            at += len(part)
        return stretches

    def _within(self, text: str, stretch: Span | None, has_plain_end: bool) -> Span:
        """Either edge is -1 if the template's usual text is not there."""
        frame = self._frame
        if frame is None or stretch is None:
            return -1, -1
        start = end = -1
        if prompts := [own for own in (frame.full_prompt, frame.prompt) if text.startswith(own, *stretch)]:
            start = stretch[0] + len(prompts[0])
        elif frame.header.strip() and (found := text.find(frame.header, *stretch)) >= 0:
            start = found + len(frame.header)
        after, closing = (frame.last, frame.last_closing) if stretch[1] == len(text) else (frame.between, frame.closing)
        if has_plain_end and text.endswith(after, *stretch):
            end = stretch[1] - len(after) + len(closing)
        return start, end

    def _last_closing(self, text: str, stretch: Span | None) -> int:
        closing = self._frame.closing if self._frame else ""
        found = text.rfind(closing, *stretch) if stretch and closing.strip() else -1
        return found + len(closing) if found >= 0 else -1

    def _prefix(self, text: str, prefix: str) -> int:
        return len(prefix) if text.startswith(prefix) else -1

    def _shows(self, turn: str, message: Message) -> bool:
        if calls := message.get("tool_calls"):
            functions = [call.get("function", call) for call in calls if isinstance(call, dict)]
            return all(str(function.get("name", "")) in turn for function in functions if isinstance(function, dict))
        content = message["content"]
        # A template may drop reasoning, which comes first, and may change the rest's spacing.
        return not isinstance(content, str) or "".join(content.rpartition("</think>")[2].split()[-1:]) in turn
