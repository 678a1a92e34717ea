"""Which tokens some stretches of text fall on, mostly without the library's slow offsets.

Each row is cut at the stretches' edges. A segment is tokenized behind a little of the text before it, and that
text's own tokens are taken off. If what is left of the segments spells the row's ids, the cuts lie between tokens and
counting finds them. A row where it does not goes to the library.
"""

import numpy as np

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


def token_spans(engine: Engine, texts: Texts, tokens: Tokens, owners: Array, spans: Array) -> Array:
    """For each span, the (start, end) in `tokens.ids` of the tokens that overlap it, or its leading space.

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
    doubtful = np.flatnonzero(unsure[owners])
    if len(doubtful):
        rows, places = np.unique(owners[doubtful], return_inverse=True)
        placed = tokens.take(rows) if tokens.offsets is not None else engine.tokenize(texts.take(rows), offsets=True)
        assert placed.offsets is not None
        edges = through[:, 1].reshape(-1, 2)
        for span, row, (first, last) in zip(doubtful, rows[places], placed.bounds[places], strict=True):
            start, end = (_char_count(texts.data[texts.bounds[row, 0] : edge]) for edge in edges[span])
            offsets = placed.offsets[first:last]
            found[span] = np.count_nonzero(offsets[:, 1] <= start), np.count_nonzero(offsets[:, 0] < end)
            found[span] += tokens.bounds[row, 0]
    return found


def _char_count(data: Array) -> int:
    return int(np.count_nonzero(data & 0xC0 != 0x80))
