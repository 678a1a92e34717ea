"""Reads a file of UTF-8 text as blocks of bytes that each hold whole rows."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tokdata.source.files import limits
from tokdata.source.files.file import File

_START_BYTES = 1 << 20


class Block(NamedTuple):
    content: bytes
    line: int
    """The number of its first line in the file, counted from 1."""
    progress: float
    """The share of the file that has been read."""
    is_rest: bool = False
    """Whether it is what follows the file's last complete row, such as a last line with no line break."""

    def line_at(self, position: int) -> int:
        """The number of the line that holds the byte at `position`."""
        # The dot stands for that byte, so that its line is counted even if it is the line's first.
        lines = (self.content[:position] + b".").splitlines()
        return self.line + len(lines) - 1


def count_byte(content: bytes, byte: bytes) -> int:
    """The same as `content.count(byte)`, and five times as fast on a whole chunk."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == byte[0]))


def last_line_end(block: Block) -> int:
    """The position after the block's last line break, or 0 if it has none."""
    last_line_feed = block.content.rfind(b"\n")
    # A CR in the very last byte does not count, since it may be the first half of a CRLF.
    last_carriage_return = block.content.rfind(b"\r", 0, -1)
    return max(last_line_feed, last_carriage_return) + 1


def start_of(file: File) -> bytes:
    """The file's first bytes, enough to hold a header, without any byte order mark."""
    with file.opened() as (content, _):
        return content.read(_START_BYTES).removeprefix(BOM_UTF8)


def blocks(
    file: File, last_row_end: Callable[[Block], int] = last_line_end, *, limit_row_size: bool = True
) -> Iterator[Block]:
    """Reads a file in blocks of about a chunk's size, and checks that they are UTF-8.

    `last_row_end` says where the last complete row of some bytes ends. What follows it starts the next block.
    """
    with file.opened() as (content, progress):
        rest = content.read(len(BOM_UTF8)).removeprefix(BOM_UTF8)
        line = 1
        # Reading at least as much as is left over doubles the size, so a long row is not scanned again and again.
        while more := content.read(max(limits.CHUNK_BYTES, len(rest))):
            block = Block(rest + more, line, progress())
            end = last_row_end(block)
            rows = block.content[:end]
            rest = block.content[end:]
            if rows:
                yield _checked_utf8(file, block._replace(content=rows))
                line += _count_lines(rows)
            if limit_row_size and len(rest) > file.max_row_bytes:
                raise ValueError(
                    f"{file.path}, line {line}: the row does not end within {file.max_row_bytes:,} bytes. Look for "
                    "a quote that is never closed, or raise max_row_bytes."
                )
        if rest:
            yield _checked_utf8(file, Block(rest, line, 1.0, is_rest=True))


def _count_lines(content: bytes) -> int:
    """Counts the LFs, or the CRs in a file whose lines end in CR alone."""
    line_feeds = count_byte(content, b"\n")
    return line_feeds if line_feeds else count_byte(content, b"\r")


def _checked_utf8(file: File, block: Block) -> Block:
    """Returns the block if it is UTF-8, and otherwise raises an error that names the line."""
    try:
        block.content.decode()
    except UnicodeDecodeError as error:
        raise _not_utf8_error(file, block.line_at(error.start)) from None
    # UTF-16 without a byte order mark may be valid UTF-8, but then has a zero in one of its first two bytes.
    if block.line == 1 and b"\0" in block.content[:2]:
        raise _not_utf8_error(file, block.line_at(block.content.index(b"\0")))
    return block


def _not_utf8_error(file: File, line: int) -> ValueError:
    return ValueError(f"{file.path} is not UTF-8 (line {line}). Save it as UTF-8.")
