"""The options that say which of a source's columns to use."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokdata.core.messages import excerpt
from tokdata.core.planes import FILLER, MARKS, PLANES, SCORING_MASKS, SOURCE_FILE, SOURCE_ROW
from tokdata.source.text_template import fields_of

USUAL_LABELS = ("labels", "label")
Transform = Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class Selection:
    text: str | None = None
    pair: str | None = None
    labels: Any = None
    classes: Sequence[Any] | None = None
    keep: Sequence[str] = ()
    inputs: Sequence[str] = ()
    transform: Transform | None = None
    declared: Sequence[str] | None = None
    """The names behind integer labels, for rows that have left the source which declared them."""
    as_typed: Sequence[str] = ()
    """The kept columns that stay text, even in rows where every cell reads as a number."""
    also: Sequence[str] = ()
    """The columns that the task may read."""
    is_sampled: bool = False
    """Whether the transform has been tried on a few rows, which has settled the rest."""

    @classmethod
    def of(
        cls, text: str | None, pair: str | None, labels: Any, classes: Iterable[Any] | None, keep: str | Iterable[str],
        inputs: str | Iterable[str] = (), transform: Transform | None = None,
    ) -> "Selection":  # fmt: skip
        """From the options as a user gave them."""
        keep, inputs = _names(keep), tuple(_names(inputs))
        for name in keep:
            if name in (SOURCE_ROW, SOURCE_FILE, FILLER):
                raise ValueError(f"keep= cannot name {name!r}, which the extras use. Rename the column.")
        for name in inputs:
            if name in (*PLANES, *MARKS, "labels"):
                raise ValueError(f"inputs= cannot name {name!r}, which tokdata makes itself. Rename the column.")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function from a row to its new columns; got {excerpt(transform)}.")
        return cls(text, pair, labels, None if classes is None else _checked_classes(classes), keep, inputs, transform)

    def check_by_name(self) -> None:
        """For a source that comes in parts, which a list of labels could not follow."""
        names = self.labels if isinstance(self.labels, list | tuple) else [self.labels]
        if self.labels is not None and not all(isinstance(name, str) for name in names):
            raise TypeError(f"Here labels= takes the name of a column, or a list of names; got {excerpt(self.labels)}.")

    def wanted(self) -> list[Any]:
        """The source's columns that it names, once its text column is settled."""
        if self.transform is not None:
            return []  # It names those of the transformed rows, which the source need not have.
        labels = [self.labels] if isinstance(self.labels, str | int) else self.labels
        texts = [self.text, self.pair, *self.also]
        fields = [field for text in texts for field in fields_of(text)]
        names = [*texts, *fields, *(labels if labels is not None else ()), *self.keep, *self.inputs]
        return names if self.text is not None else [*names, *PLANES, *MARKS, *USUAL_LABELS, *SCORING_MASKS]

    def columns_to_read(self) -> list[Any] | None:
        """What a file must give. None stands for all of its columns, any of which a transform may use."""
        return None if self.transform is not None else self.wanted()


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _checked_classes(classes: Iterable[Any]) -> list[Any]:
    if isinstance(classes, str | set | frozenset | dict) or not isinstance(classes, Iterable):
        raise TypeError(f"classes must be a list, in the order of the ids; got {excerpt(classes)}.")
    names: list[Any] = classes.tolist() if hasattr(classes, "tolist") else list(classes)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"classes= lists {excerpt(twice)} twice. List each class once.")
    return names
