"""Parquet and Arrow files, which have types of their own and may declare class names."""

import json
import mmap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from tokdata.source.files import limits
from tokdata.source.files.file import File, Rows, Wanted
from tokdata.source.files.shards import read_mark
from tokdata.source.table import matching, open_table

_ROWS_AT_ONCE = 1024


def _gathered(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Tables of about a chunk's size, and at least one."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        step = max(len(batch) * limits.CHUNK_BYTES // max(batch.nbytes, 1), 1)
        for start in range(0, len(batch), step):
            if size >= limits.CHUNK_BYTES:
                yield pa.Table.from_batches(held)
                held, size = [], 0
            held.append(batch.slice(start, step))
            size += held[-1].nbytes + 32 * len(held[-1])
    yield pa.Table.from_batches(held) if held else schema.empty_table()


class _TypedFile(File):
    _features: dict[str, Any]

    def _note(self, schema: pa.Schema) -> None:
        info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        self._features = info.get("features", {})

    def classes(self, name: Any) -> list[str] | None:
        feature = self._features.get(name)
        feature = feature[0] if isinstance(feature, list) else feature
        feature = feature.get("feature", feature) if isinstance(feature, dict) else {}
        return feature.get("names") if feature.get("_type") == "ClassLabel" else None


class ParquetFile(_TypedFile):
    is_columnar = True

    @contextmanager
    def _parquet(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        with self.opened() as (content, _):
            source = pa.BufferReader(content.read()) if self.codec else self.path
            # Buffered, so that a row group of any size is read a page at a time.
            with pyarrow.parquet.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False) as parquet:
                yield parquet

    @cached_property
    def _groups(self) -> list[tuple[int, int]]:
        """The rows and bytes of each row group."""
        with self.named_errors(), self._parquet() as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            return [(group.num_rows, group.total_byte_size) for group in groups]

    def part_sizes(self) -> list[int]:
        return [size for _, size in self._groups] if self.size else []

    def first_row(self, part: int) -> int:
        return sum(rows for rows, _ in self._groups[:part]) if part else 0

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        with self._parquet() as parquet:
            schema = parquet.schema_arrow
            self._note(schema)
            mark = read_mark(parquet.metadata, self.path)
            self.tokenizer = mark["tokenizer"] if mark else None
            # With none of them here, all are read, so that the error can list what is.
            names = [name for name in schema.names if any(matching([name], w) for w in wanted or ())] or None
            widest = max((size // max(rows, 1) for rows, size in self._groups), default=0)
            step = min(limits.CHUNK_BYTES // (widest + 1) + 1, _ROWS_AT_ONCE)
            groups = None if part is None else [part]
            done = self.first_row(part or 0)
            for table in _gathered(parquet.iter_batches(step, groups, names, use_threads=False), schema):
                done += len(table)
                yield Rows(open_table(table), len(table), done / max(parquet.metadata.num_rows, 1))


class FeatherFile(_TypedFile):
    """Arrow's file format or its stream format, whose buffers may be compressed."""

    def _batches(self, source: pa.NativeFile) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
        is_file = source.read(6) == b"ARROW1"
        source.seek(0)
        serial = pa.ipc.IpcReadOptions(use_threads=False)
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(source, options=serial)
        self._note(reader.schema)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader

    def _read(self, wanted: Wanted, part: int | None) -> Iterator[Rows]:
        with self.opened() as (content, _):
            is_mapped = not self.codec and self.size >= limits.MAPPED_FROM  # One batch may be the whole file.
            data = mmap.mmap(content.fileno(), 0, access=mmap.ACCESS_READ) if is_mapped else content.read()
        schema, batches = self._batches(pa.BufferReader(data))
        done = 0
        for table in _gathered(batches, schema):
            done += table.nbytes
            yield Rows(open_table(table), len(table), min(done / len(data), 1))
            if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                data.madvise(mmap.MADV_DONTNEED)  # Or the pages that were read would count as this process's.


class ArrowFile(FeatherFile):
    def mapped(self) -> pa.Table:
        with self.named_errors():
            schema, batches = self._batches(pa.memory_map(str(self.path)))
            return pa.Table.from_batches(batches, schema)
