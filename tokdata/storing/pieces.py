"""Encodes one chunk of a file into a piece of a shard. Any number of threads may do so at once."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeGuard

import numpy as np
import pyarrow as pa

from tokdata.compat.datasets import class_label
from tokdata.core.messages import rows_from
from tokdata.core.planes import IDS
from tokdata.core.ragged import Array, Sequences, Templated, bounds_of, lengths_of
from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.columns import Columns
from tokdata.source.files.file import Chunk, File
from tokdata.source.files.json_shape import count_keys
from tokdata.source.files.whole import first_chunk
from tokdata.source.late import PartSelector, SearchLimitError, search_files
from tokdata.source.selection import Selection
from tokdata.storing.mapper import ArrowRows, Mapper, as_lists

_MOST_KEPT_KEYS = 1000


class ChunkEncoder:
    """Settles the columns and their types on the first rows, so that all shards are alike.

    With `is_bare`, it leaves out what a reader adds by itself: pads, the mask, and labels that only repeat the ids.
    Otherwise it gives the columns of the mapper.
    """

    def __init__(self, files: Sequence[File], pipeline: Pipeline, selection: Selection, *, is_bare: bool) -> None:
        self.pipeline, self._is_bare = pipeline, is_bare
        self._roomier = _with_room_for_one_more(pipeline)
        # A later row may show that a column of digits was text all along.
        selection = replace(selection, as_typed=selection.keep)
        self._selector = PartSelector(partial(pipeline.select, text_only=True), selection)
        head = first_chunk(files)
        with rows_from(0, head.file.path):
            columns = self._selector.first(head, head.count, partial(search_files, files))
        self.selection = columns.selection
        self.reads_chats = columns.task_data is not None
        self._mapper = Mapper(pipeline, columns.selection)
        if columns.row_data.labels is not None:  # Otherwise the first thread to meet a label would choose the type.
            self._mapper.label_type(np.zeros(1, columns.row_data.labels.dtype))
        stored = self._stored(columns, pipeline.encode(columns, columns.rows[:0]))
        kept = {name: _kept_type(files, head, name) for name in selection.keep}
        self.schema = pa.schema(kept | {name: column.type for name, column in stored.columns.items()})
        if columns.classes is not None and pa.types.is_integer(self.schema.field("labels").type):
            features = {"labels": class_label(list(map(str, columns.classes)))}
            self.schema = self.schema.with_metadata({"huggingface": json.dumps({"info": {"features": features}})})

    def __call__(self, chunk: Chunk, start: int) -> tuple[pa.Table, dict[str, int]]:
        """The chunk's rows from `start` on, and their counts."""
        with rows_from(chunk.first, chunk.file.path):
            columns = self._selector.later(chunk, chunk.count)
            sequences = self.pipeline.encode(columns, columns.rows[np.searchsorted(columns.rows, start) :])
            stored = self._stored(columns, sequences)
            cut = self._count_cut(columns, sequences)
        kept = {name: _kept_column(chunk, name).take(stored.rows) for name in columns.selection.keep}
        table = pa.table(kept | stored.columns)
        self._check_types(table, chunk)
        skipped = chunk.count - start - len(np.unique(stored.rows))
        return table.cast(self.schema), {
            "rows": len(table),
            "tokens": stored.token_count,
            "cut": cut,
            "skipped": skipped,
        }

    def _stored(self, columns: Columns, sequences: Sequences) -> ArrowRows:
        pipeline = self.pipeline
        if not self._is_bare:
            return self._mapper.stored(columns, sequences)
        # Windows score a token that they share only once, so their labels are not just their ids.
        repeats_ids = pipeline.spec.outputs[0].labels == "every_token" and not pipeline.makes_windows
        if repeats_ids and isinstance(sequences, Templated):
            sequences = sequences._replace(planes={IDS: sequences.planes[IDS]})
        planes, rows = sequences if _is_compact(sequences) else pipeline.outputs.templated(sequences)
        arrays = {name: as_lists(name, plane) for name, plane in planes.items()}
        return ArrowRows(arrays, rows, int(lengths_of(planes[IDS].bounds).sum()))

    def _count_cut(self, columns: Columns, sequences: Sequences) -> int:
        """Each task cuts in its own way. But in all, a row was cut if it is full and would grow with more room."""
        if self._roomier is None:
            return 0
        lengths = self.pipeline.tools.first_layout.lengths(sequences)
        assert self.pipeline.settings.truncation is not None
        limit = self.pipeline.settings.truncation.max_length
        full: Array = sequences.rows[lengths >= limit]
        if len(full) == 0:
            return 0
        longer = self._roomier.encode(columns, full)
        return int(np.count_nonzero(self._roomier.tools.first_layout.lengths(longer) > limit))

    def _check_types(self, table: pa.Table, chunk: Chunk) -> None:
        """A cast alone would drop the keys that the first rows' objects did not have."""
        try:
            widened = pa.unify_schemas([self.schema, table.schema], promote_options="permissive")
            pairs = zip(self.schema, widened, strict=True)
            difference = ", ".join(f"{new.name}: {new.type}" for old, new in pairs if old.type != new.type)
        except pa.ArrowException as error:
            difference = str(error)
        if difference:
            raise ValueError(
                f"From row {chunk.first} of {chunk.file.path} on, a column has another type than in the first rows "
                f"({difference}). Give it one type throughout, or leave it out."
            )


