"""Every kind of source as named columns, each read only when it is asked for."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa

from tokdata.core.messages import excerpt, listing, number, suggestion
from tokdata.core.ragged import Array
from tokdata.source.changes import MappedFiles, Stamp

Column = Any
"""A list of Python values, or a `pyarrow.ChunkedArray`."""
Cells = Mapping[int, Any]
"""A column's values by their rows, for only the rows that have one."""
TEXT, PAIR = "text", "pair"
_MANY_NAMES, _RARE_FROM = 64, 16
"""Among more names than the first, a column is rare if fewer than one row in the second has it."""


class MissingColumnError(ValueError):
    """The table lacks a column, which a later part of its source may still have."""

    def __init__(self, message: str, name: Any = None) -> None:
        super().__init__(message)
        self.name = name


def loose(name: Any) -> str:
    """A column's name without its case and outer spaces."""
    return str(name).strip().casefold()


def matching(names: Sequence[Any], wanted: Any) -> list[Any]:
    """The columns of that name; failing any, those that differ only in case or outer spaces."""
    if exact := [name for name in names if name == wanted]:
        return exact
    loosely = loose(wanted)
    return [name for name in names if loose(name) == loosely]


class Table:
    default_text = TEXT
    is_mapped = False
    """Whether the columns lie in files. They are then never copied, and the table pickles as the way to them."""
    mapped_files: MappedFiles | None = None
    """Those of the files that are the user's, and so may be overwritten."""
    comes_in_parts = False
    """Whether the rows are from files or an iterable, whose parts need not all have the same optional columns."""
    rare: Mapping[Any, Cells] = MappingProxyType({})
    """The columns that few rows have. There may be as many as there are rows, so none is made until it is wanted."""
    order: Array | None = None
    """Each row's place in the `stored` columns, where that is not its own."""
    tokenizers: frozenset[str] = frozenset()
    """The fingerprints that came with the `input_ids` read so far."""
    bare_rows: Column | None = None
    """The rows of a source without columns, whole: one may be a list of words or of messages, and not a pair."""
    features: Mapping[str, Any] = MappingProxyType({})
    """As `datasets` declares them."""

    def __init__(self, names: Iterable[Any], read: Callable[[Any], Column], *, unnamed: bool = False) -> None:
        self.names = list(names)
        self.unnamed = unnamed
        """Whether the source is bare strings or pairs, which go by the names TEXT and PAIR."""
        self.stored = read

    def text(self, name: Any) -> Column:
        """The column as it was typed, for a source that has no types of its own."""
        return self.stored(name)

    def values(self, name: Any) -> Column:
        return self.text(name)

    def sample(self, name: Any) -> Column:
        """Enough of a column to tell what it holds."""
        return list(self.rare[name].values()) if name in self.rare else self.stored(name)

    def require(self, name: Any) -> None:
        """Refuse a column that a whole file lacks. Without its text, a file would otherwise be skipped in silence."""

    def classes(self, name: Any) -> list[str] | None:
        """The class names that the source itself declares for a column."""
        feature = self.features.get(name)
        feature = feature[0] if isinstance(feature, list) else feature
        names: list[str] | None = getattr(getattr(feature, "feature", feature), "names", None)
        return names

    def matches(self, wanted: Any) -> list[Any]:
        return matching(self.names, wanted)

    def find(self, wanted: Any, argument: str) -> Any:
        matches = self.matches(wanted)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"{argument}={excerpt(wanted)} matches several columns: {listing(matches)}.")
        hint = suggestion(str(wanted), map(str, self.names))
        raise MissingColumnError(
            f"{argument}={excerpt(wanted)} is not a column of the source. {self.describe()}{hint}", wanted
        )

    def where(self, name: Any) -> str:
        """A column, as words to follow "Row 3" in a message."""
        if self.unnamed:
            return " of pairs" if name == PAIR else ""
        return f" in column {excerpt(name)}"

    def describe(self) -> str:
        if self.unnamed:
            return "The source is bare text, with no columns."
        if not self.names:
            return "Its rows are empty. `Trainer` removes every raw column unless remove_unused_columns=False."
        return f"Its columns are {listing(self.names)}."


