"""Picks a table's text, label and kept columns, and the rows that are fit for use."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tokdata.core.messages import excerpt, listing, number
from tokdata.core.planes import IDS, PLANES
from tokdata.core.ragged import Array, Texts, Tokens, lengths_of
from tokdata.source.absent import holds_token_labels
from tokdata.source.changes import MappedFiles
from tokdata.source.labels import label_names, read_labels
from tokdata.source.row_data import ColumnPicker, RowData
from tokdata.source.selection import USUAL_LABELS, Selection
from tokdata.source.stored import read_planes
from tokdata.source.table import PAIR, TEXT, Table
from tokdata.source.texts import holds_text, read_texts

_BYTES_A_ROW, _BYTES_A_CONVERSATION = 32, 2048
NO_TEXTS = Texts.of([])
Gap = tuple[Array | None, str, str]
"""Which rows lack something, what they lack, and what on_missing="keep" would do."""


class Inputs(NamedTuple):
    """What the model's inputs are made from. `Columns` describes the fields."""

    selection: Selection
    sizes: dict[str, int]
    """The number of rows in each column, by where it is."""
    gaps: Sequence[Gap] = ()
    first: Texts = NO_TEXTS
    second: Texts | None = None
    stored: dict[str, Tokens] | None = None
    target: Any = None
    classes: list[Any] | None = None


