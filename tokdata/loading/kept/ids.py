"""A dataset's kept ids, and when they are made.

The first rows are tokenized as they are read, since the reader may only want a look. Once reading has gone on long
enough to be a pass, other threads tokenize the whole source in order, and the reader takes whatever is ready.
"""

import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from torch.utils.data import get_worker_info

from tokdata.compat.shared_memory import SharedNumbers
from tokdata.compat.spawning import is_pickled_for_a_worker
from tokdata.core.cores import thread_count
from tokdata.core.ragged import Array, Tokens
from tokdata.core.threads import for_each
from tokdata.loading.ahead import ReadAhead
from tokdata.loading.kept.column import Blocks, KeptColumn
from tokdata.loading.kept.folder import size_limit
from tokdata.source.columns import Columns
from tokdata.source.files import limits
from tokdata.source.text_template import all_sizes
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.long_rows import TokenLimit

PREVIEW_SHARE, MOST_PREVIEW_ROWS = 128, 2048
"""Reading counts as a pass after one in so many rows, or after this many."""
WAIT_SECONDS = 2.0
"""If the rest can be tokenized within this time, the reader joins in and waits for it, which ends a pass soonest."""
_TRIAL_SECONDS = 0.1


def is_a_pass(rows_read: int, row_count: int) -> bool:
    return rows_read > min(row_count // PREVIEW_SHARE, MOST_PREVIEW_ROWS)


def _add_next(kept: dict[str, KeptColumn | None]) -> bool:
    """Keep one more block of each column, so that whole rows become ready."""
    return any([column.add_next() for column in list(kept.values()) if column is not None])  # noqa: C419


class KeptIds:
    """It is shared by a dataset and the parts of its splits."""

    def __init__(self, columns: Columns, threads: int | None, marks: dict[str, SharedNumbers] | None = None) -> None:
        """Only a spawned worker is given `marks`, which say what its parent and the other workers have found ready."""
        self._columns, self._threads = columns, threads
        sizes = {role: all_sizes(texts) for role, texts in columns.texts.items()}
        self._blocks = {role: Blocks(len(own), int(own.sum())) for role, own in sizes.items()}
        self.row_count = max(map(len, sizes.values()))
        text_bytes = sum(blocks.text_bytes for blocks in self._blocks.values())
        self.is_on_disk = columns.on_disk is not None and text_bytes >= limits.MAPPED_FROM and self.row_count > 0
        if marks is None and self.is_on_disk:
            size_limit()  # A fault in the setting shows now, and not in mid-run.
            marks = {role: SharedNumbers(blocks.count) for role, blocks in self._blocks.items()}
        self._marks = marks or {}
        self._kept: dict[str, KeptColumn | None] = {}
        """By their roles. It is None for a column whose ids have no place."""
        self._rows_read = self._rows_owed = 0
        self._has_begun = self._is_in_order = self._is_finished = False
        self._ahead = ReadAhead(partial(_add_next, self._kept))
        weakref.finalize(self, self._ahead.ask_to_stop)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptIds, (self._columns, self._threads, self._marks if is_pickled_for_a_worker() else None)

    def tokens(
        self, role: str, rows: Array, engine: Engine, limit: TokenLimit | None, threads: int | None, *, in_place: bool
    ) -> Tokens | None:
        """The rows' tokens, or None if this column is not kept under that engine and limit."""
        if role not in self._kept:
            if not (self._is_in_order or is_a_pass(self._rows_read, self.row_count)) or not self._may_keep():
                return None
            self._kept.setdefault(role, self._new_column(role, engine, limit))
            self._is_finished = False
        column = self._kept[role]
        if column is None or column.engine is not engine or column.limit != limit:
            return None
        if self._is_in_order:
            for_each(column.add, column.lacking_blocks(rows), thread_count(self._threads))
        return column.tokens(rows, threads, in_place=in_place)

    def _may_keep(self) -> bool:
        """A worker's memory is its own, and it usually lives for one pass."""
        return self.is_on_disk or get_worker_info() is None

    def _new_column(self, role: str, engine: Engine, limit: TokenLimit | None) -> KeptColumn | None:
        with suppress(OSError, MemoryError):  # Without kept ids, reading is only slower.
            return KeptColumn(self._columns, role, self._blocks[role], engine, limit, self._marks.get(role))
        return None

    @contextmanager
    def in_order(self) -> Iterator[None]:
        """For a pass over most rows in their order, which then keeps each block as it comes to it."""
        self._ahead.stop()
        self._is_in_order = True
        try:
            yield
        finally:
            self._is_in_order = False

    def before_reading(self, row_count: int) -> None:
        """Called for each batch, to keep the work going."""
        if self._is_finished or self._is_in_order:
            return
        self._rows_read += row_count
        if not self._kept or not self._may_keep():
            return
        threads = thread_count(self._threads)
        # The user may overwrite a mapped file between two reads, and a thread that was reading it would die of SIGBUS.
        works_between_reads = threads > 1 and self._columns.mapped_files is None
        if not self._has_begun:
            self._has_begun = True
            self._ahead.keep_going(threads - 1)
            try:
                self._finish_if_near()
            finally:
                if not works_between_reads:
                    self._ahead.stop()
        elif works_between_reads:
            self._ahead.keep_going(threads - 1)
        else:
            self._work_ahead(row_count, threads)
        if self._untried_bytes() == 0:
            self._ahead.stop()
            self._is_finished = True
            for column in filter(None, self._kept.values()):
                column.note_whether_complete()

    def _work_ahead(self, row_count: int, threads: int) -> None:
        """Within this call, each thread keeps as many rows as are read, in whole blocks."""
        self._rows_owed += row_count
        if self._rows_owed > 0:
            rows_a_block = 1 << min(blocks.shift for blocks in self._blocks.values())
            rounds = -(-self._rows_owed // rows_a_block)
            self._rows_owed -= rounds * rows_a_block
            for_each(_add_next, [self._kept] * (rounds * threads), threads)

    def _untried_bytes(self) -> float:
        return sum(column.untried_bytes for column in filter(None, self._kept.values()))

    def _finish_if_near(self) -> None:
        """The time that this takes decides only when ids are made, and never what they are."""
        _add_next(self._kept)  # The first block may have to load a kernel.
        start, at_start = time.monotonic(), self._untried_bytes()
        while _add_next(self._kept):
            spent = time.monotonic() - start
            if spent > _TRIAL_SECONDS and spent * at_start > WAIT_SECONDS * (at_start - self._untried_bytes()):
                return
