"""The options that say which of a source's columns to use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tokdata.core.messages import excerpt
from tokdata.core.planes import FILLER, MARKS, PLANES, SOURCE_FILE, SOURCE_ROW

USUAL_LABELS = ("labels", "label")


@dataclass(frozen=True)
class Selection:
    text: str | None = None
    pair: str | None = None
    labels: Any = None
    classes: Sequence[Any] | None = None
    keep: Sequence[str] = ()
    declared: Sequence[str] | None = None
    """The names behind integer labels, for rows that have left the source which declared them."""
    as_typed: Sequence[str] = ()
    """The kept columns that stay text, even in rows where every cell reads as a number."""
    also: Sequence[str] = ()
    """Columns that a task may read."""

    @classmethod
    def of(
        cls, text: str | None, pair: str | None, labels: Any, classes: Iterable[Any] | None, keep: str | Iterable[str]
    ) -> "Selection":
        keep = [keep] if isinstance(keep, str) else list(keep)
        for taken in {SOURCE_ROW, SOURCE_FILE, FILLER}.intersection(keep):
            raise ValueError(f"keep= cannot name {taken!r}, which the extras use. Rename the column.")
        if classes is not None:
            if isinstance(classes, str | set | frozenset | dict) or not isinstance(classes, Iterable):
                raise TypeError(f"classes must be a list, in the order of the ids; got {excerpt(classes)}.")
            classes = classes.tolist() if hasattr(classes, "tolist") else list(classes)
            if len(set(classes)) < len(classes):
                twice = next(name for name in classes if classes.count(name) > 1)
                raise ValueError(f"classes= lists {excerpt(twice)} twice.")
        return cls(text, pair, labels, classes, keep)

    def check_by_name(self) -> None:
        """For a source that comes in parts, which a list of labels could not follow."""
        names = self.labels if isinstance(self.labels, list | tuple) else [self.labels]
        if self.labels is not None and not all(isinstance(name, str) for name in names):
            raise TypeError(f"Here labels= takes the name of a column, or a list of names; got {excerpt(self.labels)}.")

    def wanted(self) -> list[Any]:
        """The columns that it may read, once its text column is settled."""
        labels = [self.labels] if isinstance(self.labels, str | int) else self.labels
        names = [self.text, self.pair, *(labels if labels is not None else ()), *self.keep, *self.also]
        return names if self.text is not None else [*names, *PLANES, *MARKS, *USUAL_LABELS]
