"""CoNLL: a line for each word, with its tags beside it, and an empty line after each sentence."""

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.messages import excerpt
from tokdata.core.ragged import Array
from tokdata.source.files.file import Offset, Rows, Wanted
from tokdata.source.files.text_file import Block, TextFile, is_filled, lines_of
from tokdata.source.table import open_table

_UP_TO_LAST_EMPTY_LINE = re.compile(rb".*(?:\n|\r(?!\n))[ \t]*+(?:\r?\n|\r(?!\n|\Z))", re.DOTALL)
_NO_WORD = r"^(-DOCSTART-|# (\S+ =|id |newdoc|newpar))"
"""A word may itself be "#" or a hashtag, so only the usual forms of comment count as one."""
_NO_WORD_OF_CONLL_U = r"^\d+[-.]\d+\t"
"""CoNLL-U has further lines for contractions and for words that are left out."""
_CONLL_U_WIDTH = 10


def _last_sentence_end(block: Block) -> int:
    match = _UP_TO_LAST_EMPTY_LINE.match(block.content)
    return match.end() if match else 0


class ConllFile(TextFile):
    default_text = "words"
    takes_options = (*TextFile.takes_options, "columns", "separator")
    _if_a_row_never_ends = "Put an empty line after each sentence."

    @cached_property
    def _first_line(self) -> str:
        """That of the first word. It shows the separator and the number of columns."""
        for block in self.blocks():
            lines = lines_of(block.content)
            numbers = _word_lines(lines, _NO_WORD)
            if len(numbers):
                return str(lines[numbers[0]].as_py()).strip()
        return ""

    def _fields(self, lines: pa.Array) -> pa.Array:
        lines = pc.ascii_trim_whitespace(lines)
        separator = self.options.separator or ("\t" if "\t" in self._first_line else None)
        return pc.split_pattern(lines, separator) if separator else pc.ascii_split_whitespace(lines)

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        width = len(self.options.columns or self._fields(pa.array([self._first_line]))[0])
        places = {"words": 0, "tags": width - 1} if width > 1 else {"words": 0}
        if self.options.columns:
            places = {name: place for place, name in enumerate(self.options.columns)}
        no_word = f"{_NO_WORD}|{_NO_WORD_OF_CONLL_U}" if width == _CONLL_U_WIDTH else _NO_WORD
        for block in self.blocks(start, _last_sentence_end):
            lines = lines_of(block.content)
            numbers = _word_lines(lines, no_word)
            fields = self._fields(lines.take(numbers))
            self._check_widths(fields, width, lines, block.line, numbers)
            empty_lines_before = np.cumsum(~is_filled(lines).to_numpy(False))[numbers]
            edges = np.append(np.flatnonzero(np.diff(empty_lines_before, prepend=-1)), len(numbers))
            cells = fields.flatten()
            columns = {name: cells.take(np.arange(place, len(cells), width)) for name, place in places.items()}
            if not self.options.columns:
                self._check_not_numbered(columns["words"], edges, width)
            table = pa.table({name: pa.LargeListArray.from_arrays(edges, own) for name, own in columns.items()})
            yield block.as_rows(open_table(table), len(table))

    def _check_widths(self, fields: pa.Array, width: int, lines: pa.Array, first_line: int, numbers: Array) -> None:
        widths = pc.list_value_length(fields).to_numpy()
        if (widths != width).any():
            place = (widths != width).argmax()
            standard = "columns= names" if self.options.columns else f"its first line, {excerpt(self._first_line)}, has"
            raise ValueError(
                f"{self.path}, line {first_line + numbers[place]}: {excerpt(lines[numbers[place]].as_py())} has "
                f"{widths[place]} columns, and {standard} {width}. Correct the line, or leave out a title with "
                f"{self.call_with(skip_lines=1)}."
            )

    def _check_not_numbered(self, words: pa.Array, edges: Array, width: int) -> None:
        """In some corpora the first column counts each sentence's words."""
        lengths = np.diff(edges)
        if lengths.max(initial=0) < 2 or not pc.all(pc.equal(words.take(edges[:-1]), "1")).as_py():
            return
        if pc.all(pc.equal(words.take(edges[:-1][lengths > 1] + 1), "2")).as_py():
            names = ["number", "words", *(f"column{number}" for number in range(3, width)), "tags"][:width]
            raise ValueError(
                f"The first column of {self.path} numbers the words. Say which columns hold the words and the tags, "
                f"as in {self.call_with(columns=names)}."
            )


def _word_lines(lines: pa.Array, no_word: str) -> Array:
    """The numbers of the lines that hold a word."""
    is_word = pc.and_not(is_filled(lines), pc.match_substring_regex(lines, no_word))
    return np.flatnonzero(is_word.to_numpy(False))
