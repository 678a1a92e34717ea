"""Finds the assistant's turns in a rendered conversation.

The conversation is rendered once more with a tag at each end of everyone else's text. Between two tags lie the
template's opening, the assistant's turn and the template's closing. The opening and the closing are looked for only at
the ends of that stretch, so a marker typed in a message cannot mislead. Where that fails, the conversation is rendered
up to the turn and then through it, and the turn is the difference.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from os.path import commonprefix
from typing import Any, NamedTuple

from tokdata.tasks.chat.messages import ASSISTANT, ChatError, Message
from tokdata.tasks.chat.template import ChatTemplate

Span = tuple[int, int]
"""A start and an end in the rendered text."""
_STAND_IN = "x7Qk2ZvW9aTq"
"""Text that no template holds or changes, so that it can be found again after rendering."""
_TAGS = re.compile(rf"{_STAND_IN}(\d*)x")
_OPEN_TAG = re.compile(r"<[^<>]*\Z")


class _Frame(NamedTuple):
    """The text that a template puts around an assistant's turn."""

    full_prompt: str
    """From the end of the user's text to where the model starts to write."""
    prompt: str
    """The start of `full_prompt` that comes before every assistant's turn."""
    header: str
    """The end of `prompt` that opens the assistant's turn, without what closes the user's."""
    between: str
    """From the end of the assistant's text to the start of the user's next."""
    last: str
    """From the end of the assistant's last text to the end of the conversation."""
    closing: str
    """The part of `between` that the model writes."""
    last_closing: str
    """The part of `last` that the model writes."""


def _shared(*texts: str) -> str:
    """The longest start that the texts have in common."""
    return commonprefix(texts)  # noqa: RUF071


def _tagged(message: Message, place: int) -> Message:
    """A message that is not the assistant's, with a tag at each end of its text. The end tag holds `place`."""
    content = message.get("content")
    if message["role"] == ASSISTANT or not isinstance(content, str):
        return message
    # The tags go inside any outer spaces, so that a template which trims those still does.
    core = content.strip()
    start = len(content) - len(content.lstrip())
    end = start + len(core)
    return message | {"content": f"{content[:start]}{_STAND_IN}x{core}{_STAND_IN}{place}x{content[end:]}"}


def _end_of_prefix(text: str, prefix: str) -> int:
    """Where `prefix` ends in the text, or -1 if the text does not start with it."""
    return len(prefix) if text.startswith(prefix) else -1


def _shows(turn: str, message: Message) -> bool:
    """Whether the text found for a turn holds its message: the name of each tool that it calls, or its last word."""
    if calls := message.get("tool_calls"):
        functions = [call.get("function", call) for call in calls if isinstance(call, dict)]
        return all(str(function.get("name", "")) in turn for function in functions if isinstance(function, dict))
    content = message["content"]
    if not isinstance(content, str):
        return True
    # A template may drop reasoning, which comes first, and may change the spacing of the rest.
    words = content.rpartition("</think>")[2].split()
    return not words or words[-1] in turn


