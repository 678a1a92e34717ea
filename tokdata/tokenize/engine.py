"""Text to ids: by the fast path where the config has one, else through the library."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tokdata.config.library import Library
from tokdata.config.template import Trim
from tokdata.ragged import Texts, Tokens, bounds_of, lengths_of
from tokdata.tokenize.pieces import NoFastPath, byte_count, gather
from tokdata.tokenize.plan import Plan, plan
from tokdata.tokenize.whole_rows import RowError, WholeRows

_BYTES_AT_ONCE = 1 << 18
"""Keeps the steps' scratch arrays small, and in the processor's cache."""


class Engine:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.whole_rows = WholeRows(library)

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.library,)

    @cached_property
    def _plan(self) -> Plan | str:
        """The fast path, or the reason why there is none."""
        try:
            return plan(self.library)
        except NoFastPath as reason:
            return str(reason)

    @property
    def path(self) -> str:
        return f"library ({self._plan})" if isinstance(self._plan, str) else self._plan.name

    def tokenize(self, texts: Texts, trims: tuple[Trim, ...] | None = None) -> Tokens:
        """With `trims`, even none, the tokens have offsets. Raises RowError."""
        size = byte_count(texts.bounds)
        if size <= _BYTES_AT_ONCE:
            return self._tokenize(texts, size, trims)
        parts = []
        ends = lengths_of(texts.bounds).cumsum()
        starts = [0, *np.flatnonzero(np.diff(ends // _BYTES_AT_ONCE)) + 1]
        for start, stop in zip(starts, [*starts[1:], len(ends)], strict=True):
            bounds = texts.bounds[start:stop]
            try:
                part = self._tokenize(Texts(texts.data, bounds), byte_count(bounds), trims)
            except RowError as error:
                raise RowError(start + error.position, error.cause) from None
            parts.append(part._replace(ids=part.ids[: part.bounds[-1, 1]].copy()))
        return _concatenate(parts)

    def _tokenize(self, texts: Texts, size: int, trims: tuple[Trim, ...] | None) -> Tokens:
        if trims is None and not isinstance(fast := self._plan, str):
            try:
                pieces = gather(texts, size)
                for step in fast.steps:
                    pieces = step(pieces)
                return fast.model(pieces, len(texts.bounds))
            except NoFastPath:
                pass
        return self.whole_rows.tokenize(texts.strings(), trims)


def _concatenate(parts: Sequence[Tokens]) -> Tokens:
    vanished = [np.zeros(len(p.bounds), np.bool_) if p.vanished is None else p.vanished for p in parts]
    offsets = [part.offsets for part in parts if part.offsets is not None]
    return Tokens(
        np.concatenate([part.ids for part in parts]),
        bounds_of(np.concatenate([lengths_of(part.bounds) for part in parts])),
        np.concatenate(vanished),
        np.concatenate(offsets) if offsets else None,
    )