class _DatasetTable(Table):
    def __init__(self, dataset: Any, stamps: Mapping[str, Stamp] | None = None) -> None:
        """`stamps` are those that its files had in the process that pickled it."""
        self._dataset, self.features = dataset, dataset.features
        self.is_mapped = bool(dataset.cache_files)
        self._stamps: dict[str, Stamp] = {}
        for path in (entry["filename"] for entry in dataset.cache_files):
            if stamps and path in stamps:
                stamps[path].check(path)
            with suppress(FileNotFoundError):  # A map outlives its file, which nothing can then change.
                self._stamps[path] = Stamp.of(path)

        places = None if dataset._indices is None else dataset._indices.column(0).to_numpy().astype(np.int64)
        if self._stamps:
            self.mapped_files = MappedFiles(self._stretches(), places)
        # Shuffle, select and filter leave an index. Slicing follows it a row at a time, which suits only a few rows.
        is_sparse = len(dataset) < len(dataset.data) // 64
        self.order = None if is_sparse else places
        super().__init__(dataset.column_names, self.text if is_sparse else dataset.data.column)

    def _stretches(self) -> list[tuple[int, list[Stamp]]]:
        """A joined dataset is a grid of blocks, and each block that is mapped has a path."""
        stretches = []
        for side_by_side in getattr(self._dataset.data, "blocks", [[self._dataset.data]]):
            paths = [getattr(block, "path", None) for block in side_by_side]
            stretches.append((len(side_by_side[0]), [self._stamps[path] for path in paths if path in self._stamps]))
        return stretches

    def __reduce__(self) -> tuple[Any, ...]:
        return _DatasetTable, (self._dataset, self._stamps)

    def text(self, name: Any) -> Column:
        if self.order is not None:
            return with_wide_offsets(self.stored(name)).take(self.order)
        return self._dataset.with_format("arrow").select_columns(name)[:].column(name)


class Overlay(Table):
    """Another table, with some columns added or replaced."""

    def __init__(self, table: Table, columns: Mapping[Any, Column]) -> None:
        self._table, self._columns = table, columns
        names = [*table.names, *(name for name in columns if name not in table.names)]
        super().__init__(names, self._stored, unnamed=table.unnamed)
        self.default_text, self.tokenizers, self.bare_rows = table.default_text, table.tokenizers, table.bare_rows
        self.is_mapped, self.mapped_files, self.order = table.is_mapped, table.mapped_files, table.order
        self.comes_in_parts = table.comes_in_parts

    def _stored(self, name: Any) -> Column:
        return self._columns[name] if name in self._columns else self._table.stored(name)

    def text(self, name: Any) -> Column:
        return self._columns[name] if name in self._columns else self._table.text(name)

    def values(self, name: Any) -> Column:
        return self._columns[name] if name in self._columns else self._table.values(name)

    def sample(self, name: Any) -> Column:
        return self.values(name) if name in self._columns else self._table.sample(name)

    def require(self, name: Any) -> None:
        self._table.require(name)

    def classes(self, name: Any) -> list[str] | None:
        return self._table.classes(name)

    def describe(self) -> str:
        return self._table.describe()


