"""Arguments to paste, each with its reason. Following one must cut no more text, and lose no more, than before."""

from collections.abc import Iterator
from typing import Any

from tokdata.config.rules import Rules
from tokdata.loading.packing.safety import check_isolation, may_use_flash_attention
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.remedies import RESIZE, literal, tokens_to_add, with_added_tokens
from tokdata.report.survey import Survey
from tokdata.source.columns import Columns
from tokdata.tasks.words import WordLabels

_WASTEFUL = 0.2
Advice = Iterator[tuple[str, str]]


def advice_on(figures: dict[str, Any], pipeline: Pipeline, columns: Columns, survey: Survey) -> Advice:
    if not columns.stored:  # Rules for text do nothing to stored ids.
        yield from _on_length(figures, pipeline, columns)
        yield from _on_outer_whitespace(pipeline, columns, survey)
        yield from _on_lost_text(figures, pipeline, survey)
        yield from _on_special_tokens(figures, pipeline, survey)
    yield from _on_padding(figures, pipeline, columns)


def _is_accepted(rules: Rules, pipeline: Pipeline, columns: Columns) -> bool:
    """Whether these rules agree with the user's others."""
    is_pair = columns.is_pair or pipeline.outputs.has_choices
    try:
        pipeline.plain.with_rules(rules).with_task(pipeline.task).tools.first_layout.steps(pair=is_pair)
    except ValueError:
        return False
    return True


def _on_length(figures: dict[str, Any], pipeline: Pipeline, columns: Columns) -> Advice:
    """A limit is only ever raised, unless there are rows that the model cannot take."""
    if any("max_length" in layout.output.rules for layout in pipeline.outputs.input_layouts):
        return  # The task's own limit would take the place of any that the user passed.
    lengths = figures["lengths"]
    if lengths["past_model_limit"]:
        yield from _on_rows_past_the_model(lengths["model_limit"], pipeline, columns)
    elif lengths["limit"] and not pipeline.makes_windows:
        enough = min(lengths["p99"], lengths["model_limit"] or lengths["p99"])
        if enough > lengths["limit"] and _is_accepted({"max_length": enough}, pipeline, columns):
            why = "keeps 99% of rows whole" if enough == lengths["p99"] else "is the model's limit, and cuts less"
            yield f"max_length={enough}", why


def _on_rows_past_the_model(limit: int, pipeline: Pipeline, columns: Columns) -> Advice:
    cut = pipeline.settings.truncation
    if cut and (cut.strategy != "longest_first" or (columns.is_pair and limit <= 2 * cut.stride + 4)):
        return  # A lower limit could refuse rows.
    if not _is_accepted({"max_length": limit}, pipeline, columns):
        return
    if pipeline.makes_windows:
        yield f"max_length={limit}", "is the model's limit"
        return
    skip = ', on_missing="skip"' if pipeline.spec.may_drop_rows else ""
    yield f"max_length={limit}{skip}", "cuts only the rows that are too long for the model"
    if _is_accepted({"max_length": limit, "return_overflowing_tokens": True}, pipeline, columns):
        yield f"max_length={limit}, return_overflowing_tokens=True", "makes further rows of what would be cut"


def _on_outer_whitespace(pipeline: Pipeline, columns: Columns, survey: Survey) -> Advice:
    chars = survey.whitespace.to_strip()
    if chars is None:
        if survey.roles_with_outer_space:
            yield "strip_whitespace=True", "leaves out outer whitespace, which this tokenizer has no token for"
        return
    # Some of the outer whitespace has tokens, and must stay.
    if columns.row_data.numbers is not None:  # These rows came from a transform, which a new one would replace.
        return
    if pipeline.spec.outputs[0].labels == "tags":  # Stripping would move the text from under its spans.
        return
    chosen = {"text": columns.selection.text, "pair": columns.selection.pair}
    # An answer is found by its distance from the start of its context.
    method = "rstrip" if pipeline.spec.outputs[0].labels == "span" else "strip"
    stripped = {}
    for role in sorted(survey.roles_with_outer_space):
        name = chosen.get(role) or pipeline.spec.columns.get(role, role)
        if isinstance(name, str) and name in columns.names:  # Otherwise it is a template, whose spaces are meant.
            value = f"row[{literal(name)}]"
            code = f"{value}.{method}({literal(chars)})"
            if pipeline.settings.on_missing != "error":
                code += f" if isinstance({value}, str) else None"
            stripped[name] = f"{literal(name)}: {code}"
    if stripped:
        transform = f"transform=lambda row: {{{', '.join(stripped.values())}}}"
        yield transform, "strips outer whitespace that has no token; do the same to the text when you serve the model"


