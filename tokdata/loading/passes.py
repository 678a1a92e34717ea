"""Which pass `state_dict()` speaks of, when a sampler or a stream has had several readers."""

from typing import Any, Generic, TypeVar

from tokdata.compat.loaders import is_asked_by_torchdata

Pass = TypeVar("Pass")


class Passes(Generic[Pass]):
    """The passes whose iterators are still in use, and the one that was let go last. A copy starts with none."""

    def __init__(self) -> None:
        self.open: list[Pass] = []
        self._last_closed: Pass | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Passes, ()

    def close(self, closed: Pass) -> None:
        if closed in self.open:
            self.open.remove(closed)
            self._last_closed = closed

    def forget(self) -> None:
        self.open, self._last_closed = [], None

    @property
    def current(self) -> Pass | None:
        """A look in the middle of a loop is over at once, which leaves the loop's pass as the current one."""
        return self.open[-1] if self.open else self._last_closed


def check_one_reader(unfinished: int, kind: str) -> None:
    if unfinished > 1 and not is_asked_by_torchdata():
        raise ValueError(
            f"{unfinished} iterators over this {kind} are part of the way through, so it is unclear whose state to "
            "save. Delete those that you no longer use, or use torchdata's StatefulDataLoader, which saves its own."
        )
