"""Documents with no truncation, for blocks. Pieces are copied from where the ids lie, however long a document is."""

from typing import NamedTuple

import numpy as np

from tokdata.config.template import opening
from tokdata.core.jit import copy, inlined, kernel
from tokdata.core.messages import numbered_by
from tokdata.core.planes import IDS, SCORING_MASKS
from tokdata.core.ragged import Array, Templated, Tokens, bounds_of, lengths_of
from tokdata.layout.unpadded import real_tokens
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.output_layout import closing
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.rows import KeptTokens, Rows
from tokdata.pipeline.stored_ends import ended_lengths
from tokdata.pipeline.transforming import select_transformed
from tokdata.source.columns import Columns
from tokdata.source.row_data import RowData
from tokdata.tasks.causal import CausalLM
from tokdata.tasks.decoder import without_end
from tokdata.tasks.masked import MaskedLM

_NO_IDS = np.empty(0, np.int64)


@inlined
def _copy_overlap(values: Array, first: int, count: int, start: int, stop: int, out: Array, at: int) -> int:
    """Of `count` values from `first` on, copy those whose places among them are from `start` up to `stop`."""
    start, stop = max(start, 0), min(stop, count)
    return copy(values, first + start, stop - start, out, at) if start < stop else at


@kernel
def _copy_pieces(
    before: Array, ids: Array, bounds: Array, after: Array, starts: Array, sizes: Array, out: Array
) -> None:
    """Copy a piece of each row into `out`, back to back. A row is `before`, then its own ids, and then `after`."""
    at = 0
    for row in range(len(bounds)):
        start, size, count = starts[row], sizes[row], bounds[row, 1] - bounds[row, 0]
        at = _copy_overlap(before, 0, len(before), start, start + size, out, at)
        start -= len(before)
        at = _copy_overlap(ids, bounds[row, 0], count, start, start + size, out, at)
        at = _copy_overlap(after, 0, len(after), start - count, start - count + size, out, at)


class Documents(NamedTuple):
    """Each is the tokens `before`, its own ids and the tokens `after`, as far as its entry in `lengths` reaches."""

    pipeline: Pipeline
    row_data: RowData
    rows: Array
    planes: dict[str, Tokens]
    """The ids, and any labels that were stored with them."""
    lengths: Array
    before: Array = _NO_IDS
    after: Array = _NO_IDS
    are_tokenized: bool = False

    def pieces(self, starts: Array, sizes: Array) -> Encoded:
        """A piece of each document, back to back. Each must lie within its document."""
        planes, bounds = {}, bounds_of(sizes)
        # Stored ids may not all have been checked, and a narrower type would turn a wrong one into a valid one.
        has_small_ids = self.pipeline.config.library.largest_id < 2**16
        has_small_ids &= self.are_tokenized or self.planes[IDS].ids.dtype == np.uint16
        for name, plane in self.planes.items():
            out = np.empty(sizes.sum(), np.uint16 if has_small_ids and name == IDS else np.int32)
            _copy_pieces(self.before, plane.ids, plane.bounds, self.after, starts, sizes, out)
            planes[name] = Tokens(out, bounds)
        return Encoded(self.pipeline, self.row_data, Templated(planes, self.rows))

    def whole(self) -> Encoded:
        """All of each document, as compact rows."""
        return Encoded.join([self.pieces(np.zeros_like(self.lengths), self.lengths)])


def check_makes_blocks(pipeline: Pipeline) -> None:
    if not isinstance(pipeline.task, CausalLM | MaskedLM):
        raise ValueError(
            f"Blocks are for task=CausalLM() and task=MaskedLM(), and this has {pipeline.task_name or 'no task'}. For "
            "completions and chats use pack, which never parts a prompt from its answer."
        )
    if pipeline.makes_windows:
        raise ValueError("Blocks hold each token of a document once. Leave out return_overflowing_tokens.")


def read_documents(pipeline: Pipeline, columns: Columns, rows: Array, kept: KeptTokens | None = None) -> Documents:
    """Some rows with the special tokens that their task gives them, whatever the rules say of truncation."""
    if columns.raw is not None and len(rows):
        transformed = select_transformed(pipeline.bound, columns, rows)
        with numbered_by(rows):
            return read_documents(pipeline, transformed, transformed.rows)
    columns = columns.sample
    if columns.stored:
        return _stored_documents(pipeline, columns, rows)
    tools, given = pipeline.tools, Rows(columns.texts, rows, None, kept)
    tokens = tools.tokenize_quietly(given, in_place=True)
    tools.loss.check(given, "text", tokens)
    template = pipeline.template(pair=False)
    before, after = [slot.id for slot in opening(template).slots[:-1]], closing(template)
    if isinstance(pipeline.task, CausalLM):
        tokens = without_end(tokens, tools.end_id)
        after = after if tools.end_id in after else [tools.end_id, *after]
    lengths = lengths_of(tokens.bounds) + (len(before) + len(after))
    frame = np.array(before, np.int64), np.array(after, np.int64)
    return Documents(pipeline, columns.row_data, rows, {IDS: tokens}, lengths, *frame, are_tokenized=True)


def _stored_documents(pipeline: Pipeline, columns: Columns, rows: Array) -> Documents:
    assert columns.stored is not None
    if columns.holds_windows:
        raise ValueError("These rows are windows, whose overlaps blocks would repeat. Encode them without --windows.")
    if columns.stored.keys().isdisjoint(("labels", *SCORING_MASKS)):
        names = columns.stored.keys() & {IDS, "attention_mask"}
        planes = {IDS: real_tokens(Templated({name: columns.stored[name].take(rows) for name in names}, rows))}
    else:
        stored = pipeline.encode(columns, rows)
        assert isinstance(stored, Templated)
        planes = {name: real_tokens(stored, name) for name in (IDS, "labels")}
    if columns.cut_lengths is None:
        return Documents(pipeline, columns.row_data, rows, planes, lengths_of(planes[IDS].bounds))
    end = pipeline.tools.end_id
    lengths = ended_lengths(planes[IDS], columns.cut_lengths, end)
    return Documents(pipeline, columns.row_data, rows, planes, lengths, after=np.array([end]))