class TurnFinder:
    """Finds the assistant's turns in the conversations that one template renders."""

    def __init__(self, template: ChatTemplate) -> None:
        self._render = template.render
        self._markers = template.markers

    @cached_property
    def _frame(self) -> _Frame | None:
        """Learned by rendering stand-in messages. None if the template refuses them or does not show each once."""
        user = {"role": "user", "content": _STAND_IN}
        assistant = {"role": ASSISTANT, "content": _STAND_IN}
        try:
            two_rounds = self._render([user, assistant, user, assistant])
            _, opening, between, last_opening, last = two_rounds.split(_STAND_IN)
            _, user_closing = self._render([user]).split(_STAND_IN)
            _, full_prompt = self._render([user], prompt=True).split(_STAND_IN)
        except ValueError:
            return None
        # A prompt may go on with text that training does not show, such as the start of some reasoning.
        prompt = _shared(full_prompt, opening, last_opening)
        if prompt != full_prompt:
            prompt = _OPEN_TAG.sub("", prompt)  # Two different tags still share their "<".
        after_any_turn = _shared(between, last)
        return _Frame(
            full_prompt=full_prompt,
            prompt=prompt,
            header=prompt.removeprefix(_shared(user_closing, prompt)),
            between=between,
            last=last,
            closing=self._closing(between, after_any_turn),
            last_closing=self._closing(last, after_any_turn),
        )

    def _closing(self, after_turn: str, after_any_turn: str) -> str:
        """What the model writes to end a turn: the added token that comes next, or else what follows every turn."""
        if self._markers:
            longest_first = sorted(self._markers, key=len, reverse=True)
            any_marker = "|".join(map(re.escape, longest_first))
            if match := re.match(rf"\s*(?:{any_marker})", after_turn):
                return match[0]
        return after_any_turn if after_any_turn.isspace() else after_any_turn.rstrip()

    def __call__(self, text: str, messages: Sequence[Message], tools: Any) -> list[Span]:
        """The span of each assistant's turn, from where the model starts to write through the token that ends it."""
        stretches = self._stretches(text, messages, tools)
        spans = []
        previous_end = 0
        for turn, message in enumerate(messages):
            if message["role"] != ASSISTANT:
                continue
            stretch = stretches.get(turn - 1)
            ends_stretch = turn + 1 == len(messages) or messages[turn + 1]["role"] != ASSISTANT
            start, end = self._within(text, stretch, ends_stretch and not message.get("tool_calls"))
            if start < 0:
                start = _end_of_prefix(text, self._render(messages[:turn], tools, prompt=True))
            if end < 0:
                end = _end_of_prefix(text, self._render(messages[: turn + 1], tools).rstrip())
            if end < 0 and ends_stretch:
                end = self._last_closing(text, stretch)
            if not previous_end <= start <= end or not _shows(text[start:end], message):
                raise ChatError(
                    f"has an assistant's turn, message {turn}, that cannot be located: the chat template leaves it or "
                    "its tool calls out. Pass a chat_template= that renders them."
                )
            spans.append((start, end))
            previous_end = end
        return spans

    def _stretches(self, text: str, messages: Sequence[Message], tools: Any) -> dict[int, Span]:
        """By the number of each message that is not the assistant's: the span from its end to the next such message.

        It is empty if the tags change what the template writes.
        """
        tagged = [_tagged(message, place) for place, message in enumerate(messages)]
        # The parts alternate between text and a tag's number, which is "" for a start tag.
        parts = _TAGS.split(self._render(tagged, tools))
        if "".join(parts[::2]) != text:
            return {}
        stretches = {}
        at = len(parts[0])
        for place, part in zip(parts[1::2], parts[2::2], strict=True):
            if place:
                content = messages[int(place)]["content"] if int(place) < len(messages) else ""
                stretches[int(place)] = at + self._untrimmed_spaces(content, part), at + len(part)
            at += len(part)
        return stretches

    def _untrimmed_spaces(self, content: str, after_tag: str) -> int:
        """How many characters after a message's end tag are its own trailing spaces, which the template left in."""
        if self._frame is None or content.isspace():
            return 0
        spaces = content[len(content.rstrip()) :]
        return len(spaces) if after_tag.startswith(spaces + self._frame.prompt) else 0

    def _within(self, text: str, stretch: Span | None, has_plain_end: bool) -> Span:
        """The turn inside a stretch, found by the template's usual text around it. An edge that is not found is -1."""
        frame = self._frame
        if frame is None or stretch is None:
            return -1, -1
        start = end = -1
        if text.startswith(frame.full_prompt, *stretch):
            start = stretch[0] + len(frame.full_prompt)
        elif text.startswith(frame.prompt, *stretch):
            start = stretch[0] + len(frame.prompt)
        elif frame.header.strip() and (found := text.find(frame.header, *stretch)) >= 0:
            start = found + len(frame.header)
        after, closing = (frame.last, frame.last_closing) if stretch[1] == len(text) else (frame.between, frame.closing)
        if has_plain_end and text.endswith(after, *stretch):
            end = stretch[1] - len(after) + len(closing)
        return start, end

    def _last_closing(self, text: str, stretch: Span | None) -> int:
        """Where the last text that closes a turn ends in a stretch, or -1."""
        if self._frame is None or stretch is None or not self._frame.closing.strip():
            return -1
        found = text.rfind(self._frame.closing, *stretch)
        return found + len(self._frame.closing) if found >= 0 else -1
