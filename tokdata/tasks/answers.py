"""Extractive question answering: where in each window of a context its answer lies."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from tokdata.config.rules import Rules
from tokdata.config.template import FIRST, SECOND
from tokdata.core.messages import excerpt, number
from tokdata.core.planes import IGNORED, MARKS
from tokdata.core.ragged import Array, Segments, Sequences, Templated, Tokens, lengths_of
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader
from tokdata.source.lists import missing_in
from tokdata.source.table import is_missing, python_values
from tokdata.tokenize.spans import token_spans

_START, _END = 1, 2
_NO_ANSWER = (-1, -1)
_CLASS_NAMES = ("[CLS]", "<cls>", "<CLS>", "<|cls|>")


@dataclass(frozen=True)
class AnswerSpans(Task):
    """`text=` is the question, `pair=` the context, and `column` holds SQuAD's `text` and `answer_start`.

    A long context becomes windows, and one that lacks the whole answer points at the class token. With no column,
    the rows get no positions.

    >>> from tokdata import Collator
    >>> row = {"question": "a", "context": "a b ab", "answers": {"text": ["b ab"], "answer_start": [2]}}
    >>> batch = Collator("wordlevel", task=AnswerSpans("answers"))([row])
    >>> batch["start_positions"].tolist(), batch["end_positions"].tolist()
    ([2], [3])
    """

    column: str | None = None

    def spec(self, tools: Tools) -> TaskSpec:
        truncation, asked = tools.settings.truncation, tools.rules.get("truncation")
        limit = truncation.max_length if truncation else tools.config.model.max_length
        windows, fixed = Rules(), Rules()
        if limit and asked not in (False, "do_not_truncate", "error"):
            windows = {"truncation": "only_second", "return_overflowing_tokens": True, "stride": min(limit // 4, 128)}
            if asked is True:
                fixed = {"truncation": "only_second"}
        return TaskSpec(
            columns={"text": "question", "pair": "context"},
            values={} if self.column is None else {"answers": self.column},
            outputs=[Output(labels="none" if self.column is None else "span")],
            takes_pairs=True,
            default_rules=windows,
            fixed_rules=fixed,
            has_alignment=True,
            stride_yields="stride" not in tools.rules,  # A long question leaves short windows.
        )

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundAnswerSpans(self, tools, spec)


def _first_answer(answers: Any, row: int) -> tuple[str, int] | None:
    """The text and the start of a row's first answer, from a dict of lists or a list of dicts."""
    try:
        if not isinstance(answers, Mapping):
            answers = answers[0] if len(answers) else {"text": [], "answer_start": []}
        text, start = answers["text"], answers["answer_start"]
        if isinstance(text, str):
            return text, int(start)
        return (str(text[0]), int(start[0])) if len(text) else None
    except (KeyError, IndexError, OverflowError, TypeError, ValueError):
        raise ValueError(
            f"The answers of row {number(row)} are {excerpt(answers)}, not like "
            "{'text': ['Paris'], 'answer_start': [42]}."
        ) from None


def _byte_span(answers: Any, context: str, row: int) -> tuple[int, int]:
    """Where the first answer, less its outer spaces, lies in the UTF-8 of its context."""
    text, start = _first_answer(answers, row) or ("", 0)
    if not text.strip():
        return _NO_ANSWER
    if start < 0 or not context.startswith(text, start):
        found = excerpt(context[max(start, 0) :][: len(text)])
        raise ValueError(
            f"The answer of row {number(row)} is {excerpt(text)}, but at {start} its context has {found}. Correct its "
            "answer_start, which counts characters from 0."
        )
    start = len(context[: start + len(text) - len(text.lstrip())].encode())
    return start, start + len(text.strip().encode())


