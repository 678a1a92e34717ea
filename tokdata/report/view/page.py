"""HTML with no scripts and nothing to fetch. Every value is escaped."""

from functools import cache
from typing import Any

import jinja2

from tokdata.core.messages import visible


def _escape_controls(value: Any) -> Any:
    """Applied to each value that a page writes. Markup is a subclass of str, and is left as it is."""
    return visible(value) if type(value) is str else value


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("tokdata.report.view"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_escape_controls,
    )


def render(template: str, **values: Any) -> str:
    """Fill in the page of this name, from the package's `templates` folder."""
    return _environment().get_template(f"{template}.html").render(values)
