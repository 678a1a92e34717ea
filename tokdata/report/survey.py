"""One pass over a dataset's rows, uncut, which counts all that a report says."""

from typing import Any

import numpy as np

from tokdata.chat.columns import ChatColumns
from tokdata.config.rules import Rules
from tokdata.config.template import opening
from tokdata.core.jit import kernel
from tokdata.core.messages import numbered_by
from tokdata.core.planes import IDS, IGNORED
from tokdata.core.ragged import Array, Sequences, Templated, Texts, Tokens, lengths_of, positions_in
from tokdata.layout.unpadded import real_spans
from tokdata.loading.lengths import output_lengths, real_choice_lengths, stretches_with_progress
from tokdata.pipeline.checks import check_ids_unchanged
from tokdata.pipeline.choices_layout import ungrouped
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.rows import Rows
from tokdata.report.losses import LostCharacters, LostWhitespace, LostWords
from tokdata.source.columns import Columns
from tokdata.tasks.words import WordLabels

_EXAMPLES = 3
_SEARCHED, _SHOWN = 10_000, 54
UNKNOWN, SPECIAL, DOUBLED, VANISHED, EMPTY, OUTER_SPACE = _FLAGS = 1, 2, 4, 8, 16, 32
"""The bits of a row's flags. DOUBLED is a start token that comes twice, as when the text has one typed in.
OUTER_SPACE is whitespace that is lost at either end of a text."""


@kernel
def _scan(ids: Array, bounds: Array, kinds: Array, opener: int, uses: Array, flags: Array) -> None:
    """Count each id in `uses`, and set each row's `flags` from the `kinds` of its ids.

    `opener` is the token that the template puts before the text, or -1.
    """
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
    """The same pipeline, but one that lets through what the dataset's own rules would refuse, so it can be counted."""
    rules: Rules = {"on_unknown": "allow", "on_missing": "keep", "return_offsets_mapping": False}
    if not cuts:
        return pipeline.with_task(pipeline.task, rules | {"truncation": False, "return_overflowing_tokens": False})
    if pipeline.rules.get("truncation") == "error":
        rules["truncation"] = "longest_first"
    return pipeline.plain.with_rules(rules).with_task(pipeline.task)


