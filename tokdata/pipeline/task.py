"""The base of every task."""

from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from tokdata.core.ragged import Segments, Sequences, Templated, Texts, Tokens
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import TaskSpec
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader

if TYPE_CHECKING:
    import torch

Result = Tokens | Sequences | Mapping[str, Tokens | Sequences]
"""What `encode` returns: a value for each output by its name, or the value alone if there is one output."""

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
    """Says how rows become items. A subclass is a frozen dataclass of its options, with `spec` and `encode`."""

    def spec(self, tools: Tools) -> TaskSpec:
        """What the task reads and what it gives. `tools` are those of the user's tokenizer and rules, with no task."""
        return TaskSpec()

    def encode(self, rows: Rows, tools: Tools) -> Result:
        """The tokens of each output. Plain `Tokens` are then cut, put in their template and padded by the rules."""
        raise NotImplementedError(f"{type(self).__name__} must define encode(self, rows, tools).")

    def bind(self, tools: Tools, spec: TaskSpec) -> "BoundTask":
        """Called once for each dataset, stream, collator or mapper. Override it if `encode` alone is not enough."""
        return BoundTask(self, tools, spec)

    def identity(self) -> list[Any]:
        """The task's name and options, which a saved state must match.

        An option that was added later is listed only where it differs from its default, so that older states stay
        valid. Its default must therefore behave as the task did without it, and may never change.
        """
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        names = [kind.__name__ for kind in type(self).__mro__]
        original = next((_ORIGINAL_OPTIONS[name] for name in names if name in _ORIGINAL_OPTIONS), ())
        later = {
            field.name: values[field.name]
            for field in fields(self)
            if field.name not in original and values[field.name] != _default_of(field)
        }
        identity = [type(self).__name__, *(values[option] for option in original)]
        return [*identity, dict(sorted(later.items()))] if later else identity


def _default_of(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


class BoundTask:
    """A task with its tools. Its methods are every point at which the pipeline calls a task, with the usual answers."""

    adds_leading_space = False
    """Whether `encode` puts a space before each text, which a saved tokenizer must then do too."""
    ends_encoded_rows = False
    """Whether rows that `tokdata encode` stored with no task get an end token."""
    draws_alike_each_time = False
    """Whether the items are for validation, so that a random transform too must give the same each time."""

    def __init__(self, task: Task, tools: Tools, spec: TaskSpec) -> None:
        self.task, self.tools, self.spec = task, tools, spec

    def read(self, reader: ColumnReader) -> None:
        """Take the task's columns from a table."""
        name = type(self.task).__name__
        reader.read_texts(self.spec.columns, name)
        if self.spec.values:
            values = self.spec.values.items()
            reader.task_data = {role: reader.read_values(column, f"{name}'s column") for role, column in values}

    def encode(self, rows: Rows) -> Result:
        return self.task.encode(rows, self.tools)

    def from_stored(self, stored: Templated) -> Templated:
        """Takes the place of `encode` for rows that already hold ids."""
        return stored

    def after_padding(self, tensors: dict[str, "torch.Tensor"]) -> dict[str, "torch.Tensor"]:
        """A last change to both batches and items."""
        return tensors

    def finish(self, tensors: dict[str, "torch.Tensor"]) -> dict[str, "torch.Tensor"]:
        """A last change to a batch, and never to an item or a stored row."""
        return tensors

    def random_state(self) -> list[int]:
        """What `finish` draws from in this process, for a saved state."""
        return []

    def set_random_state(self, state: list[int]) -> None:
        """Take up what `random_state` gave."""

    def tokens_with_offsets(self, row: Rows) -> Segments:
        """For an alignment: one row's tokens with their offsets, and their word ids as labels."""
        tools = self.tools

        def tokens_of(role: str) -> Tokens:
            word_ids = tools.config.library.encode(row.strings(role), offsets=True)[0].word_ids
            tokens = tools.tokenize_quietly(row, role, offsets=True, trims=tools.trims(row.columns, role))
            return tokens._replace(labels=np.array(word_ids, np.int32))

        return Segments(tokens_of("text"), tokens_of("pair") if "pair" in row.columns else None, row.numbers)

    def texts(self, rows: Rows) -> list[Texts]:
        """For the report: the texts that are tokenized."""
        return [rows.texts(role) for role in rows.columns]

    def typed_texts(self, rows: Rows) -> Texts | None:
        """For the report: what the rows themselves say, if `texts` has a chat template's text too."""
        return None
