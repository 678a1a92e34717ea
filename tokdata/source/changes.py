"""Tells whether a file has changed since it was opened."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokdata.core.ragged import Array

_CHECKED_TOGETHER = 2
"""With no more stretches than this, checking them all is quicker than finding those that a batch reads."""


class Stamp(NamedTuple):
    """What the file system says about a file."""

    path: str
    size: int
    modified_ns: int
    changed_ns: int
    """The system sets this at every write, and `cp -p`, `tar` and `touch` cannot set it back."""
    inode: int
    ownership: tuple[int, int, int, int]

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "Stamp":
        status = os.stat(path)
        times = status.st_mtime_ns, status.st_ctime_ns
        return cls(os.path.realpath(path), status.st_size, *times, status.st_ino, _ownership(status))

    def check(self, path: str | os.PathLike[str]) -> None:
        """Raise an error unless opening `path` now would give the same content."""
        try:
            status = os.stat(path)
        except FileNotFoundError:
            raise ValueError(f"{path} has been moved or deleted since it was opened. Open the source again.") from None
        if not self._matches(status):
            raise self._error()

    def check_mapping(self) -> None:
        """Raise an error unless a memory map of the file still holds the same content."""
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return
        # A map keeps its own file alive when that is deleted, or when another is renamed over it.
        if status.st_ino == self.inode and not self._matches(status):
            raise self._error()

    def _matches(self, status: os.stat_result) -> bool:
        if status.st_size != self.size or status.st_mtime_ns != self.modified_ns:
            return False
        # `chmod`, `chown` and `ln` move the time of change too, and must not end a run.
        return status.st_ctime_ns == self.changed_ns or _ownership(status) != self.ownership

    def _error(self) -> ValueError:
        return ValueError(f"{self.path} has changed since it was opened. Open the source again.")


def _ownership(status: os.stat_result) -> tuple[int, int, int, int]:
    return status.st_mode, status.st_uid, status.st_gid, status.st_nlink


class MappedFiles:
    """The user's own files that a table's rows are memory-mapped from.

    Reading the map of a file that has been overwritten gives other rows, or kills the process with SIGBUS. So a read
    is preceded by a check, which covers only the files that it touches, however many there are.
    """

    def __init__(self, stretches: Sequence[tuple[int, Sequence[Stamp]]], order: Array | None = None) -> None:
        """Each stretch is a number of stored rows, and their files. `order` gives each row's place among them."""
        self._ends = np.cumsum([count for count, _ in stretches])
        self._stamps = [stamps for _, stamps in stretches]
        self._order = order

    def check(self, rows: Array) -> None:
        touched = self._stamps
        if len(touched) > _CHECKED_TOGETHER:
            places = rows if self._order is None else self._order[rows]
            counts = np.bincount(self._ends.searchsorted(places, "right"))
            touched = [touched[stretch] for stretch in counts.nonzero()[0].tolist()]
        for stamps in touched:
            for stamp in stamps:
                stamp.check_mapping()
