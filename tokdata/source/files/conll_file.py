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

_UP_TO_LAST_EMPTY_LINE = re.compile(rb".*(?:\n|\r(?!\r?\n))[ \t]*+(?:\r{0,2}\n|\r(?!\r?(?:\n|\Z)))", re.DOTALL)
_NO_WORD = r"^(-DOCSTART-|# (\S+ =|id |newdoc|newpar))"
"""A word may itself be "#" or a hashtag, so only the usual forms of comment count as one."""
_NO_WORD_OF_CONLL_U = r"^\d+[-.]\d+\t"
"""CoNLL-U has further lines for contractions and for words that are left out."""
_CONLL_U_NAMES = ["id", "words", "lemma", "tags", "xpos", "feats", "head", "deprel", "deps", "misc"]
_HEADER = re.compile(r"(word|token|form)s?\W(.*[\W_])?(tag|label|ner|u?pos)s?", re.IGNORECASE)
_QUOTED_BY_A_PROGRAM = pa.array(['""""', '","'])
"""The words " and , as pandas or a spreadsheet writes them."""


def _lines_in(block: Block) -> pa.Array:
    """On Windows, Python's csv module may end a line in CR CR LF, which must not end the sentence too."""
    return lines_of(block.content.replace(b"\r\r\n", b"\n") if b"\r" in block.content else block.content)


def _last_sentence_end(block: Block) -> int:
    match = _UP_TO_LAST_EMPTY_LINE.match(block.content)
    return match.end() if match else 0


class ConllFile(TextFile):
    default_text = "words"
    takes_options = (*TextFile.takes_options, "columns", "separator", "quotes")
    _if_a_row_never_ends = "Put an empty line after each sentence."

    @cached_property
    def _first_line(self) -> tuple[int, str]:
        """The number and the text of the first word's line. It shows the separator and the number of columns."""
        for block in self.blocks():
            lines = _lines_in(block)
            numbers = _word_lines(lines, _NO_WORD)
            if len(numbers):
                return block.line + int(numbers[0]), str(lines[numbers[0]].as_py()).strip()
        return 0, ""

    def _fields(self, lines: pa.Array) -> pa.Array:
        lines = pc.ascii_trim_whitespace(lines)
        separator = self.options.separator or ("\t" if "\t" in self._first_line[1] else None)
        return pc.split_pattern(lines, separator) if separator else pc.ascii_split_whitespace(lines)

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        line, first_line = self._first_line
        if _HEADER.fullmatch(first_line):
            raise ValueError(
                f"{self.path} starts with a header, {excerpt(first_line)}. Leave it out, as in "
                f"{self.call_with(skip_lines=line)}."
            )
        width = len(self.options.columns or self._fields(pa.array([first_line]))[0])
        places = {"words": 0, "tags": width - 1} if width > 1 else {"words": 0}
        if self.options.columns:
            places = {name: place for place, name in enumerate(self.options.columns)}
        no_word = f"{_NO_WORD}|{_NO_WORD_OF_CONLL_U}" if width == len(_CONLL_U_NAMES) else _NO_WORD
        for block in self.blocks(start, _last_sentence_end):
            lines = _lines_in(block)
            numbers = _word_lines(lines, no_word)
            fields = self._fields(lines.take(numbers))
            self._check_widths(fields, width, lines, block.line, numbers)
            is_in_a_sentence = pc.and_not(is_filled(lines), pc.starts_with(lines, "-DOCSTART-"))
            breaks_before = np.cumsum(~is_in_a_sentence.to_numpy(False))[numbers]
            edges = np.append(np.flatnonzero(np.diff(breaks_before, prepend=-1)), len(numbers))
            cells = self._unquoted(fields.flatten())
            columns = {name: cells.take(np.arange(place, len(cells), width)) for name, place in places.items()}
            if not self.options.columns:
                self._check_not_numbered(columns["words"], edges, width)
            table = pa.table({name: pa.LargeListArray.from_arrays(edges, own) for name, own in columns.items()})
            yield block.as_rows(open_table(table), len(table))

    def _unquoted(self, cells: pa.Array) -> pa.Array:
        if self.options.quotes:
            inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
            return pc.if_else(pc.match_substring_regex(cells, '^".*"$'), inner, cells)
        if self.options.quotes is None and pc.any(pc.is_in(cells, _QUOTED_BY_A_PROGRAM.cast(cells.type))).as_py():
            raise ValueError(
                f'{self.path} has the word """" or ",", as a spreadsheet writes a quote or a comma. Pass '
                f"{self.call_with(quotes=True)} if quotes enclose its words, and quotes=False if they are text."
            )
        return cells

    def _check_widths(self, fields: pa.Array, width: int, lines: pa.Array, first_line: int, numbers: Array) -> None:
        widths = pc.list_value_length(fields).to_numpy()
        line, text = self._first_line
        if (widths != width).any():
            place = (widths != width).argmax()
            standard = "columns= names" if self.options.columns else f"its first line, {excerpt(text)}, has"
            raise ValueError(
                f"{self.path}, line {first_line + numbers[place]}: {excerpt(lines[numbers[place]].as_py())} has "
                f"{widths[place]} columns, and {standard} {width}. Correct the line, or leave out a title with "
                f"{self.call_with(skip_lines=line)}."
            )
        if self.options.separator:
            place = pc.index(pc.list_element(fields, 0), "").as_py()
            if place >= 0:
                raise ValueError(
                    f"{self.path}, line {first_line + numbers[place]} has nothing in its first column. Between two "
                    "sentences, leave a line that has no separators."
                )

    def _check_not_numbered(self, words: pa.Array, edges: Array, width: int) -> None:
        """In some corpora the first column counts the words, from 0 or 1, in each sentence or through the file."""
        firsts = edges[:-1][np.diff(edges) > 1]
        if width < 2 or not len(firsts) or not pc.all(pc.ascii_is_decimal(words)).as_py():
            return
        pairs = zip(words.take(firsts).to_pylist(), words.take(firsts + 1).to_pylist(), strict=True)
        if all(float(second) == float(first) + 1 for first, second in pairs):
            names = ["number", "words", *(f"column{number}" for number in range(3, width)), "tags"][:width]
            raise ValueError(
                f"The first column of {self.path} numbers the words. Say which columns hold the words and the tags, "
                f"as in {self.call_with(columns=_CONLL_U_NAMES if width == len(_CONLL_U_NAMES) else names)}."
            )

    def describe(self) -> str:
        return f"{super().describe()} Its lines are split at tabs or spaces, unless Files has a separator=."


def _word_lines(lines: pa.Array, no_word: str) -> Array:
    """The numbers of the lines that hold a word."""
    is_word = pc.and_not(is_filled(lines), pc.match_substring_regex(lines, no_word))
    return np.flatnonzero(is_word.to_numpy(False))
