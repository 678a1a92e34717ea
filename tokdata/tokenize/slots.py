"""The slots of the piece table, and the kernels that search and fill them.

A slot is 32 bytes: two words of key, then a count and up to three ids, or in their place where the ids lie
in a pool. A piece of up to 15 bytes is its own key, with its size as the last byte. A longer piece's key
is its size and place in another pool, and then its hash; a hit compares every byte.

Most pieces are short, have few ids, and lie in the first slot that is tried. A pass without branches gives the ids
of these easy pieces, and sets the hard ones aside. Those are then searched for, the model is asked about the new ones,
and their ids are put in between the easy ones.

The kernels see the slots both as `slots`, of four uint64s each, and as `values`, of eight int32s each. `keys` is the
pool of long pieces' bytes, and `pool` that of ids.
"""

from typing import Any

import numpy as np

from tokdata.compat.vectors import WIDTH, load_vector, store_vector
from tokdata.core.jit import copy, inlined, kernel, load_word, lowest_bit, prefetch, signed, store_word, unsigned
from tokdata.core.ragged import Array
from tokdata.tokenize.pieces import ROW_END, SLACK, TOKEN, put, span_at

SLOT_BYTES = 32
_COUNT, _FIRST_ID = 4, 5  # Columns of `values`.
INLINE_IDS = 3
COPIED_AT_ONCE = WIDTH // 4
BLOCK = 512  # Slots are fetched for this many pieces at once, so that the waits for memory overlap.
_VANISHED = 1 << 30  # Set in a slot's count if some of the piece's text has no token.
_LONG = np.uint64(0xFF << 56)  # The last byte of a long piece's key.
_LOW_HALF = np.uint64(0xFFFFFFFF)
_SHORTEST_LONG = 16
# By a piece's size: the masks for the two words of its key, and the key's last byte. No slot has a key of size 16.
_KEY_PARTS = np.array(
    [[(1 << 8 * min(size, 8)) - 1, (1 << 8 * min(max(size - 8, 0), 7)) - 1, size << 56, 0] for size in range(17)],
    np.uint64,
)
_EASY_IDS, _SLOT = 2, 3
"""A row of `hard` is a span that was set aside, and in these columns how many easy ids come before it and its slot."""


@inlined
def _mix(low: Any, high: Any) -> Any:
    """Hash two 64-bit words into one."""
    mixed = low * unsigned(0x9E3779B97F4A7C15) + high
    return (mixed ^ mixed >> unsigned(32)) * unsigned(0xD6E8FEB86659FD93)


@inlined
def _home(slots: Array, low: Any, high: Any) -> int:
    """The slot at which the search for a key starts."""
    mixed = low * unsigned(0x9E3779B97F4A7C15) + high * unsigned(0xD6E8FEB86659FD93)
    # With the top bits, entries keep their order as the table grows, so early, frequent pieces stay in their homes.
    return signed(mixed >> unsigned(64 - lowest_bit(unsigned(len(slots)))))


@inlined
def _short_key(data: Array, start: int, size: int) -> tuple[Any, Any]:
    """The two words of key for a piece of up to 15 bytes."""
    low = load_word(data, start) & load_word(_KEY_PARTS, 4 * size)
    high = load_word(data, start + 8) & load_word(_KEY_PARTS, 4 * size + 1)
    return low, high | load_word(_KEY_PARTS, 4 * size + 2)


@inlined
def _long_hash(data: Array, start: int, size: int) -> Any:
    """The second word of key for a piece of 16 bytes or more."""
    digest = _mix(unsigned(size), load_word(data, start + size - 8))
    for at in range(start, start + size - 8, 8):
        digest = _mix(digest ^ digest >> unsigned(29), load_word(data, at))
    return digest >> unsigned(8) | _LONG


@inlined
def _find_short(slots: Array, slot: int, low: Any, high: Any) -> tuple[int, bool]:
    """Search from `slot` on for a short key, or claim a free slot. Return the slot, and whether it is new."""
    while load_word(slots, 4 * slot) ^ low | load_word(slots, 4 * slot + 1) ^ high:
        if slots[unsigned(slot), 1] == 0:
            slots[slot, 0], slots[slot, 1] = low, high
            return slot, True
        slot = slot + 1 & len(slots) - 1
    return slot, False


