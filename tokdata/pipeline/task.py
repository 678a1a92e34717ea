"""What all tasks share."""

from dataclasses import MISSING, Field, asdict, dataclass, fields, replace
from typing import Any, ClassVar

from tokdata.config.rules import Rules
from tokdata.config.template import FIRST, Slot, Template
from tokdata.core.messages import excerpt, listing
from tokdata.core.ragged import Segments
from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.columns import Columns, Inputs, ready_inputs, text_inputs
from tokdata.source.selection import Selection
from tokdata.source.table import Table

# Format 1 of saved states lists these options of each task, whatever their values. Never add to this table.
_ORIGINAL_OPTIONS = {
    "AnswerSpans": ("column",),
    "Completion": ("column", "separator"),
    "MaskedLM": ("probability", "whole_word", "seed"),
    "Seq2Seq": ("column", "max_length"),
    "WordLabels": ("column", "all_tokens"),
}


@dataclass(frozen=True)
class Task:
    def identity(self) -> list[Any]:
        """The task's name and options, which a saved state must match.

        An option that was added later is listed only where it differs from its default, so that older states stay
        valid. Its default must therefore behave as the task did without it, and may never change.
        """
        values, names = asdict(self), [kind.__name__ for kind in type(self).__mro__]
        original = next((_ORIGINAL_OPTIONS[name] for name in names if name in _ORIGINAL_OPTIONS), ())
        later = {
            field.name: values[field.name]
            for field in fields(self)
            if field.name not in original and values[field.name] != _default_of(field)
        }
        identity = [type(self).__name__, *(values[option] for option in original)]
        return [*identity, dict(sorted(later.items()))] if later else identity

    def pipeline(self, plain: Pipeline) -> "TaskPipeline":
        raise NotImplementedError


def _default_of(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


def with_task(plain: Pipeline, task: Task | None) -> Pipeline:
    if task is None:
        return plain
    if not isinstance(task, Task):
        raise TypeError(f"task must be one such as CausalLM() or Completion('answer'); got {excerpt(task)}.")
    return task.pipeline(plain)


class TaskPipeline(Pipeline):
    refused_rules: ClassVar[tuple[str, ...]] = ()
    takes_pairs: ClassVar[bool] = False
    takes_classes: ClassVar[bool] = False

    def __init__(self, plain: Pipeline, task: Task, defaults: Rules | None = None) -> None:
        self.task, self._name = task, type(task).__name__
        for rule in filter(plain.rules.get, self.refused_rules):
            raise ValueError(f"{self._name} does not work with {rule}=True.")
        super().__init__(plain.config, plain.engine, (defaults or {}) | plain.rules)
        self.plain = plain

    @property
    def stored_labels(self) -> tuple[str, ...]:
        """What rows that already hold ids must bring, since it takes their text to make."""
        return ("labels",)

    def check_selection(self, selection: Selection) -> Selection:
        if selection.labels is not None:
            raise ValueError(f"{self._name} makes the labels, so leave out labels=. keep= carries a column through.")
        if selection.pair is not None and not self.takes_pairs:
            raise ValueError(f"{self._name} takes no pair=.")
        if selection.classes is not None and not self.takes_classes:
            raise ValueError(f"{self._name} takes no classes=.")
        return replace(selection, also=(*filter(None, [getattr(self.task, "column", None)]), "tools"))

    def _read_ready(self, table: Table, selection: Selection) -> Inputs:
        inputs = ready_inputs(table, selection, free_labels=self.has_free_labels)
        if lacking := [name for name in self.stored_labels if name not in (inputs.stored or ())]:
            raise ValueError(
                f"These rows hold input_ids but not the {listing(lacking)} of {self._name}. Pass the task to the "
                "mapper too, or pass text=. `Trainer` removes what the model's forward does not name."
            )
        classes = None if selection.classes is None else list(selection.classes)
        return inputs._replace(selection=replace(inputs.selection, labels=None), classes=classes)

    def _read_text(self, table: Table, selection: Selection, validate: bool) -> Inputs:
        inputs = text_inputs(table, selection, validate)
        if inputs.second is not None and not self.takes_pairs:
            raise ValueError(f"{self._name} takes single texts, and these rows are pairs.")
        return inputs

    def _find(self, table: Table, column: Any) -> Any:
        return table.find(column, f"{self._name}'s column")


class TextToTextPipeline(TaskPipeline):
    """For a task whose `column` is a target text. That goes where a pair's second would, but makes no pair."""

    def _read_text(self, table: Table, selection: Selection, validate: bool) -> Inputs:
        inputs = text_inputs(table, replace(selection, pair=self._find(table, self.task.column)), validate)
        return inputs._replace(selection=replace(inputs.selection, pair=None))

    def is_pair(self, columns: Columns) -> bool:
        return False


class DecoderPipeline(TaskPipeline):
    """For a model that writes. Its rows hold tokens that are in no text, and it has no segments."""

    refused_rules = ("return_token_type_ids", "return_offsets_mapping", "return_special_tokens_mask")

    def __init__(self, plain: Pipeline, task: Task, defaults: Rules | None = None) -> None:
        super().__init__(plain, task, (defaults or {}) | {"return_token_type_ids": False})

    def placed(self, columns: Columns, row: int) -> Segments:
        raise ValueError(f"{self._name}'s items have no alignment. Make a dataset without the task for that.")


def opening(template: Template) -> Template:
    """A single text's template as far as the text, so that a model can carry on from it."""
    ids = [slot.id for slot in template.slots]
    return Template(template.slots[: ids.index(FIRST) + 1])


def closing(template: Template) -> list[int]:
    return [slot.id for slot in template.slots[len(opening(template).slots) :]]


def ended(template: Template, end_id: int) -> Template:
    return template if end_id in closing(template) else Template((*template.slots, Slot(end_id, 0)))
