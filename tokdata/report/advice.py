"""Arguments to paste, each with its reason."""

from collections.abc import Iterator
from typing import Any

from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.columns import Columns

_WASTEFUL = 0.2
Advice = Iterator[tuple[str, str]]


def advice_on(figures: dict[str, Any], pipeline: Pipeline, columns: Columns) -> Advice:
    if not columns.stored:  # Rules for text do nothing to stored ids.
        yield from _on_length(figures, pipeline, columns)
        yield from _on_text(figures, pipeline)
    yield from _on_padding(figures, pipeline)


def _on_length(figures: dict[str, Any], pipeline: Pipeline, columns: Columns) -> Advice:
    cut, is_pair = pipeline.settings.truncation, columns.is_pair
    enough, model_limit = figures["lengths"]["p99"], figures["lengths"]["model_limit"]
    if cut and cut.strategy != "longest_first":  # A lower limit could refuse rows.
        return
    if any("max_length" in layout.output.rules for layout in pipeline.outputs.input_layouts):
        return  # The task's own limit would take the place of any that the user passed.
    least = pipeline.template(pair=is_pair).special_count + 1  # The shortest max_length that is accepted.
    if cut:
        least += 2 * cut.stride + 1 if is_pair else cut.stride
    skip = ', on_missing="skip"' if pipeline.spec.may_drop_rows else ""
    if model_limit and enough > model_limit:
        yield f"max_length={model_limit}{skip}", f"is the model's limit; 99% of rows would need {enough:,}"
        if not (cut and cut.windows) and len(pipeline.outputs.input_layouts) == 1:
            yield f"max_length={model_limit}, return_overflowing_tokens=True", "makes further rows of what would be cut"
    else:
        yield f"max_length={max(enough, least)}{skip}", "keeps 99% of rows whole"


def _on_text(figures: dict[str, Any], pipeline: Pipeline) -> Advice:
    if (figures["unknown"]["rows"] or figures["vanished"]["rows"]) and not pipeline.settings.refuse_unknown:
        yield 'on_unknown="error"', "refuses rows with text that this tokenizer cannot spell"
    # A Unigram model has its special tokens as entries, so it finds them in text whatever the rule says.
    can_split = pipeline.config.library.model_type != "Unigram"
    if pipeline.spec.outputs[0].template == "none":  # The text itself holds the special tokens that it needs.
        can_split = False
    if figures["double_bos"]["rows"] == figures["rows"] and pipeline.template(pair=False).special_count:
        yield "add_special_tokens=False", "is for text that has its special tokens typed in"
    elif figures["special_text"]["rows"] and can_split:
        yield "split_special_tokens=True", "reads special tokens in the text as ordinary characters"


def _on_padding(figures: dict[str, Any], pipeline: Pipeline) -> Advice:
    padding, settings = figures["padding"], pipeline.settings
    if settings.padding.length and padding["fixed"] - padding["longest"] > _WASTEFUL / 2:
        yield 'padding="longest"', f"takes padding from {padding['fixed']:.0%} to {padding['longest']:.0%}"
    if padding["longest"] - padding["by_length"] > _WASTEFUL:
        sampler = f"TokenBatchSampler(dataset, batch_size={padding['batch_size']}, by_length=True)"
        condition = ', with padding="longest"' if settings.padding.length else ""
        yield sampler, f"takes padding to {padding['by_length']:.0%}{condition}"
    if pipeline.task and pipeline.spec.packable and padding["longest"] - padding["packed"] > _WASTEFUL:
        yield f"dataset.pack({padding['pack_length']})", f"takes padding to {padding['packed']:.0%}"
