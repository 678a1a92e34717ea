"""Label columns as one array: int64 for classes, float32 for numbers and for matrices.

Throughout, `classes` are the names that the user passed, `declared` are those of the source's own `ClassLabel`, and
`where` names the column in an error (see `Table.where`).
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.messages import excerpt, listing, number, numbered_by
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array
from tokdata.source.base_table import Table
from tokdata.source.list_texts import with_lists_parsed
from tokdata.source.texts import holds_text
from tokdata.source.values import (
    Column,
    as_column,
    decoded,
    is_list_type,
    is_missing,
    is_string_type,
    plain_value,
    with_wide_offsets,
)

_MOST_LISTED_CLASSES = 300
_MOST_LISTED_CHARACTERS = 10_000
_FORMATTED_NUMBER = re.compile(r"[\W\d]*\d\W*")
"""Digits and punctuation without a letter, such as "(1.5)", "−2" or "1.234,5"."""
_JOINED = re.compile(r"[,;|[]|\d\.\d")
"""Several classes in one cell. Between tabs, "3,12" has been read as a number by then."""


class Labels(NamedTuple):
    values: Array
    """A missing label is NaN among floats, and -100 among integers."""
    missing: Array
    """For each row, whether its label, or any label in its row of a matrix, is missing."""
    classes: list[Any] | None = None


class LabelType:
    """Gives the labels of every part of a source the dtype of the first part that has a label.

    Models choose their loss by the dtype, and a part whose numbers happen to be whole would look like classes.
    """

    def __init__(self) -> None:
        self._dtype: np.dtype[Any] | None = None

    def __call__(self, labels: Array) -> Array:
        """One part's labels in the common dtype. Floats that follow integers are an error."""
        if labels.ndim != 1:
            return labels
        missing = np.isnan(labels) if labels.dtype.kind == "f" else labels == IGNORED
        if self._dtype is None and not missing.all():
            self._dtype = labels.dtype
        if self._dtype is None or self._dtype == labels.dtype:
            return labels
        if self._dtype.kind == "f":
            return np.where(missing, np.nan, labels).astype(np.float32)
        if missing.all():
            return np.full(len(labels), IGNORED)
        has_fraction = ~missing & (labels % 1 != 0)
        row = int(has_fraction.argmax())
        raise ValueError(
            f"The labels around row {number(row)} are floats ({labels[row]}), and earlier ones were integers. Give "
            "every row the same type, also in a transform. A TokenizingDataset with no transform sees the whole "
            "column, and takes both."
        )


def label_names(table: Table, labels: Any, classes: Sequence[Any] | None) -> list[Any]:
    """The columns that `labels=` names. The list is empty if `labels=` holds the labels themselves."""
    if isinstance(labels, str | int):
        return [table.find(labels, "labels")]
    is_list = isinstance(labels, list | tuple) or type(labels).__name__ == "Index"  # As in `frame.columns[1:]`.
    if not is_list or table.unnamed or not all(isinstance(name, str) for name in labels):
        return []
    if classes is not None and not all(table.matches(name) for name in labels):
        return []  # The strings are each row's class.
    return [table.find(name, "labels") for name in labels]


def read_labels(table: Table, labels: Any, classes: Sequence[Any] | None, declared: Sequence[str] | None) -> Labels:
    """Reads what `labels=` stands for: one column, several columns as a matrix, or the labels themselves."""
    names = label_names(table, labels, classes)
    if not names:
        column = as_column(labels, "labels")
        if classes is None:
            return _read_numbers(column, where="")
        return _read_classes(column, where="", classes=classes, declared=None)
    if isinstance(labels, str | int):
        return _read_column(table, names[0], classes, declared)
    if classes is not None:
        raise ValueError("classes= numbers one column. Give labels= that column's name, not a list.")
    return _read_matrix(table, names)


def read_input(table: Table, name: Any) -> Labels:
    """Reads a column of `inputs=`. It is read as labels are, except that lists of integers stay integers."""
    labels = _read_column(table, name, None, None)
    if labels.values.ndim == 1:
        return labels
    array = _as_arrow(with_lists_parsed(table.values(name)), table.where(name))
    flat = _read_numbers(pa.chunked_array([array.flatten()]), table.where(name)).values
    values = np.zeros(labels.values.shape, flat.dtype)
    is_present = array.is_valid().to_numpy(zero_copy_only=False)
    values[is_present] = flat.reshape(is_present.sum(), *values.shape[1:])
    return labels._replace(values=values)


