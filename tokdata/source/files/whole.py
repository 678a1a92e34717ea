"""Files as one table: in memory if they are small, and memory-mapped if they are large."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tokdata.core.messages import excerpt
from tokdata.source.base_table import Table, matching, normalized_name
from tokdata.source.changes import MappedFiles
from tokdata.source.files import limits
from tokdata.source.files.arrow_file import ArrowFile
from tokdata.source.files.cache import bundles_of, cached_chunks
from tokdata.source.files.file import Chunk, File, Wanted
from tokdata.source.files.json_shape import key_paths
from tokdata.source.files.megatron_file import MegatronFile
from tokdata.source.values import Column, decoded, is_string_type, null_column, python_values

_MOST_BUNDLES = 4096
"""Each column of each bundle may take a memory map, of which Linux allows a process about 65,000."""
_MOST_NEW_KEYS = 64
"""How many more keys than its widest chunk a column of objects may have, and still be joined in Arrow."""


def first_chunk(files: Sequence[File]) -> Chunk:
    """The first chunk that has rows. If none has any, the last one, which still shows a header."""
    chunk = None
    for file in files:
        for chunk in file.first_chunks():
            if chunk.count:
                return chunk
    if chunk is not None:
        return chunk
    if len(files) == 1:
        raise ValueError(f"{files[0].path} is empty. Pass a file that has rows.")
    raise ValueError("The source's files are all empty. Pass at least one file that has rows.")


def _join(columns: Sequence[Column]) -> Column:
    """The columns end to end: in Arrow if they fit one type, and otherwise as a list of Python values."""
    if len(columns) == 1:
        return columns[0] if isinstance(columns[0], list) else decoded(columns[0])
    if not any(isinstance(column, list) for column in columns) and not _have_unlike_keys(columns):
        try:
            tables = [pa.table({"": decoded(column)}) for column in columns]
            return pa.concat_tables(tables, promote_options="permissive").column(0)
        except pa.ArrowException:
            pass  # Whoever reads the Python values can name the row that does not fit.
    return [value for column in columns for value in python_values(column)]


def _have_unlike_keys(columns: Sequence[pa.ChunkedArray]) -> bool:
    """Whether joining them in Arrow would waste much memory, since every object would get the keys of all others."""
    nested_types = {column.type for column in columns if column.type.num_fields}
    keys_by_type = [set(key_paths(kind)) for kind in nested_types]
    all_keys = set().union(*keys_by_type)
    return len(all_keys) > max(map(len, keys_by_type), default=0) + _MOST_NEW_KEYS


def _shows_no_type(column: Column) -> bool:
    """Whether it is a list of only None, or an Arrow column of the null type."""
    if isinstance(column, list):
        return all(value is None for value in column)
    return bool(pa.types.is_null(column.type))


class FileTable(Table):
    """The rows of some files, one after another. Its columns are those that any row of any file has.

    A columnar file (Parquet) is read one column at a time, when that is asked for. The others are read at once.
    """

    comes_in_parts = True

    def __init__(self, files: Sequence[File]) -> None:
        for file in files:
            file.check_unchanged()
        self._files = files
        self.stamps = [file.stamp for file in files]
        self._head = first_chunk(files)
        size = sum(file.size for file in files)
        self.must_open_unread = all(isinstance(file, MegatronFile) for file in files)
        self.is_mapped = size >= limits.MAPPED_FROM or self.must_open_unread
        # It is rounded up to a power of two, so that a few more files do not move every bundle's end.
        self._bundle_size = max(limits.MAPPED_FROM // 4, 1 << (size // _MOST_BUNDLES).bit_length())
        self._chunks = self._load([file for file in files if not file.is_columnar], None)
        """The chunks of each file that is not columnar."""
        self._columns_by_file: dict[Any, list[tuple[File, Column]]] = {}
        self._joined_columns: dict[Any, Column] = {}
        self._first_with: dict[Any, Chunk | File] = dict.fromkeys(self._head.names, self._head)
        """For each column, the first chunk or columnar file that has it."""

        super().__init__(self._collect_names(), self._joined_column, unnamed=self._head.unnamed)
        self.default_text = self._head.default_text
        self.holds_windows = any(file.holds_windows for file in files)
        self.tokenizers = frozenset(file.tokenizer for file in files if file.tokenizer)
        if any(map(self._is_mapped_in_place, files)):
            ranges = [(self._row_count(file), [file.stamp] if self._is_mapped_in_place(file) else []) for file in files]
            self.mapped_files = MappedFiles(ranges)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileTable, (self._files,)

    def _is_mapped_in_place(self, file: File) -> bool:
        """Whether the file itself is mapped, and not a copy in the cache. That holds for large, uncompressed Arrow.

        Small Arrow files are copied like any other, since each would cost a map, and a check in every batch.
        Megatron's files are never copied to the cache.
        """
        if isinstance(file, MegatronFile):
            return self.is_mapped
        return self.is_mapped and isinstance(file, ArrowFile) and not file.codec and file.size >= self._bundle_size

    def _load(self, files: Sequence[File], wanted: Wanted) -> dict[File, list[Chunk]]:
        """Each file's chunks, read into memory or mapped."""
        if not self.is_mapped:
            return {file: list(file.chunks(wanted)) for file in files}
        chunks: dict[File, list[Chunk]] = {file: [file.mapped()] for file in files if isinstance(file, MegatronFile)}
        for bundle in bundles_of([file for file in files if file not in chunks], self._bundle_size):
            file = bundle[0]
            if isinstance(file, ArrowFile) and self._is_mapped_in_place(file):  # Such a file is alone in its bundle.
                chunks[file] = [file.mapped()]
            else:
                chunks.update(zip(bundle, cached_chunks(bundle, wanted), strict=True))
        return chunks

    def _row_count(self, file: File) -> int:
        if file.is_columnar:
            part_after_the_last = len(file.part_sizes())
            return file.first_row(part_after_the_last)
        return sum(chunk.count for chunk in self._chunks[file])

    def _names_in(self, file: File) -> Iterator[tuple[list[Any], Chunk | File]]:
        """Lists of column names, each with its holder: one for a columnar file, or one for each chunk of another."""
        if file.is_columnar:
            yield file.declared_names() or [], file
        else:
            for chunk in self._chunks[file]:
                yield chunk.names, chunk

    def _collect_names(self) -> list[Any]:
        """Lists all columns in order of appearance, and records them in `_first_with`.

        A name that differs from an earlier one only in case or outer spaces is the same column.
        """
        names = list(self._head.names)
        known = set(map(normalized_name, names))
        for file in self._files:
            if self._row_count(file) == 0:
                continue
            for own_names, holder in self._names_in(file):
                # The first test is implied by the second, but is much quicker.
                new = [
                    name for name in own_names if name not in self._first_with and normalized_name(name) not in known
                ]
                names += new
                known.update(map(normalized_name, new))
                self._first_with.update(dict.fromkeys(new, holder))
        return names

    def _has_column(self, file: File, name: Any) -> bool:
        return any(matching(names, name) for names, _ in self._names_in(file))

    def require(self, name: Any) -> None:
        for file in self._files:
            if self._row_count(file) and not self._has_column(file, name):
                file.require(name)

    def cut_lengths(self) -> frozenset[int] | None:
        by_file = [file.cut_lengths for file in self._files if file.cut_lengths is not None]
        return frozenset[int]().union(*by_file) if by_file else None

    def check_header(self) -> None:
        self._head.check_header()  # The other files must have the same text column.

    def _column_by_file(self, name: Any) -> list[tuple[File, Column]]:
        """Each file with its piece of a column, unparsed as in `Table.text`. A file that lacks it gets nulls."""
        if name in self._columns_by_file:
            return self._columns_by_file[name]
        files_with_it = {file for file in self._files if self._has_column(file, name)}
        columnar_files = [file for file in self._files if file.is_columnar and file in files_with_it]
        chunks = self._chunks | self._load(columnar_files, [name])
        pieces = []
        for file in self._files:
            if file in files_with_it:
                pieces.append((file, _join([self._column_of_chunk(chunk, name) for chunk in chunks[file]])))
            elif self._row_count(file):
                pieces.append((file, null_column(self._row_count(file))))
        self._columns_by_file[name] = pieces
        return pieces

    def _column_of_chunk(self, chunk: Chunk, name: Any) -> Column:
        """A chunk's piece of a column, or nulls if it lacks it. Its classes must be those of the first file."""
        if not chunk.matches(name):
            return null_column(chunk.count)
        own_name = chunk.find(name, "The column")
        if chunk.classes(own_name) != self.classes(name):
            first = self._first_with[name]
            first_file = first if isinstance(first, File) else first.file
            raise ValueError(
                f"The column {excerpt(name)} has the classes {excerpt(chunk.classes(own_name))} in {chunk.file.path}, "
                f"but {excerpt(self.classes(name))} in {first_file.path}, so the same integer would mean different "
                "classes. Save the files with one order."
            )
        return chunk.text(own_name)

    def _joined_column(self, name: Any) -> Column:
        if name not in self._joined_columns:
            self._joined_columns[name] = _join([column for _, column in self._column_by_file(name)])
        return self._joined_columns[name]

    def values(self, name: Any) -> Column:
        pieces = self._column_by_file(name)
        parsed = [file.typed(column) if self._has_column(file, name) else column for file, column in pieces]
        nothing_was_parsed = all(new is old for new, (_, old) in zip(parsed, pieces, strict=True))
        # If the column is text in one file, it is text in all, even where every cell looks like a number.
        is_text = any(not isinstance(column, list) and is_string_type(column.type) for column in parsed)
        if nothing_was_parsed or is_text:
            return self.text(name)
        return _join(parsed)

    def sample(self, name: Any) -> Column:
        """The column in the first chunk that has it, or the whole column if that chunk's values are all missing."""
        first = self._first_with[name]
        chunk = next(first.chunks([name])) if isinstance(first, File) else first
        sample = chunk.sample(name)
        if name not in chunk.rare and _shows_no_type(sample):
            return self.values(name)
        return sample

    def classes(self, name: Any) -> list[str] | None:
        return self._first_with[name].classes(name)

    def describe(self) -> str:
        return f"{super().describe()} {self._head.file.describe()}"