@inlined
def _find_long(
    slots: Array, slot: int, high: Any, data: Array, start: int, size: int, keys: Array, free: int
) -> tuple[int, bool]:
    """As `_find_short`, for a piece of 16 bytes or more. A new one is copied to `keys`, from `free` on."""
    while slots[slot, 1] != 0:
        if slots[slot, 1] == high and signed(slots[slot, 0]) >> 32 == size:
            key = signed(slots[slot, 0]) & 0xFFFFFFFF
            difference = load_word(keys, key + size - 8) ^ load_word(data, start + size - 8)
            for at in range(0, size - 8, 8):
                difference |= load_word(keys, key + at) ^ load_word(data, start + at)
            if difference == 0:
                return slot, False
        slot = slot + 1 & len(slots) - 1
    for step in range(0, size, WIDTH):
        store_vector(keys, free + step, load_vector(data, start + step))
    slots[slot, 0], slots[slot, 1] = size << 32 | free, high
    return slot, True


@inlined
def _copy_ids(source: Array, start: int, count: int, ids: Array, at: int) -> int:
    """As `copy`, but by whole vectors, so both arrays need room for `COPIED_AT_ONCE` more."""
    store_vector(ids, at, load_vector(source, start))
    for step in range(COPIED_AT_ONCE, count, COPIED_AT_ONCE):
        store_vector(ids, at + step, load_vector(source, start + step))
    return at + count


@kernel
def take_easy(data: Array, spans: Array, slots: Array, ahead: Array, easy: Array, hard: Array) -> int:
    """Write the ids of the easy pieces to `easy`, list all other spans in `hard`, and return the number of those.

    `ahead` is scratch space for a block's keys and slots.
    """
    written = count = 0
    for block in range(0, len(spans), BLOCK):
        size = min(BLOCK, len(spans) - block)
        for step in range(size):
            # Read as unsigned, a marker's start is huge. So it counts as a long piece, and its key matches no slot.
            span = load_word(spans, 2 * (block + step))
            start, end = span & _LOW_HALF, span >> unsigned(32)
            length = signed(min(end - start, unsigned(_SHORTEST_LONG)))
            low, high = _short_key(data, signed(min(start, unsigned(len(data) - SLACK))), length)
            at = 4 * _home(slots, low, high)
            prefetch(slots, at)
            store_word(ahead, 3 * step, low)
            store_word(ahead, 3 * step + 1, high)
            store_word(ahead, 3 * step + 2, unsigned(at))
        for step in range(size):
            at = signed(load_word(ahead, 3 * step + 2))
            difference = load_word(slots, at) ^ load_word(ahead, 3 * step)
            difference |= load_word(slots, at + 1) ^ load_word(ahead, 3 * step + 1)
            head, tail = load_word(slots, at + 2), load_word(slots, at + 3)
            id_count = head & _LOW_HALF
            is_easy = difference | id_count >> unsigned(2) == 0
            # Both outcomes are written, and the one that does not count is overwritten by the next piece.
            store_word(easy, written, head >> unsigned(32))
            store_word(easy, written + 1, tail)
            store_word(hard, 4 * count, load_word(spans, 2 * (block + step)))
            store_word(hard, 4 * count + _EASY_IDS, unsigned(written))
            written += signed(id_count) * is_easy
            count += 1 - is_easy
    return count


