"""The piece table: the model is asked once about each distinct piece, and the answer is cached.

This file decides when a table grows or starts afresh. slots.py says how it is laid out and searched.
"""

import mmap

import numpy as np

from tokdata.core.cores import usable_cores
from tokdata.core.ragged import Array, Tokens, with_room, zeroed_pages
from tokdata.tokenize.models.words import WordModel
from tokdata.tokenize.pieces import SLACK, Pieces
from tokdata.tokenize.slots import (
    BLOCK,
    COPIED_AT_ONCE,
    INLINE_IDS,
    SLOT_BYTES,
    emit,
    look_up,
    most_ids_a_byte,
    rehash,
    store,
    take_easy,
)

MAX_BYTES = 64 << 20
"""One table's cap, half for slots and half for pools. An encoder keeps at most one table for each core."""
_FIRST_SLOTS = 1 << 12
_MANY_SLOTS = 1 << 18  # From here on, clearing a much larger table would cost more than growing once more.
_NEW_AT_ONCE = 1 << 13
_NO_IDS = np.empty(0, np.int32)


class _Table:
    """One hash table from pieces to their ids. Only one thread may use it at a time."""

    def __init__(self) -> None:
        self.ever_vanished = False
        self._ids_a_byte = 1  # The most that any piece in the table has, which bounds the size of a result.
        self._ahead = np.empty(3 * BLOCK, np.uint64)
        self._new = np.empty((_NEW_AT_ONCE, 2), np.int32)
        self._new_slots = np.empty(_NEW_AT_ONCE, np.int32)
        self._clear(_FIRST_SLOTS)

    def _resize(self, slot_count: int, old: Array) -> None:
        """Allocate the slots, and move the entries of `old` into them."""
        # Pages are aligned, so no slot straddles two cache lines.
        self._slots = zeroed_pages(slot_count * 4, np.dtype(np.uint64)).reshape(-1, 4)
        self._slots[:: mmap.PAGESIZE // SLOT_BYTES] = 0  # Or each page would fault twice: when probed and when claimed.
        self._values = self._slots.view(np.int32)
        rehash(old, self._slots)

    def _clear(self, slot_count: int) -> None:
        self._resize(slot_count, np.empty((0, 4), np.uint64))
        self._entries = 0
        self._keys = np.empty(0, np.uint8)
        self._key_bytes = 0
        self._pool = np.empty(0, np.int32)
        self._pooled = 0

    @property
    def _room(self) -> int:
        """How many more entries fit. A large table gets fuller: its late pieces are rare, and fresh memory is slow."""
        slot_count = len(self._slots)
        return (slot_count // 2 if slot_count < _MANY_SLOTS else slot_count * 3 // 4) - self._entries

    def _make_room(self) -> None:
        """Grow, or at the cap start afresh: frequent pieces are back within a few batches."""
        old = self._slots
        crowded = self._room <= 0
        largest = max(MAX_BYTES // 2 // SLOT_BYTES, _FIRST_SLOTS)
        if (crowded and len(old) >= largest) or self._key_bytes + 4 * self._pooled > MAX_BYTES // 2:
            self._clear(len(old))
        elif crowded:
            factor = 4 if len(old) < _MANY_SLOTS else 2
            self._resize(min(factor * len(old), largest), old)

    def _learn(self, data: Array, new: Array, new_slots: Array, model: WordModel) -> None:
        """Ask the model about the pieces whose spans are in `new`, and store its answers in their slots."""
        answers = model(data, new)
        self._pool = with_room(self._pool, self._pooled, len(answers.ids) + COPIED_AT_ONCE)
        self._pooled = store(self._values, self._pool, self._pooled, new_slots, *answers)
        self._entries += len(new)
        self._ids_a_byte = max(self._ids_a_byte, most_ids_a_byte(new, answers.counts))
        if b"\x01" in answers.vanished.tobytes():  # This is faster than `any()` on a short array.
            self.ever_vanished = True

    def tokenize(self, pieces: Pieces, rows: int, model: WordModel) -> Tokens:
        """The ids of the pieces, which make up `rows` rows. The loop repeats only if very many pieces are new."""
        data = pieces.data
        spans = pieces.spans
        easy = np.empty(INLINE_IDS * len(spans) + COPIED_AT_ONCE, np.int32)
        hard = np.empty((len(spans), 4), np.int32)
        hard = hard[: take_easy(data, spans, self._slots, self._ahead, easy, hard)]
        ids = _NO_IDS
        bounds = np.empty((rows, 2), np.int64)
        vanished = np.empty(rows, np.bool_)
        row = written = taken = flags = 0
        while len(hard):
            room = min(_NEW_AT_ONCE, self._room)
            self._keys = with_room(self._keys, self._key_bytes, len(data) + SLACK)
            done, new_count, self._key_bytes = look_up(
                data, hard, self._slots, self._keys, self._key_bytes, self._new, self._new_slots, room, self._ahead
            )
            if new_count:
                self._learn(data, self._new[:new_count], self._new_slots, model)
            most_ids = self._ids_a_byte * len(data) + len(spans)
            ids = with_room(ids, written, most_ids - written)
            row, written, taken, flags = emit(
                hard[:done], easy, self._values, self._pool, ids, bounds, vanished, row, written, taken, flags
            )
            if new_count:
                self._make_room()
            if done == len(hard):
                break
            hard = hard[done:]
        return Tokens(ids, bounds, vanished if self.ever_vanished else None)


class PieceTable:
    """A model with its answers cached. Each call borrows a table, so that neither threads nor a fork need a lock."""

    def __init__(self, model: WordModel) -> None:
        self._model = model
        self._most_tables = max(usable_cores(), 2)
        self._idle: list[_Table] = []

    def __call__(self, pieces: Pieces, rows: int) -> Tokens:
        try:
            table = self._idle.pop()
        except IndexError:
            table = _Table()
        # An interrupted call may leave slots claimed but unanswered, so its table never comes back.
        tokens = table.tokenize(pieces, rows, self._model)
        self._idle.append(table)
        del self._idle[self._most_tables :]
        return tokens
