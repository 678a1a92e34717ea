"""What tokdata reads from the insides of `datasets`. tests/source/test_datasets_insides.py checks each function."""

import json
import sys
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokdata.compat.optional import is_a

_FORMATTING_MODULE = "datasets.formatting.formatting"
_STEPS_WITHIN_A_SHARD = {
    "Examples", "ArrowExamples", "RebatchedArrowExamples", "SelectColumns", "MappedExamples", "FilteredExamples",
    "FormattedExamples", "BufferShuffledExamples", "InterleavedShardsExamples",
}  # fmt: skip


class StoredRows(NamedTuple):
    """Some consecutive rows of the Arrow table behind a `Dataset`."""

    row_count: int
    paths: list[str]
    """The files that their columns are memory-mapped from. It is empty for rows that are held in memory."""


def row_order(dataset: Any) -> NDArray[np.int64] | None:
    """For each row of a `Dataset`, its position in `dataset.data`. None if every row is at its own position.

    `shuffle`, `select` and `filter` leave the data where it is, and only record such an order.
    """
    if dataset._indices is None:
        return None
    order: NDArray[np.int64] = dataset._indices.column(0).to_numpy().astype(np.int64)
    return order


def stored_rows(dataset: Any) -> list[StoredRows]:
    """Which files hold which rows of `dataset.data`, from its first row to its last."""
    # A concatenated dataset is a grid of blocks: the blocks of one line hold different columns of the same rows.
    grid = getattr(dataset.data, "blocks", [[dataset.data]])
    parts = []
    for blocks in grid:
        paths = [block.path for block in blocks if hasattr(block, "path")]
        parts.append(StoredRows(len(blocks[0]), paths))
    return parts


def class_label(names: list[str]) -> object:
    """A `ClassLabel` as `datasets` saves it in a file."""
    return {"names": names, "_type": "ClassLabel"}


def class_names(feature: Any) -> list[str] | None:
    """The names of a `ClassLabel`, or of a list of them. None for any other feature.

    `feature` is either the object in `dataset.features` or the JSON that `datasets` saves for it in a file.
    """
    if isinstance(feature, list):
        feature = feature[0]
    element = _field(feature, "feature")
    if element is not None:
        feature = element
    if _field(feature, "_type") != "ClassLabel":
        return None
    names: list[str] | None = _field(feature, "names")
    return names


def _field(feature: Any, name: str) -> Any:
    """A key of a feature's JSON or an attribute of its object, or None if it has none of that name."""
    if isinstance(feature, dict):
        return feature.get(name)
    return getattr(feature, name, None)


def saved_features(schema: pa.Schema) -> dict[str, Any]:
    """The JSON of each column's feature, if `datasets` wrote the file that has this schema."""
    metadata = schema.metadata or {}
    saved = json.loads(metadata.get(b"huggingface", "{}"))
    features: dict[str, Any] = saved.get("info", {}).get("features", {})
    return features


def is_lazy_batch(value: object) -> bool:
    """Whether it is the dict that `Dataset.map(batched=True)` passes, which makes each list when it is first read."""
    return is_a(value, _FORMATTING_MODULE, "LazyBatch")


def is_lazy_row(value: object) -> bool:
    """Whether it is the like of a lazy batch that `Dataset.map` passes for a single row."""
    return is_a(value, _FORMATTING_MODULE, "LazyRow")


def is_untouched(lazy: Any, name: str) -> bool:
    """Whether a column of a lazy batch or row has been neither read nor assigned, so that it cannot have changed."""
    return name in lazy.keys_to_format


def arrow_table(lazy: Any) -> pa.Table:
    """The table that a lazy batch or row was made from. It does not show later changes to the dict."""
    return lazy.pa_table


def lazy_features(lazy: Any) -> Mapping[str, Any] | None:
    """The features of the dataset that a lazy batch or row comes from."""
    features: Mapping[str, Any] | None = lazy.formatter.features
    return features


def lazy_batch_of(columns: dict[str, Any], like: Any) -> Any:
    """A new batch of the same class as the lazy batch `like`, which holds exactly these columns."""
    batch = like.copy()
    batch.data = columns
    batch.keys_to_format = set()
    return batch


@cache
def stored_unread_class() -> type:
    """What a column must claim to be, for `Dataset.map` to accept it and then store it without reading its values.

    `map` accepts a Series from a function, but no Arrow column. Its writer takes an Arrow column whole, but reads
    every number in the first batch of anything else, which takes many times as long as tokenizing.
    """
    return type("ArrowColumn", (sys.modules["pandas"].Series, pa.ChunkedArray), {})


def has_independent_shards(iterable: Any) -> bool:
    """Whether the shards of an `IterableDataset`, each read alone, give just the rows that the whole does.

    They do not after `skip`, `take` or `interleave_datasets`, or where a function is told each row's number.
    """
    steps = [iterable._ex_iterable]
    for step in steps:
        kind = type(step).__name__.removesuffix("Iterable")
        if kind not in _STEPS_WITHIN_A_SHARD or getattr(step, "with_indices", False):
            return False
        steps += [step.ex_iterable] if hasattr(step, "ex_iterable") else []
    return iterable._distributed is None
