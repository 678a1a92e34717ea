"""The way back from an item's tokens to the words and characters of its source row."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tokdata.core.planes import IGNORED, OFFSETS
from tokdata.core.ragged import Segments, Tokens
from tokdata.layout.pad import Padder, TemplatedPadder
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.rows import Rows
from tokdata.source.columns import Columns


class Alignment(NamedTuple):
    """Each list has an entry for each position of the item. A pad or a template's token has None, and (0, 0)."""

    row: int
    """In the source."""
    word_ids: list[int | None]
    sequence_ids: list[int | None]
    """0 for the first text, and 1 for the second."""
    offsets: list[tuple[int, int]]
    """In code points of that text, or for words that came split, of the word."""


def align(pipeline: Pipeline, columns: Columns, row: int) -> list[Alignment]:
    """One for each of the row's windows."""
    if columns.stored:
        raise ValueError("Rows that already hold input_ids have no text to align with. Pass text=.")
    if not pipeline.is_deterministic:
        raise ValueError("Under BPE dropout a row's tokens differ each time, so they have no alignment.")
    if columns.raw:
        raise ValueError(
            "A transform may give a row other text each time, so its items have no alignment. Change the source first."
        )
    if not pipeline.spec.has_alignment:
        raise ValueError(f"{pipeline.task_name}'s items have no alignment. Make a dataset without the task for that.")

    # Each token's word and text are coded as its label, which follows it through the windows and the template.
    first, second, rows = pipeline.bound.tokens_with_offsets(Rows(columns.texts, np.array([row]), columns.task_data))
    whole = Segments(_with_text_number(first, 0), None if second is None else _with_text_number(second, 1), rows)
    layout, settings = pipeline.tools.first_layout, replace(pipeline.settings, offsets=True)
    truncator = layout.steps(pair=columns.is_pair).truncator
    windows = truncator(whole)[0] if truncator else whole
    templated = Padder(settings, layout.template(pair=columns.is_pair)).templated(windows)
    pad, alignments = TemplatedPadder(settings), []
    for window in range(len(templated.rows)):
        tensors, _ = pad(templated.take(np.array([window])))
        labels = [(None, None) if code == IGNORED else divmod(code, 2) for code in tensors["labels"][0].tolist()]
        offsets = [(start, end) for start, end in tensors[OFFSETS][0].tolist()]
        alignments.append(Alignment(row, [word for word, _ in labels], [text for _, text in labels], offsets))
    return alignments


def _with_text_number(tokens: Tokens, text: int) -> Tokens:
    assert tokens.labels is not None
    return tokens._replace(labels=(2 * tokens.labels + text).astype(np.int32))