def is_a(value: object, module: str, name: str) -> bool:
    """An isinstance check that imports nothing: the value cannot exist unless its library is loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_column(values: Any, what: str) -> Column:
    if isinstance(values, list):
        return values
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return pa.chunked_array([values]) if isinstance(values, pa.Array) else values
    if is_a(values, "pandas", "Series") and values.dtype != object:
        return as_column(pa.array(values, from_pandas=True), what)
    if is_a(values, "polars", "Series"):
        return as_column(values.to_arrow(), what)
    if is_a(values, "pandas", "DataFrame") or is_a(values, "polars", "DataFrame"):
        values = values.to_numpy()
    if isinstance(values, str | bytes | Mapping | set | frozenset | pa.Table | pa.RecordBatch) or not isinstance(
        values, Iterable
    ):
        raise TypeError(f"{what} must be a sequence with a value for each row; got {type(values).__name__}.")
    if isinstance(values, np.ndarray) or is_a(values, "torch", "Tensor"):
        return values.tolist()  # type: ignore[attr-defined]
    return list(values)


def open_table(source: Any) -> Table:
    if is_a(source, "datasets", "Dataset"):
        return _DatasetTable(source)
    if is_a(source, "datasets", "DatasetDict") or is_a(source, "datasets", "IterableDatasetDict"):
        raise TypeError(f"The source holds the splits {listing(source)}. Pass one, such as source['train'].")
    if is_a(source, "datasets", "IterableDataset"):
        raise TypeError("A dataset needs rows by number. Use TokenizingStream, or load it without streaming=True.")
    if isinstance(source, pa.Table | pa.RecordBatch):
        return Table(source.column_names, lambda name: as_column(source.column(name), "A column"))
    if is_a(source, "polars", "LazyFrame"):
        source = source.collect()
    if is_a(source, "pandas", "DataFrame") or is_a(source, "polars", "DataFrame"):
        return Table(source.columns, lambda name: as_column(source[name], "A column"))
    if isinstance(source, Mapping):
        return Table(source, lambda name: as_column(source[name], f"The column {excerpt(name)}"))
    return table_of_rows(as_column(source, "The source"))


def table_of_texts(texts: Any, pairs: Any) -> Table:
    first = [texts] if isinstance(texts, str) else as_column(texts, "texts")
    if pairs is None:
        return table_of_rows(first)
    second = [pairs] if isinstance(pairs, str) else as_column(pairs, "pairs")
    return _unnamed(first, second)


def _unnamed(*columns: Column) -> Table:
    named = dict(zip((TEXT, PAIR), columns, strict=False))
    return Table(named, named.__getitem__, unnamed=True)


def table_of_rows(rows: Column) -> Table:
    sample = next((row for row in rows if row is not None), None) if isinstance(rows, list) else None
    if isinstance(sample, Mapping):
        _check_rows(rows, lambda row: isinstance(row, Mapping), "a dict")
        names = dict.fromkeys(name for row in rows for name in row or ())
        table = Table(names, lambda name: [row.get(name) if row else None for row in rows])
        if len(names) > _MANY_NAMES:
            table.rare = _rare_columns(rows)
        return table

    def side(name: str) -> Column:
        _check_rows(rows, lambda row: isinstance(row, tuple | list) and len(row) == 2, "a pair of texts")
        return [row and row[name == PAIR] for row in rows]

    table = Table((TEXT, PAIR), side, unnamed=True) if isinstance(sample, tuple | list) else _unnamed(rows)
    table.bare_rows = rows
    return table


def _rare_columns(rows: Sequence[Mapping[Any, Any] | None]) -> dict[Any, Cells]:
    counts = Counter(chain.from_iterable(filter(None, rows)))
    rare: dict[Any, dict[int, Any]] = {name: {} for name, count in counts.items() if count * _RARE_FROM < len(rows)}
    for place, row in enumerate(rows if rare else ()):
        for name in row or ():
            if row and name in rare:
                rare[name][place] = row[name]
    return dict(rare)


def _check_rows(rows: Sequence[Any], fits: Callable[[Any], bool], kind: str) -> None:
    for place, row in enumerate(rows):
        if row is not None and not fits(row):
            raise TypeError(f"Row {number(place)} is {excerpt(row)}, where {kind} was expected. Rows must be alike.")


def python_values(column: Column) -> list[Any]:
    return column if isinstance(column, list) else list(column.to_pylist())


def is_missing(value: object) -> bool:
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None)


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A categorical column as its values."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def with_wide_offsets(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The same values, in a type that can hold more than 2 GB in one array. The values themselves are not copied."""
    return column.cast(_wide(column.type))


def _wide(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_wide(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_wide(kind.value_type))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_wide(kind.value_type), kind.list_size)
    if pa.types.is_binary(kind):
        return pa.large_binary()
    return pa.large_string() if pa.types.is_string(kind) else kind


def is_string_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def is_list_type(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))
