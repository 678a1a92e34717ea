"""What has been selected from a source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokdata.core.planes import IDS, MARKS, PLANES
from tokdata.core.ragged import Array, Tokens, lengths_of
from tokdata.source.changes import MappedFiles
from tokdata.source.raw_rows import RawRows
from tokdata.source.row_data import RowData
from tokdata.source.selection import USUAL_LABELS, Selection
from tokdata.source.text_template import TextColumn

# A stream's saved state depends on these.
_BYTES_A_ROW, _BYTES_A_ROW_OF_UNKNOWN_SIZE = 32, 2048
_MADE_BY_TOKDATA = {*PLANES, *MARKS, *USUAL_LABELS}


@dataclass  # Never changed, but a frozen one takes several times as long to make, and each batch of text makes one.
class Columns:
    """It has an entry for every row of the source. A row's input is in one of `texts`, `stored` and `raw`."""

    texts: Mapping[str, TextColumn]
    """By their roles: "text", "pair", and any that the task declares."""
    stored: dict[str, Tokens] | None
    """The planes of a source that already holds ids."""
    task_data: Any
    """Whatever else the task has read, such as messages or tags."""
    row_data: RowData
    selection: Selection
    """What picks the same columns from other rows of this source."""
    classes: list[Any] | None
    rows: Array
    """The rows that are not skipped."""
    names: Sequence[Any]
    """All of the source's columns, selected or not."""
    row_count: int
    """That of the source, with any rows that are skipped."""
    mapped_files: MappedFiles | None = None
    raw: RawRows | None = None
    """Rows that a transform changes each time they are read. Nothing is selected from them before that."""
    transformed_sample: "Columns | None" = None
    """What was selected from a few raw rows, to see what the transform makes."""
    on_disk: tuple[Any, ...] | None = None
    """For columns that are mapped from files: what tells those files, and the order of their rows, from any others."""
    select_again: Callable[[], "Columns"] | None = None
    """Columns that are mapped from files pickle as this call, and so are not copied."""
    cut_lengths: frozenset[int] | None = None
    """For stored rows that are still to get their end token: the lengths of those that were cut, and so get none."""
    holds_windows: bool = False
    """Whether the stored rows are known to be windows."""

    @property
    def sample(self) -> "Columns":
        """Columns that show what a row has: whether it is a pair, holds ids, has a label, and so on."""
        return self.transformed_sample or self

    @property
    def is_pair(self) -> bool:
        return "pair" in self.sample.texts

    @property
    def left_out(self) -> set[Any]:
        """The source's columns that no tensor is made from."""
        selection = self.selection
        labels = [selection.labels] if isinstance(selection.labels, str | int | None) else selection.labels
        used = {selection.text, selection.pair, *labels, *selection.inputs, *selection.also, *(self.stored or ())}
        return set(self.names) - used - _MADE_BY_TOKDATA

    def check_unchanged(self, rows: Array) -> None:
        """To be called before some rows' text, ids or messages are read."""
        if self.mapped_files is not None:
            self.mapped_files.check(rows)

    def weights(self, rows: Array) -> Array:
        """About the bytes of text in each of some rows."""
        if self.stored:
            sizes = [lengths_of(self.stored[IDS].bounds.take(rows, 0))]
        else:
            sizes = [column.sizes(rows) for column in self.texts.values()]
        weights: Array = sum(sizes, np.full(len(rows), _BYTES_A_ROW if sizes else _BYTES_A_ROW_OF_UNKNOWN_SIZE))
        return weights

    def stretch_edges(self, rows: Array, size: int) -> Array:
        """Where to split some rows into stretches of about `size` bytes."""
        return np.flatnonzero(np.diff(self.weights(rows).cumsum() // size)) + 1

    def __reduce__(self) -> tuple[Any, ...]:
        return (self.select_again, ()) if self.select_again else (Columns, tuple(vars(self).values()))
