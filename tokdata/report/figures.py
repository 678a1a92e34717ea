"""A report's figures, as plain values."""

import math
import string
import warnings
from itertools import pairwise
from typing import Any

import numpy as np

from tokdata.config.settings import MAX_WIDTH, Settings
from tokdata.core.messages import TokdataWarning
from tokdata.core.ragged import Array
from tokdata.pipeline.pipeline import Pipeline
from tokdata.planning.batches import Options, plan
from tokdata.planning.order import numbered
from tokdata.planning.packs import plan_packs
from tokdata.report.advice import advice_on, missing_tokens
from tokdata.report.survey import DOUBLED, EMPTY, OUTER_SPACE, SPECIAL, UNKNOWN, VANISHED, Survey
from tokdata.report.view.rules import rules_of
from tokdata.report.vocabulary import unreachable_tokens
from tokdata.source.columns import Columns
from tokdata.tokenize.fates import fates_of

Figures = dict[str, Any]
_BINS, _LISTED, _SHORTEST_PACK = 12, 20, 1024
_PROBES = " \n" + string.ascii_letters + string.digits + string.punctuation + "é中😀"


def config_figures(pipeline: Pipeline, *, probe: bool) -> Figures:
    library = pipeline.config.library
    unreachable = unreachable_tokens(library)
    figures: Figures = {
        "tokenizer": {"name": pipeline.config.name, "model": library.model_type, "path": pipeline.path},
        "rules": [rule._asdict() for rule in rules_of(pipeline)],
        "vocabulary": {
            "size": library.size(with_added_tokens=True),
            "unreachable": len(unreachable),
            "unreachable_examples": unreachable[:_LISTED],
        },
    }
    if probe:
        figures["characters"] = fates_of(pipeline.engine, _PROBES)
    return figures


def _histogram(lengths: Array, limit: int | None) -> list[dict[str, int]]:
    """Even bins for nearly all rows, one for the long tail, and an edge at the limit."""
    least, most = int(lengths.min()), int(lengths.max())
    common = int(np.quantile(lengths, 0.995, method="higher"))
    step = 2 ** int(np.ceil(np.log2(max((common - least) / _BINS, 1))))  # A power of two gives round edges.
    first_top = math.ceil(least / step) * step
    tops = {*range(first_top, common + step, step), most, limit or most}
    edges = [least - 1, *sorted(top for top in tops if least <= top <= most)]
    counts = np.bincount(np.searchsorted(edges, lengths), minlength=len(edges))[1:].tolist()
    bins = zip(pairwise(edges), counts, strict=True)
    return [{"from": below + 1, "to": top, "rows": count} for (below, top), count in bins]


def _limit_of(settings: Settings) -> int | None:
    return settings.truncation.max_length if settings.truncation else None


def _padding(pipeline: Pipeline, by_input: Array, batch_size: int) -> Figures:
    """The share of a batch that is padding, under each way of making batches.

    `by_input` has a line for each sequence that an item gives the model, with its length in every item.
    """
    padding, tokens = pipeline.settings.padding, max(int(by_input.sum(dtype=np.int64)), 1)
    lengths = by_input.max(axis=0)
    if pipeline.outputs.has_choices or pipeline.spec.stacks_outputs:  # They share a tensor, and so a width.
        by_input = np.broadcast_to(lengths, by_input.shape)
    limit = _limit_of(pipeline.settings)
    width = padding.width(max(int(lengths.max()), limit or 0))

    def in_batches(by_length: bool) -> float:
        options = Options(batch_size, None, by_length, True, 0, False, 1)
        items, bounds, _ = plan(numbered(len(lengths)), lengths if by_length else None, options, 0)
        starts = np.sort(bounds[:, 0, 0])
        widths = np.maximum.reduceat(by_input[:, items], starts, axis=1).astype(np.int64)
        widths += -widths % padding.multiple  # Up to the next multiple.
        rows_in_batch = np.diff(starts, append=len(items))
        return 1 - tokens / max(int(widths.sum(axis=0) @ rows_in_batch), 1)

    may_split = pipeline.spec.packable and pipeline.spec.scores_every_token
    pack = max(limit or 0, _SHORTEST_PACK, 0 if may_split else int(lengths.max()))
    pack = min(pack, MAX_WIDTH)  # Planning takes memory for each token of a pack, and max_length may be far more.
    packs = len(plan_packs(lengths, pack, "split").edges) - 1
    shares = {
        "fixed": 1 - tokens / max(width * by_input.size, 1),
        "longest": in_batches(by_length=False),
        "by_length": in_batches(by_length=True),
    }
    if not pipeline.outputs.has_several_inputs:
        shares["packed"] = 1 - tokens / max(packs * pack, 1)
    sizes: Figures = {"batch_size": batch_size, "width": width, "pack_length": pack}
    return sizes | {way: max(share, 0.0) for way, share in shares.items()}


