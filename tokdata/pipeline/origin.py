"""Where a batch or an item came from. A batch draws itself by it, and a collator refuses items of another kind."""

from typing import Any, NamedTuple

from tokdata.config.library import Library


class OutputKind(NamedTuple):
    """As much of an `Output` as it takes to draw it."""

    name: str = ""
    labels: str = "none"
    ids_only: bool = False

    @property
    def prefix(self) -> str:
        return f"{self.name}_" if self.name else ""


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

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's worker sends only the tokenizer's key, since its parent has the same tokenizer."""
        return _find, (self.library and self.library.key, *self[1:])


def _find(key: str | None, *facts: Any) -> Origin:
    return Origin(Library.loaded(key), *facts)
