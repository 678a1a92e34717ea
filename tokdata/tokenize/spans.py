"""Which tokens some stretches of text fall on, mostly without the library's slow offsets.

Each row is cut at the stretches' edges. A segment is tokenized behind a little of the text before it, and that
text's own tokens are taken off. If what is left of the segments spells the row's ids, the cuts lie between tokens and
counting finds them. A row where it does not goes to the library.
"""

from contextlib import suppress

import numpy as np

from tokdata.config.library import Library, LibraryError, once_for_each
from tokdata.core.jit import inlined, kernel
from tokdata.core.ragged import Array, Texts, Tokens
from tokdata.tokenize.engine import Engine

_CONTEXT_BYTES = 48


@kernel
def _segments(data: Array, bounds: Array, owners: Array, spans: Array, before: Array, through: Array) -> None:
    """Write two stretches of bytes for each edge of each span.

    `before` is the context ahead of the segment that ends at the edge, and `through` is that context with the segment.
    """
    for edge in range(2 * len(spans)):
        span, is_spans_start = edge // 2, edge % 2 == 0
        row_start = bounds[owners[span], 0]
        is_rows_first = edge == 0 or owners[(edge - 1) // 2] != owners[span]
        start = row_start if is_rows_first else through[edge - 1, 1]
        end = max(row_start + spans[span, edge % 2], start)
        if is_spans_start and end > start and data[end - 1] == ord(" "):
            end -= 1  # Most tokenizers put a word's space in its first token.
        context = max(start - _CONTEXT_BYTES, row_start)
        while context < start and data[context] & 0xC0 == 0x80:  # It must begin on a whole character.
            context += 1
        before[edge, 0], before[edge, 1] = context, start
        through[edge, 0], through[edge, 1] = context, end


@inlined
def _same(ids: Array, at: int, others: Array, other_at: int, count: int) -> bool:
    differences = 0
    for step in range(count):
        differences |= ids[at + step] ^ others[other_at + step]
    return differences == 0


@kernel
def _count(
    ids: Array, bounds: Array, owners: Array, part_ids: Array, before: Array, through: Array, unknown: int,
    found: Array, unsure: Array,
) -> None:  # fmt: skip
    """Write each edge's position among the row's ids to `found`, and mark as `unsure` the rows that do not add up.

    `before` and `through` are now bounds in `part_ids`, the tokens of the stretches from `_segments`.
    """
    at = 0
    for edge in range(len(before)):
        row = owners[edge // 2]
        if edge == 0 or owners[(edge - 1) // 2] != row:
            at = bounds[row, 0]
        skipped = before[edge, 1] - before[edge, 0]
        count = through[edge, 1] - through[edge, 0] - skipped
        unsure[row] = (
            unsure[row]
            or not 0 <= count <= bounds[row, 1] - at
            or not _same(part_ids, before[edge, 0], part_ids, through[edge, 0], skipped)
            or not _same(ids, at, part_ids, through[edge, 0] + skipped, count)
            or (count > 0 and ids[at + count - 1] == unknown)  # It may reach past the cut.
        )
        at += count
        found[edge // 2, edge % 2] = at


def token_spans(
    engine: Engine, texts: Texts, tokens: Tokens, owners: Array, spans: Array, *, with_leading_space: bool = True
) -> Array:
    """For each span, the (start, end) in `tokens.ids` of the tokens that overlap it, or by default its leading space.

    Spans count bytes from the start of the row that `owners` gives. They lie in order, and do not overlap.
    """
    parts = np.empty((2, 2 * len(spans), 2), np.int64)
    before, through = parts
    _segments(texts.data, texts.bounds, owners, spans, before, through)
    found, unsure = np.empty_like(spans), np.full(len(texts.bounds), tokens.offsets is not None)
    if tokens.offsets is None:
        ids, bounds, *_ = engine.tokenize(Texts(texts.data, parts.reshape(-1, 2)))
        unknown = -1 if engine.library.unknown_id is None else engine.library.unknown_id
        ids_before, ids_through = bounds.reshape(parts.shape)
        _count(tokens.ids, tokens.bounds, owners, ids, ids_before, ids_through, unknown, found, unsure)

    # The rest are found by their offsets.
    edges = through[:, 1].reshape(-1, 2) - texts.bounds[owners, :1]
    if not with_leading_space:
        _leave_out_space_tokens(engine, tokens, found, np.flatnonzero((edges[:, 0] < spans[:, 0]) & ~unsure[owners]))
        edges = spans
    rows = np.unique(owners[unsure[owners]])
    if len(rows):
        placed = tokens.take(rows) if tokens.offsets is not None else engine.tokenize(texts.take(rows), offsets=True)
        assert placed.offsets is not None
        rows_spans = map(slice, owners.searchsorted(rows), owners.searchsorted(rows, "right"))
        for row, own, (first, last) in zip(rows, rows_spans, placed.bounds, strict=True):
            text = texts.data[texts.bounds[row, 0] : texts.bounds[row, 1]]
            found[own] = tokens.bounds[row, 0] + _by_offsets(text, placed.offsets[first:last], edges[own])
    return found


def _by_offsets(text: Array, offsets: Array, spans: Array) -> Array:
    """For each of one row's byte spans, the (start, end) of the tokens that overlap it."""
    in_characters = np.flatnonzero(text & 0xC0 != 0x80).searchsorted(spans)
    starts = np.sort(offsets[:, 1]).searchsorted(in_characters[:, 0], "right")
    return np.stack([starts, np.sort(offsets[:, 0]).searchsorted(in_characters[:, 1])], axis=1)


def _leave_out_space_tokens(engine: Engine, tokens: Tokens, found: Array, after_a_space: Array) -> None:
    """Move the start of each of those spans past its first token, if that is the space alone."""
    with_tokens = after_a_space[found[after_a_space, 0] < found[after_a_space, 1]]
    for space_id in _space_ids(engine.library):
        found[with_tokens, 0] += tokens.ids[found[with_tokens, 0]] == space_id


@once_for_each
def _space_ids(library: Library) -> frozenset[int]:
    """The token of a space that joins no word. There is none where spaces are dropped, or are not where they seem."""
    ids = set()
    for text in ("a ", "a 1", "\U00013000 \U00013000"):  # Hardly a vocabulary joins a hieroglyph to a space.
        with suppress(LibraryError):
            (row,) = library.encode([text], offsets=True)
            ids |= {token for token, place in zip(row.ids, row.offsets, strict=True) if place == (1, 2)}
    return frozenset(ids)
