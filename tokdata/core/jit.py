"""How kernels are compiled, and the few primitives that they share."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from tokdata.compat.intrinsics import LANES, bit_count, highest_bit, least, load_word, lowest_bit, prefetch, store_word
from tokdata.compat.kernel_cache import compile_cached, compile_inlined
from tokdata.core.ragged import Array

__all__ = [
    "BUILD_ID", "LANES", "bit_count", "char_at", "char_before", "copy", "highest_bit", "inlined", "kernel",
    "kernel_with_lock", "least", "load_word", "lowest_bit", "prefetch", "scrambled", "signed", "store_word", "unsigned",
]  # fmt: skip

Function = TypeVar("Function", bound=Callable[..., Any])

signed: Callable[[Any], int] = numba.int64
# Indexing with an unsigned number spares the hottest loops numba's check for negative indices.
unsigned: Callable[[Any], Any] = numba.uint64


def _build_id() -> str:
    """A digest of every module of the package, since any of them may hold a helper or a constant that a kernel uses."""
    sources = sorted(Path(__file__).parents[1].rglob("[!.]*.py"))  # An editor's hidden lock files cannot be read.
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return digest.hexdigest()[:8]


BUILD_ID = _build_id()


def kernel(function: Function) -> Function:
    """Compile a function over arrays on first use, and cache the machine code on disk.

    A kernel cannot allocate. Its caller passes in the arrays that it fills, and it returns how much it filled.
    """
    return cast(Function, compile_cached(function, BUILD_ID))


def kernel_with_lock(function: Function) -> Function:
    """A kernel that keeps the interpreter's lock, and so may call CPython. Any other lets Python's threads run."""
    return cast(Function, compile_cached(function, BUILD_ID, nogil=False))


def inlined(function: Function) -> Function:
    """Compile a helper into each kernel that calls it."""
    return cast(Function, compile_inlined(function))


@inlined
def copy(source: Array, start: int, count: int, target: Array, at: int) -> int:
    """Copy `count` elements, and return the position after them in `target`."""
    for step in range(count):
        target[unsigned(at + step)] = source[unsigned(start + step)]
    return at + count


@inlined
def scrambled(state: Any) -> Any:
    """Hash an unsigned 64-bit number with SplitMix64's output function, so that near numbers give unrelated ones."""
    state = (state ^ state >> unsigned(30)) * unsigned(0xBF58476D1CE4E5B9)
    state = (state ^ state >> unsigned(27)) * unsigned(0x94D049BB133111EB)
    return state ^ state >> unsigned(31)


@inlined
def char_at(data: Array, at: int) -> tuple[int, int]:
    """The code point that starts at a position of valid UTF-8, and its size in bytes."""
    lead = signed(data[unsigned(at)])
    if lead < 0x80:
        return lead, 1
    second = signed(data[unsigned(at + 1)]) & 0x3F
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second, 2
    third = signed(data[unsigned(at + 2)]) & 0x3F
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | second << 6 | third, 3
    return (lead & 0x07) << 18 | second << 12 | third << 6 | signed(data[unsigned(at + 3)]) & 0x3F, 4


@inlined
def char_before(data: Array, end: int) -> int:
    """Where the character that ends at `end` starts."""
    at = end - 1
    while data[unsigned(at)] & 0xC0 == 0x80:
        at -= 1
    return at
