"""Label columns as one array: int64 for classes, float32 for numbers and for matrices."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.messages import excerpt, listing, number
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array
from tokdata.source.table import (
    Column,
    Table,
    as_column,
    decoded,
    is_list_type,
    is_missing,
    is_string_type,
    with_wide_offsets,
)
from tokdata.source.texts import holds_text


class Labels(NamedTuple):
    values: Array
    """With NaN, or -100 for a class, where one is missing."""
    missing: Array
    classes: list[Any] | None = None


class LabelType:
    """Holds one type across the parts of a source. Models choose their loss by it, and a part alone cannot tell
    classes from round numbers."""

    def __init__(self) -> None:
        self._type: np.dtype[Any] | None = None

    def __call__(self, labels: Array) -> Array:
        if labels.ndim != 1:
            return labels
        gaps = np.isnan(labels) if labels.dtype.kind == "f" else labels == IGNORED
        if self._type is None and not gaps.all():
            self._type = labels.dtype
        if self._type is None or self._type == labels.dtype:
            return labels
        if self._type.kind == "f":
            return np.where(gaps, np.nan, labels).astype(np.float32)
        if gaps.all():
            return np.full(len(labels), IGNORED)
        row = int((~gaps & (labels % 1 != 0)).argmax())
        raise ValueError(
            f"The labels around row {number(row)} are floats ({labels[row]}), and earlier ones were integers. Give "
            "every row the same type, or use TokenizingDataset, which sees the whole column."
        )


def label_names(table: Table, labels: Any, classes: Sequence[Any] | None) -> list[Any]:
    """The columns that `labels=` names: none if it holds the labels themselves."""
    if isinstance(labels, str | int):
        return [table.find(labels, "labels")]
    is_list = isinstance(labels, list | tuple) or type(labels).__name__ == "Index"
    if not is_list or table.unnamed or not all(isinstance(name, str) for name in labels):
        return []
    are_class_names = classes is not None and not all(map(table.matches, labels))
    return [] if are_class_names else [table.find(name, "labels") for name in labels]


def read_labels(table: Table, labels: Any, classes: Sequence[Any] | None, declared: Sequence[str] | None) -> Labels:
    names = label_names(table, labels, classes)
    if not names:
        column = as_column(labels, "labels")
        return _read_numbers(column, "") if classes is None else _read_classes(column, "", classes, None)
    if not isinstance(labels, str | int):
        if classes is not None:
            raise ValueError("classes= numbers one column. Give labels= that column's name, not a list.")
        return _read_matrix([(table.values(name), table.where(name)) for name in names])

    (name,) = names
    declared = table.classes(name) or declared
    classes = declared if classes is None else classes
    if classes is None:
        return _read_numbers(table.values(name), table.where(name))
    # In a file without types, a class such as "none" or "1.10" must not be parsed as a gap or a number.
    as_typed = table.text(name)
    spelt = not isinstance(as_typed, list) and holds_text(as_typed)
    spelt = spelt and not set(classes).isdisjoint(as_typed.unique().to_pylist())
    return _read_classes(as_typed if spelt else table.values(name), table.where(name), classes, declared)


def read_tags(column: Column, where: str, classes: Sequence[Any] | None, declared: Sequence[str] | None) -> Labels:
    """Classes for words, among which -100 is a wish and not a gap."""
    array, classes = _as_arrow(column, where), declared if classes is None else classes
    unscored = np.zeros(len(array), np.bool_)
    if pa.types.is_signed_integer(array.type):
        unscored = pc.equal(array, IGNORED).fill_null(False).to_numpy(zero_copy_only=False)
    column = pa.chunked_array([pc.if_else(unscored, None, array) if unscored.any() else array])
    tags = _read_numbers(column, where) if classes is None else _read_classes(column, where, classes, declared)
    if len(array) and (tags.values.dtype.kind != "i" or tags.values.ndim != 1):
        raise TypeError(f"The tags{where} are of type {array.type}. Tags are integers or class names.")
    return tags._replace(missing=tags.missing & ~unscored)


def _read_numbers(column: Column, where: str, *, in_matrix: bool = False) -> Labels:
    array = _as_arrow(column, where)
    kind = array.type
    if is_string_type(kind):
        raise _needs_classes(array, where, in_matrix)
    if is_list_type(kind):
        return _read_lists(array, where)
    if (pa.types.is_integer(kind) or pa.types.is_boolean(kind)) and not in_matrix:
        values = array.cast(pa.int64()).fill_null(IGNORED).to_numpy()
        return Labels(values, array.is_null().to_numpy(zero_copy_only=False))
    numeric = (pa.types.is_integer, pa.types.is_boolean, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    if not any(test(kind) for test in numeric):
        raise TypeError(f"The labels{where} are of type {kind}. Labels are numbers, booleans or class names.")
    values = array.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    for row in np.flatnonzero(np.isinf(values))[:1]:
        raise ValueError(f"The label of row {number(row)}{where} is {array[row]}, which is not a finite float32.")
    return Labels(values, np.isnan(values))


def _read_matrix(columns: Sequence[tuple[Column, str]]) -> Labels:
    parts = [_read_numbers(column, where, in_matrix=True) for column, where in columns]
    return Labels(np.column_stack([part.values for part in parts]), np.any([p.missing for p in parts], axis=0))


def _read_classes(column: Column, where: str, classes: Sequence[Any], declared: Sequence[str] | None) -> Labels:
    """Number labels by their place in `classes`. `declared` are the names behind a ClassLabel's integers."""
    array = _as_arrow(column, where)
    if pa.types.is_nested(array.type):
        raise TypeError(f"The labels{where} are lists of classes. Make each a row of 0s and 1s, one for each class.")
    encoded = array.dictionary_encode()
    numbers = {_spelling(name): place for place, name in enumerate(classes)}
    numbers |= {name: place for place, name in enumerate(classes) if isinstance(name, str)}
    # Integers are ids already, unless they could be the names themselves.
    ids_allowed = not any(spelling.lstrip("-").isdigit() for spelling in numbers)

    def number_of(place: int, label: Any) -> int:
        if declared is not None:
            label = declared[label] if 0 <= label < len(declared) else None  # `datasets` writes -1 for none.
        if is_missing(label):
            return IGNORED
        for spelling in (label, _spelling(label)):
            if spelling in numbers:
                return numbers[spelling]
        if ids_allowed and not isinstance(label, str) and label in range(len(classes)):
            return int(label)
        if label == "":
            return IGNORED
        row = pc.index(encoded.indices, place).as_py()
        raise ValueError(
            f"The label of row {number(row)}{where} is {excerpt(label)}, which is not "
            f"one of classes=: {listing(classes)}."
        )

    known = [number_of(place, label) for place, label in enumerate(encoded.dictionary.to_pylist())]
    values = np.array([*known, IGNORED], np.int64)[encoded.indices.fill_null(len(known)).to_numpy()]
    return Labels(values, values == IGNORED, list(classes))


