"""The fingerprint of some rows. Saved states hold it, so its recipe may never change."""

import numpy as np

from tokdata.core.digest import digest
from tokdata.core.jit import kernel, scrambled, signed, unsigned
from tokdata.core.ragged import Array
from tokdata.source.columns import Columns
from tokdata.tokenize.pieces import byte_count

_HASHED_BYTES = 64 << 20


@kernel
def _rolled(values: Array, bounds: Array, rows: Array, step: int) -> int:
    """Of every row's length, and of the content of each `step`th."""
    total = unsigned(0)
    for place in range(len(rows)):
        start, end = bounds[rows[place], 0], bounds[rows[place], 1]
        total = scrambled(total + unsigned(end - start) + unsigned(1))
        for at in range(start, end if place % step == 0 else start):
            total = total * unsigned(0x100000001B3) + unsigned(values[at])
    return signed(total)


def data_fingerprint(columns: Columns, rows: Array) -> str:
    """It reads at most about 64 MB of a column."""
    columns.check_unchanged(rows)
    texts = (
        [columns.stored["input_ids"]] if columns.stored else [text for text in (columns.first, columns.second) if text]
    )
    rolls = [
        _rolled(*text[:2], rows, byte_count(text.bounds) // _HASHED_BYTES + 1) for text in texts if len(text.bounds)
    ]
    chats = (
        columns.target.messages.take(rows[:: len(rows) // 1024 + 1]) if hasattr(columns.target, "messages") else None
    )
    return digest(rolls, rows.astype(np.int64, copy=False), chats)
