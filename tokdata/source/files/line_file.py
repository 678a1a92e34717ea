"""Plain text and SMILES files: a row for each line that is not blank."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tokdata.source.files.blocks import blocks
from tokdata.source.files.file import File, Rows, Wanted
from tokdata.source.table import TEXT, open_table


class LineFile(File):
    def _lines(self) -> Iterator[tuple[pa.Array, float]]:
        for content, _, progress, _ in blocks(self):
            if b"\r" in content:
                content = content.replace(b"\r", b"\n")
            lines = pc.split_pattern(pa.array([content], pa.large_binary()), b"\n").flatten().view(pa.large_string())
            yield lines.filter(pc.and_not(pc.not_equal(lines, ""), pc.ascii_is_space(lines))), progress

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        for lines, progress in self._lines():
            yield Rows(open_table({TEXT: lines}), len(lines), progress)


class SmilesFile(LineFile):
    """Each line is a molecule and, after a space or a tab, perhaps its name."""

    default_text = "smiles"

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        may_have_header = True
        for lines, progress in self._lines():
            fields = pc.extract_regex(lines, r"^\s*(?P<smiles>\S*)\s*(?P<name>.*?)\s*$")
            if may_have_header and len(fields):
                if "smiles" in fields[0]["name"].as_py().lower().split():
                    raise ValueError(f"The header of {self.path} has SMILES in a later column. They must come first.")
                fields, may_have_header = fields["smiles" in fields[0]["smiles"].as_py().lower() :], False
            yield Rows(open_table(pa.RecordBatch.from_struct_array(fields)), len(fields), progress)
