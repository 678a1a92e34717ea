"""`Table`, the interface that every kind of source has, and how a column is found by its name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from tokdata.compat.datasets import class_names
from tokdata.core.messages import excerpt, listing, suggestion
from tokdata.core.ragged import Array
from tokdata.source.changes import MappedFiles, Stamp
from tokdata.source.values import Column

Cells = Mapping[int, Any]
"""A column's values by row number, for only the rows that have one."""
TEXT = "text"
PAIR = "pair"


class MissingColumnError(ValueError):
    """The table lacks the column `name`. If it is only a part of its source, a later part may have it."""

    def __init__(self, message: str, name: Any = None) -> None:
        super().__init__(message)
        self.name = name


def normalized_name(name: Any) -> str:
    """A column's name in lower case and without outer spaces."""
    return str(name).strip().casefold()


def matching(names: Sequence[Any], wanted: Any) -> list[Any]:
    """The names that equal `wanted`. If none does, those that differ from it only in case or outer spaces."""
    exact = [name for name in names if name == wanted]
    if exact:
        return exact
    normalized = normalized_name(wanted)
    return [name for name in names if normalized_name(name) == normalized]


class Table:
    """A source as named columns, each of which is read only when it is asked for.

    There are three ways to read a column. For most sources they give the same:
    - `stored(name)` copies nothing, so its rows are not yet in `order`.
    - `text(name)` has the rows in order. The cells of a CSV file are still strings, so that "007" stays "007".
    - `values(name)` is like `text`, but a CSV column of numbers or booleans is converted.
    """

    default_text = TEXT
    """The column to tokenize if the user names none."""
    is_mapped = False
    """Whether the columns are memory-mapped. They are then never copied, and a pickle holds only the files' paths."""
    mapped_files: MappedFiles | None = None
    """The mapped files that are the user's own, and not in tokdata's cache. These may be overwritten while in use."""
    must_open_unread = False
    """Whether it may hold terabytes of ids that opening it need not read, so that only a sample is checked."""
    stamps: Sequence[Stamp] = ()
    """The files that the rows come from."""
    comes_in_parts = False
    """Whether the rows are from files or an iterable, whose parts need not all have the same optional columns."""
    rare: Mapping[Any, Cells] = MappingProxyType({})
    """The columns that few rows have. There may be as many as there are rows, so they are held without their gaps."""
    order: Array | None = None
    """For each row, its position in the `stored` columns. None if every row is at its own position."""
    tokenizers: frozenset[str] = frozenset()
    """The fingerprints of the tokenizers that made the source's `input_ids`, where its files record them."""
    holds_windows = False
    """Whether `tokdata encode` has stored its long rows as windows."""
    bare_rows: Column | None = None
    """The rows of a source without columns. A task reads these where a list is words or messages, and not a pair."""
    features: Mapping[str, Any] = MappingProxyType({})
    """The columns' features, for a source from `datasets`."""

    def __init__(self, names: Iterable[Any], read: Callable[[Any], Column], *, unnamed: bool = False) -> None:
        """`read` gives the stored column of a name."""
        self.names = list(names)
        self.unnamed = unnamed
        """Whether the source is bare strings or pairs, whose columns get the names TEXT and PAIR."""
        self.stored = read

    def text(self, name: Any) -> Column:
        """The column with its rows in order, and with no text parsed as a number."""
        return self.stored(name)

    def values(self, name: Any) -> Column:
        """The column with its rows in order, and with numbers parsed if the source stores only text."""
        return self.text(name)

    def sample(self, name: Any) -> Column:
        """Enough of a column's values to tell their type."""
        if name in self.rare:
            return list(self.rare[name].values())
        return self.stored(name)

    def require(self, name: Any) -> None:
        """Raises an error if a whole file of the source lacks this column. Only tables of files have work to do here.

        With on_missing="skip", a file without the text column would otherwise be skipped in silence.
        """

    def cut_lengths(self) -> frozenset[int] | None:
        """For rows that `tokdata encode` stored with no task: the lengths that it cut any to. None for other rows."""
        return None

    def check_header(self) -> None:
        """Raises an error if the columns' names may really be a file's first row."""

    def classes(self, name: Any) -> list[str] | None:
        """The class names that the source itself declares for a column, if any."""
        return class_names(self.features.get(name))

    def matches(self, wanted: Any) -> list[Any]:
        """The columns that `wanted` may stand for. See `matching`."""
        return matching(self.names, wanted)

    def find(self, wanted: Any, argument: str) -> Any:
        """The table's own name for the column `wanted`. `argument` is the option that named it, for the error."""
        matches = self.matches(wanted)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(
                f"{argument}={excerpt(wanted)} matches several columns: {listing(matches)}. Give the exact name of "
                "one, and rename any that share a name."
            )
        hint = suggestion(str(wanted), map(str, self.names))
        raise MissingColumnError(
            f"{argument}={excerpt(wanted)} is not a column of the source. {self.describe()}{hint}", wanted
        )

    def where(self, name: Any) -> str:
        """Words that name a column after "Row 3" in a message, such as " in column 'title'"."""
        if not self.unnamed:
            return f" in column {excerpt(name)}"
        return " of pairs" if name == PAIR else ""

    def describe(self) -> str:
        """A sentence for an error message that says which columns there are."""
        if self.unnamed:
            return "The source is bare text, with no columns."
        if not self.names:
            return "Its rows are empty. `Trainer` removes every raw column unless remove_unused_columns=False."
        return f"Its columns are {listing(self.names)}."
