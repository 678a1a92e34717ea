"""Renders a conversation as `transformers` does."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser

from tokdata.chat.dialect import find_dialect
from tokdata.chat.limits import METER, LimitedSandbox, Meter, TemplateLimitError
from tokdata.chat.messages import ChatError, Message
from tokdata.compat.jinja import flatten_globals, render_without_copying
from tokdata.config.locate import Config
from tokdata.config.rules import Rules
from tokdata.config.settings import MAX_ROW_BYTES
from tokdata.config.special import template_tokens
from tokdata.core.messages import excerpt, listing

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


def template_sources(config: Config, rules: Rules) -> dict[str, str]:
    """The template that was passed, or else the model's own, by their names. There is always one called "default"."""
    passed = rules.get("chat_template")
    own = dict(config.model.chat_templates)
    sources = {"default": own.get(passed, passed)} if passed else own
    if "default" not in sources:
        others = f", but only {listing(own)}" if own else ""
        raise ValueError(f"{config.name} has no chat template{others}. Pass chat_template= with one, as Jinja text.")
    if "messages" not in sources["default"]:
        raise ValueError(f"chat_template takes Jinja text that uses `messages`; got {excerpt(sources['default'])}.")
    return sources


class Clock:
    """Gives the date when it was first asked for, so that a row keeps its length in a run that goes past midnight."""

    def __init__(self) -> None:
        self._dates: dict[str, str] = {}

    def __call__(self, form: str) -> str:
        if form not in self._dates:
            self._dates[form] = datetime.now().strftime(form)
        return self._dates[form]

    def reset(self) -> None:
        self._dates = {}


class ChatTemplate:
    """One template with the variables that it may use. `variables` are a row's own, and outrank the rules'."""

    def __init__(self, source: str, config: Config, rules: Rules, variables: Mapping[str, Any], clock: Clock) -> None:
        self._template = _compiled(source)
        tokens = template_tokens(config, rules)
        self._variables = {
            **self._template.globals, "strftime_now": clock, "documents": None, **tokens,
            **(rules.get("chat_template_kwargs") or {}), **variables,
        }  # fmt: skip
        self.end_token = tokens.get("eos_token")
        self.start_and_end_tokens = [tokens[role] for role in ("bos_token", "eos_token") if role in tokens]
        self.markers = [token.content for token in config.library.added_tokens if token.content.strip()]
        """The added tokens, any of which may be what ends a turn."""
        self._max_characters = _TEXT_PER_ROW_BYTE * max(rules.get("max_row_bytes") or 0, MAX_ROW_BYTES)
        self._try_out()
        self.dialect = find_dialect(self._render_as_given)

    def _try_out(self) -> None:
        """Refuse a template that never ends. A short conversation has the lowest limit, so it shows that soonest."""
        try:
            with suppress(*_TEMPLATE_ERRORS):  # The template may want other messages than these.
                self._render(_TRIAL, None, prompt=False)
        except TemplateLimitError as error:
            raise ValueError(f"The chat template {error}.") from None

    def render(self, messages: Sequence[Message], tools: Any = None, *, prompt: bool = False) -> str:
        """A conversation as text. With `prompt`, the text goes on to open the assistant's next turn."""
        return self._render_as_given(self.dialect.messages(messages), self.dialect.tools(tools), prompt)

    def _render_as_given(self, messages: Sequence[Message], tools: Any, prompt: bool = False) -> str:
        try:
            return self._render(messages, tools, prompt)
        except TemplateLimitError as error:
            raise ChatError(f"cannot be rendered: the chat template {error}.") from None
        except _TEMPLATE_ERRORS as error:
            raise ChatError(f"is refused by the chat template: {str(error)[:200]!r}") from None

    def _render(self, messages: Sequence[Message], tools: Any, prompt: bool) -> str:
        meter = Meter(messages, tools, self._max_characters)
        own = {"messages": messages, "tools": tools, "add_generation_prompt": prompt, METER: meter}
        return render_without_copying(self._template, self._variables | own)