@kernel
def look_up(
    data: Array, hard: Array, slots: Array, keys: Array, key_bytes: int, new: Array, new_slots: Array, room: int,
    ahead: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Find or claim a slot for each piece in `hard`, and note it there.

    The spans of new pieces go to `new` and their slots to `new_slots`, and the search stops after `room` of them.
    `ahead` is scratch space for a block's keys. Returns how many spans were done, how many pieces are new, and how many
    bytes of `keys` are now in use.
    """
    count = 0
    for block in range(0, len(hard), BLOCK):
        size = min(BLOCK, len(hard) - block)
        for step in range(size):
            piece = hard[unsigned(block + step)]
            start, end = span_at(piece, 0)
            if start < 0:
                continue
            if end - start < _SHORTEST_LONG:
                low, high = _short_key(data, start, end - start)
            else:
                low, high = unsigned(0), _long_hash(data, start, end - start)
            store_word(ahead, 2 * step, low)
            store_word(ahead, 2 * step + 1, high)
            piece[_SLOT] = slot = _home(slots, low, high)
            prefetch(slots, 4 * slot)
        for step in range(size):
            piece = hard[unsigned(block + step)]
            start, end = span_at(piece, 0)
            if start < 0:
                continue
            low, high = load_word(ahead, 2 * step), load_word(ahead, 2 * step + 1)
            if end - start < _SHORTEST_LONG:
                slot, is_new = _find_short(slots, signed(piece[_SLOT]), low, high)
            else:
                slot, is_new = _find_long(slots, signed(piece[_SLOT]), high, data, start, end - start, keys, key_bytes)
                key_bytes += (end - start) * is_new
            piece[_SLOT] = slot
            if is_new:
                new_slots[count] = slot
                count = put(new, count, start, end)
                if count == room:
                    return block + step + 1, count, key_bytes
    return len(hard), count, key_bytes


@kernel
def store(values: Array, pool: Array, pooled: int, new_slots: Array, ids: Array, counts: Array, vanished: Array) -> int:
    """Write the model's answers to `new_slots`. `pooled` is how much of `pool` is in use; return its new value."""
    at = 0
    for word in range(len(counts)):
        slot, count = new_slots[word], counts[word]
        values[slot, _COUNT] = count | _VANISHED * vanished[word]
        if count <= INLINE_IDS:
            copy(ids, at, count, values[slot], _FIRST_ID)
        else:
            values[slot, _FIRST_ID] = pooled
            pooled = copy(ids, at, count, pool, pooled)
        at += count
    return pooled


@kernel
def most_ids_a_byte(words: Array, counts: Array) -> int:
    """The most ids that any of the words has for each of its bytes, rounded up."""
    most = 1
    for word in range(len(counts)):
        while counts[word] > most * (words[word, 1] - words[word, 0]):
            most += 1
    return most


@kernel
def emit(
    hard: Array, easy: Array, values: Array, pool: Array, ids: Array, bounds: Array, vanished: Array,
    row: int, count: int, taken: int, flags: int,
) -> tuple[int, int, int, int]:  # fmt: skip
    """Append to `ids` each hard piece's ids, after the easy ones before it. Fill `bounds` and `vanished` for each row.

    `row`, `count`, `taken` and `flags` carry on from the last call, and are returned: the current row, the ids written,
    how many of those were easy, and whether any of the row has vanished.
    """
    for index in range(len(hard)):
        piece = hard[index]
        start, end = span_at(piece, 0)
        run = (piece[_EASY_IDS] - taken) & 0xFFFFFFFF  # In a huge row, the column's 32 bits may wrap round.
        count = _copy_ids(easy, taken, run, ids, count)
        taken += run
        if start >= 0:
            value = 8 * signed(piece[_SLOT]) + _COUNT
            head = signed(load_word(values, value))
            flags |= head
            size = head & _VANISHED - 1
            store_word(ids, count, load_word(values, value + 1))
            store_word(ids, count + 1, load_word(values, value + 2))
            if size > INLINE_IDS:
                _copy_ids(pool, head >> 32, size, ids, count)
            count += size
        elif start == TOKEN:
            ids[count] = end
            count += 1
        elif start == ROW_END:
            bounds[row, 0], bounds[row, 1] = bounds[row - 1, 1] if row else 0, count
            vanished[row] = flags & _VANISHED
            row, flags = row + 1, 0
    return row, count, taken, flags


@kernel
def rehash(old: Array, slots: Array) -> None:
    """Copy every entry of `old` into the empty table `slots`."""
    for entry in range(len(old)):
        if old[entry, 1] != 0:
            slot = _home(slots, old[entry, 0] * unsigned(old[entry, 1] < _LONG), old[entry, 1])
            while slots[slot, 1] != 0:
                slot = slot + 1 & len(slots) - 1
            copy(old[entry], 0, 4, slots[slot], 0)
