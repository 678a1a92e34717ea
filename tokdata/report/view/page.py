"""HTML with no scripts and nothing to fetch. Every value is escaped."""

from functools import cache
from typing import Any

import jinja2

from tokdata.core.messages import visible


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("tokdata.report.view"), autoescape=True, trim_blocks=True, lstrip_blocks=True,
        undefined=jinja2.StrictUndefined, finalize=lambda value: visible(value) if type(value) is str else value,
    )  # fmt: skip


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.html").render(values)
