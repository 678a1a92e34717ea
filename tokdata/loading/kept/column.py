"""The kept ids of one column of texts."""

from contextlib import suppress
from functools import partial
from importlib.metadata import version

import numpy as np

from tokdata.compat.shared_memory import SharedNumbers
from tokdata.core.cores import own_share
from tokdata.core.digest import digest
from tokdata.core.jit import BUILD_ID, copy, kernel
from tokdata.core.ragged import Array, Tokens, bounds_of, lengths_of
from tokdata.loading.kept.shelves import SPARE_IDS_A_ROW, FileShelf, MemoryShelf, Shelf, text_digest
from tokdata.source.columns import Columns
from tokdata.source.text_template import all_sizes
from tokdata.tokenize.bulk import BYTES_AT_ONCE
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.long_rows import TokenLimit
from tokdata.tokenize.whole_rows import RowError

_SAMPLED_ROWS = 256
_ID_BYTES_A_BYTE = 2
"""In memory, ids may take this many times their text. Most take half of it."""


class Blocks:
    """How a column is divided. Each block has 2 ** `shift` rows, and on average about one chunk of text."""

    def __init__(self, row_count: int, text_bytes: int) -> None:
        self.row_count, self.text_bytes = row_count, text_bytes
        self.shift = max(BYTES_AT_ONCE * row_count // max(text_bytes, 1), 1).bit_length() - 1
        self.count = -(-row_count >> self.shift)

    def rows_of(self, block: int) -> Array:
        return np.arange(block << self.shift, min(block + 1 << self.shift, self.row_count))


@kernel
def _copy_rows(ids: Array, bounds: Array, out: Array, out_starts: Array) -> None:
    for row in range(len(bounds)):
        copy(ids, bounds[row, 0], bounds[row, 1] - bounds[row, 0], out, out_starts[row])


class KeptColumn:
    """One column under one tokenizer and one limit. With `shared_marks`, its ids are kept on disk."""

    def __init__(
        self, columns: Columns, role: str, blocks: Blocks, engine: Engine, limit: TokenLimit | None,
        shared_marks: SharedNumbers | None,
    ) -> None:  # fmt: skip
        """Raises OSError or MemoryError if there is no place for the ids."""
        self.blocks, self.engine, self.limit = blocks, engine, limit
        self._columns, self._role, self._texts = columns, role, columns.texts[role]
        self._tokenize = partial(engine.tokenize, limit=limit, threads=1)
        self._shelf = self._new_shelf(shared_marks)
        self._is_complete = False
        # Each process of a machine starts elsewhere, so that they share the work and then find each other's blocks.
        share = own_share()
        first = blocks.count * share.number // share.total
        self._untried = list(np.roll(np.arange(blocks.count), -first)[::-1].tolist())

    def _new_shelf(self, shared_marks: SharedNumbers | None) -> Shelf:
        blocks = self.blocks
        dtype = np.dtype(np.uint16 if self.engine.library.largest_id < 2**16 else np.int32)
        if shared_marks is None:
            most_ids = blocks.text_bytes * _ID_BYTES_A_BYTE // dtype.itemsize + SPARE_IDS_A_ROW * blocks.row_count
            return MemoryShelf(blocks.row_count, blocks.count, most_ids, dtype)
        sizes = all_sizes(self._texts)
        room = np.add.reduceat(sizes + SPARE_IDS_A_ROW, np.arange(blocks.count) << blocks.shift)
        return FileShelf(self._key(sizes), blocks.row_count, room, dtype, np.frombuffer(shared_marks.values, np.int64))

    def _key(self, sizes: Array) -> str:
        """The file's name. It covers all that turns text into ids, and tells this text from others well enough."""
        library = self.engine.library
        some_rows = np.arange(0, len(sizes), len(sizes) // _SAMPLED_ROWS + 1)
        self._columns.check_unchanged(some_rows)
        sample = text_digest(self._texts.take(some_rows))
        sample.update(sizes.data)
        tokenizing = [BUILD_ID, version("tokenizers"), library.key, library.split_special_tokens, self.limit]
        assert self._columns.on_disk is not None
        return digest(tokenizing, *self._columns.on_disk, self._role, sample.hexdigest())

    @property
    def untried_bytes(self) -> float:
        """About how much text is in the blocks that `add_next` has not come to."""
        return len(self._untried) * self.blocks.text_bytes / self.blocks.count

    def add_next(self) -> bool:
        """Keep one more block. Returns False if none is left to try. Several threads may call this at once."""
        try:
            block = self._untried.pop()
        except IndexError:
            return False
        self.add(block)
        return True

    def add(self, block: int) -> None:
        shelf = self._shelf
        if shelf.marks[block] == shelf.mark:
            return
        rows = self.blocks.rows_of(block)
        # A row that cannot be tokenized, or a file that has changed, is an error when it is read and not before.
        with suppress(RowError, ValueError, MemoryError, OSError):
            self._columns.check_unchanged(rows)
            shelf.add(block, int(rows[0]), self._texts.take(rows), self._tokenize)

    def lacking_blocks(self, rows: Array) -> list[int]:
        blocks = np.unique(rows >> self.blocks.shift)
        return list(blocks[self._shelf.marks[blocks] != self._shelf.mark].tolist())

    def note_whether_complete(self) -> None:
        self._is_complete = bool((self._shelf.marks == self._shelf.mark).all())

    def tokens(self, rows: Array, threads: int | None, *, in_place: bool) -> Tokens:
        """The rows' tokens. Those that are not kept are tokenized now. With `in_place`, `ids` may hold other rows'."""
        shelf = self._shelf
        is_kept = None if self._is_complete else shelf.marks.take(rows >> self.blocks.shift) == shelf.mark
        if is_kept is None or is_kept.all():
            vanished = shelf.vanished.take(rows) if shelf.has_vanished else None
            kept = Tokens(shelf.ids, shelf.bounds.take(rows, axis=0), vanished)
            return kept if in_place else _gathered(len(rows), [(slice(None), kept)])
        places, others = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        try:
            new = self.engine.tokenize(self._texts.take(rows[others]), limit=self.limit, threads=threads)
        except RowError as error:
            raise RowError(int(others[error.position]), error.cause) from None
        if len(places) == 0:
            return new
        return _gathered(len(rows), [(places, self.tokens(rows[places], threads, in_place=True)), (others, new)])


def _gathered(count: int, parts: list[tuple[Array | slice, Tokens]]) -> Tokens:
    """Rows back to back in an array of their own. Each part has the tokens of the rows at some places."""
    lengths = np.empty(count, np.int64)
    vanished = np.zeros(count, np.bool_)
    for places, tokens in parts:
        lengths[places] = lengths_of(tokens.bounds)
        if tokens.vanished is not None:
            vanished[places] = tokens.vanished
    bounds = bounds_of(lengths)
    ids = np.empty(lengths.sum(), np.int32)
    for places, tokens in parts:
        _copy_rows(tokens.ids, tokens.bounds, ids, np.ascontiguousarray(bounds[places, 0]))
    return Tokens(ids, bounds, vanished)
