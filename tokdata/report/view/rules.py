"""The rules in force, and where each came from."""

from typing import Any, NamedTuple

from tokdata.config.precedence import ARGUMENT, DEFAULT, FILE, choose
from tokdata.config.template import FIRST, SECOND
from tokdata.pipeline.pipeline import Pipeline
from tokdata.report.view.page import render


class Rule(NamedTuple):
    name: str
    value: Any
    origin: str


_TASK = "task"
"""The origin of a rule that the task passed, and not the user."""
_TYPE_IDS = {(True, True): True, (False, True): "for pairs", (False, False): False}


def _rule(pipeline: Pipeline, name: str, value: Any) -> Rule:
    """A rule with its origin."""
    if name in pipeline.rules and name not in pipeline.plain.rules:
        return Rule(name, value, _TASK)
    return Rule(name, value, choose(name, pipeline.config, pipeline.plain.rules).origin)


def _truncation_rules(pipeline: Pipeline) -> list[Rule]:
    truncation = pipeline.settings.truncation
    if truncation is None:
        if "truncation" in pipeline.plain.rules or "max_length" in pipeline.plain.rules:
            return [Rule("max_length", None, ARGUMENT)]
        return [Rule("max_length", None, _TASK if "max_length" in pipeline.rules else DEFAULT)]
    rules = [
        _rule(pipeline, "max_length", truncation.max_length),
        _rule(pipeline, "truncation", truncation.strategy),
        _rule(pipeline, "truncation_side", "left" if truncation.from_left else "right"),
    ]
    if truncation.windows:
        rules.append(_rule(pipeline, "return_overflowing_tokens", True))
        rules.append(_rule(pipeline, "stride", truncation.stride))
    return rules


def _padding_rules(pipeline: Pipeline) -> list[Rule]:
    padding = pipeline.settings.padding
    rules = [
        _rule(pipeline, "padding", f"to {padding.length}" if padding.length else "longest"),
        _rule(pipeline, "padding_side", "left" if padding.on_left else "right"),
        _rule(pipeline, "pad_token", pipeline.config.library.token_of(padding.id)),
    ]
    if padding.multiple > 1:
        rules.append(_rule(pipeline, "pad_to_multiple_of", padding.multiple))
    return rules


def _template_text(pipeline: Pipeline, *, pair: bool) -> str:
    """A template as `tokenizers` writes it, such as "[CLS] $A [SEP]"."""
    try:
        slots = pipeline.template(pair=pair).slots
    except ValueError:
        return "none"
    texts = {FIRST: "$A", SECOND: "$B"}
    return " ".join(texts.get(slot.id) or str(pipeline.config.library.token_of(slot.id)) for slot in slots)


def _template_rules(pipeline: Pipeline) -> list[Rule]:
    if "add_special_tokens" in pipeline.plain.rules:
        origin = ARGUMENT
    elif pipeline.config.library.processors:
        origin = FILE
    else:
        origin = DEFAULT
    rules = [Rule("template", _template_text(pipeline, pair=False), origin)]
    if pipeline.spec.takes_pairs:
        rules.append(Rule("pair template", _template_text(pipeline, pair=True), origin))
    return rules


def rules_of(pipeline: Pipeline) -> list[Rule]:
    """The rules to show: those that shape every batch, then any other that was given, and then the task."""
    rules = [
        *_truncation_rules(pipeline),
        *_padding_rules(pipeline),
        *_template_rules(pipeline),
        _rule(pipeline, "return_token_type_ids", _TYPE_IDS[pipeline.settings.type_ids]),
        _rule(pipeline, "return_position_ids", pipeline.settings.position_ids),
    ]
    shown = {rule.name for rule in rules} | {"add_special_tokens"}  # The templates show that one.
    for name, value in pipeline.rules.items():
        if name not in shown:
            rules.append(_rule(pipeline, name, "given" if name == "chat_template" else value))
    if pipeline.task is not None:
        rules.append(Rule("task", repr(pipeline.task), ARGUMENT))
    return rules


def rules_html(title: str, pipeline: Pipeline) -> str:
    """The table that an encoder, a dataset or a stream draws in a notebook."""
    library = pipeline.config.library
    facts = f"{library.model_type}, {library.size(with_added_tokens=True):,} tokens, path: {pipeline.path}"
    return render("rules", title=title, facts=facts, rules=rules_of(pipeline))
