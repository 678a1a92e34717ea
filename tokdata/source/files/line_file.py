"""Plain text and SMILES files: a row for each line that is not blank."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tokdata.source.files.blocks import blocks
from tokdata.source.files.file import File, Rows, Wanted
from tokdata.source.table import TEXT, open_table

_SMILES_AND_NAME = r"^\s*(?P<smiles>\S*)\s*(?P<name>.*?)\s*$"


def _filled_lines(content: bytes) -> pa.Array:
    """The lines that hold more than whitespace, as strings. A line may end in LF, CRLF or CR."""
    if b"\r" in content:
        content = content.replace(b"\r", b"\n")  # The empty line that this makes of a CRLF is dropped below.
    lines = pc.split_pattern(pa.array([content], pa.large_binary()), b"\n").flatten().view(pa.large_string())
    return lines.filter(pc.and_not(pc.not_equal(lines, ""), pc.ascii_is_space(lines)))


class LineFile(File):
    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        for block in blocks(self):
            lines = _filled_lines(block.content)
            yield Rows(open_table({TEXT: lines}), len(lines), block.progress)


class SmilesFile(File):
    """Each line is a molecule and, after a space or a tab, perhaps its name. The first line may be a header."""

    default_text = "smiles"

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        has_seen_a_line = False
        for block in blocks(self):
            rows = pc.extract_regex(_filled_lines(block.content), _SMILES_AND_NAME)
            if len(rows) and not has_seen_a_line:
                rows = self._without_header(rows)
                has_seen_a_line = True
            yield Rows(open_table(pa.RecordBatch.from_struct_array(rows)), len(rows), block.progress)

    def _without_header(self, rows: pa.StructArray) -> pa.StructArray:
        """Drops the first row if it is a header, which is told by the word "smiles"."""
        first_row = rows[0].as_py()
        if "smiles" in first_row["name"].lower().split():
            raise ValueError(
                f"The header of {self.path} has SMILES in a later column. They must come first, so reorder the columns."
            )
        if "smiles" in first_row["smiles"].lower():
            return rows[1:]
        return rows
