"""Picks a table's text, label and kept columns, and the rows that are fit for use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tokdata.batch import SOURCE_ROW
from tokdata.notices import excerpt, listing
from tokdata.ragged import Array, Texts
from tokdata.source.labels import label_names, read_labels
from tokdata.source.table import PAIR, TEXT, Column, Table
from tokdata.source.texts import holds_text, read_texts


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

    @classmethod
    def of(
        cls, text: str | None, pair: str | None, labels: Any, classes: Iterable[Any] | None, keep: str | Iterable[str]
    ) -> "Selection":
        keep = [keep] if isinstance(keep, str) else list(keep)
        if SOURCE_ROW in keep:
            raise ValueError(f"keep= cannot name {SOURCE_ROW!r}, which the extras use. Rename the column.")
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


@dataclass(frozen=True)
class Columns:
    """What was selected, for every row of the source."""

    first: Texts
    second: Texts | None
    labels: Array | None
    selection: Selection
    """What picks the same columns from other rows of this source."""
    classes: list[Any] | None
    kept: dict[str, Column]
    rows: Array
    """The rows that are not skipped."""

    def kept_values(self, rows: Array) -> dict[str, list[Any]]:
        return {
            name: [column[row] for row in rows.tolist()] if isinstance(column, list) else column.take(rows).to_pylist()
            for name, column in self.kept.items()
        }


def select(table: Table, selection: Selection, on_missing: str) -> Columns:
    names = label_names(table, selection.labels, selection.classes)
    pair = PAIR if table.unnamed and PAIR in table.names else None
    if selection.pair is not None:
        pair = table.find(selection.pair, "pair")
    text = _text_name(table, selection.text, taken=[pair, *names])

    gaps: list[tuple[Array | None, str, str]] = []
    texts = []
    for name in [text] if pair is None else [text, pair]:
        where = table.where(name)
        column, missing = read_texts(table.text(name), where)
        texts.append(column)
        gaps.append((missing, f"no text{where}", "keep it as empty text"))
    sizes = {
        table.where(name) or " of texts": len(column.bounds) for name, column in zip([text, pair], texts, strict=False)
    }

    labels = classes = None
    if selection.labels is not None:
        labels, missing, classes = read_labels(table, selection.labels, selection.classes, selection.declared)
        gaps.append(label_gaps(missing))
        sizes[" of labels"] = len(labels)
    kept = {name: table.values(table.find(name, "keep")) for name in selection.keep}
    # Arrow joins a column's chunks for each `take`, so join them once. A list is copied, as the text is.
    kept = {name: column[:] if isinstance(column, list) else column.combine_chunks() for name, column in kept.items()}
    sizes |= {table.where(name): len(column) for name, column in kept.items()}

    size = len(texts[0].bounds)
    if any(other != size for other in sizes.values()):
        counts = ", ".join(f"{count} rows{where}" for where, count in sizes.items())
        raise ValueError(f"The columns differ in length: {counts}.")
    rows = usable_rows(size, gaps, on_missing)
    if not names:
        selection = selection if labels is None else replace(selection, labels=None, classes=None)
    elif declared := table.classes(names[0]):
        selection = replace(selection, declared=declared)
    second = None if pair is None else texts[1]
    return Columns(texts[0], second, labels, selection, classes, kept, rows)


def label_gaps(missing: Array) -> tuple[Array, str, str]:
    return missing, "a missing label", "keep the gap (NaN, or -100 for a class)"


def usable_rows(size: int, gaps: Iterable[tuple[Array | None, str, str]], on_missing: str) -> Array:
    rows = np.arange(size)
    for missing, fault, keeping in gaps:
        if missing is None or on_missing == "keep":
            continue
        if on_missing == "error" and missing.any():
            others = f" ({missing.sum()} rows do)" if missing.sum() > 1 else ""
            raise ValueError(
                f"Row {missing.argmax()} has {fault}{others}. Pass on_missing='skip' to leave such a row out, "
                f"or on_missing='keep' to {keeping}."
            )
        rows = rows[~missing[rows]]
    return rows


def _text_name(table: Table, wanted: str | None, taken: list[Any]) -> Any:
    if table.unnamed:
        return TEXT
    if wanted is not None:
        return table.find(wanted, "text")
    named = [name for name in table.matches(TEXT) if name not in taken]
    free = [name for name in table.names if name not in taken]
    candidates = named or [
        name for name in free if len(free) == 1 or holds_text(table.values(table.find(name, "text")))
    ]
    if len(candidates) != 1:
        found = f"Several columns hold text: {listing(candidates)}." if candidates else "No column holds text."
        raise ValueError(f"Name the column to tokenize with text=. {found} {table.describe()}")
    return candidates[0]
