"""The one pipeline behind every entry point: select columns, let the task encode them, and pad."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tokdata.config.locate import Config, load_config, refuse_revision
from tokdata.config.overrides import overridden
from tokdata.config.rules import Rules, check_rules, merged
from tokdata.config.template import Template
from tokdata.core.messages import excerpt, numbered_by
from tokdata.core.planes import IDS, SCORING_MASKS
from tokdata.core.ragged import Array, Segments, Sequences, Templated, Tokens
from tokdata.pipeline.checks import check_vocabulary
from tokdata.pipeline.origin import Origin, OutputKind
from tokdata.pipeline.outputs import Outputs
from tokdata.pipeline.plain import PLAIN_SPEC, PlainTask
from tokdata.pipeline.rows import KeptTokens, Rows
from tokdata.pipeline.selecting import holds_ids, select_ids, select_text
from tokdata.pipeline.spec import TaskSpec
from tokdata.pipeline.stored_ends import with_end_tokens
from tokdata.pipeline.stored_masks import with_masks_as_labels
from tokdata.pipeline.task import Result, Task
from tokdata.pipeline.tools import Tools
from tokdata.pipeline.transforming import is_transformed, select_raw, select_transformed, with_sample
from tokdata.source.columns import Columns
from tokdata.source.row_data import RowData
from tokdata.source.selection import Selection
from tokdata.source.table import Table
from tokdata.tokenize.engine import Engine

if TYPE_CHECKING:
    import torch


class Pipeline:
    """A tokenizer, the user's rules and a task. Whatever differs between tasks is in `bound`."""

    def __init__(
        self, config: Config, engine: Engine, rules: Rules, task: Task | None = None, plain: "Pipeline | None" = None,
        overrides: Rules | None = None,
    ) -> None:  # fmt: skip
        """A pipeline with a task is made by `with_task`."""
        self.config, self.engine, self.task = config, engine, task
        self.plain: Pipeline = plain or self
        """The same tokenizer and rules with no task."""
        self.task_name = type(task).__name__ if task else ""
        self.spec = PLAIN_SPEC if task is None else _checked_spec(task, self.plain)
        self.tools = Tools(config, engine, rules, self.spec, overrides or {})
        self.rules, self.settings = self.tools.rules, self.tools.settings
        self.outputs = Outputs(list(self.tools.layouts.values()))
        self._check_windows()
        self.bound = (task or PlainTask()).bind(self.tools, self.spec)
        kinds = tuple(OutputKind(output.name, output.labels, output.ids_only) for output in self.spec.outputs)
        self.origin = Origin(config.library, self.task_name, kinds, self.spec.takes_pairs, self.spec.batch_options)
        self.prompting: dict[Task, Pipeline] = {}
        """The pipelines that `Encoder.prompts` has made from this one."""
        # Settled now, so that forked workers inherit the fast path and do not each build it every epoch.
        self.path = engine.offsets_path if self.settings.offsets else engine.path
        self.is_deterministic = not config.library.option("dropout")
        """Whether a text gets the same ids each time."""
        check_vocabulary(config)

    def __getstate__(self) -> dict[str, Any]:
        """Less what is built on first use, so that using a collator does not change its fingerprint in `datasets`."""
        return vars(self) | {"prompting": {}}

    def __copy__(self) -> "Pipeline":
        """The copy has its own bound task, and with it its own random state."""
        own = object.__new__(Pipeline)
        vars(own).update(vars(self), bound=copy.copy(self.bound))
        return own

    @classmethod
    def load(cls, tokenizer: object, rules: Mapping[str, Any]) -> "Pipeline":
        checked = check_rules(rules)
        config = load_config(tokenizer, checked.get("split_special_tokens"), checked.get("revision"))
        checked = merged(config.saved_rules or {}, checked)
        config = overridden(config, checked)
        return cls(config, Engine(config.library), checked)

    def with_rules(self, rules: Mapping[str, Any]) -> "Pipeline":
        changes = check_rules(rules)
        if not changes:
            return self
        if changes.get("revision") != self.rules.get("revision"):
            refuse_revision(changes.get("revision"))
        if self.rules.get("strip_whitespace") and changes.get("strip_whitespace") is False:
            raise ValueError("This encoder strips whitespace for good. Load its tokenizer again to keep whitespace.")
        new_rules = merged(self.rules, changes)
        config = overridden(self.config, new_rules)
        engine = self.engine if config.library is self.config.library else Engine(config.library)
        return Pipeline(config, engine, new_rules)

    def with_task(self, task: Task | None, overrides: Rules | None = None) -> "Pipeline":
        """`overrides` take the place of any rule of the user's or the task's."""
        plain = self.plain
        if task is None:
            return plain.with_rules(overrides or {})
        return Pipeline(plain.config, plain.engine, plain.rules, task, plain, overrides)

    def _check_windows(self) -> None:
        """Windows of one sequence can share a target, but nothing says how those of two sequences would pair up."""
        first, *later = self.outputs.layouts
        windowed = [own for own in (first, *later) if own.settings.truncation and own.settings.truncation.windows]
        if windowed and (windowed != [first] or not all(own.output.ids_only for own in later)):
            raise ValueError(f"{self.task_name} has several outputs, so it cannot make windows of them.")

    @property
    def makes_windows(self) -> bool:
        return self.settings.truncation is not None and self.settings.truncation.windows

    def template(self, *, pair: bool) -> Template:
        """That of the first output."""
        return self.tools.first_layout.template(pair=pair)

    def select(self, table: Table, selection: Selection, *, text_only: bool = False, validate: bool = True) -> Columns:
        """The columns of a source, to encode rows from later. With `text_only`, any ids that it holds are ignored."""
        if is_transformed(table, selection):
            columns = with_sample(self.bound, select_raw(self.bound, table, selection))
        elif not text_only and holds_ids(table, selection, self.spec):
            columns = select_ids(self.bound, table, selection, validate=validate)
        else:
            columns = select_text(self.bound, table, selection, validate=validate)
        if table.is_mapped:
            on_disk = ([stamp[:4] for stamp in table.stamps], table.order)
            again = partial(self.select, table, selection, validate=False)
            return replace(columns, on_disk=on_disk, select_again=again)
        return columns

    def select_batch(self, table: Table, selection: Selection, *, text_only: bool = False) -> Columns:
        """Like `select`, for rows that are all encoded at once. A transform is applied now, and once to each."""
        if not is_transformed(table, selection):
            return self.select(table, selection, text_only=text_only)
        raw = select_raw(self.bound, table, selection)
        return select_transformed(self.bound, raw, raw.rows, text_only=text_only, looks_for_classes=True)

    def read(self, columns: Columns, rows: Array) -> tuple[RowData, Sequences]:
        """Encode some rows, after any transform. The `rows` of the result are positions in the data beside it."""
        if columns.raw is None:
            return columns.row_data, self.encode(columns, rows)
        transformed = select_transformed(self.bound, columns, rows)
        with numbered_by(rows):
            return transformed.row_data, self.encode(transformed, transformed.rows)

    def encode(self, columns: Columns, rows: Array, kept: KeptTokens | None = None) -> Sequences:
        """Some rows of columns that need no transform, cut to length."""
        if columns.stored:
            planes = {name: plane.take(rows) for name, plane in columns.stored.items()}
            if columns.cut_lengths is not None:
                planes = {IDS: with_end_tokens(Templated(planes, rows), columns.cut_lengths, self.tools)}
            if not planes.keys().isdisjoint(SCORING_MASKS):
                planes = with_masks_as_labels(planes)
            return self.bound.from_stored(Templated(planes, rows))
        given = Rows(columns.texts, rows, columns.task_data, kept)
        result = self.bound.encode(given)
        if isinstance(result, Sequences) and len(self.outputs.layouts) == 1:
            return result
        return self._as_sequences(given, result)

    def _as_sequences(self, rows: Rows, result: Result) -> Sequences:
        """Checks what a task has returned against its declaration, and cuts what it has left uncut."""
        names = list(self.tools.layouts)
        by_name = result if isinstance(result, Mapping) else {names[0]: result}
        if by_name.keys() != set(names):
            raise ValueError(
                f"{self.task_name}.encode must return a dict with the outputs that its spec declares, {names}; got "
                f"{list(by_name)}."
            )
        parts = []
        for name, layout in self.tools.layouts.items():
            part = by_name[name]
            if not isinstance(part, Sequences):
                if not isinstance(part, Tokens):
                    raise TypeError(
                        f"{self.task_name}.encode gave {excerpt(part)} for the output {name!r}. It must give Tokens, "
                        "such as tools.tokenize(rows) or Tokens.of(lists)."
                    )
                part = self.tools.fit(rows, part, output=name)
            if isinstance(part, Segments) and (part.first.labels is None) != (layout.output.labels == "none"):
                raise ValueError(
                    f"{self.task_name} declares labels={layout.output.labels!r} for the output {name!r}, but its "
                    f"tokens have {'no ' if part.first.labels is None else ''}labels. Make the two agree."
                )
            parts.append(part)
        return parts[0] if len(parts) == 1 else self.outputs.merge(parts)

    def pad(self, sequences: Sequences, numbers: Array) -> dict[str, "torch.Tensor"]:
        """`numbers` are the rows' numbers in their source."""
        tensors, longest = self.outputs.pad(sequences)
        if self.tools.loss.is_too_long(longest):
            lengths = [mask.sum(-1).numpy() for name, mask in tensors.items() if name.endswith("attention_mask")]
            self.tools.loss.report_too_long(np.column_stack(lengths).max(axis=1), numbers)
        return self.bound.after_padding(tensors)


def _checked_spec(task: Task, plain: Pipeline) -> TaskSpec:
    if not isinstance(task, Task):
        raise TypeError(f"task must be one such as CausalLM() or Completion('answer'); got {excerpt(task)}.")
    spec = task.spec(plain.tools)
    if not isinstance(spec, TaskSpec):
        raise TypeError(f"{type(task).__name__}.spec must return a TaskSpec; got {excerpt(spec)}.")
    for rule in spec.refused_rules:
        if plain.rules.get(rule):
            raise ValueError(f"{type(task).__name__} does not work with {rule}=True.")
    return spec
