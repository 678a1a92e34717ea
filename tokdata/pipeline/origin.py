"""Where a batch or an item came from. A batch draws itself by it, and a collator refuses items of another kind."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from tokdata.config.library import Library
from tokdata.core.digest import digest


class OutputKind(NamedTuple):
    """As much of an `Output` as it takes to draw it."""

    name: str = ""
    labels: str = "none"
    ids_only: bool = False

    @property
    def prefix(self) -> str:
        return f"{self.name}_" if self.name else ""


class ClassNames:
    """In the order of their ids. There may be very many, so origins share one of these and never compare its names."""

    def __init__(self, names: list[str]) -> None:
        self.names = names


_known_classes: WeakValueDictionary[str | None, ClassNames] = WeakValueDictionary()
"""Those that are in use in this process, by their fingerprints."""


class Origin(NamedTuple):
    library: Library | None
    task: str = ""
    """Its name, or nothing if there is no task."""
    outputs: tuple[OutputKind, ...] = (OutputKind(),)
    may_be_pair: bool = True
    batch_options: str = ""
    """Those of the task's options that take effect only when items are collated."""
    classes: str | None = None
    """A fingerprint of the class names in their order, if the labels have any."""

    class_names: ClassNames | None = None

    def with_classes(self, classes: Iterable[Any]) -> "Origin":
        names = list(map(str, classes))
        fingerprint = digest(names)
        return self._replace(classes=fingerprint, class_names=_known_classes.setdefault(fingerprint, ClassNames(names)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's worker sends only the keys of the tokenizer and the classes, since its parent has the same."""
        return _find, (self.library and self.library.key, *self._replace(class_names=None)[1:])


def _find(key: str | None, *facts: Any) -> Origin:
    origin = Origin(Library.loaded(key), *facts)
    return origin._replace(class_names=_known_classes.get(origin.classes))
