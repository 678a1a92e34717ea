"""Selects from rows that a transform changes each time they are read."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tokdata.compat.datasets import class_label
from tokdata.core.messages import numbered_by
from tokdata.core.ragged import Array
from tokdata.pipeline.seeding import seed_worker, seeded_by_row
from tokdata.pipeline.selecting import holds_ids, select_ids, select_text
from tokdata.pipeline.task import BoundTask
from tokdata.source.column_reader import common_size
from tokdata.source.columns import Columns
from tokdata.source.labels import label_names
from tokdata.source.raw_rows import DatasetWithTransform, RawRows
from tokdata.source.row_data import RowData
from tokdata.source.selection import Selection
from tokdata.source.table import PAIR, Table, as_column, table_of_rows
from tokdata.source.text_template import fields_of
from tokdata.source.texts import holds_text

_SAMPLED_ROWS = 64
_ROWS_AT_ONCE = 4096


def is_transformed(table: Table, selection: Selection) -> bool:
    return selection.transform is not None or isinstance(table, DatasetWithTransform)


def select_raw(bound: BoundTask, table: Table, selection: Selection) -> Columns:
    """Columns that hold only the untransformed rows. `select_transformed` takes some of those further."""
    labels = None
    if _are_values(selection):
        labels, selection = as_column(selection.labels, "labels"), replace(selection, labels="labels")
    if table.unnamed and PAIR in table.names and bound.spec.takes_pairs:
        selection = replace(selection, pair=selection.pair or PAIR)
    raw = RawRows(table, labels, _text_columns(bound, table, selection), may_be_pairs=bound.spec.takes_pairs)
    rows = np.arange(common_size(raw.sizes))
    no_data = RowData(None, {})
    return Columns({}, None, None, no_data, selection, None, rows, table.names, len(rows), table.mapped_files, raw)


def with_sample(bound: BoundTask, columns: Columns) -> Columns:
    """Transforms a few rows from all over the source, to settle the text column and the classes, and to find faults."""
    if len(columns.rows) == 0 or columns.selection.is_sampled:
        return columns
    some_rows = columns.rows[:: len(columns.rows) // _SAMPLED_ROWS + 1]
    sample = select_transformed(bound, columns, some_rows, looks_for_classes=True)
    selection = replace(sample.selection, transform=columns.selection.transform, is_sampled=True)
    return replace(columns, selection=selection, classes=sample.classes, names=sample.names, transformed_sample=sample)


def select_transformed(
    bound: BoundTask, columns: Columns, rows: Array, *, text_only: bool = False, looks_for_classes: bool = False
) -> Columns:
    """Columns of just these rows, in their order. `row_data.numbers` gives each one's row in the source."""
    raw, selection = columns.raw, replace(columns.selection, transform=None)
    assert raw is not None
    columns.check_unchanged(rows)
    seed_worker()
    transform = columns.selection.transform
    if transform is not None and bound.draws_alike_each_time:
        transform = partial(seeded_by_row, transform)
    dicts, changed = raw.transformed(rows, transform)
    table = table_of_rows(dicts)
    if looks_for_classes:
        table.features = _declared_classes(raw, rows, table, selection)
    if bound.spec.outputs[0].ids_name in raw.names:  # A transform may hand the whole row back, with its old ids.
        changed = {name for name in table.names if not raw.is_unchanged(name, rows, table.values(name))}
    with numbered_by(rows):
        if _uses_ids(bound, table, selection, changed, text_only=text_only):
            selected = select_ids(bound, table, selection, validate=True)
        else:
            selected = select_text(bound, table, selection, validate=True)
    return replace(selected, row_data=selected.row_data._replace(numbers=rows))


def untransformed_source(columns: Columns) -> tuple[Table, Selection]:
    """What selects the same columns with no `transform=`."""
    if columns.raw is None or columns.selection.transform is None:
        raise ValueError("This dataset has no transform=.")
    selection = replace(columns.selection, transform=None, is_sampled=False)
    if columns.raw.given_labels is not None:
        selection = replace(selection, labels=columns.raw.given_labels)
    return columns.raw.table, selection


def transformed_values(columns: Columns, wanted: str, argument: str, rows: Array) -> list[Any]:
    """One column of some rows, from one draw of the transform."""
    assert columns.raw is not None
    columns.check_unchanged(rows)
    values = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        dicts, _ = columns.raw.transformed(rows[start : start + _ROWS_AT_ONCE], columns.selection.transform)
        table = table_of_rows(dicts)
        values += table.values(table.find(wanted, argument))
    return values


def _uses_ids(bound: BoundTask, table: Table, selection: Selection, changed: set[str], *, text_only: bool) -> bool:
    """Whether transformed rows are taken by their ids. `changed` names the columns that a transform gave new values."""
    if bound.spec.outputs[0].ids_name in changed:
        return True
    if text_only or not holds_ids(table, selection, bound.spec):
        return False
    other_uses = {*selection.keep, *label_names(table, selection.labels, selection.classes)}
    for name in sorted(changed - other_uses):
        if holds_text(table.sample(name)):
            raise ValueError(
                f"The transform changes the text in {name!r}, but the rows also hold ids, which would be used in its "
                f"place. Pass text={name!r} to tokenize it, or keep={name!r} to carry it beside the ids."
            )
    return True


def _declared_classes(raw: RawRows, rows: Array, table: Table, selection: Selection) -> dict[str, object]:
    """The source's class names, for each column in which the numbers still stand for them."""
    features = {}
    for name in table.names:
        declared = raw.classes(name)
        if declared is None:
            continue
        are_the_users_classes = set(declared) == set(selection.classes or ())
        if are_the_users_classes or raw.is_unchanged(name, rows, table.values(name)):
            features[name] = class_label(declared)
    return features


def _text_columns(bound: BoundTask, table: Table, selection: Selection) -> set[Any]:
    """The source's columns that are named as texts, alone or in a template."""
    texts = [selection.text or table.default_text, selection.pair, *bound.spec.columns.values()]
    named = [name for text in texts if text is not None for name in (text, *fields_of(text))]
    return {own for name in named for own in table.matches(name)}


def _are_values(selection: Selection) -> bool:
    """Whether `labels=` holds the labels themselves, and not the names of columns."""
    labels = selection.labels
    if labels is None or isinstance(labels, str | int):
        return False
    are_names = isinstance(labels, list | tuple) and all(isinstance(name, str) for name in labels)
    return not are_names or selection.classes is not None
