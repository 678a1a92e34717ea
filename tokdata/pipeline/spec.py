"""What a task declares about itself. The pipeline, the view and the report all go by this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from tokdata.config.rules import Rules
from tokdata.core.planes import IDS, MARKS, PLANES

Labels = Literal["none", "tokens", "every_token", "tags", "masked", "span"]
TemplatePart = Literal["whole", "opening", "ended", "none"]


@dataclass(frozen=True)
class Output:
    """One sequence of each item.

    Args:
        name: "query" gives the tensors `query_input_ids`, `query_attention_mask` and so on. With no name they are
            `input_ids` and the rest, which only the first output may be.
        column: The role of the text that it is mainly made from, which messages about a row quote.
        labels: What the labels of its tokens are. "tokens" are some of its own ids, "every_token" all of them, "tags"
            classes, "masked" drawn for each batch, and "span" a start and an end position.
        template: How much of the tokenizer's template it gets. "opening" is only what comes before the text, and
            "ended" is a target's: the whole, with an end token if that has none, and with the code of `tgt_lang`.
        rules: Rules of its own, in place of the user's. None removes one of the user's.
        ids_only: Whether it is a single tensor of ids called `name`, padded with -100, as a decoder's labels are.
        has_choices: Whether each item has a pair for each of its choices, so that tensors are (rows, choices, width).
    """

    name: str = ""
    column: str = "text"
    labels: Labels = "none"
    template: TemplatePart = "whole"
    rules: Rules = field(default_factory=Rules)
    ids_only: bool = False
    has_choices: bool = False

    def __post_init__(self) -> None:
        for option, choices in [("labels", get_args(Labels)), ("template", get_args(TemplatePart))]:
            if getattr(self, option) not in choices:
                raise ValueError(f"An Output's {option} must be one of {choices}; got {getattr(self, option)!r}.")

    @property
    def prefix(self) -> str:
        return f"{self.name}_" if self.name else ""

    @property
    def is_causal(self) -> bool:
        """Whether its labels are its own ids, which a model can only be asked to predict from the tokens before."""
        return self.labels in ("tokens", "every_token")

    @property
    def ids_name(self) -> str:
        """What a batch calls its tensor of ids."""
        return self.name if self.ids_only else self.prefix + IDS

    @property
    def tensor_names(self) -> dict[str, str]:
        """Each tensor that it can have, by its name in a batch, with its plain name."""
        if self.ids_only:
            return {self.name: IDS}
        return {self.prefix + name: name for name in (*PLANES, "labels", *MARKS)}

    @property
    def required_columns(self) -> list[str]:
        """What rows that already hold ids must contain, because it cannot be rebuilt from other ids."""
        labels = {"tokens": ["labels"], "tags": ["labels"], "span": list(MARKS)}.get(self.labels, [])
        return [self.ids_name, *(self.prefix + name for name in labels)]


@dataclass(frozen=True)
class TaskSpec:
    """What a task reads and what it gives.

    Args:
        columns: The columns of text that it reads besides `text=`, as {role: column or template}. Under the roles
            "text" and "pair" are the defaults of `text=` and `pair=`.
        values: The columns of other values that it reads, as {role: column}.
        outputs: The sequences of each item.
        takes_pairs: Whether `pair=` may be given. It is the role "pair".
        takes_labels: Whether `labels=` may give each row a label, as it does with no task.
        label_name: What a batch calls the tensor that `labels=` gives.
        takes_classes: Whether `classes=` may be given without `labels=`, for labels that the task reads itself.
        default_rules: Rules that hold unless the user gives others.
        fixed_rules: Rules that hold whatever the user gives.
        refused_rules: Rules that the user may not turn on.
        optional_columns: Columns that it reads only if the source has them.
        packable: Whether its items can be packed, which takes one output whose tokens are its labels.
        may_drop_rows: Whether it takes encoding to know which rows give an item.
        has_alignment: Whether its first output is the text's own tokens, so that `dataset.alignment` applies.
        holds_packs: Whether its items are packs, whose positions restart at each document.
        stacks_outputs: Whether a batch has all of one output's rows and then the next one's, under the plain names.
        stride_yields: Whether windows that are too short for `stride` overlap by less, and so never fail on it.
        mask_probability: The share of tokens that each batch masks, if it masks any.
        batch_options: Its options that take effect only in the collator, which refuses items made under others.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, str] = field(default_factory=dict)
    outputs: Sequence[Output] = (Output(),)
    takes_pairs: bool = False
    takes_labels: bool = False
    takes_classes: bool = False
    default_rules: Rules = field(default_factory=Rules)
    fixed_rules: Rules = field(default_factory=Rules)
    refused_rules: Sequence[str] = ()
    optional_columns: Sequence[str] = ()
    packable: bool = False
    may_drop_rows: bool = False
    has_alignment: bool = False
    holds_packs: bool = False
    stride_yields: bool = False
    mask_probability: float | None = None
    batch_options: str = ""
    label_name: str = "labels"
    stacks_outputs: bool = False

    def __post_init__(self) -> None:
        names = [output.name for output in self.outputs]
        if not names or len(set(names)) < len(names) or "" in names[1:] or self.outputs[0].ids_only:
            raise ValueError(
                f"A task's outputs need different names; got {names}. Only the first may have no name, and the first "
                "may not be ids_only."
            )
        for output in self.outputs:
            if output.column not in ("text", "pair", *self.columns):
                raise ValueError(f"The output {output.name!r} names the role {output.column!r}, which columns= lacks.")
            if output.has_choices and (names != [""] or output.labels != "none" or self.packable):
                raise ValueError("An output with choices must be a task's only one, with no name, labels or packing.")
        if self.packable and names != [""]:
            raise ValueError(f"Only a task with one unnamed output can be packed; this one has the outputs {names}.")
        if self.takes_labels and any("labels" in output.required_columns for output in self.outputs):
            raise ValueError("A task cannot both take labels= and make a tensor called labels. Name its output.")

    @property
    def scores_every_token(self) -> bool:
        """Whether a packed document may be split anywhere, since none of it is a prompt."""
        return self.outputs[0].labels in ("none", "every_token")