class Survey:
    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array) -> None:
        self._pipeline, self._columns, self._rows = pipeline, columns, rows
        self._source_rows = columns.row_data.numbers_of(rows)
        library, engine = pipeline.config.library, pipeline.engine
        self._kinds = np.zeros(library.largest_id + 1, np.int8)
        self._kinds[list(library.special_ids)] = SPECIAL
        if library.unknown_id is not None:
            self._kinds[library.unknown_id] = UNKNOWN
        self.uses = np.zeros(len(self._kinds), np.int64)
        """How often each id occurs."""
        self.flags = np.zeros(len(rows), np.int8)
        self.lengths = np.zeros((len(pipeline.outputs.layouts), len(rows)), np.int64)
        """For each output, each row's tokens before any cut."""
        self._choice_lengths: list[Array] = []
        """If items have choices, the tokens in each before any cut, for one stretch of rows after another."""
        self.scored = self.labelled = 0
        """The tokens that have a label, and all the tokens of the items that have labels."""
        unknown = LostWords(engine) if library.model_type == "WordLevel" else LostCharacters(engine, "unknown")
        self._lost: dict[int, Any] = {UNKNOWN: unknown, VANISHED: LostCharacters(engine, "vanished")}
        self._excerpts: dict[int, dict[int, str]] = {flag: {} for flag in _FLAGS}
        self.whitespace = LostWhitespace(engine)
        self.roles_with_outer_space: set[str] = set()

        self._template = pipeline.template(pair=columns.is_pair or pipeline.outputs.has_choices)
        self._needs_encoding = not (pipeline.task is None and columns.stored is None and columns.task_data is None)
        """Whether it takes more than a row's texts to know its length and its labels."""
        if self._needs_encoding:
            self._uncut, self._cut = _lenient(pipeline, cuts=False), _lenient(pipeline, cuts=True)
        for places in stretches_with_progress(columns, rows, "Reading"):
            if columns.stored:
                self._read_ids(places)
            else:
                self._read_texts(places)
            if self._needs_encoding:
                self._encode(places)
        if not columns.stored:
            np.add.at(self.uses, np.array([slot.id for slot in self._template.slots if slot.id >= 0], int), len(rows))

    def _read_ids(self, places: Array) -> None:
        pipeline = self._pipeline
        for layout, part in pipeline.outputs.split(pipeline.encode(self._columns, self._rows[places])):
            assert isinstance(part, Templated)
            if not layout.output.ids_only:
                check_ids_unchanged(part, pipeline.config.library)
                sequences, count = ungrouped(part) if layout.output.has_choices else (part, 1)
                ids = sequences.planes[IDS]
                flags = self._flags_of(ids.within(real_spans(sequences) + ids.bounds[:, :1]), -1, self.uses)
                flags = np.bitwise_or.reduce(flags.reshape(-1, count), axis=1)
                self._note(flags & ~SPECIAL, places, None, None)  # A template has put those special tokens there.

    def _read_texts(self, places: Array) -> None:
        bound = self._pipeline.bound
        rows = Rows(self._columns.texts, self._rows[places], self._columns.task_data)
        openers = [slot.id for slot in opening(self._template).slots if slot.id >= 0]
        self.lengths[0, places] = self._template.special_count
        # The texts of these two tasks are made from lists, so their ends are not those of a column.
        are_columns = not isinstance(self._pipeline.task, WordLabels) and not isinstance(rows.task_data, ChatColumns)
        for number, texts in enumerate(bound.texts(rows)):
            tokens = self._tokens_of(texts, places)
            flags = self._flags_of(tokens, openers[0] if openers and number == 0 else -1, self.uses)
            if typed := bound.typed_texts(rows):  # Special tokens count only where the row itself has them.
                typed_flags = self._flags_of(self._tokens_of(typed, places), -1, np.empty_like(self.uses))
                flags = flags & ~SPECIAL | typed_flags & SPECIAL
            unknown = np.flatnonzero(flags & UNKNOWN)
            is_lost = self._pipeline.tools.loss.has_unknown_text(texts.take(unknown), tokens.take(unknown))
            only_typed = unknown[~is_lost]
            flags[only_typed] = flags[only_typed] & ~UNKNOWN | SPECIAL
            lossy = np.flatnonzero(flags & (UNKNOWN | VANISHED))
            has_outer_space = self.whitespace.add(texts.take(lossy))
            if are_columns and has_outer_space.any():
                flags[lossy[has_outer_space]] |= OUTER_SPACE
                self.roles_with_outer_space.update(list(rows.columns)[number : number + 1])
            if number and self._pipeline.outputs.has_choices:  # Empty choices may have been added to fill the row.
                flags &= ~EMPTY
            self.lengths[0, places] += lengths_of(tokens.bounds)
            self._note(flags, places, texts, typed)

    def _tokens_of(self, texts: Texts, places: Array) -> Tokens:
        with numbered_by(self._source_rows[places]):
            return self._pipeline.tools.tokenize_quietly(Rows({"text": texts}, np.arange(len(places))))

    def _flags_of(self, tokens: Tokens, opener: int, uses: Array) -> Array:
        flags = np.empty(len(tokens.bounds), np.int8)
        _scan(tokens.ids, tokens.bounds, self._kinds, opener, uses, flags)
        if tokens.vanished is not None:
            flags[tokens.vanished] |= VANISHED
        return flags

    def _note(self, flags: Array, places: Array, texts: Texts | None, typed: Texts | None) -> None:
        """Record some rows' flags, the first few examples of each flag, and the text that is lost."""
        rows = self._source_rows[places]
        self.flags[places] |= flags
        for flag, excerpts in self._excerpts.items():
            flagged = np.flatnonzero(flags & flag)
            shown = typed if typed and flag == SPECIAL else texts
            for place in flagged[: _EXAMPLES - len(excerpts)].tolist():
                excerpts[int(rows[place])] = self._around(shown.string(place), flag) if shown else ""
            if texts and flag in self._lost:
                self._lost[flag].add(texts.take(flagged), rows[flagged])

    def _around(self, text: str, flag: int) -> str:
        """The part of a row that shows the fault."""
        if flag == OUTER_SPACE and len(text) > _SHOWN:
            return f"{text[: _SHOWN // 2]}…{text[-_SHOWN // 2 :]}"
        sought = [token.content for token in self._pipeline.config.library.added_tokens if token.special]
        if flag in self._lost:
            sought = [self._pipeline.engine.whole_rows.lost_text(text[:_SEARCHED]) or ""]
        place = min((text.index(own) for own in sought if own in text), default=0)
        start = max(min(place - _SHOWN // 3, len(text) - _SHOWN), 0)
        before, after = "…" if start else "", "…" if start + _SHOWN < len(text) else ""
        return before + text[start : start + _SHOWN] + after

    def _encode(self, places: Array) -> None:
        """Let the task say how long each output is, and which tokens are scored."""
        rows = self._rows[places]
        whole = self._uncut.encode(self._columns, rows)
        for number, (layout, part) in enumerate(self._uncut.outputs.split(whole)):
            self.lengths[number, places] = output_lengths(layout, part)
        if self._pipeline.outputs.has_choices:
            self._choice_lengths.append(real_choice_lengths(whole))
        is_cut = any(layout.settings.truncation for layout in self._pipeline.outputs.layouts)
        self._count_labels(self._cut.encode(self._columns, rows) if is_cut else whole)

    def _count_labels(self, sequences: Sequences) -> None:
        scored = tokens = 0
        has_labels = False
        for layout, part in self._cut.outputs.split(self._cut.outputs.templated(sequences)):
            assert isinstance(part, Templated)
            labels = part.planes.get(IDS if layout.output.ids_only else "labels")
            own = 0 if labels is None else int(np.count_nonzero(labels.ids[positions_in(labels.bounds)] != IGNORED))
            has_labels |= labels is not None
            scored += own
            tokens += own if layout.output.ids_only else int(output_lengths(layout, part).sum())
        if has_labels:
            self.scored, self.labelled = self.scored + scored, self.labelled + tokens

    def limits(self) -> list[int | None]:
        """For each output, the length that it is cut to, or that of its windows."""
        rules = [layout.settings.truncation for layout in self._pipeline.outputs.layouts]
        return [rule.max_length if rule and not self._columns.stored else None for rule in rules]

    def lengths_left(self) -> Array:
        """Like `lengths`, within the limits."""
        return np.array([np.minimum(own, limit or own) for own, limit in zip(self.lengths, self.limits(), strict=True)])

    def input_lengths(self) -> Array:
        """Like `lengths_left`, with a line for each sequence that the model reads: each input, or each choice."""
        if self._choice_lengths:
            left: Array = np.minimum(np.concatenate(self._choice_lengths).T, self.lengths_left())
            return left
        return self.lengths_left()[[not layout.output.ids_only for layout in self._pipeline.outputs.layouts]]

    def tokens_cut(self) -> Array:
        """For each row, over all its outputs or choices."""
        if self._choice_lengths:
            return np.asarray(np.concatenate(self._choice_lengths).sum(axis=1) - self.input_lengths().sum(axis=0))
        by_output = self.lengths - self.lengths_left()
        if self._pipeline.makes_windows:  # Windows lose nothing of the first output.
            by_output[0] = 0
        cut: Array = by_output.sum(axis=0)
        return cut

    def harm(self, places: Array, *, counts_length: bool) -> Array:
        """Counts, over some rows, that no change of the rules should raise."""
        cut, flags = self.tokens_cut()[places], self.flags[places]
        unknown_id, model_limit = self._pipeline.config.library.unknown_id, self._pipeline.config.model.max_length
        too_long = (self.lengths_left()[:, places] > model_limit).sum() if model_limit else 0
        unknown_tokens = 0 if unknown_id is None else self.uses[unknown_id]
        lossy_rows = np.count_nonzero(flags & (UNKNOWN | VANISHED))
        of_length = [np.count_nonzero(cut), cut.sum(), too_long] if counts_length else []
        return np.array([*of_length, unknown_tokens, lossy_rows])

    def is_no_worse_with(self, rules: Rules, *, may_cut_more: bool = False) -> bool:
        """Try rules that act on lost characters or on special tokens. Only the rows that have those are read again."""
        places = np.flatnonzero(self.flags & (UNKNOWN | VANISHED | SPECIAL))
        try:
            changed = self._pipeline.plain.with_rules(rules).with_task(self._pipeline.task)
            trial = Survey(changed, self._columns, self._rows[places])
        except ValueError:
            return False
        after = trial.harm(np.arange(len(places)), counts_length=not may_cut_more)
        return bool((after <= self.harm(places, counts_length=not may_cut_more)).all())

    def rows_with(self, flag: int) -> dict[str, Any]:
        examples = [{"row": row, "text": text} for row, text in self._excerpts[flag].items()]
        lost = self._lost[flag].found() if flag in self._lost else {}
        return {"rows": int(np.count_nonzero(self.flags & flag)), "examples": examples, **lost}
