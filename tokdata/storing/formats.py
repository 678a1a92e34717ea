"""The two formats of shards. In both, a shard is whole once the file that holds its mark has its name."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from tokdata.core.atomic_write import atomic_write
from tokdata.core.planes import IDS
from tokdata.source.files.megatron_index import MAGIC, id_type_for, opened_index, write_index
from tokdata.source.files.megatron_names import BIN, IDX, with_ending
from tokdata.source.files.shards import MARK_KEY, read_footer, read_mark
from tokdata.source.remote.path import AnyPath, RemotePath
from tokdata.source.remote.reader import open_for_reading
from tokdata.storing.pieces import ChunkEncoder

Mark = dict[str, Any]
Write = Callable[[pa.Table], None]
UNFINISHED = ".open"


def mark_of(path: AnyPath) -> Mark:
    """What we wrote in a shard of either format. It is empty for a file of those formats that is not ours."""
    with open_for_reading(path, reads_ahead=False) as file:
        is_index = file.read(len(MAGIC)) == MAGIC
    if not is_index:
        return read_mark(read_footer(path), path) or {}
    with opened_index(path, path) as index:
        return index.mark or {}


def _whole_or_absent(path: AnyPath) -> AbstractContextManager[IO[bytes]]:
    return path.atomic_write(UNFINISHED) if isinstance(path, RemotePath) else atomic_write(path, UNFINISHED)


class Parquet:
    ending = ".parquet"
    """That of the file with the mark."""
    companion: str | None = None
    """The ending of the shard's other file, which has the same name."""
    keeps_empty_shards = True

    def __init__(self, encoder: ChunkEncoder) -> None:
        self._schema = encoder.schema

    def prepared(self, table: pa.Table) -> pa.Table:
        """The part of writing that any thread can do."""
        return table

    @contextmanager
    def writer(self, path: AnyPath, mark: Mark) -> Iterator[Write]:
        """The mark is written as it is when the block ends."""
        # Ids are written faster, and to fewer bytes, with their bytes regrouped than with a dictionary.
        ids = [f"{name}.list.element" for name in (IDS, "labels") if self._holds_ids(name)]
        with _whole_or_absent(path) as file:
            writer = pyarrow.parquet.ParquetWriter(
                file, self._schema, compression="zstd", use_dictionary=False, use_byte_stream_split=ids,
                write_statistics=False,
            )  # fmt: skip
            try:
                yield writer.write_table
                writer.add_key_value_metadata({MARK_KEY: json.dumps(mark)})
            except BaseException:
                with suppress(OSError):  # The first error is the one to report.
                    writer.close()
                raise
            writer.close()

    def _holds_ids(self, name: str) -> bool:
        return name in self._schema.names and self._schema.field(name).type == pa.list_(pa.int32())


class Megatron:
    ending = IDX
    companion = BIN
    keeps_empty_shards = False  # Megatron's reader cannot map an empty file.

    def __init__(self, encoder: ChunkEncoder) -> None:
        selection = encoder.selection
        unfit = {
            "chats": encoder.reads_chats,
            "pairs": selection.pair is not None,
            "windows": encoder.pipeline.makes_windows,
            "'labels'": selection.labels is not None,
        } | {repr(name): True for name in encoder.schema.names if name != IDS}
        if what := next((name for name, is_asked_for in unfit.items() if is_asked_for), None):
            raise ValueError(
                f"Megatron's format holds only the ids of whole documents, and has no place for {what}. Leave out "
                "--format megatron."
            )
        self._id_type = id_type_for(encoder.pipeline.config.library.largest_id + 1)

    def prepared(self, table: pa.Table) -> pa.Table:
        (rows,) = table.column(IDS).chunks or [pa.array([], table.column(IDS).type)]
        ids = rows.values.to_numpy().astype(self._id_type, copy=False)  # Arrow's cast takes four times as long.
        return pa.table({IDS: pa.ListArray.from_arrays(rows.offsets, ids)})

    @contextmanager
    def writer(self, path: AnyPath, mark: Mark) -> Iterator[Write]:
        lengths = [np.empty(0, np.int32)]

        def write(table: pa.Table) -> None:
            for rows in table.column(IDS).chunks:
                file.write(rows.flatten().to_numpy().data)
                lengths.append(pc.list_value_length(rows).to_numpy())

        with _whole_or_absent(with_ending(path, BIN)) as file:
            yield write
        with _whole_or_absent(path) as file:
            write_index(file, np.concatenate(lengths), self._id_type, mark)


Format = Parquet | Megatron
