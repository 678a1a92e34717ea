"""Quotes in tables: where quoted rows end, and whether a TSV's quotes enclose its cells or are ordinary text."""

import re

from tokdata.source.files.text_file import Block, last_line_end

# `++` and `*+` never give back what they have matched, so no input makes these patterns slow.
QUOTED_CELL = rb'"(?:[^"]++|"")*+"'
_UNCLOSED_CELL = re.compile(rb'"(?:[^"]++|"")*+')
_WELL_QUOTED = re.compile(QUOTED_CELL)
_BACKSLASH_QUOTED = re.compile(rb'"[^"\\]*+\\"(?:[^"\\]++|\\.)*+"')
_QUOTED_BY_SPREADSHEETS = (b",", b";")


def matched_length(pattern: re.Pattern[bytes], content: bytes) -> int:
    """How many bytes at the start of `content` the pattern matches."""
    match = pattern.match(content)
    return match.end() if match else 0


class Quoting:
    """Finds where rows and cells end, given that a cell in quotes may hold separators and line breaks."""

    def __init__(self, separator: str) -> None:
        escaped = re.escape(separator.encode())
        unquoted_cell = rb'(?!")[^%s\r\n]*+' % escaped
        cell = rb"(?:%s|%s)" % (QUOTED_CELL, unquoted_cell)
        line_break = rb"(?:\r\n|\n|\r(?!\Z))"  # A CR in the last byte may be the first half of a CRLF.
        self._whole_rows = re.compile(rb"(?:%s(?:%s%s)*+%s)*+" % (cell, escaped, cell, line_break))
        self._whole_cells = re.compile(rb"(?:%s(?:[%s\r\n]|\Z))*+" % (cell, escaped))

    def last_row_end(self, block: Block) -> int:
        """The position after the block's last complete row."""
        if b'"' not in block.content:
            return last_line_end(block)
        return matched_length(self._whole_rows, block.content)

    def last_cell_end(self, content: bytes) -> int:
        """The position of the first cell that is wrongly quoted, or the content's length if there is none."""
        return matched_length(self._whole_cells, content)


def first_opening_quote(content: bytes) -> int:
    """The position of the first quote that starts a cell of a TSV, or -1. Up to there, quotes make no difference."""
    if b'"' not in content:
        return -1
    if content.startswith(b'"'):
        return 0
    return min((at + 1 for before in b"\t\n\r" if (at := content.find(bytes([before]) + b'"')) >= 0), default=-1)


def quotes_enclose_cells(sample: bytes, earlier: bytes, width: int, *, reaches_the_end: bool) -> bool | None:
    """Whether a program such as pandas or Excel put the quotes in some whole lines of a TSV. None if that is unclear.

    Such a program quotes every cell that holds a quote, a tab or a line break, and doubles the quotes inside. A
    spreadsheet also quotes cells with a comma, and some programs quote all text. `earlier` holds rows from before
    the sample, in which no cell opens with a quote.
    """
    lines = [line for line in sample.splitlines() if line.strip()]
    uneven = [line for line in lines if line.count(b"\t") != width - 1]
    if any(b'"' in line for line in uneven):
        return True  # A cell starts or ends on a line that is no row.
    cells = b"\t".join(lines).split(b"\t")
    with_quotes = [cell for cell in cells if b'"' in cell]
    enclosed = [cell for cell in with_quotes if _WELL_QUOTED.fullmatch(cell)]
    has_doubled = any(b'""' in cell for cell in enclosed)

    if len(enclosed) < len(with_quotes):
        fault = Quoting("\t").last_cell_end(sample)
        goes_on_after_sample = not reaches_the_end and _UNCLOSED_CELL.fullmatch(sample, fault) is not None
        if fault < len(sample) and not goes_on_after_sample:
            # Spark writes \" for a quote, which neither reading would give back.
            return None if all(map(_BACKSLASH_QUOTED.fullmatch, set(with_quotes) - set(enclosed))) else False
        if goes_on_after_sample and uneven:
            return True
        spans_lines = any(cell.startswith(b'"') for cell in set(with_quotes) - set(enclosed))
        if has_doubled:
            return True if spans_lines else None
        return None if spans_lines and (width == 1 or uneven or b'""' in sample) else False

    if has_doubled:
        return True
    if len(lines) > max(1, len(earlier.strip().splitlines())) and all(b'"' in line for line in lines):
        return True
    unquoted = earlier + b"".join(cell for cell in cells if b'"' not in cell)
    marks = [mark for mark in _QUOTED_BY_SPREADSHEETS if mark not in unquoted]
    return all(any(mark in cell for mark in marks) for cell in enclosed)
