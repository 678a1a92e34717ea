"""FASTA: each record is a line that starts with ">" and names it, and then its sequence on any number of lines."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.messages import excerpt
from tokdata.core.ragged import Array
from tokdata.source.files.file import Offset, Rows, Wanted
from tokdata.source.files.text_file import Block, TextFile, count_byte, lines_of
from tokdata.source.table import open_table


def _last_record_start(block: Block) -> int:
    return max(block.content.rfind(b"\n>"), block.content.rfind(b"\r>")) + 1


class FastaFile(TextFile):
    default_text = "sequence"

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        for block in self.blocks(start, _last_record_start):
            table = self._parse(block)
            yield block.as_rows(open_table(table), len(table))

    def _parse(self, block: Block) -> pa.Table:
        lines = pc.ascii_trim_whitespace(lines_of(block.content))
        is_name = pc.starts_with(lines, ">")
        is_comment = pc.or_(pc.starts_with(lines, ";"), pc.starts_with(lines, "#"))
        is_sequence = pc.and_not(pc.not_equal(lines, ""), pc.or_(is_name, is_comment))
        name_lines, sequence_lines = (np.flatnonzero(mask.to_numpy(False)) for mask in (is_name, is_sequence))
        if len(sequence_lines) and (len(name_lines) == 0 or sequence_lines[0] < name_lines[0]):
            line = block.line + int(sequence_lines[0])
            raise ValueError(
                f"{self.path}, line {line}: {excerpt(lines[sequence_lines[0]].as_py())} comes before any line that "
                f"starts with '>'. If it is a title, pass {self.call_with(skip_lines=line)}. For a sequence on each "
                "line, pass format='txt'."
            )
        letters = lines.filter(is_sequence)
        if count_byte(block.content, b">") > len(name_lines):
            self._check_no_name_among(letters, block.line + sequence_lines)
        edges = np.append(sequence_lines.searchsorted(name_lines), len(sequence_lines))
        sequences = pc.binary_join(pa.LargeListArray.from_arrays(edges, letters), pa.scalar("", lines.type))
        sequences = pc.replace_substring(sequences, " ", "")  # Some tools write letters in groups of ten.
        if b"\t" in block.content:
            sequences = pc.replace_substring(sequences, "\t", "")
        names = pc.ascii_ltrim_whitespace(pc.utf8_slice_codeunits(lines.filter(is_name), 1))
        return pa.table({"sequence": pc.if_else(pc.equal(sequences, ""), None, sequences), "name": names})

    def _check_no_name_among(self, letters: pa.Array, line_numbers: Array) -> None:
        """Two records would become one, as when files that lack a last line break have been joined."""
        place = pc.index(pc.match_substring(letters, ">"), True).as_py()
        if place >= 0:
            raise ValueError(
                f"{self.path}, line {line_numbers[place]}: {excerpt(letters[place].as_py())} has a '>' that is not its "
                "first character. Start each name on a line of its own, or if files were joined, pass them as a list."
            )
