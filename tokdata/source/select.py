"""Picks a table's text, label and kept columns, and the rows that are fit for use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokdata.batch import SOURCE_FILE, SOURCE_ROW
from tokdata.notices import excerpt, listing, number
from tokdata.ragged import Array, Texts, Tokens
from tokdata.source.encoded import IDS, PLANES, has_token_labels, read_planes
from tokdata.source.fields import Fields, Kept
from tokdata.source.labels import label_names, read_labels
from tokdata.source.table import PAIR, TEXT, Table
from tokdata.source.texts import holds_text, read_texts

_USUAL_LABELS = ("labels", "label")
_NO_TEXTS = Texts.of([])


@dataclass(frozen=True)
class Selection:
    """The options that say which columns to use."""

    text: str | None = None
    pair: str | None = None
    labels: Any = None
    classes: Sequence[Any] | None = None
    keep: Sequence[str] = ()
    declared: Sequence[str] | None = None
    """The names behind integer labels, for rows that have left the source which declared them."""
    as_typed: Sequence[str] = ()
    """The kept columns that stay text, even in rows where every cell reads as a number."""

    @classmethod
    def of(
        cls, text: str | None, pair: str | None, labels: Any, classes: Iterable[Any] | None, keep: str | Iterable[str]
    ) -> "Selection":
        keep = [keep] if isinstance(keep, str) else list(keep)
        for taken in {SOURCE_ROW, SOURCE_FILE}.intersection(keep):
            raise ValueError(f"keep= cannot name {taken!r}, which the extras use. Rename the column.")
        if classes is not None:
            if isinstance(classes, str | set | frozenset | dict) or not isinstance(classes, Iterable):
                raise TypeError(f"classes must be a list, in the order of the ids; got {excerpt(classes)}.")
            classes = classes.tolist() if hasattr(classes, "tolist") else list(classes)
            if len(set(classes)) < len(classes):
                twice = next(name for name in classes if classes.count(name) > 1)
                raise ValueError(f"classes= lists {excerpt(twice)} twice.")
            if labels is None:
                raise ValueError("classes= numbers a column of labels. Name that column with labels=.")
        return cls(text, pair, labels, classes, keep)

    def check_by_name(self) -> None:
        """For a source that comes in parts, which a list of labels could not follow."""
        names = self.labels if isinstance(self.labels, list | tuple) else [self.labels]
        if self.labels is not None and not all(isinstance(name, str) for name in names):
            raise TypeError(f"Here labels= takes the name of a column, or a list of names; got {excerpt(self.labels)}.")

    def wanted(self) -> list[Any]:
        """The columns that it may read, once its text column is settled."""
        labels = [self.labels] if isinstance(self.labels, str | int) else self.labels
        names = [self.text, self.pair, *(labels if labels is not None else ()), *self.keep]
        return names if self.text is not None else [*names, *PLANES, *_USUAL_LABELS]


@dataclass(frozen=True)
class Columns:
    """What was selected, for every row of the source."""

    first: Texts
    second: Texts | None
    ready: dict[str, Tokens] | None
    """In place of texts, for a source that holds `input_ids`."""
    fields: Fields
    selection: Selection
    """What picks the same columns from other rows of this source."""
    classes: list[Any] | None
    rows: Array
    """The rows that are not skipped."""
    recipe: tuple[Table, Selection, str] | None
    """How to select them again, for columns that are mapped from files."""

    def __reduce__(self) -> tuple[Any, ...]:
        return (_select_again, self.recipe) if self.recipe else (Columns, tuple(vars(self).values()))


def _select_again(table: Table, selection: Selection, on_missing: str) -> Columns:
    return select(table, selection, on_missing, validate=False)


def holds_ids(table: Table, selection: Selection) -> bool:
    """Ready ids are used unless `text=` asks for the text that stands beside them."""
    return IDS in table.names and (selection.text is None or not table.matches(selection.text))


def select(
    table: Table, selection: Selection, on_missing: str, *, text_only: bool = False, validate: bool = True
) -> Columns:
    recipe = (table, selection, on_missing) if table.is_mapped else None
    gaps: list[tuple[Array | None, str, str]] = []
    texts: list[Texts] = []
    sizes, ready = {}, None
    if not text_only and holds_ids(table, selection):
        ready, selection = _ready_columns(table, selection)
        sizes[table.where(IDS)] = len(ready[IDS].bounds)
    names = label_names(table, selection.labels, selection.classes)
    if ready is None:
        text_names = _text_names(table, selection, names)
        selection = selection if table.unnamed else replace(selection, text=text_names[0])
        for name in text_names:
            column, missing = read_texts(table, name, validate=validate)
            texts.append(column)
            gaps.append((missing, f"no text{table.where(name)}", "keep it as empty text"))
            sizes[table.where(name) or " of texts"] = len(column.bounds)

    labels = classes = None
    if selection.labels is not None:
        labels, missing, classes = read_labels(table, selection.labels, selection.classes, selection.declared)
        gaps.append(_label_gaps(missing))
        sizes[" of labels"] = len(labels)
    kept = {}
    for name in selection.keep:
        own = table.find(name, "keep")
        values = table.stored(own) if name in selection.as_typed or table.order is not None else table.values(own)
        if name not in selection.as_typed and holds_text(values):
            selection = replace(selection, as_typed=(*selection.as_typed, name))
        kept[name] = Kept(values, table.order)
        sizes[table.where(name)] = len(kept[name])

    size = next(iter(sizes.values()))
    if any(other != size for other in sizes.values()):
        counts = ", ".join(f"{count} rows{where}" for where, count in sizes.items())
        raise ValueError(f"The columns differ in length: {counts}.")
    rows = _usable_rows(size, gaps, on_missing)
    if not names:
        selection = selection if labels is None else replace(selection, labels=None, classes=None)
    elif declared := table.classes(names[0]):  # Other rows may declare the same names in another order.
        selection = replace(selection, declared=declared, classes=classes)
    first, second = texts[0] if texts else _NO_TEXTS, texts[1] if len(texts) > 1 else None
    return Columns(first, second, ready, Fields(labels, kept), selection, classes, rows, recipe)


def _ready_columns(table: Table, selection: Selection) -> tuple[dict[str, Tokens], Selection]:
    """The columns with an entry for each token, and what is left to select."""
    names, labels = [name for name in PLANES if name in table.names], selection.labels
    if labels is None:
        usual = _USUAL_LABELS[:1] if table.tokenizers else _USUAL_LABELS  # In our shards, any other was only kept.
        labels = next((name for name in usual if name in table.names), None)
    if isinstance(labels, str) and labels == "labels" in table.names and has_token_labels(table.sample(labels)):
        names, labels = [*names, labels], None
    return read_planes(table, names), replace(selection, text=None, pair=None, labels=labels)


def _label_gaps(missing: Array) -> tuple[Array, str, str]:
    return missing, "a missing label", "keep the gap (NaN, or -100 for a class)"


def _usable_rows(size: int, gaps: Iterable[tuple[Array | None, str, str]], on_missing: str) -> Array:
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
    candidates = named or [
        name for name in free if len(free) == 1 or holds_text(table.sample(table.find(name, "text")))
    ]
    if len(candidates) != 1:
        found = f"Several columns hold text: {listing(candidates)}." if candidates else "No column holds text."
        raise ValueError(f"Name the column to tokenize with text=. {found} {table.describe()}")
    return candidates[0]