def _is_compact(sequences: Sequences) -> TypeGuard[Templated]:
    """Whether the rows have their template and lie back to back, so that they need no copy."""
    if not isinstance(sequences, Templated):
        return False
    return all(np.array_equal(own.bounds, bounds_of(lengths_of(own.bounds))) for own in sequences.planes.values())


def _with_room_for_one_more(pipeline: Pipeline) -> Pipeline | None:
    """The same pipeline with a limit that is one token higher, or None if it cuts no row."""
    rule = pipeline.settings.truncation
    if rule is None or rule.windows or rule.strategy == "error":
        return None
    roomier = pipeline.with_task(pipeline.task, {"max_length": rule.max_length + 1, "padding": False})
    roomier.tools.loss = pipeline.tools.loss  # So that no warning is given twice.
    roomier.bound = roomier.bound.task.bind(roomier.tools, roomier.spec)
    return roomier


def _kept_column(chunk: Chunk, name: str) -> pa.Array | pa.ChunkedArray:
    """As it was typed, and all null if the chunk lacks it."""
    if not chunk.matches(name):
        return pa.nulls(chunk.count)
    column = chunk.text(chunk.find(name, "keep"))
    if not isinstance(column, list):
        return column
    try:
        kind = pa.infer_type(column) if column else pa.null()
        if (keys := count_keys(kind)) > _MOST_KEPT_KEYS:
            raise ValueError(
                f"The kept column {name!r} of {chunk.file.path} has {keys:,} different keys, and Parquet would need a "
                f"column for each. The limit is {_MOST_KEPT_KEYS:,}. Store it as JSON text, or leave it out."
            )
        return pa.array(column, kind)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"The kept column {name!r} of {chunk.file.path} fits no one type: {error}") from None


def _kept_type(files: Sequence[File], head: Chunk, name: str) -> pa.DataType:
    """The type of a kept column in the first rows that have a value for it."""

    def has_type(chunk: Chunk) -> bool:
        return not pa.types.is_null(_kept_column(chunk, name).type)

    try:
        chunk = head if has_type(head) else search_files(files, name, has_type)
    except SearchLimitError as error:
        raise ValueError(
            f"The kept column {name!r} is empty in the first rows, so its type is unknown. {error}"
        ) from None
    if chunk is None:
        raise ValueError(f"The kept column {name!r} is empty in every row, so its type is unknown. Leave it out.")
    return _kept_column(chunk, name).type