def _scored(pipeline: Pipeline, survey: Survey) -> float | None:
    """The share of tokens that have a label, or None if the items have no labels for tokens."""
    if probability := pipeline.spec.mask_probability:
        special = survey.uses[list(pipeline.config.library.special_ids)].sum()
        return float(probability * (1 - special / max(survey.uses.sum(), 1)))
    return survey.scored / survey.labelled if survey.labelled else None


def data_figures(
    pipeline: Pipeline, columns: Columns, rows: Array, window_lengths: Array | None, batch_size: int
) -> Figures:
    figures: Figures = config_figures(pipeline, probe=False) | {"rows": len(rows)}
    if not len(rows):
        return figures
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TokdataWarning)
        survey = Survey(pipeline, columns, rows)
    layouts, limits = pipeline.outputs.layouts, survey.limits()
    cut = survey.tokens_cut()
    # Of several input sequences, an item's length is that of the longest.
    inputs = [number for number, layout in enumerate(layouts) if not layout.output.ids_only]
    # The histogram can mark one limit, so it shows the input that has the most tokens.
    shown = max(inputs, key=lambda number: survey.lengths[number].sum())
    whole, limit = survey.lengths[shown], limits[shown]
    by_input = (survey.input_lengths() if window_lengths is None else window_lengths[None]).astype(np.int32)
    lengths, tokens = by_input.max(axis=0), by_input.sum(dtype=np.int64)
    model_limit = pipeline.config.model.max_length
    median, p99 = np.quantile(whole, [0.5, 0.99], method="higher").tolist()
    figures["vocabulary"]["used"] = int(np.count_nonzero(survey.uses))
    figures |= {
        "items": len(lengths),
        "tokens": int(tokens),
        "lengths": {
            "min": int(whole.min()), "median": median, "p99": p99, "max": int(whole.max()), "limit": limit,
            "model_limit": model_limit, "past_model_limit": int((lengths > model_limit).sum()) if model_limit else 0,
            "histogram": _histogram(whole, limit or model_limit),
        },
        "cut": {"rows": int(np.count_nonzero(cut)), "tokens": int(cut.sum())},
        "unknown": survey.rows_with(UNKNOWN),
        "vanished": survey.rows_with(VANISHED),
        "outer_whitespace": survey.rows_with(OUTER_SPACE),
        "empty": survey.rows_with(EMPTY),
        "special_text": survey.rows_with(SPECIAL),
        "double_bos": survey.rows_with(DOUBLED),
        "scored": _scored(pipeline, survey),
        "padding": _padding(pipeline, by_input, batch_size),
    }  # fmt: skip
    if len(inputs) > 1:
        figures["lengths"]["output"] = layouts[shown].output.ids_name
    with warnings.catch_warnings():  # Some advice is tried out first.
        warnings.simplefilter("ignore", TokdataWarning)
        figures["missing_tokens"] = missing_tokens(figures, pipeline, survey)
        advice = list(advice_on(figures, pipeline, columns, survey))
    return figures | {"advice": [{"argument": argument, "why": why} for argument, why in advice]}