def _lost_pieces(figures: dict[str, Any], pipeline: Pipeline, survey: Survey) -> list[str]:
    entries = [*figures["unknown"]["texts"], *figures["vanished"]["texts"]]
    lost = [entry["text"] for entry in entries if not survey.whitespace.is_only_outer(entry["text"])]
    if isinstance(pipeline.task, WordLabels):  # The spaces between its words are the report's own.
        lost = [piece for piece in lost if piece != " "]
    return lost


def missing_tokens(figures: dict[str, Any], pipeline: Pipeline, survey: Survey) -> list[str]:
    """What `add_tokens=` must add for the lost characters or words to be spelt."""
    new_tokens = tokens_to_add(pipeline.engine, _lost_pieces(figures, pipeline, survey))
    rules: Rules = {"add_tokens": with_added_tokens(pipeline.rules, new_tokens)}
    return new_tokens if new_tokens and survey.is_no_worse_with(rules, may_cut_more=True) else []


def _on_lost_text(figures: dict[str, Any], pipeline: Pipeline, survey: Survey) -> Advice:
    lost, new_tokens = _lost_pieces(figures, pipeline, survey), figures["missing_tokens"]
    tokens = with_added_tokens(pipeline.rules, new_tokens)
    if new_tokens and survey.is_no_worse_with({"add_tokens": tokens}):
        share = f"{len(new_tokens):,} of the {len(lost):,}" if len(new_tokens) < len(lost) else "the"
        kind = "characters" if all(len(piece) == 1 for piece in lost) else "words"
        yield f"add_tokens={literal(tokens)}", f"spells {share} lost {kind}; {RESIZE}"


def _on_special_tokens(figures: dict[str, Any], pipeline: Pipeline, survey: Survey) -> Advice:
    # A Unigram model has its special tokens as entries, so it finds them in text whatever the rule says.
    can_split = pipeline.config.library.model_type != "Unigram"
    if pipeline.spec.outputs[0].template == "none":  # The text itself holds the special tokens that it needs.
        can_split = False
    if figures["double_bos"]["rows"] == figures["rows"] and pipeline.template(pair=False).special_count:
        yield "add_special_tokens=False", "is for text that has its special tokens typed in"
    elif figures["special_text"]["rows"] and can_split and survey.is_no_worse_with({"split_special_tokens": True}):
        yield "split_special_tokens=True", "reads special tokens in the text as ordinary characters"


def _can_pack(pipeline: Pipeline, columns: Columns) -> bool:
    if not pipeline.task or not pipeline.spec.packable or columns.row_data.inputs:
        return False
    try:
        check_isolation(pipeline.config, flash=may_use_flash_attention())
    except ValueError:
        return False
    return True


def _on_padding(figures: dict[str, Any], pipeline: Pipeline, columns: Columns) -> Advice:
    padding, settings = figures["padding"], pipeline.settings
    if settings.padding.length and padding["fixed"] - padding["longest"] > _WASTEFUL / 2:
        yield 'padding="longest"', f"takes padding from {padding['fixed']:.0%} to {padding['longest']:.0%}"
    if padding["longest"] - padding["by_length"] > _WASTEFUL:
        sampler = f"TokenBatchSampler(dataset, batch_size={padding['batch_size']}, by_length=True)"
        condition = ', with padding="longest"' if settings.padding.length else ""
        yield sampler, f"takes padding to {padding['by_length']:.0%}{condition}"
    if _can_pack(pipeline, columns) and padding["longest"] - padding["packed"] > _WASTEFUL:
        yield f"dataset.pack({padding['pack_length']})", f"takes padding to {padding['packed']:.0%}"
