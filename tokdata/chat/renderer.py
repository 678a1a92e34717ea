"""From a row's conversation to its text, checked, with the places of the turns to score."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tokdata.chat import dropped
from tokdata.chat.columns import ChatRow
from tokdata.chat.frame import learn_frame
from tokdata.chat.messages import ASSISTANT, ChatError, Message, tools_of
from tokdata.chat.misfit import misfit
from tokdata.chat.places import UNKNOWN, PlaceFinder, Places, Span
from tokdata.chat.template import ChatTemplate, Clock, template_sources
from tokdata.chat.turns import TurnFinder
from tokdata.chat.typed_markers import TypedMarkers
from tokdata.config.locate import Config
from tokdata.config.rules import Rules, check_variables
from tokdata.core.messages import Notice, Notices
from tokdata.source.table import is_missing

_MOST_FORMATS = 64


class Rendered(NamedTuple):
    text: str
    spans: Sequence[Span] = ()
    """The turns to score, in characters."""
    typed: TypedMarkers | None = None
    """Present if markers are typed in the messages. The text then has stand-ins for those."""


class ChatFormat:
    """One template under one set of variables, with all that has been learned about it."""

    def __init__(self, template: ChatTemplate, config: Config, *, keeps_markers_as_text: bool) -> None:
        self._template = template
        self._frame = frame = learn_frame(template)
        self.first_markers = frame.first_markers if frame else ()
        self._find_places = PlaceFinder(template)
        self._find_turns = TurnFinder(template, frame)
        # Of a template that cannot be learned, any special token may open or close a turn.
        special = {token.content for token in config.library.added_tokens if token.special}
        markers = special if frame is None else frame.turn_markers | (special & {*template.start_and_end_tokens})
        self._typed = TypedMarkers(config.library, frozenset(markers)) if keeps_markers_as_text else None

    def misfit(self, config: Config, rules: Rules) -> str | None:
        return None if self._frame is None else misfit(self._template, self._frame, config, rules)

    def _hidden(self, messages: Sequence[Message], tools: Any) -> tuple[Sequence[Message], Any, TypedMarkers | None]:
        typed = self._typed
        if typed is not None:
            for message in messages:
                if typed.are_in(message["content"] if len(message) == 2 else message):
                    return typed.hidden(messages), typed.hidden(tools), typed
            if tools is not None and typed.are_in(tools):
                return messages, typed.hidden(tools), typed
        return messages, tools, None

    def _checked(self, messages: Sequence[Message], tools: Any, *, prompt: bool) -> tuple[str, Places]:
        text = self._template.render(messages, tools, prompt=prompt)
        if not self._template.dialect.shows_calls:
            for number, message in enumerate(messages):
                if "tool_calls" in message:
                    raise dropped.calls_error(number)
        places = self._find_places(text, messages, tools, prompt=prompt)
        if None in places:
            dropped.check_texts(self._template, self._find_places, messages, tools, places)
        if not prompt and messages[-1]["role"] == ASSISTANT:
            _, previous_end = (places[-2] if len(places) > 1 else None) or UNKNOWN
            dropped.check_last_reasoning(text[max(previous_end, 0) :], messages[-1], len(messages) - 1)
        return text, places

    def whole(self, messages: Sequence[Message], tools: Any, *, prompt: bool = False) -> Rendered:
        """With nothing to score. With `prompt`, the text goes on to open the assistant's next turn."""
        messages, tools, typed = self._hidden(messages, tools)
        return Rendered(self._checked(messages, tools, prompt=prompt)[0], (), typed)

    def unfinished(self, messages: Sequence[Message], tools: Any) -> Rendered:
        """As far as the end of the last message's text, for the model to go on from there."""
        content = messages[-1]["content"]
        if messages[-1]["role"] != ASSISTANT or "tool_calls" in messages[-1]:
            raise ChatError("does not end with text of the assistant's, so continue_final_message=True cannot apply.")
        if not content.strip() and not messages[-1].get("reasoning_content"):
            return self.whole(messages[:-1], tools, prompt=True)
        messages, tools, typed = self._hidden(messages, tools)
        text, places = self._checked(messages, tools, prompt=False)
        _, end = places[-1] or UNKNOWN
        if end < 0:
            raise ChatError("has a last message whose end cannot be found in what the chat template writes.")
        spaces = content[len(content.rstrip()) :]
        return Rendered(text[:end] + (spaces if text.startswith(spaces, end) else ""), (), typed)

    def scored(self, messages: Sequence[Message], tools: Any, turns: Sequence[int]) -> Rendered:
        """With the spans of the assistant's messages that have these numbers."""
        messages, tools, typed = self._hidden(messages, tools)
        text, places = self._checked(messages, tools, prompt=False)
        stop = ""
        if self._frame is not None and messages[-1]["role"] == ASSISTANT:
            stop = (self._frame.call if "tool_calls" in messages[-1] else self._frame.answer).lacking
        spans = self._find_turns(text + stop, messages, tools, places)
        for number, (start, end) in spans.items():
            if "tool_calls" in messages[number]:
                dropped.check_calls(text[start:end], messages[number], number)
        if len(messages) - 1 in turns:
            text += stop
        return Rendered(text, [spans[number] for number in turns], typed)


