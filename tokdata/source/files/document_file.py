"""A whole text file as one row, such as a book or a source file."""

from collections.abc import Iterator

import pyarrow as pa

from tokdata.source.files.file import Offset, Rows, Wanted
from tokdata.source.files.text_file import TextFile, with_line_feeds
from tokdata.source.table import TEXT, open_table


class DocumentFile(TextFile):
    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        for block in self.blocks(start, last_row_end=lambda _: 0):
            if not block.content.isspace():
                text = pa.array([with_line_feeds(block.content)], pa.large_binary()).view(pa.large_string())
                yield block.as_rows(open_table({TEXT: text, "file": pa.array([self.path])}), 1)