def read_tags(column: Column, where: str, classes: Sequence[Any] | None, declared: Sequence[str] | None) -> Labels:
    """Reads one class for each word. A tag of -100 asks for its word not to be scored, and is not a missing tag."""
    array = _as_arrow(column, where)
    if classes is None:
        classes = declared
    unscored = np.zeros(len(array), np.bool_)
    if pa.types.is_signed_integer(array.type):
        unscored = pc.equal(array, IGNORED).fill_null(False).to_numpy(zero_copy_only=False)
    if unscored.any():
        array = pc.if_else(unscored, None, array)
    column = pa.chunked_array([array])
    tags = _read_numbers(column, where) if classes is None else _read_classes(column, where, classes, declared)
    if len(array) and (tags.values.dtype.kind != "i" or tags.values.ndim != 1):
        raise TypeError(f"The tags{where} are of type {array.type}. Convert them to integers or class names.")
    return tags._replace(missing=tags.missing & ~unscored)


def _read_column(table: Table, name: Any, classes: Sequence[Any] | None, declared: Sequence[str] | None) -> Labels:
    """Reads one column: as classes if the user or the source names any, and otherwise as numbers."""
    declared = table.classes(name) or declared
    if classes is None:
        classes = declared
    if classes is None:
        return _read_numbers(table.values(name), table.where(name))
    # In a CSV file, a class such as "none" or "1.10" must not be parsed as a missing value or a number.
    column = table.text(name)
    if not _holds_any_class_name(column, classes):
        column = table.values(name)
    return _read_classes(column, table.where(name), classes, declared)


def _holds_any_class_name(column: Column, classes: Sequence[Any]) -> bool:
    """Whether it is an Arrow column of strings, of which at least one is in `classes`."""
    if isinstance(column, list) or not holds_text(column):
        return False
    return not set(classes).isdisjoint(column.unique().to_pylist())


def _read_numbers(column: Column, where: str, *, in_matrix: bool = False) -> Labels:
    """Integers and booleans become int64, and other numbers float32. With `in_matrix`, all become float32."""
    array = _as_arrow(with_lists_parsed(column), where)
    kind = array.type
    if is_string_type(kind):
        raise _string_labels_error(array, where, in_matrix)
    if is_list_type(kind):
        return _read_lists(array, where)
    is_whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    if is_whole and not in_matrix:
        values = array.cast(pa.int64()).fill_null(IGNORED).to_numpy()
        return Labels(values, array.is_null().to_numpy(zero_copy_only=False))
    if not (is_whole or pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)):
        raise TypeError(f"The labels{where} are of type {kind}. Convert them to numbers, booleans or class names.")
    values = array.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    infinite_rows = np.flatnonzero(np.isinf(values))
    if len(infinite_rows):
        row = infinite_rows[0]
        raise ValueError(
            f"The label of row {number(row)}{where} is {array[row]}, which is not a finite float32. Rescale the "
            "labels, or leave the row out."
        )
    return Labels(values, np.isnan(values))


def _read_matrix(table: Table, names: Sequence[Any]) -> Labels:
    """Several columns of numbers, side by side."""
    columns = [_read_numbers(table.values(name), table.where(name), in_matrix=True) for name in names]
    values = np.column_stack([column.values for column in columns])
    return Labels(values, np.any([column.missing for column in columns], axis=0))


def _read_lists(array: pa.Array, where: str) -> Labels:
    """A column of equally long lists of numbers as a matrix."""
    if is_string_type(array.type.value_type):
        raise _string_labels_error(array.flatten(), where, in_matrix=False)
    lengths = pc.list_value_length(array).fill_null(-1).to_numpy()
    present = lengths >= 0
    width = lengths[present][0] if present.any() else 0
    unlike_rows = np.flatnonzero(present & (lengths != width))
    if len(unlike_rows):
        row = unlike_rows[0]
        raise ValueError(
            f"Row {number(row)}{where} has {lengths[row]} labels, and the first has {width}. A list of labels is a row "
            "of a matrix, such as a multi-hot vector, so all must be equally long. For lists of classes, pass classes=."
        )
    values = np.full((len(array), width), np.nan, np.float32)
    flat = _read_numbers(pa.chunked_array([array.flatten()]), where, in_matrix=True).values
    values[present] = flat.reshape(present.sum(), width)
    return Labels(values, ~present | np.isnan(values).any(axis=1))


