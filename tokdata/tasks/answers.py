"""Extractive question answering: where in each window of a context its answer lies."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokdata.config.rules import Rules
from tokdata.core.messages import excerpt, number
from tokdata.core.planes import IGNORED, MARKS
from tokdata.core.ragged import Array, Segments, Templated, Tokens, lengths_of
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.task import Task, TaskPipeline
from tokdata.source.columns import Columns, Inputs, common_size, label_gaps, usable_rows
from tokdata.source.lists import missing_in
from tokdata.source.selection import Selection
from tokdata.source.table import Table, is_missing, python_values
from tokdata.tokenize.spans import token_spans

_START, _END = 1, 2
_NO_ANSWER = (-1, -1)


@dataclass(frozen=True)
class AnswerSpans(Task):
    """`text=` is the question, `pair=` the context, and `column` holds SQuAD's `text` and `answer_start`.

    A long context becomes windows, and one that lacks the whole answer points at its first token. With no column,
    the rows get no positions.

    >>> from tokdata import Collator
    >>> row = {"question": "a", "context": "a b ab", "answers": {"text": ["b ab"], "answer_start": [2]}}
    >>> batch = Collator("wordlevel", task=AnswerSpans("answers"))([row])
    >>> batch["start_positions"].tolist(), batch["end_positions"].tolist()
    ([2], [3])
    """

    column: str | None = None

    def pipeline(self, plain: Pipeline) -> TaskPipeline:
        return _AnswersPipeline(plain, self)


def _first_answer(answers: Any, row: int) -> tuple[str, int] | None:
    try:
        if not isinstance(answers, Mapping):
            answers = answers[0] if len(answers) else {"text": [], "answer_start": []}
        text, start = answers["text"], answers["answer_start"]
        if isinstance(text, str):
            return text, int(start)
        return (str(text[0]), int(start[0])) if len(text) else None
    except (KeyError, IndexError, TypeError, ValueError):
        raise ValueError(
            f"The answers of row {number(row)} are {excerpt(answers)}, not like "
            "{'text': ['Paris'], 'answer_start': [42]}."
        ) from None


def _byte_span(answers: Any, context: str, row: int) -> tuple[int, int]:
    text, start = _first_answer(answers, row) or ("", 0)
    if not text.strip():
        return _NO_ANSWER
    if start < 0 or not context.startswith(text, start):
        found = excerpt(context[max(start, 0) :][: len(text)])
        raise ValueError(f"The answer of row {number(row)} is {excerpt(text)}, but at {start} its context has {found}.")
    start = len(context[: start + len(text) - len(text.lstrip())].encode())
    return start, start + len(text.strip().encode())


class _AnswersPipeline(TaskPipeline):
    takes_pairs = True

    def __init__(self, plain: Pipeline, task: AnswerSpans) -> None:
        truncation, defaults = plain.settings.truncation, Rules()
        limit = truncation.max_length if truncation else plain.config.model.max_length
        if limit and plain.rules.get("truncation") not in (False, "do_not_truncate", "error"):
            defaults = {"truncation": "only_second", "return_overflowing_tokens": True, "stride": min(limit // 4, 128)}
            if plain.rules.get("truncation") is True:
                plain = plain.with_rules({"truncation": "only_second"})
        super().__init__(plain, task, defaults)
        self._column = task.column
        if self.settings.truncation and "stride" not in plain.rules:  # A long question leaves short windows.
            self.settings = replace(self.settings, truncation=replace(self.settings.truncation, stride_yields=True))
        self._needs_raw_offsets = not self.engine.is_fast  # The library would otherwise be asked twice.

    @property
    def stored_labels(self) -> tuple[str, ...]:
        return MARKS if self._column else ()

    def check_selection(self, selection: Selection) -> Selection:
        selection = super().check_selection(selection)
        return replace(selection, also=(*selection.also, "question", "context"))

    def _read_text(self, table: Table, selection: Selection, validate: bool) -> Inputs:
        if not table.unnamed:
            selection = replace(selection, text=selection.text or "question", pair=selection.pair or "context")
        inputs = super()._read_text(table, selection, validate)
        if inputs.second is None:
            raise ValueError("AnswerSpans takes pairs of a question and its context, and these rows are single texts.")
        if self._column is None:
            return inputs
        answers = python_values(table.values(self._find(table, self._column)))
        size = common_size(inputs.sizes | {table.where(self._column): len(answers)})
        gaps, spans = [*inputs.gaps, label_gaps(missing_in(answers))], np.full((size, 2), -1)
        for row in usable_rows(size, gaps, self.settings.on_missing).tolist():
            if not is_missing(answers[row]):
                spans[row] = _byte_span(answers[row], inputs.second.string(row), row)
        return inputs._replace(gaps=gaps, target=spans)

    def keep(self, *, pair: bool) -> None:
        """An answer may lie anywhere."""

    def fit(self, columns: Columns, whole: Segments) -> Segments | Templated:
        if columns.target is None:
            return self.truncate(columns, whole)
        questions, contexts, rows = whole
        assert contexts is not None
        assert columns.second is not None
        owners = np.flatnonzero(columns.target[rows, 0] >= 0)
        spans = token_spans(self.engine, columns.second.take(rows), contexts, owners, columns.target[rows[owners]])
        for row in rows[owners[lengths_of(spans) < 1]][:1]:
            raise ValueError(f"The answer of row {number(row)} has no tokens: the tokenizer drops all of it.")
        # As labels, the two ends follow their tokens through windows and the template.
        flags = np.zeros(len(contexts.ids), np.int32)
        flags[spans[:, 0]] = _START
        flags[spans[:, 1] - 1] |= _END
        unflagged = np.zeros(len(questions.ids), np.int32)
        flagged = Segments(questions._replace(labels=unflagged), contexts._replace(labels=flags), rows)
        planes, rows = self.ready(self.truncate(columns, flagged))
        return _with_marks(planes, rows)


def _with_marks(planes: dict[str, Tokens], rows: Array) -> Templated:
    flags, bounds, *_ = planes.pop("labels")
    marks = np.full((2, len(rows)), -1, np.int32)
    for mark, flag in zip(marks, (_START, _END), strict=True):
        places = np.flatnonzero((flags != IGNORED) & (flags & flag > 0))
        windows = bounds[:, 1].searchsorted(places, "right")
        mark[windows] = places - bounds[windows, 0]
    marks[:, marks.min(axis=0) < 0] = 0
    return Templated(planes | {name: Tokens.one_each(mark) for name, mark in zip(MARKS, marks, strict=True)}, rows)
