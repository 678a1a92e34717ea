"""Renders a conversation as `transformers` does."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser

from tokdata.compat.jinja import flatten_globals, render_without_copying
from tokdata.config.locate import Config
from tokdata.config.rules import Rules
from tokdata.config.settings import MAX_ROW_BYTES
from tokdata.config.special import template_tokens
from tokdata.core.messages import excerpt
from tokdata.tasks.chat.limits import METER, LimitedSandbox, Meter, TemplateLimitError
from tokdata.tasks.chat.messages import ChatError, Message

_TEXT_PER_ROW_BYTE = 4
"""A template may write more than ends up in the row: what a macro writes is written again by its caller."""
_TRIAL = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
_TEMPLATE_ERRORS = (jinja2.TemplateError, ArithmeticError, LookupError, TypeError, ValueError, RecursionError)


class _Generation(jinja2.ext.Extension):
    """Some templates mark the assistant's text with this tag. It is rendered as if it were not there."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Replaces Jinja's `tojson`, which escapes HTML and sorts keys. That of `transformers` does neither."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@cache
def _compiled(source: str) -> jinja2.Template:
    """The template for some Jinja text. It is cached here because a compiled template cannot be pickled."""
    extensions = [_Generation, jinja2.ext.LoopControlExtension]
    sandbox = LimitedSandbox(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    sandbox.filters["tojson"] = _to_json
    sandbox.globals["raise_exception"] = _refuse
    try:
        template = sandbox.metered(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"The chat template is not valid Jinja, at line {error.lineno}: {error}") from None
    flatten_globals(template)
    return template


class ChatTemplate:
    """The chat template that was passed, or else the model's own, with the variables that it may use."""

    def __init__(self, config: Config, rules: Rules) -> None:
        source = rules.get("chat_template") or config.model.chat_template
        if source is None:
            raise ValueError(f"{config.name} has no chat template. Pass chat_template= with one, as Jinja text.")
        if "messages" not in source:
            raise ValueError(f"chat_template takes Jinja text that uses `messages`; got {excerpt(source)}.")
        _compiled(source)  # So that a syntax error is raised now.
        self._source = source
        self._tokens = template_tokens(config, rules)
        self.markers = [token.content for token in config.library.added_tokens if token.content.strip()]
        """The added tokens, any of which may be what ends a turn."""
        self._max_characters = _TEXT_PER_ROW_BYTE * max(rules.get("max_row_bytes") or 0, MAX_ROW_BYTES)
        self._dates: dict[str, str] = {}
        self._try_out()

    def _date(self, form: str) -> str:
        """The date when it was first asked for, so that a row keeps its length in a run that goes past midnight."""
        if form not in self._dates:
            self._dates[form] = datetime.now().strftime(form)
        return self._dates[form]

    def forget_dates(self) -> None:
        self._dates = {}

    def _try_out(self) -> None:
        """Refuse a template that never ends. A short conversation has the lowest limit, so it shows that soonest."""
        try:
            with suppress(*_TEMPLATE_ERRORS):  # The template may want other messages than these.
                self._render(_TRIAL, None, prompt=False)
        except TemplateLimitError as error:
            raise ValueError(f"The chat template {error}.") from None

    def render(self, messages: Sequence[Message], tools: Any = None, *, prompt: bool = False) -> str:
        """A conversation as text. With `prompt`, the text goes on to open the assistant's next turn."""
        try:
            return self._render(messages, tools, prompt)
        except TemplateLimitError as error:
            raise ChatError(f"cannot be rendered: the chat template {error}.") from None
        except _TEMPLATE_ERRORS as error:
            raise ChatError(f"is refused by the chat template: {str(error)[:200]!r}") from None

    def _render(self, messages: Sequence[Message], tools: Any, prompt: bool) -> str:
        template = _compiled(self._source)
        variables = {
            **template.globals, **self._tokens, "messages": messages, "tools": tools, "documents": None,
            "add_generation_prompt": prompt, "strftime_now": self._date,
            METER: Meter(messages, tools, self._max_characters),
        }  # fmt: skip
        return render_without_copying(template, variables)
