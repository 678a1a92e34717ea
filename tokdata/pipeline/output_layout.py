"""How one of a task's outputs is cut, put in its template and padded."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tokdata.config.languages import target_template
from tokdata.config.locate import Config
from tokdata.config.rules import Rules
from tokdata.config.settings import settle
from tokdata.config.special import end_id
from tokdata.config.template import FIRST, Slot, Template, opening, read_template
from tokdata.core.planes import IDS
from tokdata.core.ragged import Array, Segments, Sequences, Templated, lengths_of
from tokdata.layout.pad import Padder, TemplatedPadder
from tokdata.layout.truncate import Truncator
from tokdata.pipeline.spec import Output
from tokdata.tokenize.long_rows import TokenLimit

if TYPE_CHECKING:
    import torch


def closing(template: Template) -> list[int]:
    """The ids that a single text's template puts after the text."""
    return [slot.id for slot in template.slots[len(opening(template).slots) :]]


class Steps(NamedTuple):
    """For single texts, or for pairs."""

    truncator: Truncator | None
    padder: Padder
    token_limit: TokenLimit | None
    """How many tokens can survive truncation, so that tokenizing may stop there. None means to read it all."""


class OutputLayout:
    def __init__(self, output: Output, config: Config, rules: Rules, *, stride_yields: bool) -> None:
        self.output, self._config, self._rules = output, config, rules
        self.settings = settings = settle(config, rules)
        if stride_yields and settings.truncation:
            self.settings = replace(settings, truncation=replace(settings.truncation, stride_yields=True))
        self.padder = TemplatedPadder(self.settings, is_causal=output.is_causal)
        self._steps: dict[bool, Steps] = {}
        self.steps(pair=False)  # Faults in the rules show now, and not at the first batch.

    def __getstate__(self) -> dict[str, Any]:
        """Less what is built on first use, so that using a collator does not change its fingerprint in `datasets`."""
        return vars(self) | {"_steps": {}}

    def without_template(self) -> "OutputLayout":
        own = copy.copy(self)
        own.output, own._steps = replace(self.output, template="none"), {}
        return own

    def template(self, *, pair: bool) -> Template:
        part, library = self.output.template, self._config.library
        if part == "none" and not pair:
            return Template((Slot(FIRST, 0),))
        adds_tokens = self.settings.add_special_tokens and part != "none"
        template = read_template(library, pair=pair, add_special_tokens=adds_tokens)
        if part == "opening" and not pair:
            return opening(template)
        if part == "ended" and self._config.model.languages is not None:
            return target_template(library, self._config.model.languages)
        if part == "ended" and (end := end_id(self._config, self._rules)) not in closing(template):
            return Template((*template.slots, Slot(end, 0)))
        return template

    def steps(self, *, pair: bool) -> Steps:
        """Built on first use: a config whose pair rules are at fault still serves single texts."""
        if pair not in self._steps:
            settings, template = self.settings, self.template(pair=pair)
            truncator = Truncator(settings.truncation, template) if settings.truncation else None
            limit = None
            if truncator and not truncator.rule.windows and not settings.refuse_unknown:
                limit = TokenLimit(truncator.budget, truncator.rule.from_left)
            padder = Padder(settings, template, is_causal=self.output.is_causal)
            self._steps[pair] = Steps(truncator, padder, limit)
        return self._steps[pair]

    def pad(self, sequences: Sequences) -> tuple[dict[str, "torch.Tensor"], int]:
        """The tensors under their plain names, and the length of the longest row."""
        if isinstance(sequences, Segments):
            return self.steps(pair=sequences.second is not None).padder(sequences)
        return self.padder(sequences)

    def templated(self, sequences: Sequences) -> Templated:
        """The rows in their template, in arrays that hold nothing else."""
        if isinstance(sequences, Segments):
            return self.steps(pair=sequences.second is not None).padder.templated(sequences)
        return self.padder.compact(sequences)

    def lengths(self, sequences: Sequences) -> Array:
        """In their template, with any pads that stored rows already have."""
        if isinstance(sequences, Segments):
            return self.steps(pair=sequences.second is not None).padder.lengths(sequences)
        return lengths_of(sequences.planes[IDS].bounds)
