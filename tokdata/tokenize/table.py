"""The piece table: the model is asked once about each distinct piece, and the answer is cached.

A slot is 32 bytes: two words of key, then a count and up to three ids, or in their place where the ids lie
in a pool. A piece of up to 15 bytes is its own key, with its size as the last byte. A longer piece's key
is its size and place in another pool, and then its hash; a hit compares every byte.

The kernels see the slots both as `slots`, of four uint64s each, and as `values`, of eight int32s each. `keys` is the
pool of long pieces' bytes, and `pool` that of ids.
"""

from typing import Any

import numpy as np

from tokdata.core.jit import copy, inlined, kernel, load_word, prefetch, signed, store_word, unsigned
from tokdata.core.ragged import Array, Tokens, with_room
from tokdata.tokenize.models.words import WordModel
from tokdata.tokenize.pieces import ROW_END, SLACK, TOKEN, Pieces, put, span_at

MAX_BYTES = 32 << 20
"""One table's cap, half for slots and half for pools. An encoder holds at most two tables."""
_SLOT_BYTES = 32
_FIRST_SLOTS = 1 << 12
_COUNT, _FIRST_ID = 4, 5  # Columns of `values`.
_INLINE_IDS = 3
_COPIED_AT_ONCE = 16
_VANISHED = 1 << 30  # Set in a slot's count if some of the piece's text has no token.
_NO_IDS = np.empty(0, np.int32)
_LONG = np.uint64(0xFF << 56)  # The last byte of a long piece's key.
# Entry n + 8 masks the first n bytes of a word.
_MASKS = np.array([(1 << 8 * min(max(size - 8, 0), 8)) - 1 for size in range(24)], np.uint64)


@inlined
def _mix(low: Any, high: Any) -> Any:
    """Hash two 64-bit words into one."""
    mixed = low * unsigned(0x9E3779B97F4A7C15) + high
    return (mixed ^ mixed >> unsigned(32)) * unsigned(0xD6E8FEB86659FD93)


@inlined
def _home(slots: Array, low: Any, high: Any) -> int:
    """The slot at which the search for a key starts."""
    return signed(_mix(low, high) >> unsigned(36)) & len(slots) - 1


@inlined
def _short_key(data: Array, start: int, size: int) -> tuple[Any, Any]:
    """The two words of key for a piece of up to 15 bytes."""
    low = load_word(data, start) & _MASKS[unsigned(size + 8)]
    return low, load_word(data, start + 8) & _MASKS[unsigned(size)] | unsigned(size) << unsigned(56)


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
def _find_long(data: Array, start: int, size: int, slots: Array, keys: Array, free: int) -> tuple[int, bool]:
    """As `_find_short`, for a piece of 16 bytes or more. A new one is copied to `keys`, from `free` on."""
    digest = _mix(unsigned(size), load_word(data, start + size - 8))
    for at in range(start, start + size - 8, 8):
        digest = _mix(digest ^ digest >> unsigned(29), load_word(data, at))
    high = digest >> unsigned(8) | _LONG
    slot = _home(slots, unsigned(0), high)
    while slots[slot, 1] != 0:
        if slots[slot, 1] == high and signed(slots[slot, 0]) >> 32 == size:
            key = signed(slots[slot, 0]) & 0xFFFFFFFF
            difference = load_word(keys, key + size - 8) ^ load_word(data, start + size - 8)
            for at in range(0, size - 8, 8):
                difference |= load_word(keys, key + at) ^ load_word(data, start + at)
            if difference == 0:
                return slot, False
        slot = slot + 1 & len(slots) - 1
    copy(data, start, size, keys, free)
    slots[slot, 0], slots[slot, 1] = size << 32 | free, high
    return slot, True


