"""A question with several answers, of which a model picks one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.messages import excerpt, listing, number, numbered_by
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Templated, Texts, Tokens, lengths_of
from tokdata.pipeline.choice_labels import checked_labels
from tokdata.pipeline.choices_layout import EQUAL_COUNTS, grouped
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader
from tokdata.source.labels import Labels, read_labels
from tokdata.source.lists import read_lists
from tokdata.source.records import read_records, record_keys
from tokdata.source.table import Column, Table, is_missing
from tokdata.source.texts import holds_text, read_texts

_MOST_PADDED_TO = 1024


@dataclass(frozen=True)
class MultipleChoice(Task):
    """`text=` is the question, and `choices` a column of lists, or a list of columns or templates.

    Each choice makes a pair with its question, and tensors are (rows, choices, width). Rows must have equally many
    choices, unless `pad_to` says how many to fill them up to with empty ones.

    >>> from tokdata import Collator
    >>> collate = Collator("wordlevel", labels="y", task=MultipleChoice("options"))
    >>> batch = collate([{"text": "a", "options": ["b", "ab a"], "y": 1}])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[[5, 6, 0], [5, 7, 5]]], [1])
    """

    choices: str | Sequence[str]
    pad_to: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.pad_to, str):
            raise TypeError(f"MultipleChoice takes its columns as one list: [{self.choices!r}, {self.pad_to!r}].")
        if not isinstance(self.choices, str):
            columns = tuple(self.choices) if isinstance(self.choices, Sequence) else ()
            if len(columns) < 2 or not all(isinstance(column, str) for column in columns):
                raise ValueError(
                    "MultipleChoice takes the name of a column of lists, or a list of two or more columns or "
                    f"templates; got {excerpt(self.choices)}."
                )
            object.__setattr__(self, "choices", columns)
        if self.pad_to is not None and not isinstance(self.choices, str):
            raise ValueError("pad_to is for a column of lists. A list of columns gives every row as many choices.")
        if self.pad_to is not None and self.pad_to not in range(2, _MOST_PADDED_TO + 1):
            raise ValueError(f"pad_to must be a number of choices from 2 to {_MOST_PADDED_TO}; got {self.pad_to!r}.")

    def spec(self, tools: Tools) -> TaskSpec:
        is_one_column = isinstance(self.choices, str)
        return TaskSpec(
            columns={} if is_one_column else {_role(place): name for place, name in enumerate(self.choices)},
            values={"choices": str(self.choices)} if is_one_column else {},
            outputs=[Output(has_choices=True)],
            takes_labels=True,
            refused_rules=["return_offsets_mapping", "return_overflowing_tokens"],
        )

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundMultipleChoice(self, tools, spec)


def _role(place: int) -> str:
    return f"choice {place}"


class _BoundMultipleChoice(BoundTask):
    """A column of lists is read as a column of text for each place in the lists, so both forms are encoded alike."""

    def __init__(self, task: MultipleChoice, tools: Tools, spec: TaskSpec) -> None:
        super().__init__(task, tools, spec)
        self._pad_to = task.pad_to
        self._pairs = tools.first_layout.steps(pair=True)  # Faults in the rules for pairs show now.

    def read(self, reader: ColumnReader) -> None:
        table, task_name, wanted = reader.table, type(self.task).__name__, reader.selection.labels
        reader.read_texts(self.spec.columns, task_name)
        labels = None
        if self.spec.values:
            name = table.find(self.spec.values["choices"], f"{task_name}'s column")
            column = table.values(name)
            counts = self._read_lists(reader, name, column)
            if isinstance(wanted, str) and "label" in record_keys(column):
                labels = _labels_by_name(reader, column, table.where(name))
        else:
            counts = np.full(reader.size, len(self.spec.columns))
        if wanted is not None:
            labels = (
                labels
                or _labels_by_text(reader)
                or read_labels(table, wanted, reader.selection.classes, reader.selection.declared)
            )
            reader.note_size(" of labels", len(labels.values))
            reader.check_sizes()
            reader.labels = checked_labels(labels, counts, width=len(reader.texts) - 1)

    def _read_lists(self, reader: ColumnReader, name: Any, column: Column) -> Array:
        """Give the reader each choice's texts, and return each row's own number of choices."""
        where = reader.table.where(name)
        if record_keys(column):
            (entries,), bounds, _ = read_records(column, ["text"], where)
        else:
            entries, bounds, _ = read_lists(column, where, "choices")
        reader.note_size(where, len(bounds))
        reader.check_sizes()
        counts = lengths_of(bounds)
        row_of_each = np.repeat(np.arange(len(counts)), counts)
        with numbered_by(row_of_each):
            texts, is_none = read_texts(Table([name], lambda _: entries), name, validate=True)
        reader.note_gaps(counts == 0, f"no choices{where}", "keep it with empty ones")
        if is_none is not None:
            has_none = np.bincount(row_of_each, is_none, len(counts)) > 0
            reader.note_gaps(has_none, f"a choice with no text{where}", "keep it as empty text")

        for place in range(self._common_count(counts, reader.usable_rows(), where)):
            own = np.zeros_like(bounds)  # A row that has no such choice gets an empty text.
            own[counts > place] = texts.bounds[bounds[counts > place, 0] + place]
            reader.texts[_role(place)] = Texts(texts.data, own)
        return counts

    def _common_count(self, counts: Array, rows: Array, where: str) -> int:
        """How many choices each item gets. Only `rows` are used."""
        rows = rows[counts[rows] > 0]
        if len(rows) == 0:
            return self._pad_to or 1
        shortest, longest = rows[counts[rows].argmin()], rows[counts[rows].argmax()]
        most = int(counts[longest])
        if self._pad_to is None and counts[shortest] < most:
            raise ValueError(
                f"Row {number(shortest)} has {counts[shortest]} choices{where}, and row {number(longest)} has {most}. "
                + EQUAL_COUNTS.format(most)
            )
        if self._pad_to is not None and most > self._pad_to:
            raise ValueError(f"Row {number(longest)} has {most} choices, more than pad_to={self._pad_to}. Raise it.")
        return self._pad_to or most

    def encode(self, rows: Rows) -> Templated:
        tools, count = self.tools, len(rows.columns) - 1
        questions = tools.tokenize(rows)
        choices = _interleaved([tools.tokenize(rows, _role(place)) for place in range(count)])
        pairs = Segments(questions.take(np.arange(len(rows)).repeat(count)), choices, rows.numbers.repeat(count))
        cut = tools.truncate(rows, pairs, tools.first_layout)
        return grouped(self._pairs.padder.templated(cut).planes, count, rows.numbers)


def _interleaved(columns: list[Tokens]) -> Tokens:
    """The first row of each column, then the second row of each, and so on."""
    starts = np.cumsum([0, *(len(column.ids) for column in columns[:-1])])
    bounds = np.stack([column.bounds for column in columns], axis=1) + starts[:, None]
    return Tokens(np.concatenate([column.ids for column in columns]), bounds.reshape(-1, 2))


def _labels_by_name(reader: ColumnReader, choices: Column, where: str) -> Labels | None:
    """For choices that have names of their own, such as "A" or "1": the place of the one that each label names.

    It is None if the labels are not text.
    """
    table, classes = reader.table, reader.selection.classes
    column = table.values(table.find(reader.selection.labels, "labels"))
    if not holds_text(column):
        return None
    (entries,), bounds, _ = read_records(choices, ["label"], where)
    reader.note_size(" of labels", len(column))
    reader.check_sizes()
    names, answers = _as_strings(entries), _as_strings(column)
    row_of_each = np.repeat(np.arange(len(bounds)), lengths_of(bounds))
    matches = np.flatnonzero(pc.equal(names, answers.take(row_of_each)).to_numpy(zero_copy_only=False))
    missing = pc.equal(answers, "").to_numpy(zero_copy_only=False)  # Test sets have empty labels.
    is_wrong = (np.bincount(row_of_each[matches], minlength=len(bounds)) != 1) & ~missing & (lengths_of(bounds) > 0)
    if is_wrong.any():
        row = is_wrong.argmax()
        raise ValueError(
            f"The label of row {number(row)} is {excerpt(answers[row].as_py())}, and its choices are called "
            f"{listing(names[slice(*bounds[row])].to_pylist())}. It must name exactly one of them."
        )
    places = np.full(len(bounds), IGNORED, np.int64)
    places[row_of_each[matches]] = matches - bounds[row_of_each[matches], 0]
    places[missing] = IGNORED
    return Labels(places, places == IGNORED, None if classes is None else list(classes))


def _labels_by_text(reader: ColumnReader) -> Labels | None:
    """For labels that are the right choice's own text: its place in each row. None if they are numbers or classes."""
    table, wanted = reader.table, reader.selection.labels
    if reader.selection.classes is not None or not isinstance(wanted, str):
        return None
    column = table.values(table.find(wanted, "labels"))
    if not holds_text(column):
        return None
    reader.note_size(" of labels", len(column))
    reader.check_sizes()
    rows = np.arange(len(column))
    choices = zip(*(texts.take(rows).strings() for role, texts in reader.texts.items() if role != "text"), strict=True)
    places = np.full(len(rows), IGNORED, np.int64)
    for row, (answer, own) in enumerate(zip(_as_strings(column).to_pylist(), choices, strict=True)):
        if answer in own and answer:
            places[row] = own.index(answer)
        elif answer and any(own):
            raise ValueError(
                f"The label of row {number(row)} is {excerpt(answer)}, which is not the text of any of its choices. If "
                "labels name a choice's place, list them in the order of the places, as in classes=['A', 'B', 'C']."
            )
    return Labels(places, places == IGNORED, None)


def _as_strings(column: Column) -> pa.Array:
    """With "" for a missing value."""
    if isinstance(column, list):
        return pa.array(["" if is_missing(value) else str(value) for value in column], pa.string())
    return column.cast(pa.string()).fill_null("").combine_chunks()
