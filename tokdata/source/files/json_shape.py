"""Foresees whether Arrow can hold some JSON in about its own size.

Arrow gives every object a cell for each key that any object in the same place has. Where keys vary, as in a map from
ids to scores, time and memory so grow with the square of the number of rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.core.jit import inlined, kernel, load_word, scrambled, signed, unsigned
from tokdata.core.ragged import Array

_QUOTE, _BACKSLASH, _COLON = b'"\\:'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_SMALL = 1 << 16
_DEEPEST = 256
_SLOTS = 1 << 15
"""The size of the hash table of places. A place is a path of keys and lists, such as `messages[].role`."""
_HASH, _OBJECTS, _KEYS = range(3)
_PATH, _OWNER, _IS_LIST = range(3)


def is_compact_in_arrow(content: bytes) -> bool:
    """Whether JSON Lines would make no more cells than they have bytes. They need not be valid."""
    if len(content) <= _SMALL:
        most_keys, most_objects = content.count(b":"), content.count(b"{") + content.count(b"[")
        if most_keys * most_objects <= len(content):
            return True
    places, stack = np.zeros((_SLOTS, 3), np.int64), np.zeros((_DEEPEST, 3), np.int64)
    return _has_few_cells(np.frombuffer(content, np.uint8), places, stack)


def key_paths(kind: pa.DataType) -> Iterator[tuple[str, ...]]:
    """The keys in a type's objects at any depth, each after those that lead to it."""
    for field in map(kind.field, range(kind.num_fields)):
        start: tuple[str, ...] = ()
        if pa.types.is_struct(kind):
            start = (field.name,)
            yield start
        yield from (start + rest for rest in key_paths(field.type))


def count_keys(kind: pa.DataType) -> int:
    return sum(1 for _ in key_paths(kind))


@inlined
def _has_byte(word: Any, byte: int) -> Any:
    """Whether one of a word's eight bytes is this one. Only a zero byte borrows when 1 is taken from it."""
    ones = unsigned(0x0101010101010101)
    differences = word ^ (ones * unsigned(byte))
    return (differences - ones) & ~differences & (ones << unsigned(7)) != unsigned(0)


@inlined
def _string_end(data: Array, at: int) -> int:
    """Where the string that starts at `at` has its closing quote, or else the end of the data."""
    while at < len(data):
        if at + 8 <= len(data):
            word = load_word(data, at)
            if not (_has_byte(word, _QUOTE) or _has_byte(word, _BACKSLASH)):
                at += 8
                continue
        while at < len(data) and data[unsigned(at)] != _BACKSLASH:
            if data[unsigned(at)] == _QUOTE:
                return at
            at += 1
        at += 2
    return len(data)


@inlined
def _slot_of(places: Array, path: int) -> int:
    """The slot that holds a path's hash, or else the free one where it belongs."""
    slot = (path >> 1) & (_SLOTS - 1)
    while places[slot, _HASH] != 0 and places[slot, _HASH] != path:
        slot = (slot + 1) & (_SLOTS - 1)
    return slot


@kernel
def _has_few_cells(data: Array, places: Array, stack: Array) -> bool:
    """Each list is a table of its own, with a row for each of its objects and a column for each key below them.

    `places` counts both for each list, which is their owner. The lines themselves are the outermost list. `stack` has
    an entry for each open bracket.
    """
    size, at, depth, cells, used = len(data), 0, 0, 0, 1
    string_start, string_end, key_path = 0, 0, 0
    places[0, _HASH] = 1
    stack[0, _PATH], stack[0, _OWNER], stack[0, _IS_LIST] = 1, 0, 1
    while at < size:
        byte = data[unsigned(at)]
        at += 1
        if byte == _QUOTE:
            string_start = at
            string_end = _string_end(data, at)
            at = string_end + 1
        elif byte == _COLON:
            total = unsigned(stack[depth, _PATH])
            for inside in range(string_start, string_end):
                total = total * unsigned(0x100000001B3) + unsigned(data[unsigned(inside)])
            string_start = string_end
            key_path = signed(scrambled(total)) | 1  # Never 0, which marks a free slot.
            slot = _slot_of(places, key_path)
            if places[slot, _HASH] == 0:
                owner = stack[depth, _OWNER]
                places[slot, _HASH] = key_path
                places[owner, _KEYS] += 1
                cells += places[owner, _OBJECTS]
                used += 1
        elif byte in (_OPEN_OBJECT, _OPEN_LIST):
            path, owner = key_path, stack[depth, _OWNER]
            if stack[depth, _IS_LIST]:
                path = stack[depth, _PATH]
                places[owner, _OBJECTS] += 1
                cells += places[owner, _KEYS]
            if byte == _OPEN_LIST:
                path = signed(scrambled(unsigned(path))) | 1
                owner = _slot_of(places, path)
                if places[owner, _HASH] == 0:
                    places[owner, _HASH] = path
                    used += 1
            depth += 1
            if depth == _DEEPEST:
                return False
            stack[depth, _PATH], stack[depth, _OWNER], stack[depth, _IS_LIST] = path, owner, byte == _OPEN_LIST
        elif byte in (_CLOSE_OBJECT, _CLOSE_LIST):
            depth = max(depth - 1, 0)
        if used > _SLOTS // 2:
            return False
    return cells <= size
