"""Next-token prediction on plain documents."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokdata.config.template import opening
from tokdata.core.planes import IDS, IGNORED
from tokdata.core.ragged import Segments, Templated, Tokens
from tokdata.layout.overlap import starts_a_row, unscore_overlaps
from tokdata.pipeline.output_layout import closing
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.tasks.decoder import decoder_spec, without_end


@dataclass(frozen=True)
class CausalLM(Task):
    """Every real token is its own label, and each whole document ends with exactly one end token.

    Args:
        end_encoded_rows: Whether rows that `tokdata encode` stored with no task get that end token too.

    >>> from tokdata import Collator
    >>> Collator("wordlevel", task=CausalLM())(["a", "a b"])["labels"].tolist()
    [[5, 1, -100], [5, 6, 1]]
    """

    end_encoded_rows: bool = True

    def identity(self) -> list[Any]:
        """The option is left out, since a state that depends on it is told by its rows' lengths."""
        return Task.identity(replace(self, end_encoded_rows=True))

    def spec(self, tools: Tools) -> TaskSpec:
        return decoder_spec(Output(labels="every_token"))

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundCausalLM(self, tools, spec)


class _BoundCausalLM(BoundTask):
    def __init__(self, task: CausalLM, tools: Tools, spec: TaskSpec) -> None:
        super().__init__(task, tools, spec)
        self.ends_encoded_rows = task.end_encoded_rows
        template, truncation = tools.first_layout.template(pair=False), tools.settings.truncation
        self._adds_end = tools.end_id not in closing(template)
        self._opening_count, self._closing_count = opening(template).special_count, len(closing(template))
        self._lists_last_window_first = truncation is not None and truncation.from_left

    def encode(self, rows: Rows) -> Templated:
        tools = self.tools
        tokens = without_end(tools.tokenize(rows, limit=tools.token_limit()), tools.end_id)
        if self._adds_end:  # Before truncation, so that a document that is cut does not seem to end.
            tokens = tools.join(tokens, tools.end_id)
        cut = tools.fit(rows, tokens)
        items = tools.templated(cut)
        if len(cut.rows) == len(rows):
            return _with_ids_as_labels(items)
        return items._replace(planes=items.planes | {"labels": self._labels_of_windows(cut, items.planes[IDS])})

    def _labels_of_windows(self, windows: Segments, templated: Tokens) -> Tokens:
        labels, bounds = templated.ids.copy(), templated.bounds
        unscore_overlaps(labels, bounds[:, 0] + self._opening_count, windows.first.bounds, windows.rows)
        # Every window repeats the template, whose tokens are scored only where the document really opens or closes.
        is_listed_first = starts_a_row(windows.rows)
        opens, closes = is_listed_first, np.roll(is_listed_first, -1)
        if self._lists_last_window_first:
            opens, closes = closes, opens
        labels[bounds[~opens, :1] + np.arange(self._opening_count)] = IGNORED
        labels[bounds[~closes, 1:] - 1 - np.arange(self._closing_count)] = IGNORED
        return Tokens(labels, bounds)

    def from_stored(self, stored: Templated) -> Templated:
        return stored if "labels" in stored.planes else _with_ids_as_labels(self.tools.templated(stored))


def _with_ids_as_labels(items: Templated) -> Templated:
    labels = items.planes[IDS]
    if mask := items.planes.get("attention_mask"):  # These rows were stored with their pads.
        labels = labels._replace(ids=np.where(mask.ids, labels.ids, IGNORED))
    return items._replace(planes=items.planes | {"labels": labels})
