"""How kernels are compiled, and the few primitives that they share."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from tokdata.core.ragged import Array

Function = TypeVar("Function", bound=Callable[..., Any])

signed: Callable[[Any], int] = numba.int64
# Indexing with an unsigned number spares the hottest loops numba's check for negative indices.
unsigned: Callable[[Any], Any] = numba.uint64

# Kernels never allocate, so they can do without reference counting.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def _build_id() -> str:
    """A digest of every module of the package, since any of them may hold a helper or a constant that a kernel uses."""
    sources = sorted(Path(__file__).parents[1].rglob("[!.]*.py"))  # An editor's hidden lock files cannot be read.
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return digest.hexdigest()[:8] + ("_checked" if numba.config.BOUNDSCHECK else "")


_BUILD_ID = _build_id()


def kernel(function: Function) -> Function:
    """Compile a function over arrays on first use, and keep the machine code on disk."""
    # numba's cache watches only the kernel's own file, not the helpers and constants compiled into it.
    function.__qualname__ += f"_{_BUILD_ID}"
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # Neither the package nor the user's cache folder can be written.
        return cast(Function, numba.njit(nogil=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a helper into each kernel that calls it."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


LANES = 64
_WORD, _VECTOR = ir.IntType(64), ir.VectorType(ir.IntType(32), LANES)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    """The address of an array's element, counted flat, as a pointer to something wider."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0])
    at = context.cast(builder, arguments[1], signature.args[1], numba.intp)
    if context.enable_boundscheck:
        elements = 8 * context.get_abi_sizeof(kind) // signature.args[0].dtype.bitwidth
        cgutils.do_boundscheck(context, builder, at, data.nitems)
        cgutils.do_boundscheck(context, builder, builder.add(at, at.type(elements - 1)), data.nitems)
    return builder.bitcast(builder.gep(data.data, [at]), kind.as_pointer())


def _load_word(typing_context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, _WORD), align=1)

    return numba.uint64(data, at), generate


def _store_word(typing_context: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, _WORD), align=1)
        return context.get_dummy_value()

    return numba.void(data, at, numba.uint64), generate


def _least(typing_context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR.element, [_VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.smin.v{LANES}i32")
        lanes = builder.load(_pointer(context, builder, signature, arguments, _VECTOR), align=4)
        return builder.sext(builder.call(reduce, [lanes]), _WORD)

    return numba.int64(data, at), generate


def _prefetch(typing_context: Any, table: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(array.strides, 0))
        address = cgutils.pointer_add(builder, array.data, offset, cgutils.voidptr_t)
        hint = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # Data, for reading, kept close.
        return context.get_dummy_value()

    return numba.void(table, numba.intp), generate


# The smallest of LANES int32s.
least: Callable[[Array, int], int] = intrinsic(_least)
# Starts fetching a row of a table, so that it is in the cache when it is read.
prefetch: Callable[[Array, int], None] = intrinsic(_prefetch)
# Eight bytes at any position of an array, counted flat, as one little-endian number.
load_word: Callable[[Array, int], Any] = intrinsic(_load_word)
store_word: Callable[[Array, int, Any], None] = intrinsic(_store_word)


@inlined
def copy(source: Array, start: int, count: int, target: Array, at: int) -> int:
    """Copy `count` elements, and return the position after them in `target`."""
    for step in range(count):
        target[unsigned(at + step)] = source[unsigned(start + step)]
    return at + count


@inlined
def scrambled(state: Any) -> Any:
    """SplitMix64's output function: unsigned numbers that differ at all give unrelated ones."""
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
