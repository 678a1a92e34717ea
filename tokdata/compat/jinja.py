"""What chat templates use of Jinja's lower levels: its render function, its contexts and its syntax tree."""

from typing import Any

import jinja2
from jinja2 import nodes


def flatten_globals(template: jinja2.Template) -> None:
    """Turn the template's globals from a ChainMap, which is slow to copy for each rendering, into a dict."""
    template.globals = dict(template.globals)


def render_without_copying(template: jinja2.Template, variables: dict[str, Any]) -> str:
    """Do what `template.render` does, which copies the variables three times.

    `variables` must include the template's globals. Filters find that very dict as `context.parent`.
    """
    return "".join(template.root_render_func(template.new_context(variables, shared=True)))


def through_filter(name: str, expression: nodes.Expr) -> nodes.Filter:
    """The syntax tree of `expression | name`."""
    return nodes.Filter(expression, name, [], [], None, None, lineno=expression.lineno)
