"""Plain text and SMILES files: a row for each line that is not blank."""

import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.messages import excerpt
from tokdata.source.files.csv_header import example_names
from tokdata.source.files.file import Offset, Rows, Wanted
from tokdata.source.files.text_file import START_BYTES, Block, TextFile, filled_lines
from tokdata.source.table import TEXT, open_table

_SMILES_AND_NAME = r"^\s*(?P<smiles>\S*)\s*(?P<name>.*?)\s*$"
_ATOM = r"(?:\[[^\]]*+\]|Br|Cl|[BCNOPSFIHbcnops*])"
_SMILES = re.compile(rf"[>(]*+{_ATOM}(?:{_ATOM}|[-=#$:/\\().%\d<>~@+])*+")
"""Only its alphabet, which is enough to tell a molecule or a reaction from a name, a title or a row of a table."""
_LONGEST_LABEL = 40
_LONGEST_TITLE = 10
"""In lines."""
_SHARE_WITH_TABS = 0.9
"""A table's other lines are rows without a label, or the rest of a cell that holds a line break."""


class LineFile(TextFile):
    _has_a_row_on_each_line = True
    _is_checked = False

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        for block in self.blocks(start):
            if not self._is_checked and self.options.format is None and b"\t" in block.content:
                self._check_is_no_table()
                self._is_checked = True
            lines = filled_lines(block.content)
            yield block.as_rows(open_table({TEXT: lines}), len(lines))

    def _check_is_no_table(self) -> None:
        """Refuses a file whose lines have a label beside the text, since it would be tokenized with it."""
        content = self.first_bytes()
        lines = content[self._skipped_bytes :].splitlines()
        if len(content) >= START_BYTES - 3:
            lines.pop()  # It has been cut short.
        lines = [line for line in lines if line.strip()]
        title = next((place for place, line in enumerate(lines[:_LONGEST_TITLE]) if b"\t" in line), 0)
        del lines[:title]
        rows = [line.strip().split(b"\t") for line in lines if b"\t" in line.strip()]
        are_most = len(rows) > max(title, len(lines) / 2)
        if not are_most or sum(b"\t" in line for line in lines) < _SHARE_WITH_TABS * len(lines):
            return
        if len(rows) > 2:
            del rows[0]  # It may be a header.
        if _are_labels([row[-1] for row in rows]) or _are_labels([row[0] for row in rows]):
            names = example_names([len(cell) for cell in max(rows, key=lambda row: sum(map(len, row)))])
            example = excerpt(b"\t".join(rows[0]).decode(errors="replace"))
            raise ValueError(
                f"The lines of {self.path} have a tab and what looks like a label, as in {example}. To read it as a "
                f"table, pass {self.call_with(columns=names)}, or format='tsv' if it has a header, or format='conll' "
                "if each line is a word. To tokenize the whole lines, pass format='txt'."
            )


def _are_labels(cells: list[bytes]) -> bool:
    """Whether they are short, and are single words or recur."""
    if max(map(len, cells)) > _LONGEST_LABEL:
        return False
    return all(len(cell.split()) == 1 for cell in cells) or 2 * len(set(cells)) <= len(cells)


class SmilesFile(TextFile):
    """Each line is a molecule and, after a space or a tab, perhaps its name. The first line may be a header."""

    default_text = "smiles"

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        has_seen_a_row, last_comment = start is not None, ""
        is_checked = start is not None or self.options.format is not None
        for block in self.blocks(start):
            lines = filled_lines(block.content)
            if b"#" in block.content:  # No SMILES starts with a bond.
                is_comment = pc.starts_with(pc.ascii_ltrim_whitespace(lines), "#")
                first_row = pc.index(is_comment, False).as_py()
                if not has_seen_a_row and first_row != 0 and len(lines):
                    last_comment = lines[first_row - 1 if first_row > 0 else -1].as_py()
                if pc.any(is_comment).as_py():
                    lines = lines.filter(pc.invert(is_comment))
            if len(lines) and not has_seen_a_row:
                lines = self._without_header(lines, last_comment)
                has_seen_a_row = True
            if len(lines) and not is_checked:
                self._check_starts_with_a_molecule(lines[0].as_py(), block)
                is_checked = True
            rows = pc.extract_regex(lines, _SMILES_AND_NAME)
            yield block.as_rows(open_table(pa.RecordBatch.from_struct_array(rows)), len(rows))

    def _without_header(self, lines: pa.Array, last_comment: str) -> pa.Array:
        """Drops the first line if it is a header, which is told by the word "smiles"."""
        words, commented = lines[0].as_py().lower().split(), last_comment.lower().lstrip("# \t").split()
        for header in (words, commented) if len(commented) == len(words) else (words,):
            if "smiles" in header[1:]:
                separator = "\t" if "\t" in lines[0].as_py() else " "
                remedy = self.call_with(separator=separator, **({} if header is words else {"columns": header}))
                raise ValueError(
                    f"The header of {self.path} has SMILES in a later column, and in this format they must come "
                    f"first. Read it as a table, with {remedy}, and skip_lines= for any comments."
                )
        return lines[1:] if words and "smiles" in words[0] else lines

    def _check_starts_with_a_molecule(self, first_row: str, block: Block) -> None:
        words = first_row.split()
        if not words or _SMILES.fullmatch(words[0]):
            return
        for separator in "\t,;| ":
            cells = [cell.strip().strip('"') for cell in first_row.strip().split(separator)]
            if molecules := [cell for cell in cells if _SMILES.fullmatch(cell)]:
                names = [f"column{place + 1}" for place in range(len(cells))]
                names[cells.index(max(molecules, key=len))] = "smiles"
                call = self.call_with(separator=separator, columns=names)
                remedy = f"To read it as a table, pass {call}, without columns= if it has a header"
                break
        else:
            line = block.line_at(block.content.index(first_row.encode()))
            remedy = f"If it is a title or a header, pass {self.call_with(skip_lines=line)}"
        raise ValueError(
            f"The first row of {self.path}, {excerpt(first_row)}, does not start with a SMILES that ends at a space or "
            f"a tab. {remedy}. To read it as it is, pass format='smi'."
        )
