"""How kernels are compiled, and the few primitives that they share."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from tokdata.ragged import Array

Function = TypeVar("Function", bound=Callable[..., Any])

signed: Callable[[Any], int] = numba.int64
# Indexing with an unsigned number spares the hottest loops numba's check for negative indices.
unsigned: Callable[[Any], Any] = numba.uint64

# Kernels never allocate, so they can do without reference counting.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def _build_id() -> str:
    here = Path(__file__)
    sources = [here, *sorted(here.with_name("tokenize").rglob("*.py"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return digest.hexdigest()[:8] + ("_checked" if numba.config.BOUNDSCHECK else "")


_BUILD_ID = _build_id()


def kernel(function: Function) -> Function:
    """Compile a function over arrays on first use, and keep the machine code on disk."""
    # numba's cache watches only the kernel's own file, not the helpers compiled into it.
    function.__qualname__ += f"_{_BUILD_ID}"
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # Neither the package nor the user's cache folder can be written.
        return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a helper into each kernel that calls it."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def _word_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0])
    at = context.cast(builder, arguments[1], signature.args[1], numba.intp)
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, at, data.nitems)
        cgutils.do_boundscheck(context, builder, builder.add(at, at.type(7)), data.nitems)
    return builder.bitcast(builder.gep(data.data, [at]), ir.IntType(64).as_pointer())


def _load_word(typing_context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_word_pointer(context, builder, signature, arguments), align=1)

    return numba.uint64(data, at), generate


def _store_word(typing_context: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _word_pointer(context, builder, signature, arguments), align=1)
        return context.get_dummy_value()

    return numba.void(data, at, numba.uint64), generate


# Eight bytes at any position of a byte array, as one little-endian number.
load_word: Callable[[Array, int], Any] = intrinsic(_load_word)
store_word: Callable[[Array, int, Any], None] = intrinsic(_store_word)


@inlined
def copy(source: Array, start: int, count: int, target: Array, at: int) -> int:
    """Copy `count` elements, and return the position after them in `target`."""
    for step in range(count):
        target[unsigned(at + step)] = source[unsigned(start + step)]
    return at + count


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
