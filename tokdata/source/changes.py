"""Tells whether a file has changed since it was opened."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokdata.core.ragged import Array

_FEW_RANGES = 2
"""With no more ranges of rows than this, checking all files is quicker than finding those that a batch reads."""


class Stamp(NamedTuple):
    """What the file system said about a file when it was opened."""

    path: str
    size: int
    modified_ns: int
    changed_ns: int
    """The system sets this at every write. Unlike `modified_ns`, `cp -p`, `tar` and `touch` cannot set it back."""
    inode: int
    ownership: tuple[int, int, int, int]
    """Its permissions, user, group and number of hard links."""

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "Stamp":
        status = os.stat(path)
        return cls(
            path=os.path.realpath(path),
            size=status.st_size,
            modified_ns=status.st_mtime_ns,
            changed_ns=status.st_ctime_ns,
            inode=status.st_ino,
            ownership=_ownership(status),
        )

    def check(self, path: str | os.PathLike[str]) -> None:
        """Raises an error unless opening `path` now would give the same content."""
        try:
            status = os.stat(path)
        except FileNotFoundError:
            raise ValueError(f"{path} has been moved or deleted since it was opened. Open the source again.") from None
        if not self._has_same_content(status):
            raise self._changed_error()

    def check_mapping(self) -> None:
        """Raises an error unless a memory map of the file still holds the same content.

        A map still shows the old content after its file is deleted or another is renamed over it, so those are no
        errors. Only writing to the same inode changes it.
        """
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return
        if status.st_ino == self.inode and not self._has_same_content(status):
            raise self._changed_error()

    def _has_same_content(self, status: os.stat_result) -> bool:
        if status.st_size != self.size or status.st_mtime_ns != self.modified_ns:
            return False
        if status.st_ctime_ns == self.changed_ns:
            return True
        # `chmod`, `chown` and `ln` also set the time of change, and must not end a run.
        return _ownership(status) != self.ownership

    def _changed_error(self) -> ValueError:
        return ValueError(f"{self.path} has changed since it was opened. Open the source again.")


def _ownership(status: os.stat_result) -> tuple[int, int, int, int]:
    return status.st_mode, status.st_uid, status.st_gid, status.st_nlink


class MappedFiles:
    """The user's own files that a table's rows are memory-mapped from.

    Reading the map of a file that has been overwritten gives other rows, or kills the process with SIGBUS. So every
    read is preceded by a check, which covers only the files that hold the rows to be read.
    """

    def __init__(self, ranges: Sequence[tuple[int, Sequence[Stamp]]], order: Array | None = None) -> None:
        """`ranges` divides the stored rows: each entry is a number of consecutive rows, and the files that hold them.

        `order` gives each row's position among the stored rows, as `Table.order` does.
        """
        self._range_ends = np.cumsum([count for count, _ in ranges])
        self._stamps_by_range = [stamps for _, stamps in ranges]
        self._order = order

    def check(self, rows: Array) -> None:
        """Raises an error if a file that holds any of these rows has been overwritten."""
        to_check = self._stamps_by_range
        if len(to_check) > _FEW_RANGES:
            positions = rows if self._order is None else self._order[rows]
            rows_in_range = np.bincount(self._range_ends.searchsorted(positions, "right"))
            to_check = [to_check[index] for index in rows_in_range.nonzero()[0].tolist()]
        for stamps in to_check:
            for stamp in stamps:
                stamp.check_mapping()
