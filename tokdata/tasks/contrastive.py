"""Several texts in each row, which an embedding model reads one at a time."""

from dataclasses import dataclass

import torch

from tokdata.compat.optional import is_a
from tokdata.compat.trainer import calling_trainer
from tokdata.core.messages import excerpt
from tokdata.core.ragged import Tokens
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader
from tokdata.source.text_template import fields_of


@dataclass(frozen=True, init=False)
class Contrastive(Task):
    """Each column or template is cut and padded apart, under its own name, as sentence-transformers takes them.

    A template is named after its fields, unless it is given by keyword, as in `anchor="query: {question}"`. What
    `labels=` selects is the tensor `label`.

    >>> from tokdata import Collator
    >>> batch = Collator("wordlevel", task=Contrastive("anchor", "positive"))([{"anchor": "a", "positive": "b ab"}])
    >>> batch["anchor_input_ids"].tolist(), batch["positive_input_ids"].tolist()
    ([[5]], [[6, 7]])
    """

    columns: tuple[tuple[str, str], ...]
    """Each output's name with its column or template, in the order that a loss gets them."""

    def __init__(self, /, *columns: str, **named: str) -> None:
        given = [*columns, *named.values()]
        if not given or not all(isinstance(column, str) and column for column in given):
            raise ValueError(
                f"Contrastive takes columns or templates, each as an argument of its own; got {excerpt(given)}."
            )
        names = ["_".join(fields_of(column)) or column for column in columns] + list(named)
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(
                f"Two of these texts would both give {twice}_input_ids. Name them, as in "
                f"Contrastive(anchor={given[0]!r}, positive={given[1]!r})."
            )
        object.__setattr__(self, "columns", tuple(zip(names, given, strict=True)))

    def spec(self, tools: Tools) -> TaskSpec:
        # The names cannot serve as roles, since a column may be called "text" or "pair".
        roles = ["text", *(f"text {place}" for place in range(1, len(self.columns)))]
        return TaskSpec(
            columns={role: column for role, (_, column) in zip(roles, self.columns, strict=True)},
            outputs=[Output(name, column=role) for role, (name, _) in zip(roles, self.columns, strict=True)],
            takes_labels=True,
            label_name="label",
        )

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundContrastive(self, tools, spec)


class _BoundContrastive(BoundTask):
    def read(self, reader: ColumnReader) -> None:
        text, first = reader.selection.text, self.spec.columns["text"]
        # Once a source's first part is read, `text=` holds the source's own spelling of the first column.
        if text not in (None, first, *reader.table.matches(first)):
            raise ValueError(f"{type(self.task).__name__} names its own columns, so leave out text={excerpt(text)}.")
        super().read(reader)

    def encode(self, rows: Rows) -> dict[str, Tokens]:
        tools, tokens = self.tools, {}
        for output in self.spec.outputs:
            tokens[output.name] = tools.tokenize(rows, output.column, limit=tools.token_limit(output.name))
        return tokens

    def finish(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """A sentence-transformers model is saved with its own tokenizer, and would then read text otherwise."""
        trainer = calling_trainer()
        if not is_a(getattr(trainer, "model", None), "sentence_transformers", "SentenceTransformer"):
            return tensors
        if getattr(trainer.args, "prompts", None):
            raise ValueError(
                "The trainer's prompts= would have no effect under this collator. Write each prefix as a template, "
                "as in Contrastive('query: {question}', 'passage')."
            )
        if len(trainer.model.tokenizer) != self.tools.config.library.size(with_added_tokens=True):
            raise ValueError(
                "The collator has another vocabulary than the model's own tokenizer, which is the one that is saved. "
                "Add tokens with model.tokenizer.add_tokens(...), and then give that tokenizer to the collator."
            )
        return tensors
