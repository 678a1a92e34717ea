"""A stream's source as parts that can each be read alone."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tokdata.core.cores import thread_count
from tokdata.core.digest import digest
from tokdata.core.messages import rows_from
from tokdata.core.ragged import Array
from tokdata.loading.ahead import one_ahead
from tokdata.planning.shares import Stretch
from tokdata.source.columns import Columns
from tokdata.source.files import limits
from tokdata.source.files.file import Bookmark, File
from tokdata.source.files.text_file import TextFile
from tokdata.source.files.whole import first_chunk
from tokdata.source.fingerprint import data_fingerprint
from tokdata.source.late import PartSelector, Select, search_files
from tokdata.source.raw_rows import open_source
from tokdata.source.selection import Selection

_HELD_CHUNKS = 4
"""Saved states depend on it."""


class Portion(NamedTuple):
    columns: Columns
    rows: Array
    first: int = 0
    """The number, in its file or iterable, of the columns' first row."""
    file: str | None = None
    next: Bookmark | None = None
    """Where the next portion of its part starts, if the source can go there directly."""


class Parts:
    """The base of the three kinds of source: files, tables and iterables."""

    selection: Selection
    sizes: list[int]
    """About the bytes in each part."""
    data = ""
    """A fingerprint, as far as one can be had without reading it all."""
    row_counts: list[int] | None = None
    """The rows in each part, if those are known without reading them."""
    names_files = False
    head: Columns | None = None
    """The first rows, if they can be had without using the source up."""
    threads: int | None = None
    """The rule of that name."""
    has_one_reader = False
    can_be_read_twice = True

    def begin(self) -> None:
        """Called as each pass starts."""

    def rewind(self) -> bool:
        """Undo a resume through an iterable's own state. Returns False if the source is of another kind."""
        return False

    def read(self, part: int, start: Bookmark | None = None) -> Iterator[Portion]:
        raise NotImplementedError

    def first_portion(self) -> Portion | None:
        """For a check of the source, which leaves it as it was."""
        return next(self.read(0), None)

    def read_stretch(self, stretch: Stretch, start: Bookmark | None) -> Iterator[Portion]:
        """Only some of a part's rows. Unless a source knows better, it reads them all to find those."""
        for portion in self.read(stretch.part, start):
            yield portion._replace(rows=portion.rows[stretch.holds(portion.first + portion.rows)])

    def can_seek(self) -> bool:
        """Whether a small stretch of a part costs no more to read than its own size."""
        return False

    def held_if_small(self) -> "Parts":
        """The same rows, for a reader that goes round them again and again."""
        return self

    def divisible(self) -> "Parts":
        """The same rows in as many parts as can be read alone, for readers that each take only their own."""
        return self


