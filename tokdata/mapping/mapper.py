"""The function for `datasets.map` and Ray's `map_batches`."""

from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokdata.config.locate import Config
from tokdata.config.rules import check_rules
from tokdata.mapping.containers import container_of
from tokdata.notices import rows_from
from tokdata.pipeline import Pipeline
from tokdata.ragged import MARKS, OFFSETS, Array, Examples, Ready, Tokens, lengths_of, unpacked
from tokdata.source.encoded import IDS
from tokdata.source.labels import LabelType
from tokdata.source.select import Columns
from tokdata.source.selection import Selection
from tokdata.source.table import Table
from tokdata.tasks.task import Task, with_task
from tokdata.tokenize.engine import Engine

_MASKS = ("attention_mask", "special_tokens_mask")


class Encoded(NamedTuple):
    columns: dict[str, pa.Array]
    rows: Array
    """For each of its rows, the one that it was made from."""
    token_count: int


class Mapper:
    """Made by `Encoder.mapper`."""

    def __init__(self, pipeline: Pipeline, selection: Selection) -> None:
        selection.check_by_name()
        self.pipeline, self.selection = pipeline, selection
        self.label_type = LabelType()

    def __reduce__(self) -> tuple[Any, ...]:
        """`datasets` keys its cache by this pickle, so it holds all that decides the result, and no state."""
        plain = self.pipeline.plain
        config, rules = plain.config._replace(name="the tokenizer"), sorted(plain.rules.items())
        return _rebuild, (config, rules, self.pipeline.task, self.selection, version("tokdata"))

    def __call__(self, batch: Any) -> Any:
        container = container_of(batch, self.selection.text)
        truncation = self.pipeline.settings.truncation
        if container.is_one_row and truncation and truncation.windows:
            raise ValueError("Windows make several rows of one, so pass batched=True to map.")
        with rows_from(0, "its batch"):
            columns = self.select(container.table)
            encoded = self.stored(columns, self.pipeline.encode(columns, columns.rows))
        is_row_for_row = np.array_equal(encoded.rows, np.arange(columns.size))
        if container.is_one_row and not is_row_for_row:
            raise ValueError("on_missing='skip' leaves rows out, so pass batched=True to map.")
        return container.filled(encoded.columns, None if is_row_for_row else encoded.rows)

    def select(self, table: Table) -> Columns:
        return self.pipeline.select(table, self.selection, text_only=True)

    def stored(self, columns: Columns, examples: Examples | Ready) -> Encoded:
        pipeline = self.pipeline
        ready = pipeline.ready(examples)
        arrays = {name: self._lists(name, plane) for name, plane in pipeline.flat(ready).items()}
        if columns.fields.labels is not None:
            labels = self.label_type(columns.fields.labels[ready.rows])
            is_matrix = labels.ndim == 2
            arrays["labels"] = _nested(labels) if is_matrix else pa.array(labels)
        return Encoded(arrays, ready.rows, int(lengths_of(ready.planes[IDS].bounds).sum()))

    def _lists(self, name: str, plane: Tokens) -> pa.Array:
        if name in MARKS:
            return pa.array(plane.ids)
        values = _nested(unpacked(plane.ids)) if name == OFFSETS else pa.array(plane.ids)
        if name in _MASKS or name == "token_type_ids":
            values = values.cast(pa.int8())  # As `datasets` stores them.
        return pa.ListArray.from_arrays(pa.array(np.append(0, plane.bounds[:, 1]), pa.int32()), values)

    def __repr__(self) -> str:
        return f"<mapper of {self.pipeline.config.name!r}>"


def _nested(matrix: Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1], matrix.ravel())


def _rebuild(config: Config, rules: list[tuple[str, Any]], task: Task | None, selection: Selection, _: str) -> Mapper:
    return Mapper(with_task(Pipeline(config, Engine(config.library), check_rules(dict(rules))), task), selection)