def _spelling(label: object) -> str:
    """One spelling for 1, 1.0 and "1", since a file and its reader decide which of them a label is."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label).strip()


def _as_arrow(column: Column, where: str) -> pa.Array:
    if not isinstance(column, list):
        column = decoded(column)
        return (with_wide_offsets(column) if is_string_type(column.type) else column).combine_chunks()
    values = [None if is_missing(v) else v.tolist() if hasattr(v, "tolist") else v for v in column]
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        present = [(row, value) for row, value in enumerate(values) if value is not None]
        if all(isinstance(value, bool | int) for _, value in present) and isinstance(error, pa.ArrowException):
            return pa.array([value if value is None else int(value) for value in values])
        first = present[0][1]
        row, value = next((pair for pair in present if type(pair[1]) is not type(first)), present[0])
        raise TypeError(
            f"The label of row {number(row)}{where} is {excerpt(value)}, and the first is {excerpt(first)}. "
            "Labels must be all numbers or all class names."
        ) from None


def _read_lists(array: pa.Array, where: str) -> Labels:
    lengths = pc.list_value_length(array).fill_null(-1).to_numpy()
    present = lengths >= 0
    width = lengths[present][0] if present.any() else 0
    for row in np.flatnonzero(present & (lengths != width))[:1]:
        raise ValueError(
            f"Row {number(row)}{where} has {lengths[row]} labels, and the first has {width}. A list of labels is a row "
            "of a matrix, such as a multi-hot vector, so all must be equally long."
        )
    values = np.full((len(array), width), np.nan, np.float32)
    flat = _read_numbers(pa.chunked_array([array.flatten()]), where, in_matrix=True).values
    values[present] = flat.reshape(present.sum(), width)
    return Labels(values, ~present | np.isnan(values).any(axis=1))


def _needs_classes(array: pa.Array, where: str, in_matrix: bool) -> ValueError:
    names = sorted(name for name in pc.unique(array).to_pylist() if name)
    words = [name for name in names if not _is_number(name)]
    # "(1.5)", "−2" and "1.234,5" are numbers in another dress, not names.
    dressed = all(re.fullmatch(r"[\W\d]*\d\W*", word) for word in words)
    if words and (in_matrix or dressed or len(words) < len(names) / 2):
        remedy = "A matrix of labels holds numbers only." if in_matrix else "Pass classes= if these are names."
        row = pc.index(array, words[0]).as_py()
        return ValueError(
            f"The label of row {number(row)}{where} is {excerpt(words[0])}, not a number written like -1234.5. {remedy}"
        )
    if not words and any("." in name for name in names):
        return ValueError(f"The labels{where} are numbers stored as text, such as {excerpt(names[0])}. Convert them.")
    if len(names) > 300 or sum(map(len, names)) > 10_000:
        advice = f"It has {len(names)} different values, such as {listing(names[:3])}: pass classes=sorted(set(...))."
    else:
        advice = f"Check that this list is complete, and pass it for every split:\n    classes={names!r}"
    return ValueError(f"The labels{where} are strings, so they need classes= to be numbered alike everywhere. {advice}")


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
