"""The fingerprint of some rows. Saved states hold it, so its recipe may never change."""

import numpy as np

from tokdata.core.digest import digest
from tokdata.core.jit import kernel, scrambled, signed, unsigned
from tokdata.core.planes import IDS
from tokdata.core.ragged import Array
from tokdata.source.columns import Columns
from tokdata.source.text_template import FormattedTexts, stored_parts
from tokdata.tokenize.pieces import byte_count

_HASHED_BYTES, _HASHED_ROWS = 64 << 20, 1024


@kernel
def _rolled(values: Array, bounds: Array, rows: Array, step: int) -> int:
    """A hash of every row's length, and of the content of each `step`th row."""
    total = unsigned(0)
    for place in range(len(rows)):
        start, end = bounds[rows[place], 0], bounds[rows[place], 1]
        total = scrambled(total + unsigned(end - start) + unsigned(1))
        for at in range(start, end if place % step == 0 else start):
            total = total * unsigned(0x100000001B3) + unsigned(values[at])
    return signed(total)


def data_fingerprint(columns: Columns, rows: Array) -> str:
    """It reads at most about 64 MB of a column of text or ids, and about a thousand rows of any other."""
    columns.check_unchanged(rows)
    if columns.stored:
        hashed = [(columns.stored[IDS].ids, columns.stored[IDS].bounds)]
    else:
        hashed = [(texts.data, texts.bounds) for column in columns.texts.values() for texts in stored_parts(column)]
    hashes: list[int | str] = [
        _rolled(values, bounds, rows, byte_count(bounds) // _HASHED_BYTES + 1)
        for values, bounds in hashed
        if len(bounds)
    ]
    hashes += [digest(column.template) for column in columns.texts.values() if isinstance(column, FormattedTexts)]
    some_rows = rows[:: len(rows) // _HASHED_ROWS + 1]
    objects = None
    if columns.raw is not None:
        objects = columns.raw.untransformed(some_rows)
    elif hasattr(columns.task_data, "messages"):
        objects = columns.task_data.messages.take(some_rows)
    return digest(hashes, rows.astype(np.int64, copy=False), objects)