@kernel
def _look_up(
    data: Array, spans: Array, slots: Array, keys: Array, key_bytes: int, found: Array, new: Array, new_slots: Array,
    ahead: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Find or claim a slot for each piece, and write it to `found`.

    The spans of new pieces go to `new` and their slots to `new_slots`, and the search stops when those are full.
    `ahead` is scratch space for a block's keys. Returns how many spans were done, how many pieces are new, and how many
    bytes of `keys` are now in use.
    """
    count = 0
    for block in range(0, len(spans), len(ahead)):
        size = min(len(ahead), len(spans) - block)
        # First ask for a whole block's slots, so that the waits for memory overlap.
        for step in range(size):
            start, end = span_at(spans, unsigned(block + step))
            low, high = _short_key(data, max(start, 0), (end - start) & 15)
            store_word(ahead, 2 * step, low)
            store_word(ahead, 2 * step + 1, high)
            found[unsigned(block + step)] = slot = _home(slots, low, high)
            prefetch(slots, slot)
        for step in range(size):
            index = unsigned(block + step)
            start, end = span_at(spans, index)
            if start < 0:
                continue
            if end - start < 16:
                slot, is_new = _find_short(
                    slots, signed(found[index]), load_word(ahead, 2 * step), load_word(ahead, 2 * step + 1)
                )
            else:
                slot, is_new = _find_long(data, start, end - start, slots, keys, key_bytes)
                key_bytes += (end - start) * is_new
            found[index] = slot
            if is_new:
                new_slots[count] = slot
                count = put(new, count, start, end)
                if count == len(new):
                    return block + step + 1, count, key_bytes
    return len(spans), count, key_bytes


@kernel
def _store(
    values: Array, pool: Array, pooled: int, new_slots: Array, ids: Array, counts: Array, vanished: Array
) -> int:
    """Write the model's answers to `new_slots`. `pooled` is how much of `pool` is in use; return its new value."""
    at = 0
    for word in range(len(counts)):
        slot, count = new_slots[word], counts[word]
        values[slot, _COUNT] = count | _VANISHED * vanished[word]
        if count <= _INLINE_IDS:
            copy(ids, at, count, values[slot], _FIRST_ID)
        else:
            values[slot, _FIRST_ID] = pooled
            pooled = copy(ids, at, count, pool, pooled)
        at += count
    return pooled


@kernel
def _most_ids_a_byte(words: Array, counts: Array) -> int:
    """The most ids that any of the words has for each of its bytes, rounded up."""
    most = 1
    for word in range(len(counts)):
        while counts[word] > most * (words[word, 1] - words[word, 0]):
            most += 1
    return most


@kernel
def _emit(
    spans: Array, found: Array, values: Array, pool: Array, ids: Array, bounds: Array, vanished: Array,
    row: int, count: int, flags: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Append each piece's ids to `ids`, and fill in `bounds` and `vanished` at the end of each row.

    `row`, `count` and `flags` carry on from the last call, and are returned: the current row, the ids written so far,
    and whether any of that row has vanished. Copies run past a piece's last id, into room that the next overwrites.
    """
    for index in range(len(spans)):
        if spans[index, 0] >= 0:
            value = 8 * signed(found[index]) + _COUNT
            head = signed(load_word(values, value))
            flags |= head
            size = head & _VANISHED - 1
            store_word(ids, count, load_word(values, value + 1))
            store_word(ids, count + 1, load_word(values, value + 2))
            if size > _INLINE_IDS:
                for step in range(0, size, _COPIED_AT_ONCE):
                    for pair in range(0, _COPIED_AT_ONCE, 2):
                        store_word(ids, count + step + pair, load_word(pool, (head >> 32) + step + pair))
            count += size
        elif spans[index, 0] == TOKEN:
            ids[count] = spans[index, 1]
            count += 1
        elif spans[index, 0] == ROW_END:
            bounds[row, 0], bounds[row, 1] = bounds[row - 1, 1] if row else 0, count
            vanished[row] = flags & _VANISHED
            row, flags = row + 1, 0
    return row, count, flags


@kernel
def _rehash(old: Array, slots: Array) -> None:
    """Copy every entry of `old` into the empty table `slots`."""
    for entry in range(len(old)):
        if old[entry, 1] != 0:
            slot = _home(slots, old[entry, 0] * unsigned(old[entry, 1] < _LONG), old[entry, 1])
            while slots[slot, 1] != 0:
                slot = slot + 1 & len(slots) - 1
            copy(old[entry], 0, 4, slots[slot], 0)


class _Table:
    """One hash table from pieces to their ids. Only one thread may use it at a time."""

    def __init__(self) -> None:
        self.ever_vanished = False
        self._ids_a_byte = 1  # The most that any piece in the table has, which bounds the size of a result.
        self._ahead = np.empty((128, 2), np.uint64)
        self._clear(_FIRST_SLOTS)

    def _resize(self, slot_count: int, old: Array) -> None:
        """Allocate the slots, and move the entries of `old` into them."""
        # Written now, or each page would fault twice: when probed and when claimed.
        block = np.full(slot_count * 4 + 4, 0, np.uint64)
        # Aligned, so that no slot straddles two cache lines.
        skip = -block.ctypes.data % _SLOT_BYTES // 8
        self._slots = block[skip : skip + slot_count * 4].reshape(-1, 4)
        self._values = self._slots.view(np.int32)
        _rehash(old, self._slots)

    def _clear(self, slot_count: int) -> None:
        self._resize(slot_count, np.empty((0, 4), np.uint64))
        self._entries = 0
        self._keys = np.empty(0, np.uint8)
        self._key_bytes = 0
        self._pool = np.empty(0, np.int32)
        self._pooled = 0

    def _make_room(self) -> None:
        """Grow, or at the cap start afresh: frequent pieces are back within a few batches."""
        old = self._slots
        crowded = self._entries >= len(old) // 2
        largest = max(MAX_BYTES // 2 // _SLOT_BYTES, _FIRST_SLOTS)
        if (crowded and len(old) >= largest) or self._key_bytes + 4 * self._pooled > MAX_BYTES // 2:
            self._clear(len(old))
        elif crowded:
            self._resize(min(4 * len(old), largest), old)

    def _learn(self, data: Array, new: Array, new_slots: Array, model: WordModel) -> None:
        """Ask the model about the pieces whose spans are in `new`, and store its answers in their slots."""
        answers = model(data, new)
        self._pool = with_room(self._pool, self._pooled, len(answers.ids) + _COPIED_AT_ONCE)
        self._pooled = _store(self._values, self._pool, self._pooled, new_slots, *answers)
        self._entries += len(new)
        self._ids_a_byte = max(self._ids_a_byte, _most_ids_a_byte(new, answers.counts))
        if b"\x01" in answers.vanished.tobytes():  # This is faster than `any()` on a short array.
            self.ever_vanished = True

    def tokenize(self, pieces: Pieces, rows: int, model: WordModel) -> Tokens:
        """The ids of the pieces, which make up `rows` rows. The loop repeats only if new pieces fill the table."""
        data = pieces.data
        spans = pieces.spans
        ids = _NO_IDS
        bounds = np.empty((rows, 2), np.int64)
        vanished = np.empty(rows, np.bool_)
        row = written = flags = 0
        while len(spans):
            room = min(len(spans), len(self._slots) // 2 - self._entries)
            found = np.empty(len(spans), np.int32)
            new = np.empty((room, 2), np.int32)
            new_slots = np.empty(room, np.int32)
            self._keys = with_room(self._keys, self._key_bytes, len(data) + SLACK)
            done, new_count, self._key_bytes = _look_up(
                data, spans, self._slots, self._keys, self._key_bytes, found, new, new_slots, self._ahead
            )
            if new_count:
                self._learn(data, new[:new_count], new_slots, model)
            most_ids = self._ids_a_byte * len(data) + len(pieces.spans)
            ids = with_room(ids, written, most_ids - written)
            row, written, flags = _emit(
                spans[:done], found, self._values, self._pool, ids, bounds, vanished, row, written, flags
            )
            spans = spans[done:]
            if new_count:
                self._make_room()
        return Tokens(ids, bounds, vanished if self.ever_vanished else None)


class PieceTable:
    """A model with its answers cached. Each call borrows a table, so that neither threads nor a fork need a lock."""

    def __init__(self, model: WordModel) -> None:
        self._model = model
        self._idle: list[_Table] = []

    def __call__(self, pieces: Pieces, rows: int) -> Tokens:
        try:
            table = self._idle.pop()
        except IndexError:
            table = _Table()
        # An interrupted call may leave slots claimed but unanswered, so its table never comes back.
        tokens = table.tokenize(pieces, rows, self._model)
        self._idle.append(table)
        del self._idle[2:]
        return tokens
