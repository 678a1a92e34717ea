"""Rows that already hold ids, as a list or a matrix with a row for each choice."""

from dataclasses import replace
from typing import Any

import numpy as np

from tokdata.core.messages import number, numbered_by
from tokdata.core.planes import IDS, OFFSETS, PLANES
from tokdata.core.ragged import Array, lengths_of
from tokdata.pipeline.checks import check_ids, check_tokenizer
from tokdata.pipeline.choice_labels import checked_labels
from tokdata.pipeline.choices_layout import EQUAL_COUNTS, grouped
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader
from tokdata.source.columns import Columns
from tokdata.source.labels import read_labels
from tokdata.source.lists import read_lists
from tokdata.source.selection import Selection
from tokdata.source.stored import read_planes
from tokdata.source.table import Table
from tokdata.source.texts import holds_text


def select_stored_choices(tools: Tools, table: Table, selection: Selection, *, validate: bool) -> Columns:
    names = [name for name in PLANES if name in table.names and name != OFFSETS]
    lists = {name: read_lists(table.values(name), table.where(name), "choices") for name in names}
    counts = lengths_of(lists[IDS][1])
    count = int(counts.max(initial=1))
    for name, (_, bounds, _) in lists.items():
        _check_counts(lengths_of(bounds), count, name)
    rows = np.arange(len(counts))
    with numbered_by(rows.repeat(count)):
        planes = read_planes(Table(names, lambda name: lists[name][0]), names)
        if validate:
            check_tokenizer(table.tokenizers, tools.config)
            check_ids(planes[IDS], tools.config.library, tools.settings)

    reader = ColumnReader(table, selection, tools.settings.on_missing)
    reader.stored = grouped(planes, count, rows).planes
    reader.note_size(f" of {IDS}", len(rows))
    wanted = _label_column(reader)
    reader.selection = replace(selection, text=None, labels=wanted)
    if wanted is not None:
        labels = read_labels(table, wanted, selection.classes, selection.declared)
        reader.note_size(" of labels", len(labels.values))
        reader.check_sizes()
        reader.labels = checked_labels(labels, counts, width=count)
    return reader.finish()


def _label_column(reader: ColumnReader) -> Any:
    """A label such as "B" may go by the names of its row's choices, so the mapper's number for it is preferred."""
    table, wanted = reader.table, reader.stored_label_column()
    if isinstance(wanted, str) and "labels" in table.names:
        names = table.matches(wanted)
        if names and holds_text(table.sample(names[0])):
            return "labels"
    return wanted


def _check_counts(counts: Array, count: int, name: str) -> None:
    if (counts != count).any():
        row = (counts != count).argmax()
        raise ValueError(
            f"Row {number(row)} has {name} for {counts[row]} choices, where {count} were expected. "
            f"{EQUAL_COUNTS.format(count)} Pass that task to the mapper."
        )
