"""Wording for errors, and the warnings that are given once."""

import reprlib
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from enum import IntEnum
from traceback import walk_stack
from typing import Any, SupportsIndex

from tokdata.compat.shared_memory import SharedNumbers
from tokdata.compat.spawning import is_pickled_for_a_worker
from tokdata.core.ragged import Array

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 60
_row_name: ContextVar[Callable[[int], str]] = ContextVar("row_name", default=str)
"""Turns the position of a row into what a message calls it."""
_LIBRARY_PACKAGES = {"tokdata", "torch", "datasets", "functools"}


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
    """Within this block, messages call row 0 row `first`, and name `file` if one is given."""
    suffix = f" of {file}" if file else ""
    return _numbering(lambda row: f"{first + row}{suffix}")


def numbered_by(rows: Array) -> AbstractContextManager[None]:
    """Within this block, messages call the row at position i row `rows[i]`."""
    outer = _row_name.get()
    return _numbering(lambda position: outer(int(rows[position])))


def number(row: SupportsIndex) -> str:
    """A row's number, to follow "Row" in a message."""
    return _row_name.get()(row.__index__())


def visible(text: str) -> str:
    """Escape control characters, so that text cannot send commands to a terminal or reverse a line's direction."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def listing(names: Iterable[object], most: int = 30) -> str:
    """The first `most` names with commas between them, and a count of the rest."""
    shown = [excerpt(name) for name in names]
    text = ", ".join(shown[:most])
    if len(shown) > most:
        text += f" and {len(shown) - most} more"
    return text


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence to end an error with, naming the choice nearest to a misspelt word. Empty if none is near."""
    close = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


class TokdataWarning(UserWarning):
    """Text is being lost, a row is too long for the model, or a chat template does not suit the tokenizer."""


class Notice(IntEnum):
    """The kinds of warning. An encoder gives each at most once."""

    VANISHED = 0
    CUT = 1
    TOO_LONG = 2
    UNKNOWN = 3
    MISFIT = 4


class Notices:
    """Remembers which warnings an encoder has given, in memory that its workers share."""

    def __init__(self) -> None:
        self._given = SharedNumbers(len(Notice))

    def __reduce__(self) -> tuple[Any, ...]:
        if is_pickled_for_a_worker():
            return Notices, (), vars(self)
        # Any other copy starts afresh, so that giving a warning does not change a fingerprint in `datasets`.
        return Notices, (), None

    def due(self, notice: Notice) -> bool:
        """Whether this warning has not been given yet."""
        return not self._given.values[notice]

    def give(self, notice: Notice, message: str) -> None:
        if not self.due(notice):  # Another thread has given it while this one worked out the message.
            return
        self._given.values[notice] = 1
        try:
            warnings.warn(message, TokdataWarning, stacklevel=_users_level())
        except TokdataWarning:  # Where warnings are errors, every offending batch must raise.
            self._given.values[notice] = 0
            raise


def _users_level() -> int:
    """The `stacklevel` that points a warning at the user's own line, and not into this package or a loader."""
    level = 1
    for frame, _ in walk_stack(sys._getframe(1)):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _LIBRARY_PACKAGES:
            break
        level += 1
    return level
