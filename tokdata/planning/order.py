"""Shuffles and sorts of many rows. Saved states depend on their exact results, so those may never change."""

import numpy as np

from tokdata.core.jit import inlined, kernel, scrambled, signed, unsigned
from tokdata.core.ragged import Array


def seed_of(*numbers: int) -> int:
    return int(np.random.SeedSequence([number % 2**64 for number in numbers]).generate_state(1, np.uint64)[0]) >> 1


@inlined
def draw_below(seed: int, step: int, limit: int) -> int:
    return signed(scrambled(unsigned(seed) + unsigned(step) * unsigned(0x9E3779B97F4A7C15)) % unsigned(limit))


@kernel
def shuffle(values: Array, seed: int) -> None:
    for at in range(len(values) - 1):
        other = at + draw_below(seed, at, len(values) - at)
        values[at], values[other] = values[other], values[at]


@kernel
def _sort(items: Array, keys: Array, starts: Array, out: Array) -> None:
    for at in range(len(keys)):
        starts[keys[at] + 2] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    for at in range(len(keys)):
        out[starts[keys[at] + 1]] = items[at]
        starts[keys[at] + 1] += 1


def sorted_by(items: Array, keys: Array) -> tuple[Array, Array]:
    """A stable counting sort by small keys: the items, and the edges of each key's run."""
    starts, out = np.zeros(keys.max(initial=-1) + 3, np.int64), np.empty_like(items)
    _sort(items, keys, starts, out)
    return out, starts[:-1]


def numbered(count: int) -> Array:
    return np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
