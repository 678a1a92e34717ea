"""The names behind a batch's integer labels.

`datasets` hands over a `ClassLabel` as bare integers, and only some forms of batch say which class each stands for.
Where that is unknown and could change the result, the mapper refuses.
"""

from collections.abc import Mapping
from typing import Any

from tokdata.core.messages import excerpt
from tokdata.pipeline.task import Task
from tokdata.source.lists import read_lists
from tokdata.source.selection import Selection
from tokdata.source.values import Column, is_missing, plain_value, python_values
from tokdata.storing.containers import Container
from tokdata.tasks.words import WordLabels

_NO_LABEL = -1
"""What a `ClassLabel` holds for a row that has no label."""
_REMEDY = (
    "This form of batch does not say, so pass features=dataset.features to encoder.mapper, or features={} if the "
    "column is no ClassLabel."
)


def declare_classes(
    container: Container, selection: Selection, task: Task | None, given: Mapping[str, Any] | None
) -> None:
    """Gives the container's table the features that the user passed, or else those that the batch brought.

    If there are neither, it raises an error where the labels' meaning would depend on them.
    """
    table = container.table
    wanted = task.column if isinstance(task, WordLabels) else selection.labels
    if not isinstance(wanted, str) or len(table.matches(wanted)) != 1:
        return  # There are no classes, or selecting the column will fail with a better message.
    (name,) = table.matches(wanted)
    features = container.features(name) if given is None else given
    if features is not None:
        table.features = features
        return
    labels = table.values(name)
    if isinstance(task, WordLabels):
        labels, _, _ = read_lists(labels, table.where(name), "tags")
    _check_unambiguous(_numbers_in(labels), name, selection)


def _numbers_in(labels: Column) -> set[float]:
    """The different integers and floats in a column. Booleans and NaN do not count."""
    values = map(plain_value, python_values(labels))
    return {value for value in values if type(value) in (int, float) and not is_missing(value)}


def _check_unambiguous(numbers: set[float], name: str, selection: Selection) -> None:
    """Refuses labels that would be read differently if the column were a `ClassLabel`."""
    classes = () if selection.classes is None else selection.classes
    if numbers and any(isinstance(label, str) for label in classes):
        raise ValueError(
            f"The column {excerpt(name)} holds numbers, and classes= holds names. A ClassLabel could number those "
            f"names in another order. {_REMEDY}"
        )
    # The float -1.0 is a value to regress on, and a -1 that is listed in classes= is a class.
    holds_minus_one = any(isinstance(number, int) and number == _NO_LABEL for number in numbers)
    if holds_minus_one and _NO_LABEL not in classes:
        raise ValueError(f"The column {excerpt(name)} holds -1, which in a ClassLabel means no label. {_REMEDY}")
