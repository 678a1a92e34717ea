"""Writes each byte as ByteLevel's character for it, for a config that goes on splitting after ByteLevel.

Where ByteLevel is the last pre-tokenizer this is not needed, since the models then read the bytes themselves.
"""

import numpy as np

from tokdata.config.spelling import BYTE_SYMBOLS
from tokdata.core.jit import kernel, unsigned
from tokdata.core.ragged import Array
from tokdata.tokenize.pieces import Pieces, put, room_for_text, span_at

# For each byte, its character's one or two bytes of UTF-8. The second is 0 where there is only one.
_SPELLINGS = np.array([list(symbol.encode().ljust(2, b"\0")) for symbol in BYTE_SYMBOLS], np.uint8)


@kernel
def _spell(data: Array, spans: Array, spellings: Array, text: Array, out: Array) -> int:
    """Write the spelling of each piece to `text`, and its span there to `out`. Return the bytes written."""
    written = 0
    for index in range(len(spans)):
        start, end = span_at(spans, index)
        if start < 0:
            put(out, index, start, end)
            continue
        new_start = written
        for at in range(start, end):
            byte = data[unsigned(at)]
            text[unsigned(written)] = spellings[byte, 0]
            text[unsigned(written + 1)] = spellings[byte, 1]
            written += 2 if spellings[byte, 1] else 1
        put(out, index, new_start, written)
    return written


def spell_bytes(pieces: Pieces) -> Pieces:
    text = room_for_text(2 * len(pieces.data))
    out = np.empty_like(pieces.spans)
    size = _spell(pieces.data, pieces.spans, _SPELLINGS, text, out)
    return Pieces.of(text, size, out)
