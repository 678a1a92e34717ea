"""Renders a conversation as `transformers` does."""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import cache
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
from tokdata.tasks.messages import ChatError, Message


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
        self.markers = [token.content for token in config.library.added_tokens if token.content.strip()]

    def render(self, messages: Sequence[Message], tools: Any = None, *, prompt: bool = False) -> str:
        try:
            return _compiled(self._source).render(
                self._tokens, messages=messages, tools=tools, documents=None, add_generation_prompt=prompt
            )
        except (jinja2.TemplateError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ChatError(f"is refused by the chat template: {str(error)[:200]!r}") from None
