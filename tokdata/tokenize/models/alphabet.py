"""BPE without merges: each character, or byte, is one token, so the model is an array."""

import numpy as np

from tokdata.config.library import Library
from tokdata.config.spelling import BYTE_SYMBOLS
from tokdata.core.jit import char_at, inlined, kernel, signed, unsigned
from tokdata.core.ragged import Array, Tokens
from tokdata.tokenize.pieces import ROW_END, TOKEN, Pieces, span_at

VANISHES = -1


@inlined
def symbol_at(data: Array, at: int, by_byte: bool) -> tuple[int, int]:
    """The byte or the code point at a position, and its size."""
    return (signed(data[unsigned(at)]), 1) if by_byte else char_at(data, at)


@kernel
def _spell(
    data: Array, spans: Array, symbol_ids: Array, by_byte: bool, ids: Array, bounds: Array, vanished: Array
) -> bool:
    """Write each symbol's id to `ids`, and fill in `bounds` and `vanished` for each row. Return whether any vanished.

    `symbol_ids` is indexed by byte or code point, and its last entry serves every later one. A symbol that vanishes has
    a negative id, so `signs`, the OR of a row's ids, is negative if any does.
    """
    row = count = row_start = signs = all_signs = 0
    for index in range(len(spans)):
        at, end = span_at(spans, index)
        if at == ROW_END:
            bounds[row, 0], bounds[row, 1], vanished[row] = row_start, count, signs < 0
            row, row_start, all_signs, signs = row + 1, count, all_signs | signs, 0
        elif at == TOKEN:
            ids[count] = end
            count += 1
        elif by_byte:
            for place in range(at, end):
                ids[unsigned(count)] = token = symbol_ids[data[unsigned(place)]]
                count += token >= 0
                signs |= token
        else:
            while at < end:
                code, size = char_at(data, at)
                ids[unsigned(count)] = token = symbol_ids[unsigned(min(code, len(symbol_ids) - 1))]
                count += token >= 0
                signs |= token
                at += size
    return all_signs < 0


def symbol_ids(library: Library, byte_level: bool, missing: int) -> Array:
    """The id of each byte, or of each code point up to one past the vocabulary's last. `missing` stands for none."""
    if byte_level:
        found = map(library.model_id, BYTE_SYMBOLS)
        return np.array([missing if token_id is None else token_id for token_id in found], np.int32)
    singles = {ord(token): token_id for token, token_id in library.model["vocab"].items() if len(token) == 1}
    ids = np.full(max(singles, default=0) + 2, missing, np.int32)
    ids[list(singles)] = list(singles.values())
    return ids


class Alphabet:
    """The model of the "character table" path, which needs no piece table."""

    def __init__(self, library: Library, byte_level: bool) -> None:
        self._by_byte = byte_level
        self._ids = symbol_ids(library, byte_level, VANISHES if library.unknown_id is None else library.unknown_id)

    def __call__(self, pieces: Pieces, rows: int) -> Tokens:
        ids = np.empty(len(pieces.data) + len(pieces.spans), np.int32)
        bounds = np.empty((rows, 2), np.int64)
        vanished = np.empty(rows, np.bool_)
        lossy = _spell(pieces.data, pieces.spans, self._ids, self._by_byte, ids, bounds, vanished)
        return Tokens(ids, bounds, vanished if lossy else None)
