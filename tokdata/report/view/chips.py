"""A batch as rows of chips, one for each token."""

import codecs
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch

from tokdata.config.library import Library
from tokdata.config.spelling import Spelling
from tokdata.config.template import FIRST, SECOND, read_template
from tokdata.core.messages import excerpt
from tokdata.core.planes import IGNORED, MARKS, SOURCE_ROW
from tokdata.pipeline.batch import Batch
from tokdata.report.view.page import render

_ROWS_OPEN, _ROWS_FOLDED = 6, 26
_CHIPS_AT_EACH_END = 200
_BLANKS = str.maketrans({"\n": "↵", "\t": "→"})
LEGEND = {
    "special": "special", "unknown": "unknown", "pad": "padding", "second": "second text", "masked": "masked",
    "scored": "scored", "boundary": "new document",
}  # fmt: skip


class Chip(NamedTuple):
    text: str
    kinds: tuple[str, ...] = ()
    hover: str = ""
    note: str = ""
    """Written small beside the text: a tag, or the token under a mask."""


class Line(NamedTuple):
    title: str
    chips: list[Chip]
    target: list[Chip]
    label: str


class _Reader:
    def __init__(self, library: Library | None) -> None:
        self._library, self._spelling = library, library and Spelling(library)
        self._special = library.special_ids if library else frozenset()

    def texts(self, ids: Sequence[int]) -> list[str]:
        """A character that is spread over several tokens shows in the last of them."""
        if not (self._library and self._spelling):
            return list(map(str, ids))
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        tokens = (self._library.token_of(token) or f"<{token}>" for token in ids)
        return [decoder.decode(self._spelling(token)).translate(_BLANKS) or "…" for token in tokens]

    def kinds(self, token: int) -> tuple[str, ...]:
        if self._library and token == self._library.unknown_id:
            return ("unknown",)
        return ("special",) if token in self._special else ()

    def hover(self, token: int) -> str:
        return f"id {token}" + (f": {self._library.token_of(token)}" if self._library else "")

    def second_start(self, ids: list[int], types: list[int]) -> int:
        """By the type ids or, where a template gives both texts the same, by the tokens between them."""
        if len(set(types)) > 1 or self._library is None:
            return next((at for at, kind in enumerate(types) if kind != types[0]), len(ids))
        try:
            slots = read_template(self._library, pair=True, add_special_tokens=True).slots
        except ValueError:
            return len(ids)
        order = [slot.id for slot in slots]
        between = order[order.index(FIRST) + 1 : order.index(SECOND)]
        if not between or (types and len({slot.type_id for slot in slots}) > 1):
            return len(ids)
        return next(
            (at + len(between) for at in range(1, len(ids)) if ids[at : at + len(between)] == between), len(ids)
        )


def _real_places(row: dict[str, Any], is_packed: bool) -> list[bool]:
    if not is_packed:
        return list(map(bool, row.get("attention_mask", [1] * len(row["input_ids"]))))
    # A pack's pads are its last document, with one id throughout and nothing scored.
    ids, last = row["input_ids"], max(at for at, position in enumerate(row["position_ids"]) if position == 0)
    are_pads = last > 0 and len(set(ids[last:])) == 1 and set(row.get("labels", [IGNORED])[last:]) <= {IGNORED}
    return [at < last or not are_pads for at in range(len(ids))]


def _chips(row: dict[str, Any], reader: _Reader, task: str, is_packed: bool) -> Iterator[Chip]:
    ids, real = row["input_ids"], _real_places(row, is_packed)
    labels = row.get("labels") if _has_token_labels(row, task) else None
    first_real = real.index(True) if True in real else 0
    own = slice(first_real, first_real + sum(real))
    can_be_pair = not is_packed and task in ("", "MaskedLM", "AnswerSpans")
    second = first_real + reader.second_start(ids[own], row.get("token_type_ids", [])[own]) if can_be_pair else len(ids)
    start, end = (row.get(name, -1) for name in MARKS)
    for at, (token, text) in enumerate(zip(ids, reader.texts(ids), strict=True)):
        if not real[at]:
            yield Chip(text, ("pad",), reader.hover(token))
            continue
        if is_packed and at and row["position_ids"][at] == 0:
            yield Chip("", ("boundary",), LEGEND["boundary"])
        kinds, hover, note = reader.kinds(token), reader.hover(token), ""
        kinds += ("second",) * (at >= second and "special" not in kinds)
        label = labels[at] if labels else IGNORED
        if label != IGNORED and task == "MaskedLM":
            kinds, note = (*kinds, "masked", "scored"), reader.texts([label])[0]
        elif label != IGNORED or start <= at <= end:
            kinds, note = (*kinds, "scored"), str(label) * (task == "WordLabels" or label not in (token, IGNORED))
        yield Chip(text, kinds, hover + f", label {label}" * (label != IGNORED), note)


def _has_token_labels(row: dict[str, Any], task: str) -> bool:
    labels = row.get("labels")
    is_list = isinstance(labels, list) and all(isinstance(label, int) for label in labels)
    return is_list and task != "Seq2Seq" and len(row["labels"]) == len(row["input_ids"])


def _folded(chips: Iterator[Chip]) -> list[Chip]:
    shown = []
    for is_pad, group in groupby(chips, lambda chip: chip.kinds == ("pad",)):
        run = list(group)
        shown += [run[0]._replace(note=f"×{len(run):,}")] if is_pad and len(run) > 3 else run
    hidden = len(shown) - 2 * _CHIPS_AT_EACH_END
    if hidden > 1:
        shown[_CHIPS_AT_EACH_END:-_CHIPS_AT_EACH_END] = [Chip(f"… {hidden:,} more …", ("fold",))]
    return shown


def _line(batch: Batch, place: int, reader: _Reader, task: str) -> Line:
    row = {name: value[place].tolist() for name, value in batch.items() if _is_by_row(name, value, batch)}
    chips, target, label = _folded(_chips(row, reader, task, "use_cache" in batch)), [], ""
    if task == "Seq2Seq" and "labels" in row:
        ids = [token for token in row["labels"] if token != IGNORED]
        pairs = zip(ids, reader.texts(ids), strict=True)
        target = _folded(Chip(text, (*reader.kinds(id), "scored"), reader.hover(id)) for id, text in pairs)
    elif "labels" in row and not _has_token_labels(row, task):
        label = f"{row['labels']:g}" if isinstance(row["labels"], float) else excerpt(row["labels"])
    source = batch.extras[SOURCE_ROW][place] if SOURCE_ROW in batch.extras else place
    return Line(f"{len(source)} docs" if isinstance(source, list) else f"row {source}", chips, target, label)


def _is_by_row(name: str, value: Any, batch: Batch) -> bool:
    return (
        torch.is_tensor(value)
        and value.shape[:1] == batch["input_ids"].shape[:1]
        and not name.startswith("cu_seq_lens")
    )


def batch_html(batch: Batch) -> str:
    library, task = batch.origin[:2] if batch.origin else (None, "")
    reader, count = _Reader(library), len(batch["input_ids"])
    lines = [_line(batch, place, reader, task) for place in range(min(count, _ROWS_OPEN + _ROWS_FOLDED))]
    kinds = {kind for line in lines for chip in line.chips + line.target for kind in chip.kinds}
    return render(
        "batch", title=repr(batch)[1:-1], lines=lines[:_ROWS_OPEN], folded=lines[_ROWS_OPEN:], rest=count - len(lines),
        legend={kind: name for kind, name in LEGEND.items() if kind in kinds},
    )  # fmt: skip
