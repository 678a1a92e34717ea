"""`TextFile`, the base class of the formats that are text. It reads blocks of UTF-8 that each hold whole rows."""

import copy
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokdata.source.base_table import Table
from tokdata.source.files import limits
from tokdata.source.files.file import File, Offset, Rows

START_BYTES = 1 << 20
_SEARCHED_AT_ONCE = 8 << 10
_LINE_BREAK = re.compile(rb"\r\n|\n|\r")


class Block(NamedTuple):
    content: bytes
    line: int
    """The number of its first line in the file, counted from 1."""
    progress: float
    """The share of the file that has been read."""
    is_rest: bool = False
    """Whether it is what follows the file's last complete row, such as a last line with no line break."""
    after: Offset | None = None
    """Where the next block starts."""

    def line_at(self, position: int) -> int:
        """The number of the line that holds the byte at `position`."""
        # The dot stands for that byte, so that its line is counted even if it is the line's first.
        lines = (self.content[:position] + b".").splitlines()
        return self.line + len(lines) - 1

    def as_rows(self, table: Table, count: int) -> Rows:
        """`table` is what this block was parsed into."""
        return Rows(table, count, self.progress, self.after)


def count_byte(content: bytes, byte: bytes) -> int:
    """The same as `content.count(byte)`, and five times as fast on a whole chunk."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == byte[0]))


def last_line_end(block: Block) -> int:
    """The position after the block's last line break, or 0 if it has none."""
    last_line_feed = block.content.rfind(b"\n")
    # A CR in the very last byte does not count, since it may be the first half of a CRLF.
    last_carriage_return = block.content.rfind(b"\r", 0, -1)
    return max(last_line_feed, last_carriage_return) + 1


def with_line_feeds(content: bytes) -> bytes:
    """With every CRLF or CR as an LF."""
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content


def lines_of(content: bytes) -> pa.Array:
    """All the lines of some UTF-8, as strings. A line may end in LF, CRLF or CR."""
    content = with_line_feeds(content)
    return pc.split_pattern(pa.array([content], pa.large_binary()), b"\n").flatten().view(pa.large_string())


def is_filled(lines: pa.Array) -> pa.Array:
    """For each line, whether it holds more than whitespace."""
    return pc.and_not(pc.not_equal(lines, ""), pc.ascii_is_space(lines))


def filled_lines(content: bytes) -> pa.Array:
    lines = lines_of(content)
    return lines.filter(is_filled(lines))


