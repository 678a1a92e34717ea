"""The text that a template puts around the assistant's turns, learned by rendering stand-in conversations."""

import re
from collections.abc import Collection, Iterable
from itertools import takewhile
from os.path import commonprefix
from typing import Any, NamedTuple

from tokdata.chat.dialect import ANSWER, CALL, QUESTION, RESULT, STAND_IN, TOOLS
from tokdata.chat.messages import SYSTEM, ChatError, Message
from tokdata.chat.template import ChatTemplate

_OPEN_TAG = re.compile(r"<[^<>]*\Z")
# These markers stand in some templates' generation prompts, but the assistant's own text has them too.
_REASONING_MARKER = re.compile("think|thought|reason|channel", re.IGNORECASE)


class Ending(NamedTuple):
    """What the model writes to end a turn, through the token at which generation stops."""

    within: str = ""
    """When more messages follow."""
    last: str = ""
    """At the end of the conversation."""
    lacking: str = ""
    """What must be added to a conversation that ends with such a turn, if the template writes no stop token there."""


class Frame(NamedTuple):
    prompt: str
    """From the end of the user's text to the start of every assistant's turn."""
    rest_of_prompt: str
    """What the generation prompt has after that, such as the start of some reasoning. Not every turn has it."""
    header: str
    """The end of `prompt` that opens the assistant's turn, without what closes the user's."""
    header_after_result: str
    """What opens the assistant's turn after a tool's result."""
    answer: Ending
    call: Ending
    first_markers: tuple[str, ...]
    """The added tokens that start every conversation and no later turn, such as "<bos>"."""
    turn_markers: frozenset[str]
    """The added tokens that open or close a turn."""


def any_of(markers: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of some markers. With none, it matches nothing."""
    return re.compile("|".join(map(re.escape, sorted(markers, key=len, reverse=True))) or "(?!)")


def _shared(*texts: str) -> str:
    """The longest start that the texts have in common, less any part of a tag: two different tags share their "<"."""
    shared = commonprefix(texts)  # noqa: RUF071
    return shared if shared in texts else _OPEN_TAG.sub("", shared)


class _Learner:
    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._marker = any_of(template.markers)
        self._next_marker = re.compile(rf"\s*(?:{self._marker.pattern})")

    def _around(self, messages: list[Message], tools: Any = None, *, prompt: bool = False) -> list[str] | None:
        """The texts around the messages' stand-ins. None if the template refuses them, or does not show each once."""
        try:
            parts = self._template.render(messages, tools, prompt=prompt).split(STAND_IN)
        except ChatError:
            return None
        return parts if len(parts) == len(messages) + 1 else None

    def frame(self) -> Frame | None:
        two_rounds = self._around([QUESTION, ANSWER, QUESTION, ANSWER])
        alone, prompted = self._around([QUESTION]), self._around([QUESTION], prompt=True)
        if two_rounds is None or alone is None or prompted is None:
            return None
        head, opening, between, last_opening, last = two_rounds
        user_closing, full_prompt = alone[1], prompted[1]
        prompt = self._start_of_every_turn(full_prompt, opening, last_opening)
        header = prompt.removeprefix(_shared(user_closing, prompt))
        answer = self._answer_ending(between, last, opening, user_closing)
        call, after_result = self._call_ending(answer)

        header_after_result = header
        if not (header.strip() and header in after_result):  # The template goes straight on from the result.
            markers = list(self._marker.finditer(after_result))
            header_after_result = markers[-1][0] if markers else ""

        # The text of a default system message may mention markers that are not a turn's, so a stand-in replaces it.
        system = self._around([{"role": SYSTEM, "content": STAND_IN}, QUESTION]) or [head]
        around_turns = [*system, opening, between, last, full_prompt, call.within, header_after_result]
        turn_markers = {marker for text in around_turns for marker in self._marker.findall(text)}
        turn_markers = {marker for marker in turn_markers if not _REASONING_MARKER.search(marker)}
        in_front = self._markers_at_start(_shared(head, system[0]), self._template.markers)
        first_markers = takewhile(lambda marker: marker not in between + opening, self._marker.findall(in_front))
        return Frame(
            prompt=prompt,
            rest_of_prompt=full_prompt.removeprefix(prompt),
            header=header,
            header_after_result=header_after_result,
            answer=answer,
            call=call,
            first_markers=tuple(first_markers),
            turn_markers=frozenset(turn_markers),
        )

    def _start_of_every_turn(self, full_prompt: str, *openings: str) -> str:
        """The part of the generation prompt that no turn lacks, whether it has reasoning or not."""
        reasoning = {"reasoning_content": "a", "thinking": "a"}
        _, with_reasoning, _ = self._around([QUESTION, ANSWER | reasoning]) or ("", full_prompt, "")
        prompt = _shared(full_prompt, with_reasoning, *openings)
        # Where a turn has "<think>" without the prompt's line break after it, TRL scores that marker too.
        markers = self._marker.findall(prompt)
        if full_prompt.removeprefix(prompt).isspace() and markers and _REASONING_MARKER.search(markers[-1]):
            return prompt.removesuffix(markers[-1])
        return prompt

    def _answer_ending(self, between: str, last: str, opening: str, user_closing: str) -> Ending:
        """`between` runs from an answer to the next question, and `last` from the last answer to the end."""
        # A turn may close with several markers, as Cohere's does. These are known to close and not to open.
        closers = {self._template.end_token, *self._marker.findall(user_closing)[:1]}
        closers |= {marker for marker in self._marker.findall(last)[-1:] if marker not in opening}
        after_any_turn = _shared(between, last)
        in_words = after_any_turn if after_any_turn.isspace() else after_any_turn.rstrip()
        within = self._markers_at_start(between, closers) or in_words
        at_the_end = self._markers_at_start(last, closers) or in_words
        if at_the_end.strip():
            return Ending(within, at_the_end)
        # GLM stops at the marker that opens the user's turn. A template of plain text leaves it to the end token.
        lacking = within.strip() or self._template.end_token or ""
        return Ending(within, last + lacking, lacking)

    def _markers_at_start(self, text: str, closers: Collection[str | None]) -> str:
        """The first marker, if nothing but spaces comes before it, and those right after it as far as one closes."""
        at = end = 0
        while match := self._next_marker.match(text, at):
            at = match.end()
            if end == 0 or match[0].strip() in closers:
                end = at
        return text[:end]

    def _call_ending(self, answer: Ending) -> tuple[Ending, str]:
        """How a turn that calls a tool ends, and the text between the tool's result and the next answer."""
        answered = self._around([QUESTION, CALL, RESULT, ANSWER], TOOLS)
        unanswered = self._around([QUESTION, CALL], TOOLS)
        if answered is None or unanswered is None:
            return answer, ""
        _, _, before_result, after_result, _ = answered
        if not answer.lacking and answer.within.strip() in before_result:
            return answer, after_result
        after_any_call = _shared(before_result, unanswered[-1])
        if not answer.lacking and (markers := self._marker.findall(after_any_call)):
            return Ending(markers[-1], markers[-1]), after_result
        if following := self._marker.search(before_result, len(after_any_call)):
            return Ending(following[0], following[0], lacking=following[0]), after_result
        return answer, after_result


def learn_frame(template: ChatTemplate) -> Frame | None:
    """None if the template refuses the stand-in messages, or does not show each of them once."""
    return _Learner(template).frame()
