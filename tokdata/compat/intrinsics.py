"""Machine instructions that numba does not offer, written with its code generator and LLVM.

Only a kernel can call them. Each is defined as numba requires: a function that takes the types of the arguments, and
returns the signature together with a function that generates the code.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

LANES = 64
"""How many int32s `least` compares at once."""
_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(ir.IntType(32), LANES)


def pointer_to(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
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
        return builder.load(pointer_to(context, builder, signature, arguments, _WORD), align=1)

    return numba.uint64(data, at), generate


def _store_word(typing_context: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], pointer_to(context, builder, signature, arguments, _WORD), align=1)
        return context.get_dummy_value()

    return numba.void(data, at, numba.uint64), generate


def _least(typing_context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR.element, [_VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.smin.v{LANES}i32")
        lanes = builder.load(pointer_to(context, builder, signature, arguments, _VECTOR), align=4)
        return builder.sext(builder.call(reduce, [lanes]), _WORD)

    return numba.int64(data, at), generate


def _prefetch(typing_context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.bitcast(builder.gep(array.data, [arguments[1]]), cgutils.voidptr_t)
        hint = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # Read, nearest cache, data.
        return context.get_dummy_value()

    return numba.void(data, numba.intp), generate


def _lowest_bit(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return numba.int64(numba.uint64), generate


def _highest_bit(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(_WORD(63), builder.ctlz(arguments[0], cgutils.false_bit))

    return numba.int64(numba.uint64), generate


def _bit_count(typing_context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return numba.int64(numba.uint64), generate


lowest_bit: Callable[[Any], int] = intrinsic(_lowest_bit)
"""`lowest_bit(bits)` gives the position of the lowest bit that is set in an unsigned number, or 64 if none is."""
highest_bit: Callable[[Any], int] = intrinsic(_highest_bit)
"""`highest_bit(bits)` gives the position of the highest bit that is set, or -1 if none is."""
bit_count: Callable[[Any], int] = intrinsic(_bit_count)
"""`bit_count(bits)` gives the number of bits that are set."""
least: Callable[[NDArray[Any], int], int] = intrinsic(_least)
"""`least(data, at)` gives the smallest of the `LANES` int32s from `data[at]` on."""
prefetch: Callable[[NDArray[Any], int], None] = intrinsic(_prefetch)
"""`prefetch(data, at)` starts to fetch `data.flat[at]`, so that it is in the processor's cache when it is read."""
load_word: Callable[[NDArray[Any], int], Any] = intrinsic(_load_word)
"""`load_word(data, at)` reads the eight bytes from `data.flat[at]` on, as one little-endian unsigned number."""
store_word: Callable[[NDArray[Any], int, Any], None] = intrinsic(_store_word)
"""`store_word(data, at, word)` writes eight bytes in the same way."""
