"""What a batch needs in order to draw itself, at no cost in its pickle."""

from typing import Any, NamedTuple

from tokdata.config.library import Library


class Origin(NamedTuple):
    library: Library | None
    task: str

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's worker sends only a key, since its parent has the same tokenizer."""
        return _find, (self.library and self.library.key, self.task)


def _find(key: str | None, task: str) -> Origin:
    return Origin(Library.loaded(key), task)
