"""One pass over a dataset's rows, uncut."""

from dataclasses import replace
from typing import Any

import numpy as np

from tokdata.core.jit import kernel
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Templated, Texts, Tokens, lengths_of, positions_in
from tokdata.loading.lengths import lengths_in, real_spans, with_progress
from tokdata.pipeline.checks import check_ids_unchanged
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.task import opening, with_task
from tokdata.report.losses import LostCharacters, LostWords
from tokdata.source.columns import Columns

_BYTES_AT_ONCE, _EXAMPLES = 8 << 20, 3
_SEARCHED, _SHOWN = 10_000, 54
UNKNOWN, SPECIAL, DOUBLED, VANISHED, EMPTY = 1, 2, 4, 8, 16


@kernel
def _scan(ids: Array, bounds: Array, kinds: Array, opener: int, uses: Array, flags: Array) -> None:
    """`opener` is the token that the template puts before the text, or -1."""
    for row in range(len(bounds)):
        start, end, found = bounds[row, 0], bounds[row, 1], 0
        for at in range(start, end):
            uses[ids[at]] += 1
            found |= kinds[ids[at]]
        if start == end:
            found = EMPTY
        elif ids[start] == opener or (
            end - start > 1 and ids[start] == ids[start + 1] and kinds[ids[start]] == SPECIAL
        ):
            found |= DOUBLED
        flags[row] = found


def _lenient(pipeline: Pipeline, *, cuts: bool) -> Pipeline:
    """The report counts what the dataset's own rules would refuse."""
    rules: dict[str, Any] = {"on_unknown": "allow", "on_missing": "keep", "return_offsets_mapping": False}
    if not cuts:
        rules |= {"truncation": False, "return_overflowing_tokens": False}
    elif pipeline.rules.get("truncation") == "error":
        rules |= {"truncation": "longest_first"}
    task = replace(pipeline.task, max_length=None) if pipeline.has_free_labels and not cuts else pipeline.task
    return with_task(pipeline.plain.with_rules(rules), task)


class Survey:
    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array) -> None:
        self._pipeline, self._columns, self.rows = pipeline, columns, rows
        library, engine = pipeline.config.library, pipeline.engine
        self._kinds = np.zeros(library.largest_id + 1, np.int8)
        self._kinds[list(library.special_ids)] = SPECIAL
        if library.unknown_id is not None:
            self._kinds[library.unknown_id] = UNKNOWN
        self.uses = np.zeros(len(self._kinds), np.int64)
        self.flags, self.lengths = np.zeros(len(rows), np.int8), np.zeros(len(rows), np.int64)
        self.target_lengths = np.zeros_like(self.lengths)
        self.scored = self.labelled = 0
        unknown = LostWords(engine) if library.model_type == "WordLevel" else LostCharacters(engine, "unknown")
        self.lost: dict[int, Any] = {UNKNOWN: unknown, VANISHED: LostCharacters(engine, "vanished")}
        self._excerpts: dict[int, dict[int, str]] = {flag: {} for flag in (UNKNOWN, SPECIAL, DOUBLED, VANISHED, EMPTY)}

        self._template = pipeline.template(pair=pipeline.is_pair(columns))
        if pipeline.task is not None or columns.stored:
            self._uncut, self._cut = _lenient(pipeline, cuts=False), _lenient(pipeline, cuts=True)
        stretches = np.split(np.arange(len(rows)), columns.stretch_edges(rows, _BYTES_AT_ONCE))
        for places in with_progress(stretches, "Reading"):
            self._read(places)
        if len(rows) and not columns.stored:
            np.add.at(self.uses, np.array([slot.id for slot in self._template.slots if slot.id >= 0], int), len(rows))

    def _read(self, places: Array) -> None:
        pipeline, columns, rows = self._pipeline, self._columns, self.rows[places]
        if columns.stored:
            stored = pipeline.encode(columns, rows)
            assert isinstance(stored, Templated)
            check_ids_unchanged(stored, pipeline.config.library)
            ready = pipeline.ready(stored)
            ids = ready.planes["input_ids"]
            self._note(ids.within(real_spans(ready) + ids.bounds[:, :1]), None, places, -1)
        else:
            openers = [slot.id for slot in opening(self._template).slots if slot.id >= 0]
            self.lengths[places] = self._template.special_count
            for side, texts in enumerate(pipeline.texts(columns, rows)):
                self._note(pipeline.tokens_of(texts, rows), texts, places, openers[0] if openers and not side else -1)
        if pipeline.task is not None or columns.stored:
            whole = self._uncut.encode(columns, rows)
            self.lengths[places] = lengths_in(self._uncut, whole)
            if isinstance(whole, Templated) and pipeline.has_free_labels and not columns.stored:
                self.target_lengths[places] = lengths_of(whole.planes["labels"].bounds)
            is_cut = pipeline.settings.truncation or pipeline.has_free_labels
            self._count_labels(self._cut.encode(columns, rows) if is_cut else whole)

    def _note(self, tokens: Tokens, texts: Texts | None, places: Array, opener: int) -> None:
        flags, rows = np.empty(len(places), np.int8), self.rows[places]
        _scan(tokens.ids, tokens.bounds, self._kinds, opener, self.uses, flags)
        if tokens.vanished is not None:
            flags[tokens.vanished] |= VANISHED
        if typed := None if texts is None else self._pipeline.typed_texts(self._columns, rows):
            own, marks = self._pipeline.tokens_of(typed, rows), np.empty_like(flags)
            _scan(own.ids, own.bounds, self._kinds, -1, np.empty_like(self.uses), marks)
            flags = flags & ~SPECIAL | marks & SPECIAL
        elif texts is None:
            flags &= ~SPECIAL  # A template has put them there.
        self.flags[places] |= flags
        self.lengths[places] += lengths_of(tokens.bounds)
        for flag, excerpts in self._excerpts.items():
            flagged = np.flatnonzero(flags & flag)
            for place in flagged[: _EXAMPLES - len(excerpts)].tolist():
                shown = typed if typed and flag == SPECIAL else texts
                excerpts[int(rows[place])] = self._around(shown.string(place), flag) if shown else ""
            if texts and flag in self.lost:
                self.lost[flag].add(texts.take(flagged), rows[flagged])

    def _around(self, text: str, flag: int) -> str:
        """The part of a row that shows the fault."""
        found = [token.content for token in self._pipeline.config.library.added_tokens if token.special]
        if flag in self.lost:
            found = [self._pipeline.engine.whole_rows.lost_text(text[:_SEARCHED]) or ""]
        place = min((text.index(own) for own in found if own in text), default=0)
        start = max(min(place - _SHOWN // 3, len(text) - _SHOWN), 0)
        return "…" * bool(start) + text[start : start + _SHOWN] + "…" * (start + _SHOWN < len(text))

    def _count_labels(self, examples: Segments | Templated) -> None:
        ready = self._cut.ready(examples)
        if labels := ready.planes.get("labels"):
            count = int(np.count_nonzero(labels.ids[positions_in(labels.bounds)] != IGNORED))
            self.scored += count
            self.labelled += int(lengths_in(self._cut, ready).sum()) + count * self._cut.has_free_labels

    def rows_with(self, flag: int) -> dict[str, Any]:
        examples = [{"row": row, "text": text} for row, text in self._excerpts[flag].items()]
        found = self.lost[flag].found() if flag in self.lost else {}
        return {"rows": int(np.count_nonzero(self.flags & flag)), "examples": examples, **found}
