"""`Files`, the source that says how its files are to be read."""

import codecs
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tokdata.core.messages import excerpt
from tokdata.source.remote.urls import without_credentials

PathName = str | os.PathLike[str]


class ReadingOptions(NamedTuple):
    """The options of `Files` that decide which rows a file holds."""

    format: str | None = None
    columns: tuple[str, ...] | None = None
    separator: str | None = None
    quotes: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip_lines: int = 0

    def given(self) -> dict[str, Any]:
        """Those that do not have their default value."""
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}

    def as_call(self, paths: str, **changes: Any) -> str:
        """The `Files` call with these options and some changes, for a message. `paths` is its first argument."""
        options = self.given() | changes
        arguments = [f"{name}={list(value) if type(value) is tuple else value!r}" for name, value in options.items()]
        return f"Files({', '.join([paths, *arguments])})"


class Files:
    """A source of files, with what their names and contents do not say. It can stand wherever a path can.

    Args:
        paths: A path, a URL, a glob or a folder, or a list of those.
        columns: The names of the columns, for a table with no header or for CoNLL.
        separator: The character between a table's cells.
        quotes: Whether a table's cells may be in quotes. If False, a quote is ordinary text.
        encoding: Any text encoding that Python knows, such as "cp1252" or "utf-16".
        filesystem: One of fsspec or of `pyarrow.fs`, in which the paths lie.
        format: The ending that the files should have had, such as "tsv". "document" makes each file one row.
        decimal: A table's decimal mark, "." or ",". The other may then group thousands.
        skip_lines: How many lines to leave out at the start of each file, such as a title.

    >>> Files("cola/train.tsv", columns=["source", "label", "mark", "text"])
    Files('cola/train.tsv', columns=['source', 'label', 'mark', 'text'])
    """

    def __init__(
        self,
        paths: PathName | Iterable[PathName],
        *,
        columns: Iterable[str] | None = None,
        separator: str | None = None,
        quotes: bool | None = None,
        encoding: str = "utf-8",
        filesystem: Any = None,
        format: str | None = None,
        decimal: str | None = None,
        skip_lines: int = 0,
    ) -> None:
        self.paths = _checked_paths(paths)
        self.filesystem = filesystem
        if separator is not None and (not _is_one_ascii_character(separator) or separator in '"\r\n'):
            raise ValueError(f"separator takes one ASCII character, such as ';' or '\\t'; got {excerpt(separator)}.")
        if quotes is not None and not isinstance(quotes, bool):
            raise TypeError(f"quotes takes True or False; got {excerpt(quotes)}.")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal takes '.' or ','; got {excerpt(decimal)}.")
        if not isinstance(skip_lines, int) or skip_lines < 0:
            raise ValueError(f"skip_lines takes a number of lines, from 0 up; got {excerpt(skip_lines)}.")
        self.options = ReadingOptions(
            format=None if format is None else format.lower().removeprefix("."),
            columns=None if columns is None else _checked_columns(columns),
            separator=separator,
            quotes=quotes,
            decimal=decimal,
            encoding=_checked_encoding(encoding),
            skip_lines=skip_lines,
        )

    def __repr__(self) -> str:
        shown = [without_credentials(path) for path in self.paths]
        return self.options.as_call(repr(shown[0] if len(shown) == 1 else shown))


def _checked_paths(paths: Any) -> Sequence[str]:
    listed = [paths] if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable) else list(paths)
    if isinstance(paths, set | frozenset):
        listed.sort(key=str)
    if not listed or not all(isinstance(path, str | os.PathLike) for path in listed):
        raise TypeError("Files takes a path or a URL, or a list of at least one.")
    return [os.fspath(path) for path in listed]


def _is_one_ascii_character(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii()


def _checked_columns(columns: Iterable[str]) -> tuple[str, ...]:
    names = () if isinstance(columns, str) else tuple(columns)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError(f"columns takes a list with a different name for each column; got {excerpt(columns)}.")
    return names


def _checked_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except (LookupError, TypeError):
        raise ValueError(f"encoding takes a name such as 'cp1252' or 'utf-16'; got {excerpt(encoding)}.") from None
