"""A file of UTF-8 as blocks that each hold whole rows."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tokdata.source.files import limits
from tokdata.source.files.file import File


class Block(NamedTuple):
    content: bytes
    line: int
    """The number of its first line, from 1."""
    progress: float
    is_rest: bool = False
    """Whether it is what the file holds after its last whole row."""

    def line_at(self, position: int) -> int:
        return self.line - 1 + len((self.content[:position] + b".").splitlines())


def count_byte(content: bytes, byte: bytes) -> int:
    """Five times as fast as `bytes.count` on a whole chunk."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == byte[0]))


def last_line_end(block: Block) -> int:
    # A last CR may be half of a CRLF.
    return max(block.content.rfind(b"\n"), block.content.rfind(b"\r", 0, -1)) + 1


def start_of(file: File) -> bytes:
    """Enough for a header, or for a look at the layout."""
    with file.opened() as (content, _):
        return content.read(1 << 20).removeprefix(BOM_UTF8)


def blocks(
    file: File, last_row_end: Callable[[Block], int] = last_line_end, *, limited: bool = True
) -> Iterator[Block]:
    with file.opened() as (content, progress):
        rest, line = content.read(len(BOM_UTF8)).removeprefix(BOM_UTF8), 1
        while more := content.read(max(limits.CHUNK_BYTES, len(rest))):
            block = Block(rest + more, line, progress())
            end = last_row_end(block)
            rows, rest = block.content[:end], block.content[end:]
            if rows:
                yield _checked(file, block._replace(content=rows))
                line += count_byte(rows, b"\n") or count_byte(rows, b"\r")
            if limited and len(rest) > file.max_row_bytes:
                raise ValueError(
                    f"{file.path}, line {line}: the row does not end within {file.max_row_bytes:,} bytes. Look for "
                    "a quote that is never closed, or raise max_row_bytes."
                )
        if rest:
            yield _checked(file, Block(rest, line, 1.0, is_rest=True))


def _checked(file: File, block: Block) -> Block:
    # UTF-16 without its mark passes for UTF-8 with a zero in every other byte.
    fault = block.content.find(b"\0", 0, 2) if block.line == 1 else -1
    try:
        block.content.decode()
    except UnicodeDecodeError as error:
        fault = error.start
    if fault >= 0:
        raise ValueError(f"{file.path} is not UTF-8 (line {block.line_at(fault)}). Save it as UTF-8.")
    return block
