"""What every format provides."""

import lzma
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from tokdata.source.table import TEXT, Column, Table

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
    default_text = TEXT
    tokenizer: str | None = None
    """The fingerprint of the tokenizer that wrote it."""

    def __init__(self, path: Path, max_row_bytes: int) -> None:
        self.path, self.max_row_bytes = path, max_row_bytes
        self.codec = path.suffix.lower() if path.suffix.lower() in CODECS else None
        self.stamp = self._stamp()
        self.size = self.stamp[1]

    def _stamp(self) -> tuple[str, int, int]:
        status = self.path.stat()
        return str(self.path.resolve()), status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        if self._stamp() != self.stamp:
            raise ValueError(f"{self.path} has changed since it was opened. Open it again.")

    def part_sizes(self) -> list[int]:
        """The bytes in each stretch that can be read without those before it."""
        return [self.size]

    def first_row(self, part: int) -> int:
        return 0

    def chunks(self, wanted: Wanted = None, part: int | None = None) -> Iterator["Chunk"]:
        """Those of one part, or of the whole file. A file with neither rows nor a header has none."""
        first = self.first_row(part or 0)
        with self.named_errors():
            for rows in self._read(wanted, part) if self.size else ():
                yield Chunk(self, rows, first)
                first += rows.length

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, EOFError, lzma.LZMAError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise ValueError(f"{self.path} is damaged, or is not what its name says: {str(error)[:200]!r}") from None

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

    def __init__(self, file: File, rows: Rows, first: int) -> None:
        super().__init__(rows.table.names, rows.table.text, unnamed=rows.table.unnamed)
        self.file, self.first, self.count, self.progress = file, first, rows.length, rows.progress
        self.bare_rows = rows.table.bare_rows
        self.default_text, self.tokenizers = file.default_text, frozenset(filter(None, [file.tokenizer]))

    def values(self, name: Any) -> Column:
        return self.file.typed(self.text(name))

    sample = values

    def classes(self, name: Any) -> list[str] | None:
        return self.file.classes(name)

    def describe(self) -> str:
        return f"{super().describe()} {self.file.describe()}"
