"""Where a batch or an item came from. A batch draws itself by it, and a collator refuses items of another kind."""

from typing import Any, NamedTuple

from tokdata.config.library import Library


class Origin(NamedTuple):
    library: Library | None
    task: str
    batch_options: str = ""
    """Those of the task's options that take effect only when items are collated."""
    classes: str | None = None
    """A fingerprint of the class names in their order, if the labels have any."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's worker sends only the tokenizer's key, since its parent has the same tokenizer."""
        return _find, (self.library and self.library.key, *self[1:])


def _find(key: str | None, *facts: Any) -> Origin:
    return Origin(Library.loaded(key), *facts)
