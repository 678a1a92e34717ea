"""Files in Arrow's own two formats: the file format, also called Feather, and the stream format."""

import mmap
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from tokdata.source.files import limits
from tokdata.source.files.arrow_batches import Header, chunk_sized_tables
from tokdata.source.files.file import Chunk, File, Offset, Rows, Wanted
from tokdata.source.remote.path import RemotePath
from tokdata.source.table import open_table

_FILE_FORMAT_MAGIC = b"ARROW1"


class FeatherFile(File):
    """A file that ends in .feather. Its buffers are usually compressed, so its rows cannot be used where they lie."""

    _header: Header | None = None

    def classes(self, name: Any) -> list[str] | None:
        if self._header is None:
            # Its rows came from the cache, so it has not been opened yet. Reading a chunk sets the header.
            next(self.chunks(), None)
        if self._header is None:
            return None
        return self._header.classes.get(name)

    def _open_batches(self, source: pa.NativeFile) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
        """The schema and the record batches of either format. This also sets `_header`."""
        is_file_format = source.read(len(_FILE_FORMAT_MAGIC)) == _FILE_FORMAT_MAGIC
        source.seek(0)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        batches: Iterable[pa.RecordBatch]
        if is_file_format:
            reader = pa.ipc.open_file(source, options=options)
            batches = (reader.get_batch(index) for index in range(reader.num_record_batches))
        else:
            reader = pa.ipc.open_stream(source, options=options)
            batches = reader
        self._header = Header.of(reader.schema)
        return reader.schema, batches

    def _read(self, wanted: Wanted, part: int | None, start: Offset | None) -> Iterator[Rows]:
        with self.opened() as (content, _):
            mapped = None
            if self.codec is None and isinstance(self.location, RemotePath):
                source = pa.PythonFile(content, "r")
            elif self.codec is None and self.size >= limits.MAPPED_FROM:  # One record batch may fill all of the file.
                mapped = mmap.mmap(content.fileno(), 0, access=mmap.ACCESS_READ)
                source = pa.BufferReader(mapped)
            else:
                source = pa.BufferReader(content.read())
            size, bytes_read = source.size(), 0
            schema, batches = self._open_batches(source)
            for table in chunk_sized_tables(batches, schema):
                bytes_read += table.nbytes
                yield Rows(open_table(table), len(table), min(bytes_read / size, 1))
                if mapped is not None and hasattr(mmap, "MADV_DONTNEED"):
                    # Otherwise the pages that have been read would go on counting as this process's memory.
                    mapped.madvise(mmap.MADV_DONTNEED)


class ArrowFile(FeatherFile):
    """A file that ends in .arrow, as `datasets` saves them. Its rows can be used where they lie."""

    def mapped(self) -> Chunk:
        """All of its rows as one chunk, which is memory-mapped from the file."""
        with self.named_errors():
            schema, batches = self._open_batches(pa.memory_map(str(self.location)))
            table = pa.Table.from_batches(batches, schema)
        self.check_unchanged()
        return Chunk(self, Rows(open_table(table), len(table), 1.0), first=0)
