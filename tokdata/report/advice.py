"""Arguments to paste, each with its reason."""

from collections.abc import Iterator
from typing import Any

from tokdata.pipeline import Pipeline
from tokdata.tasks.task import DecoderPipeline

_WASTEFUL = 0.2


def advice_on(figures: dict[str, Any], pipeline: Pipeline) -> Iterator[tuple[str, str]]:
    lengths, padding, settings = figures["lengths"], figures["padding"], pipeline.settings
    enough, model_limit = lengths["p99"], lengths["model_limit"]
    if model_limit and enough > model_limit:
        yield f"max_length={model_limit}", f"is the model's limit; 99% of rows would need {enough:,}"
        if figures["items"] == figures["rows"]:
            yield "return_overflowing_tokens=True", "makes further rows of what would be cut"
    else:
        yield f"max_length={max(enough, pipeline.template(pair=False).special_count + 1)}", "keeps 99% of rows whole"
    if (figures["unknown"]["rows"] or figures["vanished"]["rows"]) and not settings.refuse_unknown:
        yield 'on_unknown="error"', "refuses rows with text that this tokenizer cannot spell"
    if figures["double_bos"]["rows"] and pipeline.template(pair=False).special_count:
        yield "add_special_tokens=False", "is for text that has its special tokens typed in"
    elif figures["special_text"]["rows"]:
        yield "split_special_tokens=True", "reads special tokens in the text as ordinary characters"
    if settings.padding.length and padding["fixed"] - padding["longest"] > _WASTEFUL / 2:
        yield 'padding="longest"', f"takes padding from {padding['fixed']:.0%} to {padding['longest']:.0%}"
    if padding["longest"] - padding["by_length"] > _WASTEFUL:
        sampler = f"TokenBatchSampler(dataset, batch_size={padding['batch_size']}, by_length=True)"
        condition = ', with padding="longest"' * bool(settings.padding.length)
        yield sampler, f"takes padding to {padding['by_length']:.0%}{condition}"
    if isinstance(pipeline, DecoderPipeline) and padding["longest"] - padding["packed"] > _WASTEFUL:
        yield f"dataset.pack({padding['pack_length']})", f"takes padding to {padding['packed']:.0%}"
