"""Wording for errors, and the warnings that are given once."""

import mmap
import reprlib
import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum
from itertools import takewhile
from multiprocessing.context import get_spawning_popen
from multiprocessing.heap import BufferWrapper
from traceback import walk_stack
from typing import Any

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 60


def excerpt(value: object) -> str:
    """A short form of a user's value, with control characters escaped."""
    return _brief.repr(value)


def listing(names: Iterable[object], most: int = 30) -> str:
    shown = [excerpt(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


class TokdataWarning(UserWarning):
    """Text is being lost, or a row is too long for the model."""


class Notice(IntEnum):
    VANISHED = 0
    CUT = 1
    TOO_LONG = 2


class Notices:
    """Remembers which warnings an encoder has given, in memory that its workers share."""

    def __init__(self, given: bytes | None = None, block: BufferWrapper | None = None) -> None:
        self._block = block
        self._given = block.create_memoryview() if block else memoryview(mmap.mmap(-1, len(Notice)))
        if given:
            self._given[:] = given

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen() is None:
            return Notices, (bytes(self._given),)
        if self._block is None:  # Anonymous memory reaches only a fork.
            self.__dict__ = Notices(bytes(self._given), BufferWrapper(len(Notice))).__dict__
        return Notices, (None, self._block)

    def due(self, notice: Notice) -> bool:
        return not self._given[notice]

    def give(self, notice: Notice, message: str) -> None:
        warnings.warn(message, TokdataWarning, stacklevel=_users_level())
        # Marked afterwards: where warnings are errors, every offending batch must raise.
        self._given[notice] = 1


def _users_level() -> int:
    """The `stacklevel` that points a warning at the user's own line, and not into this package or a loader."""
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in walk_stack(sys._getframe(1)))
    return 1 + sum(1 for _ in takewhile({"tokdata", "torch"}.__contains__, packages))
