"""Plain text and SMILES files: a row for each line that is not blank."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.messages import excerpt
from tokdata.source.files.file import Offset, Rows, Wanted
from tokdata.source.files.text_file import START_BYTES, TextFile, filled_lines
from tokdata.source.table import TEXT, open_table

_SMILES_AND_NAME = r"^\s*(?P<smiles>\S*)\s*(?P<name>.*?)\s*$"
_LONGEST_LABEL = 40


class LineFile(TextFile):
    _is_checked = False

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        for block in self.blocks(start):
            if not self._is_checked and self.options.format is None and b"\t" in block.content:
                self._check_is_no_table()
                self._is_checked = True
            lines = filled_lines(block.content)
            yield block.as_rows(open_table({TEXT: lines}), len(lines))

    def _check_is_no_table(self) -> None:
        """Refuses a file whose lines all have a label beside the text, since it would be tokenized with it."""
        content = self.first_bytes()
        lines = content[self._skipped_bytes :].splitlines()
        if len(content) >= START_BYTES - 3:
            lines.pop()  # It has been cut short.
        rows = [line.split(b"\t") for line in lines if line.strip()]
        if len(rows) > 2:
            del rows[0]  # It may be a title.
        if not rows or any(len(row) < 2 for row in rows):
            return
        if _are_labels([row[-1] for row in rows]) or _are_labels([row[0] for row in rows]):
            names = ["text", "label"] if _are_labels([row[-1] for row in rows]) else ["label", "text"]
            names[1:1] = [f"column{number}" for number in range(2, len(rows[0]))]
            example = excerpt(b"\t".join(rows[0]).decode(errors="replace"))
            raise ValueError(
                f"Every line of {self.path} has a tab and what looks like a label, as in {example}. To read it as a "
                f"table, pass {self.call_with(columns=names)}, or format='tsv' if it has a header, or format='conll' "
                "if each line is a word. To tokenize the whole lines, pass format='txt'."
            )


def _are_labels(cells: list[bytes]) -> bool:
    """Whether they are short, and are single words or recur. A few may be empty, but indented text is no label."""
    filled = [cell for cell in cells if cell.strip()]
    if 2 * len(filled) <= len(cells) or max(map(len, filled)) > _LONGEST_LABEL:
        return False
    return all(len(cell.split()) == 1 for cell in filled) or 2 * len(set(filled)) <= len(filled)


class SmilesFile(TextFile):
    """Each line is a molecule and, after a space or a tab, perhaps its name. The first line may be a header."""

    default_text = "smiles"

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        has_seen_a_row, last_comment = start is not None, ""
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
