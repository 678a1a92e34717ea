"""The function for `datasets.map` and Ray's `map_batches`."""

from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokdata.config.locate import Config
from tokdata.config.rules import check_rules
from tokdata.core.messages import excerpt, rows_from
from tokdata.core.planes import IDS, MARKS, OFFSETS
from tokdata.core.ragged import Array, Sequences, Tokens, lengths_of, offsets_as_pairs
from tokdata.pipeline.choices_layout import choice_lengths
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.task import Task
from tokdata.source.columns import Columns
from tokdata.source.labels import LabelType
from tokdata.source.selection import Selection
from tokdata.storing.classes import declare_classes
from tokdata.storing.containers import container_of
from tokdata.tokenize.engine import Engine

_STORED_AS_INT8 = ("attention_mask", "special_tokens_mask", "token_type_ids")
"""As `datasets` stores them."""


class ArrowRows(NamedTuple):
    columns: dict[str, pa.Array]
    rows: Array
    """For each of its rows, the one that it was made from."""
    token_count: int


class Mapper:
    """Made by `Encoder.mapper`. Called on a batch, it changes nothing, and its result depends on that batch alone."""

    def __init__(
        self,
        pipeline: Pipeline,
        selection: Selection,
        features: Mapping[str, Any] | None = None,
        remove_columns: str | Iterable[str] | None = None,
    ) -> None:
        selection.check_by_name()
        if features is not None and not isinstance(features, Mapping):
            raise TypeError(f"features must be a dataset's .features, or {{}}; got {excerpt(features)}.")
        self.pipeline, self.selection = pipeline, selection
        self._features = None if features is None else dict(features)
        self._removed = [remove_columns] if isinstance(remove_columns, str) else list(remove_columns or ())
        self.label_type = LabelType()
        """Used by `stored` alone, to give all of a corpus's labels one type."""

    def __reduce__(self) -> tuple[Any, ...]:
        """`datasets` keys its cache by this pickle, so it holds all that decides the result, and no state."""
        plain = self.pipeline.plain
        config, rules = plain.config._replace(name="the tokenizer"), sorted(plain.rules.items())
        options = self.selection, self._features, self._removed
        return _rebuild, (config, rules, self.pipeline.task, options, version("tokdata"))

    def __call__(self, batch: Any) -> Any:
        pipeline = self.pipeline
        container = container_of(batch, self.selection.text, pipeline.task)
        table, makes_windows = container.table, pipeline.makes_windows
        if container.is_one_row and makes_windows:
            raise ValueError("Windows make several rows of one, so pass batched=True to map.")
        with rows_from(0, "its batch"):
            declare_classes(container, self.selection, pipeline.task, self._features)
            columns = pipeline.select_batch(table, self.selection, text_only=True)
            encoded = self._encoded(columns, pipeline.encode(columns, columns.rows))
        if container.is_one_row and len(encoded.rows) == 0:
            raise ValueError("on_missing='skip' leaves rows out, so pass batched=True to map.")

        left_out = {*encoded.columns, *(table.find(name, "remove_columns") for name in self._removed)}
        others = [name for name in table.names if name not in left_out]
        # This goes by the rules, and not by what befell this batch, since every batch must give the same columns.
        may_change_rows = makes_windows or pipeline.settings.on_missing == "skip"
        return container.result(encoded.columns, others, encoded.rows if may_change_rows else None)

    def stored(self, columns: Columns, sequences: Sequences) -> ArrowRows:
        """A part of a corpus, whose labels get the type of those in earlier parts."""
        return self._encoded(columns, sequences, self.label_type)

    def _encoded(self, columns: Columns, sequences: Sequences, label_type: LabelType | None = None) -> ArrowRows:
        outputs, row_data = self.pipeline.outputs, columns.row_data
        templated = outputs.templated(sequences)
        arrays = {name: as_lists(name, plane) for name, plane in outputs.flat(templated).items()}
        if outputs.has_choices:
            count = choice_lengths(templated).shape[1]
            starts = np.arange(len(templated.rows) + 1, dtype=np.int32) * count
            arrays = {name: pa.ListArray.from_arrays(starts, choices) for name, choices in arrays.items()}
        if row_data.labels is not None:
            labels = row_data.labels[templated.rows]
            arrays[self.pipeline.spec.label_name] = _numbers(labels if label_type is None else label_type(labels))
        for name, values in (row_data.inputs or {}).items():
            arrays[name] = _numbers(values[templated.rows])
        return ArrowRows(arrays, templated.rows, int(lengths_of(templated.planes[IDS].bounds).sum()))

    def __repr__(self) -> str:
        return f"<mapper of {self.pipeline.config.name!r}>"


def as_lists(name: str, plane: Tokens) -> pa.Array:
    if name.endswith(MARKS):
        return pa.array(plane.ids)
    if name.endswith(OFFSETS):
        values = _nested(offsets_as_pairs(plane.ids))
    elif name.endswith(_STORED_AS_INT8) and plane.ids.max(initial=0) <= np.iinfo(np.int8).max:
        values = pa.array(plane.ids.astype(np.int8))
    else:
        values = pa.array(plane.ids)
    return pa.ListArray.from_arrays(pa.array(np.append(0, plane.bounds[:, 1]), pa.int32()), values)


def _numbers(values: Array) -> pa.Array:
    return _nested(values) if values.ndim == 2 else pa.array(values)


def _nested(matrix: Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1], matrix.ravel())


def _rebuild(
    config: Config, rules: list[tuple[str, Any]], task: Task | None, options: tuple[Any, ...], _version: str
) -> Mapper:
    plain = Pipeline(config, Engine(config.library), check_rules(dict(rules)))
    return Mapper(plain.with_task(task), *options)
