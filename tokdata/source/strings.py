"""A list of Python strings as `Texts`, without copying them.

Copying a large list into fresh memory takes longer than tokenizing it.
"""

from collections.abc import Sequence

import numpy as np

from tokdata.compat.strings import clear_error, utf8_address
from tokdata.core.jit import kernel_with_lock
from tokdata.core.ragged import Array, Texts, spanning

_FEWEST_STRINGS = 256
"""Fewer are copied, which then is as quick."""


@kernel_with_lock
def _locate(objects: Array, places: Array) -> bool:
    """Fill `places` with the address and the size of each string's UTF-8. Return False if an object has none."""
    for row in range(len(objects)):
        places[row, 0] = utf8_address(objects[row], places[row, 1:].ctypes.data)
        if places[row, 0] == 0:
            clear_error()
            return False
    return True


def texts_of(strings: Sequence[str]) -> Texts:
    """Raises TypeError or UnicodeEncodeError, as `Texts.of` does, unless all the values are valid strings."""
    if len(strings) < _FEWEST_STRINGS:
        return Texts.of(strings)
    # This array keeps the strings alive and in order, whatever becomes of the list. Its bytes are their addresses.
    owner = np.fromiter(strings, object, len(strings))
    bounds = np.empty((len(owner), 2), np.int64)
    if not _locate(np.frombuffer(owner.tobytes(), np.intp), bounds):
        return Texts.of(strings)
    lowest_address = int(bounds[:, 0].min())
    bounds[:, 0] -= lowest_address
    bounds[:, 1] += bounds[:, 0]
    return Texts(spanning(lowest_address, int(bounds[:, 1].max()), np.dtype(np.uint8), owner), bounds)
