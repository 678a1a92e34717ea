"""Arguments to paste, each with its reason."""

from collections.abc import Iterator
from typing import Any

from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.task import DecoderPipeline
from tokdata.source.columns import Columns
from tokdata.tasks.chat.task import Chat

_WASTEFUL = 0.2
Advice = Iterator[tuple[str, str]]


def advice_on(figures: dict[str, Any], pipeline: Pipeline, columns: Columns) -> Advice:
    if not columns.stored:  # Rules for text do nothing to stored ids.
        yield from _on_length(figures, pipeline, columns)
        yield from _on_text(figures, pipeline)
    yield from _on_padding(figures, pipeline)


def _on_length(figures: dict[str, Any], pipeline: Pipeline, columns: Columns) -> Advice:
    cut, is_pair = pipeline.settings.truncation, pipeline.is_pair(columns)
    enough, model_limit = figures["lengths"]["p99"], figures["lengths"]["model_limit"]
    if cut and cut.strategy != "longest_first":  # A lower limit could refuse rows.
        return
    least = pipeline.layout(pair=is_pair).special_count + 1 + (cut.stride * (1 + is_pair) + is_pair if cut else 0)
    skip = ', on_missing="skip"' * isinstance(pipeline.task, Chat)
    if model_limit and enough > model_limit:
        yield f"max_length={model_limit}{skip}", f"is the model's limit; 99% of rows would need {enough:,}"
        if not (cut and cut.windows):
            yield f"max_length={model_limit}, return_overflowing_tokens=True", "makes further rows of what would be cut"
    else:
        yield f"max_length={max(enough, least)}{skip}", "keeps 99% of rows whole"


def _on_text(figures: dict[str, Any], pipeline: Pipeline) -> Advice:
    if (figures["unknown"]["rows"] or figures["vanished"]["rows"]) and not pipeline.settings.refuse_unknown:
        yield 'on_unknown="error"', "refuses rows with text that this tokenizer cannot spell"
    # A Unigram model has its special tokens as entries, so it finds them in text whatever the rule says.
    can_split = pipeline.config.library.model_type != "Unigram" and not isinstance(pipeline.task, Chat)
    if figures["double_bos"]["rows"] == figures["rows"] and pipeline.layout(pair=False).special_count:
        yield "add_special_tokens=False", "is for text that has its special tokens typed in"
    elif figures["special_text"]["rows"] and can_split:
        yield "split_special_tokens=True", "reads special tokens in the text as ordinary characters"


def _on_padding(figures: dict[str, Any], pipeline: Pipeline) -> Advice:
    padding, settings = figures["padding"], pipeline.settings
    if settings.padding.length and padding["fixed"] - padding["longest"] > _WASTEFUL / 2:
        yield 'padding="longest"', f"takes padding from {padding['fixed']:.0%} to {padding['longest']:.0%}"
    if padding["longest"] - padding["by_length"] > _WASTEFUL:
        sampler = f"TokenBatchSampler(dataset, batch_size={padding['batch_size']}, by_length=True)"
        condition = ', with padding="longest"' * bool(settings.padding.length)
        yield sampler, f"takes padding to {padding['by_length']:.0%}{condition}"
    if isinstance(pipeline, DecoderPipeline) and padding["longest"] - padding["packed"] > _WASTEFUL:
        yield f"dataset.pack({padding['pack_length']})", f"takes padding to {padding['packed']:.0%}"
