"""Shuffles and sorts of many rows. Saved states depend on their exact results, so those may never change."""

import numpy as np

from tokdata.core.jit import inlined, kernel, scrambled, signed, unsigned
from tokdata.core.ragged import Array


def seed_of(*numbers: int) -> int:
    """Mix any integers into one seed of 63 bits."""
    sequence = np.random.SeedSequence([number % 2**64 for number in numbers])
    return int(sequence.generate_state(1, np.uint64)[0]) >> 1


@inlined
def draw_below(seed: int, step: int, limit: int) -> int:
    """A random number from 0 up to `limit`, which depends only on the seed and the step."""
    return signed(scrambled(unsigned(seed) + unsigned(step) * unsigned(0x9E3779B97F4A7C15)) % unsigned(limit))


@kernel
def shuffle(values: Array, seed: int) -> None:
    """Shuffle in place, by the Fisher-Yates method."""
    for at in range(len(values) - 1):
        other = at + draw_below(seed, at, len(values) - at)
        values[at], values[other] = values[other], values[at]


@kernel
def _sort(items: Array, keys: Array, starts: Array, out: Array) -> None:
    """Counting sort of `items` into `out`. `starts` comes as zeros, and ends with where each key's run starts."""
    for at in range(len(keys)):
        starts[keys[at] + 2] += 1
    for key in range(2, len(starts)):
        starts[key] += starts[key - 1]
    for at in range(len(keys)):
        out[starts[keys[at] + 1]] = items[at]
        starts[keys[at] + 1] += 1


def sorted_by(items: Array, keys: Array) -> tuple[Array, Array]:
    """Sort items by small keys from 0 up, leaving those with equal keys in order.

    Returns the sorted items and `edges`. The items with key k lie from `edges[k]` up to `edges[k + 1]`.
    """
    starts = np.zeros(keys.max(initial=-1) + 3, np.int64)
    out = np.empty_like(items)
    _sort(items, keys, starts, out)
    return out, starts[:-1]


def numbered(count: int) -> Array:
    """The numbers from 0 up to `count`, as int32 if they fit."""
    return np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