class FileParts(Parts):
    def __init__(self, found: Sequence[File], select: Select, selection: Selection) -> None:
        selection.check_by_name()
        self._selector = PartSelector(select, selection)
        chunk = first_chunk(found)
        with rows_from(0, chunk.file.path):
            self.head = self._selector.first(chunk, chunk.count, partial(search_files, found))
        self.selection = self.head.selection
        self._parts = [(file, part) for file in found for part in range(len(file.part_sizes()))]
        self.sizes = [size for file in found for size in file.part_sizes()]
        self.data = digest(data_fingerprint(self.head, self.head.rows), *self.sizes)
        self.names_files = len(found) > 1
        if all(file.counts_rows for file in found):
            self.row_counts = [file.first_row(part + 1) - file.first_row(part) for file, part in self._parts]

    def read(self, part: int, start: Bookmark | None = None) -> Iterator[Portion]:
        return self._portions(*self._parts[part], start)

    def _portions(self, file: File, part: int, start: Bookmark | None, rows: range | None = None) -> Iterator[Portion]:
        """With `rows`, only those of the file."""
        chunks = file.chunks(self.selection.columns_to_read(), part, start)
        # Only a local file is parsed ahead, so that neither a fork nor an exit has to wait for a server.
        is_worth_a_thread = isinstance(file, TextFile) and file.size > 2 * limits.CHUNK_BYTES
        if is_worth_a_thread and isinstance(file.location, Path) and thread_count(self.threads) > 1:
            chunks = one_ahead(chunks)
        for chunk in chunks:
            if rows is not None and chunk.next.row <= rows.start:
                continue
            with rows_from(chunk.first, file.path):
                columns = self._selector.later(chunk, chunk.count)
            own = columns.rows
            if rows is not None:
                own = own[(rows.start <= chunk.first + own) & (chunk.first + own < rows.stop)]
            yield Portion(columns, own, chunk.first, file.path, chunk.next)
            if rows is not None and chunk.next.row >= rows.stop:
                return

    def read_stretch(self, stretch: Stretch, start: Bookmark | None) -> Iterator[Portion]:
        file, part = self._parts[stretch.part]
        if file.counts_rows:
            first = file.first_row(part)
            rows = range(*(first + row for row in stretch.scaled(file.first_row(part + 1) - first)))
            return self._portions(file, part, start, rows) if rows else iter(())
        if file.can_be_divided:
            return self._portions(file.between(*stretch.scaled(file.size)), part, start)
        return super().read_stretch(stretch, start)

    def can_seek(self) -> bool:
        return bool(self._parts) and self._parts[0][0].can_be_divided

    def held_if_small(self) -> Parts:
        if sum(self.sizes) > _HELD_CHUNKS * limits.CHUNK_BYTES:
            return self
        held = _HeldParts([portion for part in range(len(self.sizes)) for portion in self.read(part)])
        held.selection, held.names_files = self.selection, self.names_files
        return held


class _HeldParts(Parts):
    """Portions in memory, each as a part."""

    def __init__(self, portions: list[Portion]) -> None:
        self._portions = [portion._replace(next=None) for portion in portions]
        self.sizes = [int(portion.columns.weights(portion.rows).sum()) for portion in portions]
        self.row_counts = [len(portion.rows) for portion in portions]

    def can_seek(self) -> bool:
        return True

    def read(self, part: int, start: Bookmark | None = None) -> Iterator[Portion]:
        return self.read_stretch(Stretch(part, 0, 1, 1), start)

    def read_stretch(self, stretch: Stretch, start: Bookmark | None) -> Iterator[Portion]:
        portion = self._portions[stretch.part]
        rows = portion.rows[slice(*stretch.scaled(len(portion.rows)))]
        portion.columns.check_unchanged(rows)
        yield portion._replace(rows=rows)


class TableParts(_HeldParts):
    """A source with rows by number, in parts of about a file's chunk."""

    def __init__(self, source: Any, select: Select, selection: Selection) -> None:
        self.head = columns = select(open_source(source), selection)
        self.selection, self.data = columns.selection, data_fingerprint(columns, columns.rows)
        edges = columns.stretch_edges(columns.rows, limits.CHUNK_BYTES)
        super().__init__([Portion(columns, rows) for rows in np.split(columns.rows, edges)])


class SomeParts(Parts):
    """Some stretches of another source's parts."""

    def __init__(self, whole: Parts, stretches: Sequence[Stretch]) -> None:
        self._whole, self._stretches = whole, stretches
        self.selection, self.has_one_reader = whole.selection, whole.has_one_reader
        self.names_files = whole.names_files
        self.sizes = [whole.sizes[own.part] * (own.stop - own.start) // own.size for own in stretches]

    def begin(self) -> None:
        self._whole.begin()

    def rewind(self) -> bool:
        return self._whole.rewind()

    def read(self, part: int, start: Bookmark | None = None) -> Iterator[Portion]:
        stretch = self._stretches[part]
        return self._whole.read(stretch.part, start) if stretch.is_whole else self._whole.read_stretch(stretch, start)
