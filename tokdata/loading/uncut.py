"""A dataset's documents with no truncation, which its blocks are cut from."""

from contextlib import nullcontext
from functools import cached_property

import numpy as np

from tokdata.core.ragged import Array
from tokdata.loading.indexed import Indexed
from tokdata.loading.kept.ids import KeptIds
from tokdata.loading.lengths import check_lengths_repeat, stretches_with_progress
from tokdata.loading.packing.whole import Documents, read_documents
from tokdata.loading.readers import check_counts
from tokdata.pipeline.checks import check_same_lengths
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.pipeline import Pipeline
from tokdata.planning.packs import PackPlan
from tokdata.planning.state import identity_of
from tokdata.source.columns import Columns
from tokdata.source.fingerprint import data_fingerprint


class UncutDocuments(Indexed):
    """Every document is tokenized once, as this is made, and its ids are kept."""

    def __init__(self, pipeline: Pipeline, columns: Columns, rows: Array) -> None:
        if not columns.stored:
            check_lengths_repeat(pipeline)
        self._pipeline, self._columns, self._rows = pipeline, columns, rows
        # Even the fastest tokenizer would spend most of its time on the rest of a long document.
        self._kept = KeptIds(columns, pipeline.rules.get("threads")) if columns.texts else None
        self._lengths = np.empty(len(rows), np.int64)
        with self._kept.in_order() if self._kept else nullcontext():
            for items in stretches_with_progress(columns, rows, "Counting tokens"):
                self._lengths[items] = self._documents(items).lengths

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def lengths(self) -> Array:
        return self._lengths

    def _documents(self, items: Array) -> Documents:
        rows = self._rows.take(items)
        self._columns.check_unchanged(rows)
        if self._kept is not None:
            self._kept.before_reading(len(rows))
        documents = read_documents(self._pipeline, self._columns, rows, self._kept)
        if len(documents.rows) < len(rows):  # A transform has now made one a row to skip.
            is_there = np.isin(rows, documents.row_data.numbers_of(documents.rows))
            check_counts(is_there.astype(int), np.ones(len(rows), int), rows)
        return documents

    def _pieces(self, plan: PackPlan, lengths: Array) -> Encoded:
        documents = self._documents(plan.documents)
        check_same_lengths(documents.lengths, lengths.take(plan.documents), self._rows.take(plan.documents))
        return documents.pieces(plan.starts, plan.sizes)

    @cached_property
    def identity(self) -> dict[str, str]:
        return identity_of(self._pipeline, data_fingerprint(self._columns, self._rows))