def _read_classes(column: Column, where: str, classes: Sequence[Any], declared: Sequence[str] | None) -> Labels:
    """Replaces each label by its position in `classes`. With `declared`, the column holds positions in that list."""
    if not any(str(name).startswith("[") for name in classes):  # A class may be a range, such as "[0, 10]".
        column = with_lists_parsed(column)
    array = _as_arrow(column, where)
    if is_list_type(array.type):
        return _read_class_lists(array, where, classes, declared)
    if pa.types.is_nested(array.type):
        raise TypeError(f"The labels{where} are of type {array.type}. Convert them to class names, or lists of those.")
    class_ids = _ClassIds(classes)
    # Each distinct label is looked up once. `encoded.indices` says which of them each row has.
    encoded = array.dictionary_encode()
    ids = []
    for index, label in enumerate(encoded.dictionary.to_pylist()):
        if declared is not None:
            label = declared[label] if 0 <= label < len(declared) else None  # `datasets` writes -1 for no label.
        class_id = class_ids.find(label)
        if class_id is None:
            row = pc.index(encoded.indices, index).as_py()
            if_several = " Write several classes as a list, such as ['a', 'b']." if _JOINED.search(str(label)) else ""
            raise ValueError(
                f"The label of row {number(row)}{where} is {excerpt(label)}, which is not "
                f"one of classes=: {listing(classes)}. Add it to classes=, or correct the row.{if_several}"
            )
        ids.append(class_id)
    index_for_nulls = len(ids)
    ids.append(IGNORED)
    values = np.array(ids, np.int64)[encoded.indices.fill_null(index_for_nulls).to_numpy()]
    return Labels(values, values == IGNORED, list(classes))


def _read_class_lists(array: pa.Array, where: str, classes: Sequence[Any], declared: Sequence[str] | None) -> Labels:
    """Each row's list of classes as a row of 0s and 1s, one for each class. A row that is that already stays so."""
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    entries, owners = array.flatten(), np.repeat(np.arange(len(array)), lengths)
    values = np.zeros((len(array), len(classes)), np.float32)
    is_vector = np.zeros(len(array), np.bool_) if declared else _are_vectors(entries, owners, lengths, classes, where)
    in_vector = is_vector[owners]
    if in_vector.any():
        numbers = entries.filter(in_vector).cast(pa.float32()).to_numpy(zero_copy_only=False)
        values[is_vector] = numbers.reshape(-1, len(classes))

    owners = owners[~in_vector]
    with numbered_by(owners):
        ids, has_gap, _ = _read_classes(pa.chunked_array([entries.filter(~in_vector)]), where, classes, declared)
    if ids.ndim != 1:
        raise TypeError(f"The labels{where} are lists of lists. Give each row one list of its classes.")
    values[owners[~has_gap], ids[~has_gap]] = 1
    values[owners[has_gap]] = np.nan
    values[array.is_null().to_numpy(zero_copy_only=False)] = np.nan
    return Labels(values, np.asarray(np.isnan(values).any(axis=1)), list(classes))


def _are_vectors(entries: pa.Array, owners: Array, lengths: Array, classes: Sequence[Any], where: str) -> Array:
    """For each row, whether its list has a number for each class, and is not a list of the ids of its classes."""
    is_full: Array = lengths == len(classes)
    if pa.types.is_floating(entries.type) or pa.types.is_boolean(entries.type):
        return is_full
    if not pa.types.is_integer(entries.type):
        return np.zeros_like(is_full)
    numbers = entries.fill_null(0).to_numpy()
    is_vector: Array = is_full & (np.bincount(owners, (numbers != 0) & (numbers != 1), len(lengths)) == 0)
    # With more than two classes, such a list would name one of them twice.
    if len(classes) <= 2 and is_vector.any():
        raise ValueError(
            f"The label of row {number(is_vector.argmax())}{where} may list the ids of its classes, or have a 0 or 1 "
            "for each class. List the classes by their names, or leave out classes= if it is the latter."
        )
    return is_vector


