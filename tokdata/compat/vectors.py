"""Vectors of 64 bytes, for kernels that work on that many at once.

They are LLVM's generic vectors, which it turns into whatever instructions the processor has. A vector takes `&`, `|`,
`<<` and `>>` with another vector or with a number, byte by byte. intrinsics.py explains how such functions are defined.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

from tokdata.compat.intrinsics import pointer_to

WIDTH = 64
"""The bytes in a vector."""
Vector = Any
_BYTE, _INDEX = ir.IntType(8), ir.IntType(32)
_BYTES = ir.VectorType(_BYTE, WIDTH)


class _VectorType(numba.types.Type):  # type: ignore[misc]
    """What numba knows a vector as."""


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """Tells numba how LLVM holds a vector."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _BYTES)


_VECTOR = _VectorType("tokdata.Vector")


def _lanes(builder: Any, first: Any, second: Any, numbers: Any) -> Any:
    """A vector of the lanes with these numbers. Those of `second` are numbered after those of `first`."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(numbers)), list(numbers)))


def _as_vector(builder: Any, value: Any) -> Any:
    """A vector as it is, or a number's lowest byte in every lane."""
    if value.type == _BYTES:
        return value
    first = builder.insert_element(_BYTES(None), builder.trunc(value, _BYTE), _INDEX(0))
    return _lanes(builder, first, first, [0] * WIDTH)


def _load_vector(typing_context: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(pointer_to(context, builder, signature, arguments, _BYTES), align=1)

    return _VECTOR(data, at), generate


def _store_vector(typing_context: Any, data: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], pointer_to(context, builder, signature, arguments, _BYTES), align=1)
        return context.get_dummy_value()

    return numba.void(data, at, vector), generate


def _where_equal(typing_context: Any, vector: Any, other: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        equal = builder.icmp_unsigned("==", arguments[0], _as_vector(builder, arguments[1]))
        return builder.bitcast(equal, ir.IntType(WIDTH))

    return numba.uint64(vector, other), generate


def _following(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _lanes(builder, arguments[0], _BYTES(None), range(1, WIDTH + 1))

    return _VECTOR(vector), generate


def _shuffled(builder: Any, table: Any, indices: Any, width: int) -> Any:
    """Look `indices` up in the `width` bytes at the address `table`, ignoring the higher bits of each.

    LLVM has no operation for this, but it knows this way of spelling it, and makes one shuffle for each `width` lanes.
    """
    kind = ir.VectorType(_BYTE, width)
    entries = builder.load(builder.bitcast(table, kind.as_pointer()), align=1)
    indices = builder.and_(indices, _BYTES([width - 1] * WIDTH))
    parts = []
    for first in range(0, WIDTH, width):
        wanted = _lanes(builder, indices, indices, range(first, first + width))
        part = kind(None)
        for lane in map(_INDEX, range(width)):
            entry = builder.extract_element(entries, builder.extract_element(wanted, lane))
            part = builder.insert_element(part, entry, lane)
        parts.append(part)
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_lanes(builder, left, right, range(2 * left.type.count)) for left, right in pairs]
    return parts[0]


def _looked_up(builder: Any, table: Any, size: int, indices: Any, width: int) -> Any:
    """Look `indices` up in `size` bytes. A table too large for one shuffle is taken in halves."""
    if size == width:
        return _shuffled(builder, table, indices, width)
    half = size // 2
    lower = _looked_up(builder, table, half, indices, width)
    upper = _looked_up(builder, builder.gep(table, [_INDEX(half)]), half, indices, width)
    in_lower = builder.icmp_unsigned("==", builder.and_(indices, _BYTES([half] * WIDTH)), _BYTES(None))
    return builder.select(in_lower, lower, upper)


def _loaded_one_by_one(builder: Any, table: Any, size: int, indices: Any) -> Any:
    """As `_looked_up`, for a processor on which LLVM may not make shuffles."""
    indices = builder.and_(indices, _BYTES([size - 1] * WIDTH))
    result = _BYTES(None)
    for lane in map(_INDEX, range(WIDTH)):
        index = builder.zext(builder.extract_element(indices, lane), _INDEX)
        result = builder.insert_element(result, builder.load(builder.gep(table, [index])), lane)
    return result


def _shuffle_width(context: Any) -> int | None:
    """The lanes in the shuffles that LLVM makes for this processor, or None if it makes none."""
    triple, _, features = context.codegen().magic_tuple()
    if "+avx512vbmi" in features.split(","):
        return 64
    on_arm = triple.startswith(("aarch64", "arm64")) and binding.llvm_version_info >= (20,)
    return 16 if on_arm or "+ssse3" in features.split(",") else None


def _look_up(typing_context: Any, table: Any, size: Any, indices: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = context.make_array(table)(context, builder, arguments[0]).data
        width = _shuffle_width(context)
        if width is None:
            return _loaded_one_by_one(builder, address, size.literal_value, arguments[2])
        return _looked_up(builder, address, size.literal_value, arguments[2], width)

    return _VECTOR(table, size, indices), generate


def _define_operator(operation: Any, instruction: str) -> None:
    """Make one of Python's operators stand for an LLVM instruction when its left side is a vector."""

    def typed(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(arguments[0], _as_vector(builder, arguments[1]))

        return _VECTOR(left, right), generate

    apply = intrinsic(typed)

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba wants the lambda's exact signature.
        return (lambda left, right: apply(left, right)) if left == _VECTOR else None

    overload(operation, jit_options={"forceinline": True, "_nrt": False})(choose)


_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "lshr")

load_vector: Callable[[NDArray[Any], int], Vector] = intrinsic(_load_vector)
"""`load_vector(data, at)` reads the 64 bytes from `data.flat[at]` on."""
store_vector: Callable[[NDArray[Any], int, Vector], None] = intrinsic(_store_vector)
"""`store_vector(data, at, vector)` writes 64 bytes in the same way."""
where_equal: Callable[[Vector, Vector | int], Any] = intrinsic(_where_equal)
"""`where_equal(vector, byte)` gives an unsigned number whose bit n says whether lane n holds that byte."""
following: Callable[[Vector], Vector] = intrinsic(_following)
"""`following(vector)` has in each lane what `vector` has in the next one, and 0 in the last."""
look_up: Callable[[NDArray[Any], int, Vector], Vector] = intrinsic(prefer_literal=True)(_look_up)
"""`look_up(table, size, indices)` has `table[index % size]` in each lane. `size` is the constant 64 or 128."""
