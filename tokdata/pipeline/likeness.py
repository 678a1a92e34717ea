"""Whether items may share a batch. Ids, labels and class numbers mean something only beside their own dataset's."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tokdata.config.fingerprint import tokenizer_fingerprint
from tokdata.config.library import Library
from tokdata.pipeline.origin import Origin
from tokdata.pipeline.pipeline import Pipeline

_REMEDY = "Build every dataset alike, or give each its own loader with its own collate."


class _Kind(NamedTuple):
    origin: Origin
    is_pack: bool


def with_classes(pipeline: Pipeline, classes: Iterable[Any] | None) -> Pipeline:
    """A copy whose items say how their classes are numbered."""
    own = copy.copy(pipeline)
    if classes is not None:
        own.origin = pipeline.origin.with_classes(classes)
    return own


def check_items(rows: Sequence[Any], collator: Pipeline, *, is_a_datasets_own: bool) -> None:
    """Refuse items that are unlike each other, or unlike what the collator was made for. Other rows are not known."""
    own_origin = collator.origin
    if not [row for row in rows if getattr(row, "origin", None) is not own_origin]:
        return  # They are all from the collator's own dataset.
    # A dataset's items share one origin object, so this leaves one row of each dataset.
    examples = {id(getattr(row, "origin", None)): row for row in rows}.values()
    kinds = list(dict.fromkeys(_Kind(row.origin, row.is_pack) for row in examples if getattr(row, "origin", None)))
    own = _Kind(collator.origin, collator.spec.holds_packs)
    for place, kind in enumerate(kinds):
        # A `Collator` that the user made may finish plain items for its task, or only pad those of any task.
        _check_alike(own, kind, compares_tasks=is_a_datasets_own or bool(own.origin.task and kind.origin.task))
        for earlier in kinds[:place]:
            _check_alike(earlier, kind, compares_tasks=True)


def _check_alike(first: _Kind, second: _Kind, *, compares_tasks: bool) -> None:
    if not are_one_tokenizer(first.origin.library, second.origin.library):
        raise ValueError(f"Some of these items come from another tokenizer, whose ids mean other tokens. {_REMEDY}")
    if first.is_pack != second.is_pack and (compares_tasks or first.is_pack):
        raise ValueError(
            "Packs and unpacked rows cannot share a batch, and packs need their own collator: padding one would let "
            "its documents see each other. Pass packed.collate, which also takes whole batches of unpacked rows."
        )
    tasks = [_task_of(kind.origin) for kind in (first, second)]
    if compares_tasks and tasks[0] != tasks[1]:
        raise ValueError(
            f"These items come from another task: they were made for {tasks[1]}, and are batched for {tasks[0]}. "
            f"{_REMEDY}"
        )
    classes = first.origin.classes, second.origin.classes
    if None not in classes and classes[0] != classes[1]:
        raise ValueError(
            "Some of these items come from a dataset with other classes, or the same ones in another order, so one "
            "number would mean different classes. Pass classes=train.classes to every other dataset."
        )


def _task_of(origin: Origin) -> str:
    return f"{origin.task}({origin.batch_options})" if origin.task else "no task"


def are_one_tokenizer(first: Library | None, second: Library | None) -> bool:
    """None is a tokenizer that this process has not loaded, of which nothing can be said."""
    if first is None or second is None or first is second or first.key == second.key:
        return True
    return tokenizer_fingerprint(first) == tokenizer_fingerprint(second)
