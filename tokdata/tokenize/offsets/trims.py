"""How a post-processor takes a token's outer spaces out of its offsets."""

from collections.abc import Sequence

import numpy as np

from tokdata.config.spelling import BYTE_SYMBOLS
from tokdata.config.template import Trim
from tokdata.core.jit import kernel
from tokdata.core.ragged import Array

# Python counts four separators as whitespace that the library does not.
_WHITESPACE = {char for char in map(chr, range(0x3001)) if char.isspace()} - set("\x1c\x1d\x1e\x1f")
_SPACES = "".join(_WHITESPACE) + BYTE_SYMBOLS[ord(" ")]


def outer_spaces(tokens: Sequence[str]) -> Array:
    """For each token, how many spaces it starts with, and how many it ends with."""
    leading = [len(token) - len(token.lstrip(_SPACES)) for token in tokens]
    trailing = [len(token) - len(token.rstrip(_SPACES)) for token in tokens]
    return np.stack([np.array(leading, np.int32), np.array(trailing, np.int32)], axis=1)


@kernel
def _trim(offsets: Array, column: int, spaces: Array, spares_prefix_space: bool, opens_window: bool) -> None:
    for token in range(len(offsets)):
        start, end = offsets[token, column], offsets[token, column + 1]
        leading, trailing = spaces[token, 0], spaces[token, 1]
        is_spared = spares_prefix_space and leading == 1 and (opens_window or start == 0)
        if not is_spared:
            start = min(start + leading, end)
        if end >= trailing:
            end = max(end - trailing, start)
        offsets[token, column], offsets[token, column + 1] = start, end


def trim(offsets: Array, spaces: Array, trims: tuple[Trim, ...]) -> None:
    """Trim `Tokens.offsets` in place. `spaces` has the `outer_spaces` of the same tokens."""
    for step in trims:
        _trim(offsets, 0, spaces, step.spares_prefix_space, False)
        _trim(offsets, 2, spaces, step.spares_prefix_space, step.spares_window_start)