class ChatRenderer:
    """Chooses the format for each row: a row may bring tools, which some models have a template for, and variables."""

    def __init__(self, config: Config, rules: Rules) -> None:
        if config.library.split_special_tokens:
            raise ValueError(
                "A chat template's markers must stay whole, so it takes no split_special_tokens=True. Those that are "
                "typed in a message stay text without it."
            )
        self._config, self._rules, self._sources = config, rules, template_sources(config, rules)
        self.clock = Clock()
        usual = self._format(has_tools=False, variables={})  # A fault in the template shows now.
        self._misfit = usual.misfit(config, rules)
        self._notices = Notices() if self._misfit else None

    def warn_of_misfit(self) -> None:
        """For the tasks that teach a model to write turns."""
        if self._misfit and self._notices:
            self._notices.give(Notice.MISFIT, self._misfit)

    def __getstate__(self) -> dict[str, Any]:
        """Less what is built on first use, so that using a collator does not change its fingerprint in `datasets`."""
        return {name: value for name, value in vars(self).items() if name != "_formats"}

    @cached_property
    def _formats(self) -> dict[tuple[bool, str], ChatFormat]:
        return {}

    @property
    def first_markers(self) -> tuple[str, ...]:
        return self._format(has_tools=False, variables={}).first_markers

    def format_and_tools(self, row: ChatRow) -> tuple[ChatFormat, Any]:
        variables: Mapping[str, Any] = {}
        if row.variables is not None and not is_missing(row.variables):
            try:
                variables = check_variables(row.variables)
            except (TypeError, ValueError) as error:
                raise ChatError(f"has variables that cannot be used: {error}") from None
        tools = None if row.tools is None else tools_of(row.tools)
        if tools is None:
            tools = variables.get("tools") or (self._rules.get("chat_template_kwargs") or {}).get("tools")
        return self._format(tools is not None, variables), tools

    def _format(self, has_tools: bool, variables: Mapping[str, Any]) -> ChatFormat:
        uses_tool_template = has_tools and "tool_use" in self._sources
        key = uses_tool_template, repr(variables) if variables else ""
        if key not in self._formats:
            if len(self._formats) >= _MOST_FORMATS:
                self._formats.clear()
            source = self._sources["tool_use" if uses_tool_template else "default"]
            template = ChatTemplate(source, self._config, self._rules, variables, self.clock)
            keeps = self._rules.get("split_special_tokens") is not False
            self._formats[key] = ChatFormat(template, self._config, keeps_markers_as_text=keeps)
        return self._formats[key]