@dataclass(frozen=True)
class Columns:
    """What was selected, for every row of the source."""

    first: Texts
    second: Texts | None
    stored: dict[str, Tokens] | None
    """In place of texts, for a source that holds `input_ids`."""
    target: Any
    """Whatever else a task makes its labels from."""
    row_data: RowData
    selection: Selection
    """What picks the same columns from other rows of this source."""
    classes: list[Any] | None
    rows: Array
    """The rows that are not skipped."""
    size: int
    mapped_files: MappedFiles | None = None
    select_again: Callable[[], "Columns"] | None = None
    """What columns that are mapped from files pickle as."""

    def check_unchanged(self, rows: Array) -> None:
        """To be called before some rows' text, ids or messages are read."""
        if self.mapped_files is not None:
            self.mapped_files.check(rows)

    def weights(self, rows: Array) -> Array:
        """About the bytes of text in each of some rows."""
        texts = [self.stored[IDS]] if self.stored else filter(None, [self.first, self.second])
        sizes = [lengths_of(text.bounds.take(rows, 0)) for text in texts if len(text.bounds)]
        weights: Array = sum(sizes, np.full(len(rows), _BYTES_A_ROW if sizes else _BYTES_A_CONVERSATION))
        return weights

    def stretch_edges(self, rows: Array, size: int) -> Array:
        """Where to split some rows into stretches of about `size` bytes."""
        return np.flatnonzero(np.diff(self.weights(rows).cumsum() // size)) + 1

    def __reduce__(self) -> tuple[Any, ...]:
        return (self.select_again, ()) if self.select_again else (Columns, tuple(vars(self).values()))


def holds_ids(table: Table, selection: Selection) -> bool:
    """Ready ids are used unless `text=` asks for the text that stands beside them."""
    return IDS in table.names and (selection.text is None or not table.matches(selection.text))


def text_inputs(table: Table, selection: Selection, validate: bool) -> Inputs:
    names = _text_names(table, selection, label_names(table, selection.labels, selection.classes))
    texts, gaps, sizes = list[Texts](), list[Gap](), {}
    for name in names:
        table.require(name)
        column, missing = read_texts(table, name, validate=validate)
        texts.append(column)
        gaps.append((missing, f"no text{table.where(name)}", "keep it as empty text"))
        sizes[table.where(name) or " of texts"] = len(column.bounds)
    if not table.unnamed and selection.text != names[0]:
        selection = replace(selection, text=names[0])
    return Inputs(selection, sizes, gaps, texts[0], texts[1] if len(texts) > 1 else None)


def ready_inputs(table: Table, selection: Selection, *, free_labels: bool = False) -> Inputs:
    names, labels = [name for name in PLANES if name in table.names], selection.labels
    if labels is None:
        usual = USUAL_LABELS[:1] if table.tokenizers else USUAL_LABELS  # In our shards, any other was only kept.
        labels = next((name for name in usual if name in table.names), None)
    if isinstance(labels, str) and labels == "labels" in table.names and holds_token_labels(table.sample(labels)):
        names, labels = [*names, labels], None
    stored = read_planes(table, names, free_labels=free_labels)
    sizes = {f" of {name}": len(plane.bounds) for name, plane in stored.items()}
    return Inputs(replace(selection, text=None, pair=None, labels=labels), sizes, stored=stored)


def common_size(sizes: dict[str, int]) -> int:
    if len(set(sizes.values())) > 1:
        counts = ", ".join(f"{count} rows{where}" for where, count in sizes.items())
        raise ValueError(f"The columns differ in length: {counts}.")
    return next(iter(sizes.values()))


def select(table: Table, inputs: Inputs, on_missing: str) -> Columns:
    """Adds the labels and the kept columns to the inputs."""
    selection, sizes, gaps, classes = inputs.selection, dict(inputs.sizes), list(inputs.gaps), inputs.classes
    labels = None
    if selection.labels is not None:
        labels, missing, classes = read_labels(table, selection.labels, selection.classes, selection.declared)
        gaps.append(label_gaps(missing))
        sizes[" of labels"] = len(labels)
        names = label_names(table, selection.labels, selection.classes)
        if not names:
            selection = replace(selection, labels=None, classes=None)
        elif declared := table.classes(names[0]):  # Other rows may declare the same names in another order.
            selection = replace(selection, declared=declared, classes=classes)
    kept = {}
    for name in selection.keep:
        own = table.find(name, "keep")
        values = table.stored(own) if name in selection.as_typed or table.order is not None else table.values(own)
        if name not in selection.as_typed and holds_text(values):
            selection = replace(selection, as_typed=(*selection.as_typed, name))
        kept[name] = ColumnPicker(values, table.order)
        sizes[table.where(name)] = len(kept[name])
    size = common_size(sizes)
    rows = usable_rows(size, gaps, on_missing)
    row_data = RowData(labels, kept, mapped_files=table.mapped_files if kept or inputs.stored else None)
    return Columns(
        inputs.first, inputs.second, inputs.stored, inputs.target, row_data, selection, classes, rows, size,
        table.mapped_files,
    )  # fmt: skip


def label_gaps(missing: Array) -> Gap:
    return missing, "a missing label", "keep the gap (NaN, or -100 for a class)"


def usable_rows(size: int, gaps: Iterable[Gap], on_missing: str) -> Array:
    rows = np.arange(size)
    for missing, fault, keeping in gaps:
        if missing is None or on_missing == "keep":
            continue
        if on_missing == "error" and missing.any():
            others = f" ({missing.sum()} rows do)" if missing.sum() > 1 else ""
            raise ValueError(
                f"Row {number(missing.argmax())} has {fault}{others}. Pass on_missing='skip' to leave such a row out, "
                f"or on_missing='keep' to {keeping}."
            )
        rows = rows[~missing[rows]]
    return rows


def _text_names(table: Table, selection: Selection, taken: list[Any]) -> list[Any]:
    pair = [PAIR] if table.unnamed and PAIR in table.names else []
    if selection.pair is not None:
        pair = [table.find(selection.pair, "pair")]
    return [_text_name(table, selection.text, [*pair, *taken]), *pair]


def _text_name(table: Table, wanted: str | None, taken: list[Any]) -> Any:
    if table.unnamed:
        return TEXT
    if wanted is not None:
        return table.find(wanted, "text")
    named = [name for name in table.matches(table.default_text) if name not in taken]
    free = [name for name in table.names if name not in taken]
    candidates = named or (free if len(free) == 1 else _holding_text(table, free))
    if len(candidates) != 1:
        found = f"Several columns hold text: {listing(candidates)}." if candidates else "No column holds text."
        raise ValueError(f"Name the column to tokenize with text=. {found} {table.describe()}")
    return candidates[0]


def _holding_text(table: Table, names: list[Any]) -> list[Any]:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"Several columns are named {excerpt(name)}. Name the column to tokenize with text=.")
    return [name for name in names if holds_text(table.sample(name))]
