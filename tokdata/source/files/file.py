"""What every format provides."""

import lzma
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from tokdata.core.messages import excerpt, listing
from tokdata.source.changes import Stamp
from tokdata.source.table import TEXT, Column, Table, matching

CODECS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda raw: pa.input_stream(raw, "gzip"),
    ".bz2": lambda raw: pa.input_stream(raw, "bz2"),
    ".zst": lambda raw: pa.input_stream(raw, "zstd"),
    ".lz4": lambda raw: pa.input_stream(raw, "lz4"),
    ".xz": lzma.open,
}
Wanted = Collection[Any] | None
"""The columns that will be asked for, or None for all. A format may read more."""


class Rows(NamedTuple):
    table: Table
    length: int
    progress: float
    """The share of the file that has been read."""


class File:
    is_columnar = False
    """Whether one column can be read without the others."""
    has_fixed_columns = True
    """Whether its first chunk shows all of its columns."""
    default_text = TEXT

    def __init__(self, path: Path, max_row_bytes: int) -> None:
        self.path, self.max_row_bytes = path, max_row_bytes
        self.codec = path.suffix.lower() if path.suffix.lower() in CODECS else None
        self.stamp = Stamp.of(path)
        self.size = self.stamp.size
        self._required: set[Any] = set()

    @property
    def tokenizer(self) -> str | None:
        """The fingerprint of the tokenizer that wrote it."""
        return None

    def check_unchanged(self) -> None:
        self.stamp.check(self.path)

    def declared_names(self) -> list[str] | None:
        """Its columns, if the format gives them without any row being read."""
        return None

    def require(self, name: Any) -> None:
        """Refuse the file if none of its rows has this column."""
        if name in self._required:
            return
        names: list[Any] = []
        for chunk in self.chunks():
            names = chunk.names
            if matching(names, name):
                self._required.add(name)
                return
            if self.has_fixed_columns:
                break
        raise ValueError(
            f"{self.path} has no column {excerpt(name)}, which every file needs. Its columns are {listing(names)}. "
            "Rename the column, or leave the file out."
        )

    def part_sizes(self) -> list[int]:
        """The bytes in each stretch that can be read without those before it."""
        return [self.size]

    def first_row(self, part: int) -> int:
        return 0

    def chunks(self, wanted: Wanted = None, part: int | None = None) -> Iterator["Chunk"]:
        """Those of one part, or of the whole file. A file with neither rows nor a header has none."""
        first = self.first_row(part or 0)
        self.check_unchanged()
        with self.named_errors():
            for rows in self._read(wanted, part) if self.size else ():
                self.check_unchanged()  # The rows may be from the new content.
                yield Chunk(self, rows, first)
                first += rows.length
                self.check_unchanged()  # The next may be read from a memory map.
        self.check_unchanged()  # The file may have been cut short.

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, EOFError, lzma.LZMAError) as error:
            self.check_unchanged()
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise ValueError(f"{self.path} is damaged, or is not what its name says: {str(error)[:200]!r}") from None
        except (TypeError, ValueError):
            self.check_unchanged()  # A change is the likelier cause, and has another remedy.
            raise

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        raise NotImplementedError

    @contextmanager
    def opened(self) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
        """The content, and a function that gives the share read."""
        with self.path.open("rb") as raw, CODECS[self.codec](raw) if self.codec else raw as content:
            yield content, lambda: raw.tell() / self.size

    def typed(self, column: Column) -> Column:
        """A column's values, for a format that stores only text."""
        return column

    def classes(self, name: Any) -> list[str] | None:
        return None

    def describe(self) -> str:
        return f"It is read from {self.path}."


class Chunk(Table):
    """Some consecutive rows of a file."""

    comes_in_parts = True

    def __init__(self, file: File, rows: Rows, first: int) -> None:
        super().__init__(rows.table.names, rows.table.text, unnamed=rows.table.unnamed)
        self.file, self.first, self.count, self.progress = file, first, rows.length, rows.progress
        self.bare_rows, self.rare = rows.table.bare_rows, rows.table.rare
        self.default_text, self.tokenizers = file.default_text, frozenset(filter(None, [file.tokenizer]))

    def values(self, name: Any) -> Column:
        return self.file.typed(self.text(name))

    def sample(self, name: Any) -> Column:
        return super().sample(name) if name in self.rare else self.values(name)

    def require(self, name: Any) -> None:
        if not self.matches(name):
            self.file.require(name)

    def classes(self, name: Any) -> list[str] | None:
        return self.file.classes(name)

    def describe(self) -> str:
        return f"{super().describe()} {self.file.describe()}"
