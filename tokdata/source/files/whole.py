"""Files as one table: in memory if they are small, and memory-mapped if they are large."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tokdata.core.messages import excerpt
from tokdata.source.changes import MappedFiles
from tokdata.source.files import limits
from tokdata.source.files.arrow_file import ArrowFile
from tokdata.source.files.cache import bundles_of, cached_chunks
from tokdata.source.files.file import Chunk, File, Wanted
from tokdata.source.files.json_shape import key_paths
from tokdata.source.table import Column, Table, decoded, is_string_type, loose, matching, python_values

_MOST_BUNDLES = 4096
"""Each column of each takes a memory map, of which Linux allows a process about 65,000."""
_MOST_NEW_KEYS = 64
"""How many more keys than its widest chunk a column of objects may have, and still be joined in Arrow."""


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
    if len(columns) == 1:
        return columns[0] if isinstance(columns[0], list) else decoded(columns[0])
    if not any(isinstance(column, list) for column in columns) and not _have_unlike_keys(columns):
        try:
            tables = [pa.table({"": decoded(column)}) for column in columns]
            return pa.concat_tables(tables, promote_options="permissive").column(0)
        except pa.ArrowException:
            pass  # As Python values, the one that does not fit is named with its row.
    return [value for column in columns for value in python_values(column)]


def _have_unlike_keys(columns: Sequence[pa.ChunkedArray]) -> bool:
    """Arrow would give every object the keys of all the others."""
    keys = [set(key_paths(kind)) for kind in {column.type for column in columns if column.type.num_fields}]
    return len(set().union(*keys)) > max(map(len, keys), default=0) + _MOST_NEW_KEYS


def _gaps(count: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.nulls(count)])


class FileTable(Table):
    """Its columns are those that any row of any file has."""

    comes_in_parts = True

    def __init__(self, files: Sequence[File]) -> None:
        for file in files:
            file.check_unchanged()
        self._files, self._head = files, first_chunk(files)
        size = sum(file.size for file in files)
        self.is_mapped = size >= limits.MAPPED_FROM
        # A power of two, so that a few more files do not move every bundle's end.
        self._bundle_size = max(limits.MAPPED_FROM // 4, 1 << (size // _MOST_BUNDLES).bit_length())
        self._chunks = self._load([file for file in files if not file.is_columnar], None)
        """Of the files whose columns are all read together."""
        self._file_columns: dict[Any, list[tuple[File, Column]]] = {}
        self._joined: dict[Any, Column] = {}

        self._first_with: dict[Any, Chunk | File] = dict.fromkeys(self._head.names, self._head)
        super().__init__(self._all_names(), self._column, unnamed=self._head.unnamed)
        self.default_text = self._head.default_text
        self.tokenizers = frozenset(filter(None, (file.tokenizer for file in files)))
        if any(map(self._is_mapped_in_place, files)):
            stamps = [[file.stamp] if self._is_mapped_in_place(file) else [] for file in files]
            self.mapped_files = MappedFiles(list(zip(map(self._row_count, files), stamps, strict=True)))

    def __reduce__(self) -> tuple[Any, ...]:
        return FileTable, (self._files,)

    def _is_mapped_in_place(self, file: File) -> bool:
        """Small Arrow files are copied like any other, since each would cost a map, and a check in every batch."""
        return self.is_mapped and isinstance(file, ArrowFile) and not file.codec and file.size >= self._bundle_size

    def _load(self, files: Sequence[File], wanted: Wanted) -> dict[File, list[Chunk]]:
        if not self.is_mapped:
            return {file: list(file.chunks(wanted)) for file in files}
        chunks: dict[File, list[Chunk]] = {}
        for bundle in bundles_of(files, self._bundle_size):
            if isinstance(bundle[0], ArrowFile) and self._is_mapped_in_place(bundle[0]):
                chunks[bundle[0]] = [bundle[0].mapped()]
            else:
                chunks.update(zip(bundle, cached_chunks(bundle, wanted), strict=True))
        return chunks

    def _row_count(self, file: File) -> int:
        if file.is_columnar:
            return file.first_row(len(file.part_sizes()))
        return sum(chunk.count for chunk in self._chunks[file])

    def _names_in(self, file: File) -> Iterator[tuple[list[Any], Chunk | File]]:
        """The columns of each part of a file that has its own."""
        if file.is_columnar:
            yield file.declared_names() or [], file
        else:
            yield from ((chunk.names, chunk) for chunk in self._chunks[file])

    def _all_names(self) -> list[Any]:
        """In order of appearance. A name that differs from an earlier one only in case or spaces is the same column."""
        names, known = list(self._head.names), set(map(loose, self._head.names))
        for file in filter(self._row_count, self._files):
            for own, part in self._names_in(file):
                new = [name for name in own if name not in self._first_with and loose(name) not in known]
                names += new
                known.update(map(loose, new))
                self._first_with.update(dict.fromkeys(new, part))
        return names

    def _has(self, file: File, name: Any) -> bool:
        return any(matching(names, name) for names, _ in self._names_in(file))

    def require(self, name: Any) -> None:
        for file in self._files:
            if self._row_count(file) and not self._has(file, name):
                file.require(name)

    def _by_file(self, name: Any) -> list[tuple[File, Column]]:
        """A column as it was typed in each file that has either it or rows."""
        if name in self._file_columns:
            return self._file_columns[name]
        having = {file: None for file in self._files if self._has(file, name)}
        chunks = self._chunks | self._load([file for file in having if file.is_columnar], [name])
        parts = []
        for file in self._files:
            if file in having:
                parts.append((file, _join([self._in_chunk(chunk, name) for chunk in chunks[file]])))
            elif count := self._row_count(file):
                parts.append((file, _gaps(count)))
        self._file_columns[name] = parts
        return parts

    def _in_chunk(self, chunk: Chunk, name: Any) -> Column:
        if not chunk.matches(name):
            return _gaps(chunk.count)
        own = chunk.find(name, "The column")
        if chunk.classes(own) != self.classes(name):
            first = self._first_with[name]
            raise ValueError(
                f"The column {excerpt(name)} has the classes {excerpt(chunk.classes(own))} in {chunk.file.path}, but "
                f"{excerpt(self.classes(name))} in {(first if isinstance(first, File) else first.file).path}, so the "
                "same integer would mean different classes. Save the files with one order."
            )
        return chunk.text(own)

    def _column(self, name: Any) -> Column:
        if name not in self._joined:
            self._joined[name] = _join([column for _, column in self._by_file(name)])
        return self._joined[name]

    def values(self, name: Any) -> Column:
        parts = self._by_file(name)
        typed = [file.typed(column) if self._has(file, name) else column for file, column in parts]
        if all(new is old for new, (_, old) in zip(typed, parts, strict=True)):
            return self.text(name)
        # One file's numbers are text if another's cells are.
        is_text = any(not isinstance(column, list) and is_string_type(column.type) for column in typed)
        return self.text(name) if is_text else _join(typed)

    def sample(self, name: Any) -> Column:
        first = self._first_with[name]
        sample = (next(first.chunks([name])) if isinstance(first, File) else first).sample(name)
        if name in getattr(first, "rare", ()):
            return sample
        is_blank = all(value is None for value in sample) if isinstance(sample, list) else pa.types.is_null(sample.type)
        return self.values(name) if is_blank else sample

    def classes(self, name: Any) -> list[str] | None:
        return self._first_with[name].classes(name)

    def describe(self) -> str:
        return f"{super().describe()} {self._head.file.describe()}"
