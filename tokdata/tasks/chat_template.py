"""Renders a conversation as `transformers` does, and finds the assistant's turns in the text."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache, cached_property
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokdata.config.locate import Config
from tokdata.config.rules import Rules
from tokdata.config.special import template_tokens
from tokdata.notices import excerpt

Message = dict[str, Any]
Span = tuple[int, int]
ASSISTANT = "assistant"
_ROLES = {"human": "user", "gpt": ASSISTANT} | {role: role for role in ("system", "user", ASSISTANT, "tool")}
_STAND_IN = "x7Qk2ZvW9aTq"


class ChatError(ValueError):
    """What is wrong with a conversation, as words to follow "Row 3"."""


def messages_of(conversation: Any) -> list[Message]:
    if isinstance(conversation, str | Mapping) or not hasattr(conversation, "__iter__"):
        raise ChatError(f"is {excerpt(conversation)}, not a list of messages.")
    return list(map(_message, conversation))


def _message(turn: Any) -> Message:
    # Arrow fills in the keys that only other messages have.
    message = {key: value for key, value in turn.items() if value is not None} if isinstance(turn, Mapping) else {}
    if "role" not in message and message.keys() >= {"from", "value"}:
        message["role"], message["content"] = message.pop("from"), message.pop("value")
    if not isinstance(message.get("role"), str) or not message.keys() & {"content", "tool_calls"}:
        raise ChatError(f"has the message {excerpt(turn)}, which needs role and content, or from and value.")
    message["role"] = _ROLES.get(message["role"].lower(), message["role"])
    return message


class _Generation(jinja2.ext.Extension):
    """Some templates mark the assistant's text with this tag. It is rendered as if it were not there."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@cache
def _compiled(source: str) -> jinja2.Template:
    extensions = [_Generation, jinja2.ext.LoopControlExtension]
    sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    sandbox.filters["tojson"] = _to_json
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    try:
        template = sandbox.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"The chat template is not valid Jinja, at line {error.lineno}: {error}") from None
    template.globals = dict(template.globals)  # Each render copies them, which is slow from a ChainMap.
    return template


class ChatTemplate:
    def __init__(self, config: Config, rules: Rules) -> None:
        source = rules.get("chat_template") or config.model.chat_template
        if source is None:
            raise ValueError(f"{config.name} has no chat template. Pass chat_template= with one, as Jinja text.")
        if "messages" not in source:
            raise ValueError(f"chat_template takes Jinja text that uses `messages`; got {excerpt(source)}.")
        _compiled(source)
        self._source, self._tokens = source, template_tokens(config, rules)
        self._markers = [token.content for token in config.library.added_tokens if token.content.strip()]

    def render(self, messages: Sequence[Message], tools: Any = None, *, prompt: bool = False) -> str:
        try:
            return _compiled(self._source).render(
                self._tokens, messages=messages, tools=tools, documents=None, add_generation_prompt=prompt
            )
        except (jinja2.TemplateError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ChatError(f"is refused by the chat template: {str(error)[:200]!r}") from None

    @cached_property
    def closings(self) -> list[str]:
        """The text that ends an assistant's turn: with a turn after it, and as the last."""
        exchange = [{"role": "user", "content": "a"}, {"role": ASSISTANT, "content": _STAND_IN}]
        try:
            _, between, last = self.render(exchange * 2).split(_STAND_IN)
        except ValueError:  # Turns must then be found by rendering each in its turn.
            return []
        marker = re.compile(rf"\s*(?:{'|'.join(map(re.escape, sorted(self._markers, key=len, reverse=True)))})")
        shared = os.path.commonprefix([between, last])  # noqa: RUF071
        found = [match[0] for text in (between, last) if self._markers and (match := marker.match(text))]
        return [*found, shared.rstrip() or shared]

    def render_with_turns(self, messages: Sequence[Message], tools: Any) -> tuple[str, list[Span]]:
        """The text, and where each assistant's turn lies in it, end marker included."""
        turns = [place for place, message in enumerate(messages) if message["role"] == ASSISTANT]
        text = self.render(messages, tools)
        return text, self._by_stand_ins(text, messages, tools, turns) or self._by_prefixes(text, messages, tools, turns)

    def _by_stand_ins(self, text: str, messages: Sequence[Message], tools: Any, turns: list[int]) -> list[Span]:
        """Renders the frame around the turns. No marker is searched for, so none typed in a message can mislead."""
        contents = [messages[turn].get("content") for turn in turns]
        if not all(isinstance(content, str) for content in contents) or any(len(messages[t]) > 2 for t in turns):
            return []
        stand_in = {"role": ASSISTANT, "content": _STAND_IN}
        frame = self.render([stand_in if m["role"] == ASSISTANT else m for m in messages], tools).split(_STAND_IN)
        if len(frame) != len(turns) + 1:
            return []
        for trim in (str, str.strip, str.lstrip, str.rstrip):
            shown = [trim(str(content)) for content in contents]
            if text == frame[0] + "".join(map(str.__add__, shown, frame[1:])):
                break
        else:
            return []
        spans, start = [], len(frame[0])
        for content, after in zip(shown, frame[1:], strict=True):
            if (end := next(filter(after.startswith, self.closings), None)) is None:
                return []
            spans.append((start, start + len(content) + len(end)))
            start += len(content) + len(after)
        return spans

    def _by_prefixes(self, text: str, messages: Sequence[Message], tools: Any, turns: list[int]) -> list[Span]:
        """For tool calls and other turns that a template does more with: each is what it adds to the prompt."""
        spans: list[Span] = []
        for turn in turns:
            before, through = self.render(messages[:turn], tools, prompt=True), self.render(messages[: turn + 1], tools)
            through = through.rstrip()
            is_in_order = len(through) > len(before) >= (spans[-1][1] if spans else 0)
            if not (is_in_order and text.startswith(through) and text.startswith(before)):
                raise ChatError(
                    f"has an assistant's turn, message {turn}, that cannot be located: the chat template leaves it "
                    "out, or rewrites it when more follows. Pass a chat_template= that does neither."
                )
            spans.append((len(before), len(through)))
        return spans
