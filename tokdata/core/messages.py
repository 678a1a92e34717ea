"""Wording for errors, and the warnings that are given once."""

import reprlib
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from enum import IntEnum
from itertools import takewhile
from multiprocessing.context import get_spawning_popen
from traceback import walk_stack
from typing import Any, SupportsIndex

from tokdata.compat.shared_memory import SharedNumbers
from tokdata.core.ragged import Array

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 60
_row_name: ContextVar[Callable[[int], str]] = ContextVar("row_name", default=str)


def excerpt(value: object) -> str:
    """A short form of a user's value, with control characters escaped."""
    return _brief.repr(value)


@contextmanager
def _numbering(name: Callable[[int], str]) -> Iterator[None]:
    token = _row_name.set(name)
    try:
        yield
    finally:
        _row_name.reset(token)


def rows_from(first: int, file: object = None) -> AbstractContextManager[None]:
    """Within this, rows are part of a larger source, and messages number them as it does."""
    return _numbering(lambda row: f"{first + row}" + (f" of {file}" if file else ""))


def numbered_by(rows: Array) -> AbstractContextManager[None]:
    """Within this, each position stands for one of `rows`, and messages name that."""
    outer = _row_name.get()
    return _numbering(lambda position: outer(int(rows[position])))


def number(row: SupportsIndex) -> str:
    """A row's number, to follow "Row" in a message."""
    return _row_name.get()(row.__index__())


def visible(text: str) -> str:
    """Control characters as escapes, so that text cannot steer a terminal or turn a line around."""
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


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


def is_for_a_worker() -> bool:
    """Whether the pickle that is being made goes to a process that is being started."""
    return get_spawning_popen() is not None


class Notices:
    """Remembers which warnings an encoder has given, in memory that its workers share."""

    def __init__(self) -> None:
        self._given = SharedNumbers(len(Notice))

    def __reduce__(self) -> tuple[Any, ...]:
        """Any other copy starts afresh, so that a warning changes no fingerprint in `datasets`."""
        return Notices, (), vars(self) if is_for_a_worker() else None

    def due(self, notice: Notice) -> bool:
        return not self._given.values[notice]

    def give(self, notice: Notice, message: str) -> None:
        warnings.warn(message, TokdataWarning, stacklevel=_users_level())
        # Marked afterwards: where warnings are errors, every offending batch must raise.
        self._given.values[notice] = 1


def _users_level() -> int:
    """The `stacklevel` that points a warning at the user's own line, and not into this package or a loader."""
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in walk_stack(sys._getframe(1)))
    return 1 + sum(1 for _ in takewhile({"tokdata", "torch", "datasets", "functools"}.__contains__, packages))
