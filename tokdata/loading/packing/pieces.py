"""Pieces of documents, which are what packs and blocks are made of."""

import numpy as np

from tokdata.core.planes import IDS, SOURCE_ROW
from tokdata.core.ragged import Array, Templated, lengths_of
from tokdata.layout.unpadded import real_tokens
from tokdata.pipeline.checks import check_same_lengths
from tokdata.pipeline.encoded import Encoded
from tokdata.planning.packs import PackPlan
from tokdata.source.row_data import ColumnPicker, ListPicker, RowData


def pieces_of(documents: Encoded, plan: PackPlan, lengths: Array) -> Encoded:
    """The ids of each piece, and its labels if the documents have any. Nothing is copied.

    `plan.documents` are positions among `documents`, and `lengths` are those that the plan was made from.
    """
    sequences = documents.sequences
    templated = sequences if isinstance(sequences, Templated) else documents.pipeline.outputs.templated(sequences)
    planes = {name: real_tokens(templated, name) for name in (IDS, "labels") if name in templated.planes}
    # Kernels copy as much as the plan says.
    check_same_lengths(lengths_of(planes[IDS].bounds), lengths, documents.row_data.numbers_of(templated.rows))
    within = np.stack([plan.starts, plan.starts + plan.sizes], axis=1)
    pieces = {name: plane.within(plane.bounds[plan.documents, :1] + within) for name, plane in planes.items()}
    return documents._replace(sequences=Templated(pieces, templated.rows[plan.documents]))


def listed_row_data(pieces: Encoded, edges: Array) -> RowData:
    """For rows that are each made of the pieces between two edges. In each kept column, a row has its pieces' list."""
    rows, row_data = pieces.sequences.rows, pieces.row_data
    if row_data.kept:
        row_data.check_unchanged(rows)
    numbers = row_data.numbers_of(rows)
    columns = {name: column.take(rows) for name, column in row_data.kept.items()} | {SOURCE_ROW: numbers.tolist()}
    kept: dict[str, ColumnPicker] = {name: ListPicker(values, edges.tolist()) for name, values in columns.items()}
    return RowData(None, kept, numbers[edges[:-1]])
