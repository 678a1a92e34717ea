"""Finds the assistant's turns in a rendered conversation.

A turn lies between the text of the message before it and that of the next one which is not the assistant's. The
template's usual opening and ending are looked for in that stretch. Where they are not found, the conversation is
rendered up to the turn and then through it, and the turn is the difference.
"""

from collections.abc import Sequence
from typing import Any

from tokdata.chat.frame import Frame, any_of
from tokdata.chat.messages import ASSISTANT, TOOL, USER, ChatError, Message
from tokdata.chat.places import UNKNOWN, Places, Span
from tokdata.chat.template import ChatTemplate


def _end_of_prefix(text: str, prefix: str) -> int:
    """Where `prefix` ends in the text, or -1 if the text does not start with it."""
    return len(prefix) if text.startswith(prefix) else -1


class TurnFinder:
    """Finds the assistant's turns in the conversations that one template renders."""

    def __init__(self, template: ChatTemplate, frame: Frame | None) -> None:
        self._render, self._frame = template.render, frame
        self._turn_marker = any_of(frame.turn_markers if frame else ())

    def __call__(self, text: str, messages: Sequence[Message], tools: Any, places: Places) -> dict[int, Span]:
        """By message number, each assistant's turn from where the model starts to write through its stop token."""
        spans = {}
        previous_end = 0
        for turn, message in enumerate(messages):
            if message["role"] != ASSISTANT:
                continue
            before = messages[turn - 1] if turn else None
            stretch_start = previous_end
            if before is not None and before["role"] != ASSISTANT:
                stretch_start = (places[turn - 1] or UNKNOWN)[1]
            stretch_end = _start_of_next(text, messages, places, turn)
            own_end = (places[turn] or UNKNOWN)[1]
            # Gemma 4 writes the text of a turn that calls tools after the tools' results.
            own_end = own_end if own_end <= stretch_end else -1

            start = self._start(text, stretch_start, stretch_end if own_end < 0 else own_end, before)
            if start < 0:
                start = _end_of_prefix(text, self._render(messages[:turn], tools, prompt=True))
            following = messages[turn + 1] if turn + 1 < len(messages) else None
            end = self._end(text, max(start, own_end), stretch_end, message, following, has_text=own_end >= 0)
            if end < 0:
                end = _end_of_prefix(text, self._render(messages[: turn + 1], tools).rstrip())
            if not previous_end <= start <= end:
                raise ChatError(
                    f"has an assistant's turn, message {turn}, that cannot be located: the chat template does not "
                    "open and close it as it does other turns. Pass a chat_template= that does."
                )
            spans[turn] = start, end
            previous_end = end
        return spans

    def _start(self, text: str, at: int, limit: int, before: Message | None) -> int:
        """Where the model starts to write, or -1. The message before the turn ends `at`."""
        frame = self._frame
        if frame is None or at < 0 or limit < 0:
            return -1
        follows_result = before is not None and before["role"] == TOOL
        follows_turn = before is not None and before["role"] == ASSISTANT
        header = frame.header_after_result if follows_result else frame.header
        # The template may have left the text's trailing spaces in.
        content = before["content"] if before is not None and not follows_turn else ""
        spaces = content[len(content.rstrip()) :] if isinstance(content, str) and not content.isspace() else ""
        if text.startswith(spaces + frame.prompt, at):
            start = at + len(spaces) + len(frame.prompt)
        elif text.startswith(frame.prompt, at):
            start = at + len(frame.prompt)
        elif follows_turn and header.strip() and text.endswith(header, 0, at):  # In GLM, it has closed that turn.
            start = at
        elif header.strip() and (found := text.find(header, at, limit)) >= 0:
            start = found + len(header)
        else:
            return -1
        return start + len(frame.rest_of_prompt) if text.startswith(frame.rest_of_prompt, start) else start

    def _end(
        self, text: str, at: int, limit: int, message: Message, following: Message | None, *, has_text: bool
    ) -> int:
        """Where the turn ends, or -1. With `has_text`, its text ends `at`. Otherwise the turn starts there."""
        frame = self._frame
        if frame is None or at < 0 or limit < 0:
            return -1
        has_calls = "tool_calls" in message
        ending = frame.call if has_calls else frame.answer
        closing = ending.last if following is None else ending.within
        if not closing.strip():  # Only spaces set the turns apart.
            is_known = has_text and not has_calls
            return at + len(closing) * text.startswith(closing, at) if is_known else -1
        ends_stretch = following is None or following["role"] != ASSISTANT
        # GLM closes a turn with whichever marker opens the next.
        if ending.lacking and following is not None and following["role"] not in (USER, TOOL):
            marker = self._turn_marker.search(text, at, limit)
            return marker.end() if marker else -1
        # Calls may hold the very words that close a turn, so look from the far end unless the text has just ended.
        search = text.rfind if ends_stretch and (has_calls or not has_text) else text.find
        for wanted in (closing.strip(), ending.within.strip()):
            if wanted and (found := search(wanted, at, limit)) >= 0:
                return found + len(wanted)
        return -1


def _start_of_next(text: str, messages: Sequence[Message], places: Places, turn: int) -> int:
    """Where the text of the next message that is not the assistant's starts. It is -1 if that is unknown."""
    for later in range(turn + 1, len(messages)):
        if messages[later]["role"] != ASSISTANT:
            return (places[later] or UNKNOWN)[0]
    return len(text)
