"""The rules in force, and where each came from."""

from typing import Any, NamedTuple

from tokdata.config.template import FIRST, SECOND
from tokdata.pipeline.pipeline import Pipeline
from tokdata.report.view.page import render


class Rule(NamedTuple):
    name: str
    value: Any
    origin: str


def _template(pipeline: Pipeline, pair: bool) -> str:
    try:
        slots = pipeline.template(pair=pair).slots
    except ValueError:
        return "none"
    texts, library = {FIRST: "$A", SECOND: "$B"}, pipeline.config.library
    return " ".join(texts.get(slot.id) or str(library.token_of(slot.id)) for slot in slots)


def rules_of(pipeline: Pipeline) -> list[Rule]:
    config, settings = pipeline.config, pipeline.settings
    model, cut, pad = config.model, settings.truncation, settings.padding

    def rule(name: str, value: Any, *, file: Any = None, model_files: Any = None, by: tuple[str, ...] = ()) -> Rule:
        claims = {
            "argument": any(given in pipeline.plain.rules for given in (name, *by)),
            "task": name in pipeline.rules,
            "file": file,
            "model's files": model_files,
        }
        return Rule(name, value, next((origin for origin, holds in claims.items() if holds), "default"))

    rules = [
        rule(
            "max_length",
            cut and cut.max_length,
            file=cut and config.truncation,
            model_files=cut,
            by=() if cut else ("truncation",),
        )
    ]
    if cut:
        rules += [
            rule("truncation", cut.strategy, file=config.truncation),
            rule(
                "truncation_side",
                "left" if cut.from_left else "right",
                file=config.truncation,
                model_files=model.truncation_side,
            ),
        ]
    if cut and cut.windows:
        rules += [rule("return_overflowing_tokens", True), rule("stride", cut.stride, file=config.truncation)]
    rules += [
        rule("padding", f"to {pad.length}" if pad.length else "longest", file=config.padding),
        rule("padding_side", "left" if pad.on_left else "right", file=config.padding, model_files=model.padding_side),
        rule(
            "pad_token", config.library.token_of(pad.id), file=config.padding, model_files=model.pad_token is not None
        ),
        *[rule("pad_to_multiple_of", pad.multiple, file=config.padding)] * (pad.multiple > 1),
        rule("template", _template(pipeline, False), file=config.library.processors, by=("add_special_tokens",)),
    ]
    if getattr(pipeline, "takes_pairs", True):
        rules += [
            rule("pair template", _template(pipeline, True), file=config.library.processors, by=("add_special_tokens",))
        ]
    type_ids = {(True, True): True, (False, True): "for pairs", (False, False): False}[settings.type_ids]
    rules += [
        rule("return_token_type_ids", type_ids, model_files=model.takes_type_ids is not None),
        rule("return_position_ids", settings.position_ids),
    ]
    shown = {rule.name for rule in rules} | {"add_special_tokens"}
    others = {name: "given" if name == "chat_template" else value for name, value in pipeline.rules.items()}
    rules += [rule(name, value) for name, value in others.items() if name not in shown]
    return rules + [Rule("task", repr(pipeline.task), "argument")] * (pipeline.task is not None)


def rules_html(title: str, pipeline: Pipeline) -> str:
    library = pipeline.config.library
    facts = f"{library.model_type}, {library.size(with_added_tokens=True):,} tokens, path: {pipeline.path}"
    return render("rules", title=title, facts=facts, rules=rules_of(pipeline))
