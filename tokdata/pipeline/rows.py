"""The rows that a task is asked to encode."""

from collections.abc import Mapping
from typing import Any, Protocol

from tokdata.core.messages import excerpt, listing, number
from tokdata.core.ragged import Array, Texts, Tokens
from tokdata.source.text_template import TextColumn
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.long_rows import TokenLimit


class KeptTokens(Protocol):
    """Where a dataset keeps the ids of its columns."""

    def tokens(
        self, role: str, rows: Array, engine: Engine, limit: TokenLimit | None, threads: int | None, *, in_place: bool
    ) -> Tokens | None: ...


class Rows:
    """Some rows of a source. Their columns go by the roles that the task has declared, and "text" for `text=`."""

    __slots__ = ("columns", "kept", "numbers", "task_data")

    def __init__(
        self, columns: Mapping[str, TextColumn], numbers: Array, task_data: Any = None, kept: KeptTokens | None = None
    ) -> None:
        """`columns` and `task_data` are those of the whole source, and `numbers` picks the rows from them."""
        self.columns, self.numbers, self.task_data, self.kept = columns, numbers, task_data, kept

    def __len__(self) -> int:
        return len(self.numbers)

    def texts(self, role: str = "text") -> Texts:
        return _by_role(self.columns, role, "columns").take(self.numbers)  # type: ignore[no-any-return]

    def strings(self, role: str = "text") -> list[str]:
        """Each row's text in one of the spec's `columns`."""
        return self.texts(role).strings()

    def values(self, role: str) -> list[Any]:
        """Each row's value in one of the spec's `values`."""
        return list(_by_role(self.task_data or {}, role, "values").take(self.numbers))

    def quote(self, row: int, role: str = "text") -> str:
        """A row's number and the start of its text, to begin a message."""
        return f"Row {number(row)} ({excerpt(self.columns[role].string(row))})"


def _by_role(columns: Mapping[str, Any], role: str, declaration: str) -> Any:
    if role not in columns:
        raise ValueError(
            f"The task asked for the role {role!r}, but has only {listing(columns) or 'none'}. Declare it in its "
            f"TaskSpec, as {declaration}={{{role!r}: the column's name}}."
        )
    return columns[role]
