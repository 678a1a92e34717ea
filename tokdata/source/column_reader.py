"""Picks a table's text, label and kept columns, and the rows that are fit for use."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tokdata.core.messages import excerpt, listing, number
from tokdata.core.planes import PLANES
from tokdata.core.ragged import Array, Texts, Tokens
from tokdata.source.absent import holds_token_labels
from tokdata.source.columns import Columns
from tokdata.source.labels import Labels, label_names, read_input, read_labels
from tokdata.source.row_data import ColumnPicker, RowData
from tokdata.source.selection import USUAL_LABELS, Selection
from tokdata.source.stored import read_plane, read_planes
from tokdata.source.table import PAIR, TEXT, Overlay, Table, is_missing, python_values
from tokdata.source.text_template import FormattedTexts, TextColumn, fields_of, looks_like_template, parse
from tokdata.source.texts import holds_text, read_texts


class _Gaps(NamedTuple):
    missing: Array
    """Which rows lack something."""
    fault: str
    """What they lack, as words to follow "Row 3 has"."""
    if_kept: str
    """What on_missing="keep" would do."""


def has_text(table: Table, text: str | None) -> bool:
    """Whether the table has the column that `text=` names, or all those of its template."""
    if text is None:
        return False
    fields = fields_of(text)
    return bool(table.matches(text) or (fields and all(map(table.matches, fields))))


def common_size(sizes: Mapping[str, int]) -> int:
    if len(set(sizes.values())) > 1:
        counts = ", ".join(f"{count} rows{where}" for where, count in sizes.items())
        raise ValueError(f"The columns differ in length: {counts}. Give each column a value for every row.")
    return next(iter(sizes.values()), 0)


class ColumnReader:
    """Gathers what is read from one table. A task reads its inputs first, and `finish` adds the rest."""

    def __init__(self, table: Table, selection: Selection, on_missing: str, *, validates: bool = True) -> None:
        """`validates` is False for a table that was checked when it was first opened."""
        self.table, self.selection = table, selection
        self.texts: dict[str, TextColumn] = {}
        self.stored: dict[str, Tokens] | None = None
        self.task_data: Any = None
        self.classes: list[Any] | None = None
        self.labels: Labels | None = None
        """What `labels=` selects, if the task has read that itself."""
        self._on_missing, self._validates = on_missing, validates
        self._sizes: dict[str, int] = {}
        self._gaps: list[_Gaps] = []

    def note_size(self, where: str, size: int) -> None:
        """Record a column's number of rows. `where` names the column, as words to follow "3 rows"."""
        self._sizes[where] = size

    def also_reads(self, names: Sequence[str]) -> None:
        """Record further columns that the task reads where it finds them, so that a file's later parts give them."""
        also = self.selection.also
        self.selection = replace(self.selection, also=(*also, *(name for name in names if name not in also)))

    def check_sizes(self) -> None:
        common_size(self._sizes)

    @property
    def size(self) -> int:
        """The number of rows in the columns that have been read."""
        return common_size(self._sizes)

    def note_gaps(self, missing: Array | None, fault: str, if_kept: str) -> None:
        if missing is not None:
            self._gaps.append(_Gaps(missing, fault, if_kept))

    def note_missing_labels(self, missing: Array) -> None:
        self.note_gaps(missing, "a missing label", "keep the gap (NaN, or -100 for a class)")

    def usable_rows(self) -> Array:
        """The rows that `on_missing` lets through, by the gaps that have been noted so far."""
        rows = np.arange(self.size)
        if self._on_missing == "keep":
            return rows
        for missing, fault, if_kept in self._gaps:
            if self._on_missing == "error" and missing.any():
                others = f" ({missing.sum()} rows do)" if missing.sum() > 1 else ""
                raise ValueError(
                    f"Row {number(missing.argmax())} has {fault}{others}. Pass on_missing='skip' to leave such a row "
                    f"out, or on_missing='keep' to {if_kept}."
                )
            rows = rows[~missing[rows]]
        return rows

    def read_texts(self, task_columns: Mapping[str, str], task_name: str) -> None:
        """Read the text, any pair, and the task's other columns of text, each under its role."""
        table, selection = self.table, self.selection
        others = {}
        for role, wanted in task_columns.items():
            if role not in (TEXT, PAIR):
                others[role] = self._find(wanted, f"{task_name}'s column")
        text, pair = selection.text, selection.pair
        if not table.unnamed:
            text = task_columns.get(TEXT) if text is None else text
            pair = task_columns.get(PAIR) if pair is None else pair
        if pair is not None:
            others = {PAIR: self._find(pair, "pair"), **others}
        elif table.unnamed and PAIR in table.names and PAIR not in others.values():
            others = {PAIR: PAIR, **others}

        taken = [*others.values(), *label_names(table, selection.labels, selection.classes)]
        named = [text, *taken, *selection.keep, *selection.inputs]
        text = self._text_name(text, taken)
        if text != table.default_text and not any(map(_is_a_word, named)):
            table.check_header()
        self.texts[TEXT] = self._text_column(text)
        for role, name in others.items():
            self.texts[role] = self._text_column(name)
        if not table.unnamed and selection.text != text:
            self.selection = replace(selection, text=text)

    def _find(self, wanted: Any, argument: str) -> Any:
        """The column's own name, or the template itself if `wanted` is one."""
        if looks_like_template(wanted) and not self.table.matches(wanted):
            for _, field in parse(wanted):
                if field is not None:
                    self.table.find(field, f"In the template of {argument}, the field")
            if fields_of(wanted):
                return wanted
        return self.table.find(wanted, argument)

    def _text_name(self, wanted: str | None, taken: list[Any]) -> Any:
        """What `text=` names, or else the column called "text", or else the only one that holds text."""
        table = self.table
        if table.unnamed and not looks_like_template(wanted):
            return TEXT
        if wanted is not None:
            return self._find(wanted, "text")
        free = [name for name in table.names if name not in taken]
        candidates = [name for name in table.matches(table.default_text) if name not in taken]
        if not candidates:
            candidates = free if len(free) == 1 else _holding_text(table, free)
        if len(candidates) != 1:
            found = f"Several columns hold text: {listing(candidates)}." if candidates else "No column holds text."
            raise ValueError(f"Name the column to tokenize with text=. {found} {table.describe()}")
        return candidates[0]

    def _text_column(self, name: Any) -> TextColumn:
        if name in self.table.names:
            return self._plain_texts(self.table, name)
        parts: list[bytes | Texts] = []
        for literal, field in parse(name):
            parts.append(literal.encode())
            if field is not None:
                own = self.table.find(field, "The template's field")
                parts.append(self._plain_texts(_with_numbers_as_text(self.table, own), own))
        self.check_sizes()
        return FormattedTexts(name, parts).built_if_small()

    def _plain_texts(self, table: Table, name: Any) -> Texts:
        table.require(name)
        texts, missing = read_texts(table, name, validate=self._validates)
        where = table.where(name)
        self.note_size(where or " of texts", len(texts.bounds))
        self.note_gaps(missing, f"no text{where}", "keep it as empty text")
        return texts

    def read_values(self, wanted: str, argument: str) -> ColumnPicker:
        """A column of any values, which are not checked."""
        table = self.table
        name = table.find(wanted, argument)
        picker = ColumnPicker(table.values(name) if table.order is None else table.stored(name), table.order)
        self.note_size(table.where(name), len(picker))
        return picker

    def read_stored(self, prefix: str, *, token_labels: bool, masks: Sequence[str] = ()) -> dict[str, Tokens]:
        """The planes whose columns are called `prefix` and their name, among them labels if each token has one."""
        table, labels = self.table, prefix + "labels"
        names = [name for name in (*PLANES, *masks) if prefix + name in table.names]
        if token_labels and labels in table.names and holds_token_labels(table.sample(labels)):
            names.append("labels")
        planes = read_planes(table, names, prefix)
        for name, plane in planes.items():
            self.note_size(f" of {prefix}{name}", len(plane.bounds))
        return planes

    def read_stored_ids(self, name: str) -> Tokens:
        plane = read_plane(self.table, name)
        self.note_size(f" of {name}", len(plane.bounds))
        return plane

    def stored_label_column(self) -> Any:
        """What `labels=` names, or else the usual column of rows that hold ids."""
        if self.selection.labels is not None:
            return self.selection.labels
        usual = USUAL_LABELS[:1] if self.table.tokenizers else USUAL_LABELS  # In our shards, any other was only kept.
        return next((name for name in usual if name in self.table.names), None)

    def finish(self) -> Columns:
        """Adds the labels, the numeric inputs and the kept columns."""
        table, selection = self.table, self.selection
        labels = None if selection.labels is None else self._row_labels()
        inputs = {name: self._numbers(name) for name in selection.inputs} if selection.inputs else None
        kept = {name: self._kept(name) for name in selection.keep}
        # Text is checked as it is tokenized. These are still in the files when the batch is made.
        mapped_files = table.mapped_files if kept or self.stored else None
        row_data = RowData(labels, kept, None, None, mapped_files, inputs)
        return Columns(
            self.texts, self.stored, self.task_data, row_data, self.selection, self.classes, self.usable_rows(),
            table.names, self.size, table.mapped_files,
        )  # fmt: skip

    def _row_labels(self) -> Array:
        table, selection = self.table, self.selection
        read = self.labels or read_labels(table, selection.labels, selection.classes, selection.declared)
        labels, missing, self.classes = read
        self.note_missing_labels(missing)
        self.note_size(" of labels", len(labels))
        names = label_names(table, selection.labels, selection.classes)
        if not names:  # They were given by value, which says nothing of other rows.
            self.selection = replace(selection, labels=None, classes=None)
        elif declared := table.classes(names[0]):  # Other rows may declare the same names in another order.
            self.selection = replace(selection, declared=declared, classes=self.classes)
        return labels

    def _numbers(self, wanted: str) -> Array:
        table = self.table
        name = table.find(wanted, "inputs")
        try:
            values, missing, _ = read_input(table, name)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"inputs= takes columns of numbers or of equally long lists of them, and {excerpt(name)} is neither. "
                "keep= carries any column to batch.extras."
            ) from error
        self.note_size(table.where(name), len(values))
        if self._on_missing != "skip" and missing.any():  # Any stand-in would be taken for a weight or a feature.
            raise ValueError(
                f"Row {number(missing.argmax())} has no value{table.where(name)}, which inputs= names. Fill it in, as "
                "a transform= can, or pass on_missing='skip' to leave such a row out."
            )
        self.note_gaps(missing, f"no value{table.where(name)}", "")
        return values

    def _kept(self, wanted: str) -> ColumnPicker:
        table, stays_text = self.table, wanted in self.selection.as_typed
        name = table.find(wanted, "keep")
        values = table.stored(name) if stays_text or table.order is not None else table.values(name)
        if not stays_text and holds_text(values):
            self.selection = replace(self.selection, as_typed=(*self.selection.as_typed, wanted))
        picker = ColumnPicker(values, table.order)
        self.note_size(table.where(name), len(picker))
        return picker


def _is_a_word(name: Any) -> bool:
    """A column that the user names by a word shows that the table has a header. A number may match a row's cell."""
    return isinstance(name, str) and any(map(str.isalpha, name))


def _holding_text(table: Table, names: list[Any]) -> list[Any]:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(
                f"Several columns are named {excerpt(name)}. Name the column to tokenize with text=. {table.describe()}"
            )
    return [name for name in names if holds_text(table.sample(name))]


def _with_numbers_as_text(table: Table, name: Any) -> Table:
    """A template inserts a number or a boolean as `str` writes it."""
    column = table.stored(name)
    is_text = set(map(type, column)) <= {str} if isinstance(column, list) else holds_text(column)
    if is_text:
        return table
    values = python_values(table.text(name))
    numbers = (int, float, np.number, np.bool_)
    for row, value in enumerate(values):
        if not isinstance(value, (str, bytes, *numbers)) and not is_missing(value):
            raise TypeError(
                f"Row {number(row)} has {excerpt(value)}{table.where(name)}, but a template takes only text and "
                "numbers. Make text of it in transform=."
            )
    texts = [str(value) if isinstance(value, numbers) and not is_missing(value) else value for value in values]
    return Overlay(table, {name: texts})
