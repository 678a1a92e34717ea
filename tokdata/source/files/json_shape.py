"""Foresees whether Arrow can hold some JSON in about its own size.

Arrow gives every object a cell for each key that any object in the same place has. Where keys vary, as in a map from
ids to scores, time and memory therefore grow with the square of the number of rows.

The scan here counts those cells without parsing the JSON. A *place* is a path of keys and lists, such as
`messages[].role`, and is known by a hash. The list at each place is counted as a table, with a row for each of its
objects and a column for each key below them. The lines themselves are the outermost list.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.compat.vectors import WIDTH, load_vector, where_equal
from tokdata.core.jit import inlined, kernel, load_word, lowest_bit, scrambled, signed, unsigned
from tokdata.core.ragged import Array

_QUOTE, _BACKSLASH, _COLON = b'"\\:'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST = b"{}[]"
_TOOL_KEYS = b'"tools"', b'"tool_calls"'
_TOOL = tuple(b"tool")
_SMALL_BYTES = 1 << 16
_DEEPEST = 256
_SLOTS = 1 << 15
"""The size of the hash table of places."""
_FNV_PRIME = 0x100000001B3

# The columns of `places`, the hash table.
_HASH = 0  # The place's hash, which is always odd. 0 marks a free slot.
_OBJECTS = 1  # For a list, how many objects and lists it has held so far.
_KEYS = 2  # For a list, how many different keys those have had.

# The columns of `stack`, which has a row for each bracket that is open.
_PATH = 0  # The hash of the bracket's place.
_OWNER = 1  # The slot of the innermost list, which is the bracket itself if that is a list.
_IS_LIST = 2


def is_compact_in_arrow(content: bytes) -> bool:
    """Whether JSON Lines would make no more cells than they have bytes. They need not be valid JSON."""
    if len(content) <= _SMALL_BYTES:
        # For most small files this rough bound is enough, and the kernel need not be compiled.
        most_keys = content.count(b":")
        most_objects = content.count(b"{") + content.count(b"[")
        if most_keys * most_objects <= len(content):
            return True
    places = np.zeros((_SLOTS, 3), np.int64)
    stack = np.zeros((_DEEPEST, 3), np.int64)
    return _has_few_cells(np.frombuffer(content, np.uint8), places, stack)


def has_tool_key(content: bytes) -> bool:
    """Whether JSON has the string "tools" or "tool_calls". A regex would hold Python's lock through a whole chunk."""
    if len(content) <= _SMALL_BYTES:
        return any(key in content for key in _TOOL_KEYS)
    data, at = np.frombuffer(content, np.uint8), 0
    while (at := _next_tool(data, at)) < len(data) - WIDTH - 8:
        if content.startswith(_TOOL_KEYS, at):
            return True
        at += 1
    return has_tool_key(content[at:])


@kernel
def _next_tool(data: Array, at: int) -> int:
    """The next place with a quote and "tool", or else one from which too few bytes are left for vectors."""
    while at < len(data) - WIDTH - 8:
        found = where_equal(load_vector(data, at), _QUOTE)
        for step in range(4):
            found &= where_equal(load_vector(data, at + 1 + step), _TOOL[step])
        if found:
            return at + lowest_bit(found)
        at += WIDTH
    return at


def key_paths(kind: pa.DataType) -> Iterator[tuple[str, ...]]:
    """The path to every key in a type's objects, at any depth, such as ("messages",) and ("messages", "role")."""
    for index in range(kind.num_fields):
        field = kind.field(index)
        start: tuple[str, ...] = ()
        if pa.types.is_struct(kind):
            start = (field.name,)
            yield start
        for rest in key_paths(field.type):
            yield start + rest


def count_keys(kind: pa.DataType) -> int:
    """How many keys a type's objects have, at any depth."""
    return sum(1 for _ in key_paths(kind))


@inlined
def _has_byte(word: Any, byte: int) -> Any:
    """Whether one of a word's eight bytes equals `byte`.

    The XOR turns each equal byte into zero. Subtracting 1 from every byte then sets the top bit of the lowest zero.
    """
    ones = unsigned(0x0101010101010101)
    differences = word ^ (ones * unsigned(byte))
    return (differences - ones) & ~differences & (ones << unsigned(7)) != unsigned(0)


@inlined
def _string_end(data: Array, at: int) -> int:
    """Where the string that starts at `at` has its closing quote, or else the end of the data."""
    while at < len(data):
        if at + 8 <= len(data):  # Skip eight ordinary bytes at once.
            word = load_word(data, at)
            if not (_has_byte(word, _QUOTE) or _has_byte(word, _BACKSLASH)):
                at += 8
                continue
        while at < len(data) and data[unsigned(at)] != _BACKSLASH:
            if data[unsigned(at)] == _QUOTE:
                return at
            at += 1
        at += 2  # Skip the backslash and the character that it escapes.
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
    """Whether the JSON makes no more cells than it has bytes. `places` and `stack` are working memory, all zero.

    JSON that is nested too deeply for `stack`, or has too many places for `places`, also gives False.
    """
    size = len(data)
    at = 0
    depth = 0
    cells = 0
    # The last string that was seen is a key if a colon follows it. `key_path` is the place of the last key.
    string_start = 0
    string_end = 0
    key_path = 0
    # Slot 0 and the bottom of the stack stand for the list of all lines.
    places[0, _HASH] = 1
    used_slots = 1
    stack[0, _PATH] = 1
    stack[0, _OWNER] = 0
    stack[0, _IS_LIST] = 1
    while at < size:
        byte = data[unsigned(at)]
        at += 1
        if byte == _QUOTE:
            string_start = at
            string_end = _string_end(data, at)
            at = string_end + 1
        elif byte == _COLON:
            key_hash = unsigned(stack[depth, _PATH])
            for inside in range(string_start, string_end):
                key_hash = key_hash * unsigned(_FNV_PRIME) + unsigned(data[unsigned(inside)])
            string_start = string_end  # In invalid JSON, a second colon must not hash the string again.
            key_path = signed(scrambled(key_hash)) | 1
            slot = _slot_of(places, key_path)
            if places[slot, _HASH] == 0:  # A new key adds a cell to every object so far.
                owner = stack[depth, _OWNER]
                places[slot, _HASH] = key_path
                places[owner, _KEYS] += 1
                cells += places[owner, _OBJECTS]
                used_slots += 1
        elif byte in (_OPEN_OBJECT, _OPEN_LIST):
            path = key_path
            owner = stack[depth, _OWNER]
            if stack[depth, _IS_LIST]:  # A new object gets a cell for every key so far.
                path = stack[depth, _PATH]
                places[owner, _OBJECTS] += 1
                cells += places[owner, _KEYS]
            if byte == _OPEN_LIST:
                path = signed(scrambled(unsigned(path))) | 1
                owner = _slot_of(places, path)
                if places[owner, _HASH] == 0:
                    places[owner, _HASH] = path
                    used_slots += 1
            depth += 1
            if depth == _DEEPEST:
                return False
            stack[depth, _PATH] = path
            stack[depth, _OWNER] = owner
            stack[depth, _IS_LIST] = byte == _OPEN_LIST
        elif byte in (_CLOSE_OBJECT, _CLOSE_LIST):
            depth = max(depth - 1, 0)
        if used_slots > _SLOTS // 2:
            return False
    return cells <= size
