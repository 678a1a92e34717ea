"""Which tokens some stretches of text fall on, by the tokens' offsets."""

import numpy as np

from tokdata.core.jit import inlined, kernel
from tokdata.core.ragged import Array, Texts, Tokens, bounds_of, lengths_of, positions_in
from tokdata.tokenize.bulk import BYTES_AT_ONCE
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.offsets.trace import char_count
from tokdata.tokenize.pieces import byte_count


@inlined
def _first_past(offsets: Array, column: int, first: int, last: int, char: int) -> int:
    """The first token from `first` to `last` whose offset in `column` is past `char`, by bisection."""
    while first < last:
        middle = (first + last) // 2
        if offsets[middle, column] > char:
            last = middle
        else:
            first = middle + 1
    return first


@kernel
def _locate(
    data: Array, rows: Array, offsets: Array, bounds: Array, owners: Array, spans: Array, with_leading_space: bool,
    found: Array,
) -> None:  # fmt: skip
    at = char = 0  # Where the span before this one ends, in bytes and in characters.
    for span in range(len(spans)):
        row = owners[span]
        if span == 0 or owners[span - 1] != row:
            at, char = rows[row, 0], 0
        start = max(rows[row, 0] + spans[span, 0], at)
        end = max(rows[row, 0] + spans[span, 1], start)
        if with_leading_space and start > at and data[start - 1] == ord(" "):
            start -= 1  # Most tokenizers put a word's space in its first token.
        start_char = char + char_count(data, at, start)
        at, char = end, start_char + char_count(data, start, end)
        found[span, 0] = _first_past(offsets, 1, bounds[row, 0], bounds[row, 1], start_char)
        found[span, 1] = _first_past(offsets, 0, bounds[row, 0], bounds[row, 1], char - 1)


def token_spans(
    engine: Engine, texts: Texts, tokens: Tokens, owners: Array, spans: Array, *, with_leading_space: bool = True
) -> Array:
    """For each span, the (start, end) in `tokens.ids` of the tokens that overlap it, or by default its leading space.

    Spans count bytes from the start of the row that `owners` gives. They lie in order, and do not overlap.
    """

    def locate(texts: Texts, tokens: Tokens, owners: Array, spans: Array) -> Array:
        offsets = engine.true_offsets(texts, tokens) if tokens.offsets is None else tokens.offsets
        found = np.empty_like(spans)
        _locate(texts.data, texts.bounds, offsets, tokens.bounds, owners, spans, with_leading_space, found)
        return found

    if tokens.offsets is not None or byte_count(texts.bounds) <= BYTES_AT_ONCE:
        return locate(texts, tokens, owners, spans)

    # Offsets take several times the memory of their text, so they are made for a chunk of rows at a time.
    found = np.empty_like(spans)
    chunk_numbers = (lengths_of(texts.bounds).cumsum() // BYTES_AT_ONCE)[owners]
    for own in np.split(np.arange(len(spans)), np.flatnonzero(np.diff(chunk_numbers)) + 1):
        rows, own_owners = np.unique(owners[own], return_inverse=True)
        ids, bounds, vanished, *_ = tokens.take(rows)
        chunk = Tokens(ids[positions_in(bounds)], bounds_of(lengths_of(bounds)), vanished)
        shifts = bounds[:, :1] - chunk.bounds[:, :1]
        found[own] = locate(texts.take(rows), chunk, own_owners, spans[own]) + shifts[own_owners]
    return found
