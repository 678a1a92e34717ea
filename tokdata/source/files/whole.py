"""Files as one table: in memory if they are small, and memory-mapped if they are large."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tokdata.notices import listing
from tokdata.source.files import limits
from tokdata.source.files.arrow_file import ArrowFile
from tokdata.source.files.cache import cached_chunks
from tokdata.source.files.file import Chunk, File, Rows
from tokdata.source.table import Column, Table, decoded, is_string_type, open_table, python_values


def first_chunk(files: Sequence[File]) -> Chunk:
    """The first that has rows, or failing any a header."""
    found = None
    for found in (chunk for file in files for chunk in file.chunks()):
        if found.count:
            break
    if found is None:
        raise ValueError(f"{files[0].path} is empty." if len(files) == 1 else "The source's files are all empty.")
    return found


def _join(columns: Sequence[Column]) -> Column:
    if not any(isinstance(column, list) for column in columns):
        try:
            tables = [pa.table({"": decoded(column)}) for column in columns]
            return pa.concat_tables(tables, promote_options="permissive").column(0)
        except pa.ArrowException:
            pass  # As Python values, the one that does not fit is named with its row.
    return [value for column in columns for value in python_values(column)]


class FileTable(Table):
    def __init__(self, files: Sequence[File]) -> None:
        for file in files:
            file.check_unchanged()
        self._files, self._head = files, first_chunk(files)
        self._loaded: dict[tuple[File, Any], list[Chunk]] = {}
        super().__init__(self._head.names, lambda name: _join(self._parts(name)), unnamed=self._head.unnamed)
        self.is_mapped = sum(file.size for file in files) >= limits.MAPPED_FROM
        self.default_text, self.tokenizers = self._head.default_text, self._head.tokenizers

    def __reduce__(self) -> tuple[Any, ...]:
        return FileTable, (self._files,)

    def _chunks(self, file: File, name: Any) -> list[Chunk]:
        column = name if file.is_columnar else None
        if (file, column) not in self._loaded:
            wanted = None if column is None else [column]
            if not self.is_mapped:
                chunks = list(file.chunks(wanted))
            elif isinstance(file, ArrowFile) and not file.codec:
                table = file.mapped()
                chunks = [Chunk(file, Rows(open_table(table), len(table), 1.0), 0)]
            else:
                chunks = cached_chunks(file, wanted)
            self._loaded[file, column] = chunks
            self.tokenizers = self.tokenizers.union(*(chunk.tokenizers for chunk in chunks))
        return self._loaded[file, column]

    def _file_parts(self, name: Any) -> list[tuple[File, Column]]:
        parts = []
        for file in self._files:
            if chunks := self._chunks(file, name):
                own = chunks[-1].find(name, "The first file's column")
                columns = [chunk.with_gaps_for([own], chunk.count).text(own) for chunk in chunks]
                parts.append((file, _join(columns)))
                if file.classes(own) != self._head.classes(name):
                    raise ValueError(f"{file.path} numbers its classes otherwise: {listing(file.classes(own) or [])}.")
        return parts

    def _parts(self, name: Any) -> list[Column]:
        return [column for _, column in self._file_parts(name)]

    def values(self, name: Any) -> Column:
        typed = [file.typed(column) for file, column in self._file_parts(name)]
        # One file's numbers are text if another's cells are.
        is_text = any(not isinstance(column, list) and is_string_type(column.type) for column in typed)
        return self.text(name) if is_text else _join(typed)

    def sample(self, name: Any) -> Column:
        return self._head.values(name)

    def classes(self, name: Any) -> list[str] | None:
        return self._head.classes(name)

    def describe(self) -> str:
        return self._head.describe()