class _ClassIds:
    """Finds a label's position in a list of classes."""

    def __init__(self, classes: Sequence[Any]) -> None:
        self._count = len(classes)
        self._ids = {_spelling(name): position for position, name in enumerate(classes)}
        # The exact strings are added too, for classes that differ only in outer spaces.
        self._ids |= {name: position for position, name in enumerate(classes) if isinstance(name, str)}
        self._has_integer_names = any(spelling.lstrip("-").isdigit() for spelling in self._ids)

    def find(self, label: Any) -> int | None:
        """The label's id, -100 if the label is missing or empty, or None if it is not one of the classes."""
        if is_missing(label):
            return IGNORED
        for spelling in (label, _spelling(label)):
            if spelling in self._ids:
                return self._ids[spelling]
        # An integer is an id already, unless it could be meant as a name.
        if not self._has_integer_names and not isinstance(label, str) and label in range(self._count):
            return int(label)
        if label == "":
            return IGNORED
        return None


def _spelling(label: object) -> str:
    """A label as a string that is the same for 1, 1.0 and "1", since a file's reader may give any of those."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label).strip()


def _as_arrow(column: Column, where: str) -> pa.Array:
    """A column of labels as one Arrow array, with null for every missing value of a list."""
    if not isinstance(column, list):
        column = decoded(column)
        if is_string_type(column.type):
            column = with_wide_offsets(column)
        return column.combine_chunks()
    values = [None if is_missing(value) else plain_value(value) for value in column]
    try:
        return pa.array(values)
    except OverflowError:
        raise _mixed_labels_error(values, where) from None
    except pa.ArrowException:
        if not all(isinstance(value, bool | int | None) for value in values):
            raise _mixed_labels_error(values, where) from None
    # Arrow refuses booleans among integers.
    return pa.array([None if value is None else int(value) for value in values])


def _mixed_labels_error(values: list[Any], where: str) -> TypeError:
    """The error for labels that fit no one Arrow type. It names the first whose type is not that of the first label."""
    rows = [row for row, value in enumerate(values) if value is not None]
    first = values[rows[0]]
    row = next((row for row in rows if type(values[row]) is not type(first)), rows[0])
    return TypeError(
        f"The label of row {number(row)}{where} is {excerpt(values[row])}, and the first is {excerpt(first)}. "
        "Labels must be all numbers or all class names."
    )


def _string_labels_error(array: pa.Array, where: str, in_matrix: bool) -> ValueError:
    """The error for strings without `classes=`. Its advice depends on whether they look like numbers or like names."""
    strings = sorted(string for string in pc.unique(array).to_pylist() if string)
    non_numbers = [string for string in strings if not _is_number(string)]
    if non_numbers:
        are_formatted_numbers = all(_FORMATTED_NUMBER.fullmatch(string) for string in non_numbers)
        most_are_numbers = len(non_numbers) < len(strings) / 2
        if in_matrix or are_formatted_numbers or most_are_numbers:
            remedy = "A matrix of labels holds numbers only." if in_matrix else "Pass classes= if these are names."
            if are_formatted_numbers and "," in non_numbers[0]:
                remedy += " For a table's decimal comma, pass Files(path, decimal=','), and for thousands decimal='.'."
            row = pc.index(array, non_numbers[0]).as_py()
            return ValueError(
                f"The label of row {number(row)}{where} is {excerpt(non_numbers[0])}, not a number written like "
                f"-1234.5. {remedy}"
            )
    elif any("." in string for string in strings):
        return ValueError(f"The labels{where} are numbers stored as text, such as {excerpt(strings[0])}. Convert them.")

    if len(strings) > _MOST_LISTED_CLASSES or sum(map(len, strings)) > _MOST_LISTED_CHARACTERS:
        examples = listing(strings[:3])
        advice = f"It has {len(strings)} different values, such as {examples}: pass classes=sorted(set(...))."
    else:
        advice = f"Check that this list is complete, and pass it for every split:\n    classes={strings!r}"
    return ValueError(f"The labels{where} are strings, so they need classes= to be numbered alike everywhere. {advice}")


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
