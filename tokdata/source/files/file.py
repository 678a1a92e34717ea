"""`File`, the base class of every format's reader, and `Chunk`, which is what a reader gives."""

import lzma
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.digest import digest
from tokdata.core.messages import excerpt, listing
from tokdata.core.planes import IDS
from tokdata.source.base_table import TEXT, Table, matching
from tokdata.source.changes import Stamp
from tokdata.source.files.options import ReadingOptions
from tokdata.source.remote.path import AnyPath, RemotePath
from tokdata.source.remote.reader import open_for_reading
from tokdata.source.remote.store import RemoteError
from tokdata.source.values import Column

CODECS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda raw: pa.input_stream(raw, "gzip"),
    ".bz2": lambda raw: pa.input_stream(raw, "bz2"),
    ".zst": lambda raw: pa.input_stream(raw, "zstd"),
    ".lz4": lambda raw: pa.input_stream(raw, "lz4"),
    ".xz": lzma.open,
}
"""For each ending of a compressed file, a function that wraps the open file in a decompressor."""
Wanted = Collection[Any] | None
"""The columns that will be asked for, or None for all. A format may read more."""


class Offset(NamedTuple):
    """A place between two rows of a text file, with all that it takes to read the same chunks from there on."""

    position: int
    read_ahead: int
    """How many bytes after it had been read already, which decides where the next chunk ends."""
    line: int


class Bookmark(NamedTuple):
    """The start of a chunk. A format without offsets finds it by reading its part again."""

    row: int
    offset: Offset | None = None
    state: Any = None
    """In place of an offset: the `state_dict` of an iterable that has one."""


class Rows(NamedTuple):
    """Some consecutive rows, as a format's `_read` gives them."""

    table: Table
    length: int
    progress: float
    """The share of the file that has been read, from 0 to 1."""
    after: Offset | None = None


