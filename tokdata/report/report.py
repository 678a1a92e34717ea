"""The report that users hold."""

import copy
import json
import os
from pathlib import Path
from typing import Any

from tokdata.report.view.report import report_html, report_text


class Report:
    """Made by `dataset.report()`. It draws itself in a notebook, and prints as text."""

    def __init__(self, figures: dict[str, Any]) -> None:
        self._figures = figures

    @property
    def missing_tokens(self) -> list[str]:
        """The characters or words that the tokenizer cannot spell and that are safe to add, ready for `add_tokens=`."""
        return list(self._figures.get("missing_tokens", ()))

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as plain values that JSON can hold."""
        return copy.deepcopy(self._figures)

    def to_html(self) -> str:
        """A whole page, with no scripts and nothing to fetch."""
        return report_html(self._figures, standalone=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a page, JSON or text, as the path ends in .html, .json or .txt."""
        path = Path(path).expanduser()
        match path.suffix.lower():
            case ".html":
                text = self.to_html()
            case ".json":
                text = json.dumps(self._figures, indent=2)
            case ".txt":
                text = repr(self)
            case _:
                raise ValueError(
                    f"A report is saved as .html, .json, .txt; got {str(path)!r}. Give the path one of those endings."
                )
        path.write_text(text + "\n", encoding="utf-8")

    def _repr_html_(self) -> str:
        return report_html(self._figures, standalone=False)

    def __repr__(self) -> str:
        return report_text(self._figures)