class TextFile(File):
    takes_options: tuple[str, ...] = ("encoding", "skip_lines")
    _if_a_row_never_ends = "If it is meant to be that long, raise max_row_bytes."
    _has_a_row_on_each_line = False
    _only_bytes: tuple[int, int] | None = None
    """Where its first line starts and its last one ends, if it stands for only some of the file's lines."""

    @property
    def can_be_divided(self) -> bool:
        return self._has_a_row_on_each_line and self.codec is None and self.options.encoding == "utf-8"

    def between(self, start: int, stop: int) -> File:
        lines = copy.copy(self)
        with self.named_errors():
            lines._only_bytes = self._next_line_start(start), self._next_line_start(stop)
        if start > 0:  # The rows before are never counted, so numbers count from here.
            lines.path = f"{self.path} from byte {lines._only_bytes[0]}"
        return lines

    @cached_property
    def _first_row_start(self) -> int:
        with self.opened() as (content, _):
            return self._open_at_first_row(content)[2]

    def _next_line_start(self, position: int) -> int:
        """Where the first line of rows starts that does so at `position` or later."""
        if position >= self.size:
            return self.size
        if position <= self._first_row_start:
            return self._first_row_start
        with self.opened() as (content, _):
            # A start between the two bytes of a CRLF does no harm, since a blank line is no row.
            at = content.seek(position - 1)
            while more := content.read(_SEARCHED_AT_ONCE):
                if found := _LINE_BREAK.search(more):
                    return at + found.end()
                at += len(more)
        return self.size

    @contextmanager
    def _opened_as_utf8(self) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
        encoding = self.options.encoding
        with self.opened() as (content, progress):
            if encoding == "utf-8":
                yield content, progress
                return
            try:
                yield pa.transcoding_input_stream(pa.input_stream(content, None), encoding, "utf-8"), progress
            except UnicodeError as error:
                cause = error.reason if isinstance(error, UnicodeDecodeError) else error
                raise ValueError(f"{self.path} is not {encoding} ({cause}). Pass its real encoding=.") from None

    def first_bytes(self) -> bytes:
        """Enough of the file's start to hold a header, without any byte order mark."""
        with self._opened_as_utf8() as (content, _):
            return content.read(START_BYTES).removeprefix(BOM_UTF8)

    @cached_property
    def _skipped_bytes(self) -> int:
        """How many bytes come before the header or the first row."""
        return self._end_of_skipped_lines(self.first_bytes()) if self.options.skip_lines else 0

    def _end_of_skipped_lines(self, first_bytes: bytes) -> int:
        count = self.options.skip_lines
        ends = [0, *(match.end() for match in islice(_LINE_BREAK.finditer(first_bytes), count))]
        if len(ends) <= count:
            raise ValueError(
                f"{self.path} does not have skip_lines={count} lines within its first {START_BYTES:,} bytes. Pass a "
                "smaller number."
            )
        return ends[-1]

    def blocks(
        self, start: Offset | None = None, last_row_end: Callable[[Block], int] = last_line_end, *,
        limit_row_size: bool = True,
    ) -> Iterator[Block]:  # fmt: skip
        """Reads the file from `start` on, in blocks of about a chunk's size, and checks that they are UTF-8.

        `last_row_end` says where the last complete row of some bytes ends. What follows it starts the next block.
        """
        stop = 1 << 62
        if self._only_bytes:
            start, stop = start or Offset(self._only_bytes[0], 0, 1), self._only_bytes[1]
        with self._opened_as_utf8() as (content, progress):
            rest, line, position = self._open_at_first_row(content) if start is None else self._open_at(content, start)
            # Reading at least as much as is left over doubles the size, so a long row is not scanned again and again.
            while more := content.read(min(max(limits.CHUNK_BYTES, len(rest)), stop - position - len(rest))):
                block = Block(rest + more, line, progress())
                end = last_row_end(block)
                rows, rest = block.content[:end], block.content[end:]
                if rows:
                    line, position = line + _count_lines(rows), position + end
                    yield self._checked_utf8(block._replace(content=rows, after=Offset(position, len(rest), line)))
                if limit_row_size and len(rest) > self.max_row_bytes:
                    raise ValueError(
                        f"{self.path}, line {line}: the row does not end within {self.max_row_bytes:,} bytes. "
                        f"{self._if_a_row_never_ends}"
                    )
            if rest:
                yield self._checked_utf8(Block(rest, line, 1.0, True, Offset(position + len(rest), 0, line)))

    def _open_at_first_row(self, content: IO[bytes]) -> tuple[bytes, int, int]:
        """The bytes that have been read past that place, its line's number, and its position."""
        size = self._skipped_bytes
        read = content.read(len(BOM_UTF8) + size)
        text = read.removeprefix(BOM_UTF8)
        return text[size:], 1 + _count_lines(text[:size]), len(read) - len(text) + size

    def _open_at(self, content: IO[bytes], start: Offset) -> tuple[bytes, int, int]:
        if self.codec is None and self.options.encoding == "utf-8":
            content.seek(start.position)
        else:  # Positions count the decoded bytes.
            for at in range(0, start.position, limits.CHUNK_BYTES):
                content.read(min(limits.CHUNK_BYTES, start.position - at))
        return content.read(start.read_ahead), start.line, start.position

    def _checked_utf8(self, block: Block) -> Block:
        """Returns the block if it is UTF-8, and otherwise raises an error that names the line."""
        try:
            if not _is_utf8(block.content):
                block.content.decode()
        except UnicodeDecodeError as error:
            raise self.not_utf8_error(block, error.start) from None
        # UTF-16 without a byte order mark may be valid UTF-8, but then has a zero in one of its first two bytes.
        if block.line == 1 and b"\0" in block.content[:2]:
            raise self.not_utf8_error(block, block.content.index(b"\0"))
        return block

    def not_utf8_error(self, block: Block, position: int) -> ValueError:
        if block.line == 1 and block.content.startswith(b"\x1f\x8b"):
            return ValueError(f"{self.path} is compressed with gzip. Give its name the further ending .gz.")
        example = "utf-16" if b"\0" in block.content else "cp1252"
        return ValueError(
            f"{self.path} is not UTF-8 (line {block.line_at(position)}). Name its encoding, as in "
            f"{self.call_with(encoding=example)}."
        )


def _is_utf8(content: bytes) -> bool:
    """Unlike `decode`, Arrow's check makes no copy and lets other threads run."""
    offsets = pa.py_buffer(np.array([0, len(content)], np.int64))
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(content)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _count_lines(content: bytes) -> int:
    """Counts the LFs, or the CRs in a file whose lines end in CR alone."""
    line_feeds = count_byte(content, b"\n")
    return line_feeds if line_feeds else count_byte(content, b"\r")