class File:
    """One file of a source. A format subclasses this, and implements `_read`.

    A file consists of one or more *parts*, each of which can be read without those before it. Only Parquet has
    several: its row groups. A part is read in *chunks* of about `limits.CHUNK_BYTES`.
    """

    is_columnar = False
    """Whether one column can be read without the others."""
    counts_rows = False
    """Whether `first_row` is known for every part, and for the one after the last, without any row being read."""
    has_fixed_columns = True
    """Whether its first chunk shows all of its columns."""
    default_text = TEXT
    """The column to tokenize if the user names none."""
    takes_options: tuple[str, ...] = ()
    """Which options of `Files` apply to it."""

    def __init__(self, location: AnyPath, max_row_bytes: int, options: ReadingOptions, name: AnyPath) -> None:
        """`location` is where the bytes are. For a download, `name` is where they came from."""
        self.location = location
        self.path = str(name)
        """What messages call it. It holds no credential."""
        self.max_row_bytes, self.options = max_row_bytes, options
        ending = name.suffix.lower()
        self.codec = ending if ending in CODECS else None
        self.stamp = _stamp_of_remote(location) if isinstance(location, RemotePath) else Stamp.of(location)
        self.size = self.stamp.size
        self._columns_found: set[Any] = set()

    @property
    def mark(self) -> dict[str, Any] | None:
        """The facts that `tokdata encode` stored with the ids, if it wrote this file.

        The first release stored no "max_length", "windows" or "task", so those keys may be absent.
        """
        return None

    @property
    def tokenizer(self) -> str | None:
        """The fingerprint of the tokenizer that made its ids, if `tokdata encode` wrote it."""
        return self.mark["tokenizer"] if self.mark else None

    @property
    def holds_windows(self) -> bool:
        return bool(self.mark and self.mark.get("windows"))

    @cached_property
    def cut_lengths(self) -> frozenset[int] | None:
        """If `tokdata encode` wrote it with no task: the length that it cut rows to, if it had one."""
        mark = self.mark
        if mark is None or mark.get("task"):
            return None
        if mark.get("max_length"):
            return frozenset([mark["max_length"]])
        if not mark["cut"]:
            return frozenset()
        # The first release did not store its limit, but the rows that it cut are the longest.
        longest = (pc.max(pc.list_value_length(chunk.text(IDS))).as_py() or 0 for chunk in self.chunks([IDS]))
        return frozenset([max(longest)])

    def check_unchanged(self) -> None:
        if not isinstance(self.location, RemotePath):  # That is checked as its bytes are fetched.
            self.stamp.check(self.location)

    def call_with(self, **options: Any) -> str:
        """For a message: the `Files` call that reads this file with some further options."""
        return self.options.as_call(repr(self.path), **options)

    def check_header(self) -> None:
        """Raises an error if what was taken for the file's header may be its first row."""

    def declared_names(self) -> list[str] | None:
        """Its columns, if the format gives them without any row being read."""
        return None

    def require(self, name: Any) -> None:
        """Raises an error if none of the file's rows has this column."""
        if name in self._columns_found:
            return
        names: list[Any] = []
        for chunk in self.chunks():
            names = chunk.names
            if matching(names, name):
                self._columns_found.add(name)
                return
            if self.has_fixed_columns:
                break
        raise ValueError(
            f"{self.path} has no column {excerpt(name)}, which every file needs. Its columns are {listing(names)}. "
            "Rename the column, or leave the file out."
        )

    def part_sizes(self) -> list[int]:
        """The number of bytes in each part."""
        return [self.size]

    def first_row(self, part: int) -> int:
        """The number of a part's first row, counted from the start of the file."""
        return 0

    @property
    def can_be_divided(self) -> bool:
        """Whether the start of a row can be found by seeking."""
        return False

    def between(self, start: int, stop: int) -> "File":
        """The rows that begin within these bytes, as a file of their own."""
        raise NotImplementedError

    def chunks(
        self, wanted: Wanted = None, part: int | None = None, start: Bookmark | None = None
    ) -> Iterator["Chunk"]:
        """Reads one part, or else the whole file, from `start` on. With neither rows nor a header, it gives nothing."""
        first = self.first_row(0 if part is None else part)
        start = start or Bookmark(first)
        self.check_unchanged()
        if self.size == 0:
            return
        if start.offset is not None:
            first = start.row
        with self.named_errors():
            for rows in self._read(wanted, part, start.offset):
                self.check_unchanged()  # Otherwise these rows could be from new content.
                if first >= start.row:
                    yield Chunk(self, rows, first)
                first += rows.length
                self.check_unchanged()  # Otherwise the next read could touch a memory map that has shrunk.
        self.check_unchanged()  # Otherwise a file that was cut short would seem to have ended.

    def first_chunks(self) -> Iterator["Chunk"]:
        """For a look at the first rows, before it is known which columns are wanted."""
        return self.chunks()

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        """Turns the errors of parsers and decompressors into one that names this file.

        If the file has changed, that is reported in their place, since it is the likely cause.
        """
        try:
            yield
        except (pa.ArrowException, OSError, EOFError, lzma.LZMAError) as error:
            self.check_unchanged()
            is_from_the_system = isinstance(error, MemoryError | RemoteError) or bool(getattr(error, "errno", None))
            if is_from_the_system:
                raise
            raise ValueError(
                f"{self.path} is damaged, or is not what its name says: {str(error)[:200]!r}. Replace the file, or "
                "name its real format with format= of Files."
            ) from None
        except (TypeError, ValueError):
            self.check_unchanged()
            raise

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        """Parses one part, or else the whole file, a chunk at a time. `start` is an `after` that it once gave."""
        raise NotImplementedError

    @contextmanager
    def opened(self) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
        """Opens the file. Gives its decompressed content, and a function that returns the share read so far."""
        with open_for_reading(self.location) as raw:

            def progress() -> float:
                return raw.tell() / self.size

            if self.codec is None:
                yield raw, progress
            else:
                with CODECS[self.codec](raw) as content:
                    yield content, progress

    def typed(self, column: Column) -> Column:
        """Parses a column as numbers or booleans, in a format that stores only text. Others return it as it is."""
        return column

    def classes(self, name: Any) -> list[str] | None:
        """The class names that the file declares for a column, if any."""
        return None

    def describe(self) -> str:
        """A sentence for an error message that says where the columns come from."""
        return f"It is read from {self.path}."


def _stamp_of_remote(path: RemotePath) -> Stamp:
    if path.size is None:
        raise ValueError(
            f"The server of {path} does not say how large it is, so it cannot be shared out or resumed. Use "
            "TokenizingDataset, which downloads it."
        )
    version = int(digest(sorted(path.listed_version.items())), 16)
    return Stamp(path.identity, path.size, modified_ns=version, changed_ns=0, inode=0, ownership=(0, 0, 0, 0))


class Chunk(Table):
    """`count` consecutive rows of a file, from its row `first` on."""

    comes_in_parts = True

    def __init__(self, file: File, rows: Rows, first: int) -> None:
        super().__init__(rows.table.names, rows.table.text, unnamed=rows.table.unnamed)
        self.file = file
        self.first = first
        self.count = rows.length
        self.progress = rows.progress
        self.next = Bookmark(first + rows.length, rows.after)
        self.bare_rows = rows.table.bare_rows
        self.rare = rows.table.rare
        self.default_text = file.default_text
        self.holds_windows = file.holds_windows
        if file.tokenizer:
            self.tokenizers = frozenset([file.tokenizer])

    def values(self, name: Any) -> Column:
        return self.file.typed(self.text(name))

    def sample(self, name: Any) -> Column:
        return super().sample(name) if name in self.rare else self.values(name)

    def require(self, name: Any) -> None:
        if not self.matches(name):
            self.file.require(name)

    def cut_lengths(self) -> frozenset[int] | None:
        return self.file.cut_lengths

    def check_header(self) -> None:
        self.file.check_header()

    def classes(self, name: Any) -> list[str] | None:
        return self.file.classes(name)

    def describe(self) -> str:
        return f"{super().describe()} {self.file.describe()}"
