"""The way back from an item's tokens to the words and characters of its source row."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tokdata.core.planes import IGNORED, OFFSETS
from tokdata.core.ragged import Tokens
from tokdata.layout.pad import Padder, TemplatedPadder
from tokdata.pipeline.pipeline import Pipeline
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
    whole = pipeline.placed(columns, row)
    # A token's word and its text travel as one label.
    first, second = (tokens and _with_text_number(tokens, text) for text, tokens in enumerate(whole[:2]))
    assert first is not None
    whole, pair = whole._replace(first=first, second=second), second is not None
    truncate, settings = pipeline.layout(pair=pair).truncate, replace(pipeline.settings, offsets=True)
    ready = Padder(settings, pipeline.template(pair=pair)).ready(truncate(whole)[0] if truncate else whole)
    pad, alignments = TemplatedPadder(settings), []
    for window in range(len(ready.rows)):
        tensors, _ = pad(ready.take(np.array([window])))
        labels = [(None, None) if code == IGNORED else divmod(code, 2) for code in tensors["labels"][0].tolist()]
        offsets = [(start, end) for start, end in tensors[OFFSETS][0].tolist()]
        alignments.append(Alignment(row, [word for word, _ in labels], [text for _, text in labels], offsets))
    return alignments


def _with_text_number(tokens: Tokens, text: int) -> Tokens:
    assert tokens.labels is not None
    return tokens._replace(labels=(2 * tokens.labels + text).astype(np.int32))