class _BoundAnswerSpans(BoundTask):
    """Its data is each row's answer as a byte span in the context, or `_NO_ANSWER`."""

    def read(self, reader: ColumnReader) -> None:
        name, table = type(self.task).__name__, reader.table
        reader.read_texts(self.spec.columns, name)
        if "pair" not in reader.texts:
            raise ValueError(f"{name} takes pairs of a question and its context, and these rows are single texts.")
        if not self.spec.values:
            return
        column = table.find(self.spec.values["answers"], f"{name}'s column")
        answers = python_values(table.values(column))
        reader.note_size(table.where(column), len(answers))
        reader.note_missing_labels(missing_in(answers))
        spans = reader.task_data = np.full((len(answers), 2), _NO_ANSWER)
        for row in reader.usable_rows().tolist():
            if not is_missing(answers[row]):
                spans[row] = _byte_span(answers[row], reader.texts["pair"].string(row), row)

    def encode(self, rows: Rows) -> Sequences:
        tools = self.tools
        # An answer may lie anywhere, so the texts are read whole. Where the library tokenizes them anyway, it gives
        # the offsets in the same call.
        offsets = not tools.engine.is_fast
        questions, contexts = (tools.tokenize(rows, role, offsets=offsets) for role in ("text", "pair"))
        if rows.task_data is None:
            return tools.fit(rows, questions, contexts)

        byte_spans = rows.task_data[rows.numbers]
        answered = np.flatnonzero(byte_spans[:, 0] >= 0)
        spans = token_spans(tools.engine, rows.texts("pair"), contexts, answered, byte_spans[answered])
        lost = rows.numbers[answered[lengths_of(spans) < 1]]
        if len(lost):
            raise ValueError(f"The answer of row {number(lost[0])} has no tokens: the tokenizer drops all of it.")
        # As labels, flags on the answer's two ends follow their tokens through the windows and the template.
        flags = np.zeros(len(contexts.ids), np.int32)
        flags[spans[:, 0]] = _START
        flags[spans[:, 1] - 1] |= _END
        windows = tools.fit(rows, questions, contexts._replace(labels=flags))
        return _with_positions(tools.templated(windows), self._no_answer_positions(windows))

    def _slots_before_no_answer(self) -> list[int]:
        """What the template puts before its class token. If it has none, before its first slot outside the context."""
        config = self.tools.config
        slots = [slot.id for slot in self.tools.first_layout.template(pair=True).slots]
        declared = dict(config.model.named_tokens).get("cls_token")
        for candidate in (declared, *_CLASS_NAMES):
            class_id = config.library.id_of(candidate) if isinstance(candidate, str) else candidate
            if class_id is not None and class_id in slots:
                return slots[: slots.index(class_id)]
        return list(takewhile(lambda slot: slot == SECOND, slots))

    def _no_answer_positions(self, windows: Segments) -> Array:
        """These come from the template and not from the ids, since a text may have the class token typed in it."""
        assert windows.second is not None
        texts = {FIRST: windows.first, SECOND: windows.second}
        positions = np.zeros(len(windows.rows), np.int64)
        for slot in self._slots_before_no_answer():
            positions += lengths_of(texts[slot].bounds) if slot in texts else 1
        return positions


def _with_positions(flagged: Templated, no_answer: Array) -> Templated:
    """Turns the plane of flags into each window's start and end position. Both are `no_answer` if it lacks a flag."""
    planes = dict(flagged.planes)
    flags, bounds, *_ = planes.pop("labels")
    positions = np.full((2, len(flagged.rows)), -1, np.int32)
    for own, flag in zip(positions, (_START, _END), strict=True):
        places = np.flatnonzero((flags != IGNORED) & (flags & flag > 0))
        windows = bounds[:, 1].searchsorted(places, "right")
        own[windows] = places - bounds[windows, 0]
    lacks_answer = positions.min(axis=0) < 0
    positions[:, lacks_answer] = no_answer[lacks_answer]
    planes |= {name: Tokens.one_each(own) for name, own in zip(MARKS, positions, strict=True)}
    return Templated(planes, flagged.rows)
