"""A batch or some items as rows of chips, one for each token."""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import torch

from tokdata.config.library import Library
from tokdata.config.spelling import Spelling
from tokdata.config.template import FIRST, SECOND, read_template
from tokdata.core.messages import excerpt
from tokdata.core.planes import IDS, IGNORED, MARKS, PLANES, SOURCE_ROW
from tokdata.pipeline.batch import Batch, shapes_of
from tokdata.pipeline.origin import Origin, OutputKind
from tokdata.report.view.page import render

ROWS_DRAWN, _ROWS_OPEN = 32, 6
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


class _Speller:
    """Says how to show a tokenizer's ids. With no tokenizer, it shows the numbers."""

    def __init__(self, library: Library | None) -> None:
        self._library, self._spelling = library, Spelling(library) if library else None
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
        """Where a pair's second text starts, or the row's length if it has none.

        That is told by the type ids or, where a template gives both texts the same, by the tokens between them.
        """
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
    """Whether each position holds a token, and not a pad."""
    if not is_packed:
        return list(map(bool, row.get("attention_mask", [1] * len(row["input_ids"]))))
    # A pack's pads are its last document, with one id throughout and nothing scored.
    ids, last = row["input_ids"], max(at for at, position in enumerate(row["position_ids"]) if position == 0)
    are_pads = last > 0 and len(set(ids[last:])) == 1 and set(row.get("labels", [IGNORED])[last:]) <= {IGNORED}
    return [at < last or not are_pads for at in range(len(ids))]


def _chips(
    row: dict[str, Any], speller: _Speller, output: OutputKind, origin: Origin, *, is_packed: bool
) -> Iterator[Chip]:
    """`row` has one output's tensors, as lists and under their plain names."""
    ids, real = row["input_ids"], _real_places(row, is_packed)
    labels = row["labels"] if _has_token_labels(row) else [IGNORED] * len(ids)
    second_start = len(ids)
    if origin.may_be_pair and not is_packed:
        first_real = real.index(True) if True in real else 0
        unpadded = slice(first_real, first_real + sum(real))
        second_start = first_real + speller.second_start(ids[unpadded], row.get("token_type_ids", [])[unpadded])
    span_start, span_end = (row.get(name, -1) for name in MARKS)
    for at, (token, text, label) in enumerate(zip(ids, speller.texts(ids), labels, strict=True)):
        if not real[at]:
            yield Chip(text, ("pad",), speller.hover(token))
            continue
        if is_packed and at and row["position_ids"][at] == 0:
            yield Chip("", ("boundary",), LEGEND["boundary"])
        kinds, hover, note = list(speller.kinds(token)), speller.hover(token), ""
        if at >= second_start and "special" not in kinds:
            kinds.append("second")
        if label != IGNORED:
            hover += f", label {label}"
            if output.labels == "masked":
                kinds.append("masked")
                note = speller.texts([label])[0]
            elif output.labels == "tags" or label != token:
                note = _class_name(label, origin) or str(label)
        if label != IGNORED or span_start <= at <= span_end:
            kinds.append("scored")
        yield Chip(text, tuple(kinds), hover, note)


def _class_name(label: int, origin: Origin) -> str | None:
    """None if the classes have no names, or the label is none of them, as -100 is."""
    names = origin.class_names.names if origin.class_names else []
    return names[label] if 0 <= label < len(names) else None


def _row_label(label: Any, origin: Origin) -> str:
    if isinstance(label, float):
        return f"{label:g}"
    name = _class_name(label, origin) if isinstance(label, int) else None
    return excerpt(label) if name is None else name


def _target_chips(labels: list[int], speller: _Speller) -> Iterator[Chip]:
    ids = [token for token in labels if token != IGNORED]
    for token, text in zip(ids, speller.texts(ids), strict=True):
        yield Chip(text, (*speller.kinds(token), "scored"), speller.hover(token))


def _has_token_labels(row: dict[str, Any]) -> bool:
    labels = row.get("labels")
    is_list = isinstance(labels, list) and all(isinstance(label, int) for label in labels)
    return is_list and len(row["labels"]) == len(row["input_ids"])


def _folded(chips: Iterator[Chip]) -> list[Chip]:
    """With each run of pads as one chip, and the middle of a very long row left out."""
    shown = []
    for is_pad, group in groupby(chips, lambda chip: chip.kinds == ("pad",)):
        run = list(group)
        shown += [run[0]._replace(note=f"×{len(run):,}")] if is_pad and len(run) > 3 else run
    hidden = len(shown) - 2 * _CHIPS_AT_EACH_END
    if hidden > 1:
        shown[_CHIPS_AT_EACH_END:-_CHIPS_AT_EACH_END] = [Chip(f"… {hidden:,} more …", ("fold",))]
    return shown


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _lines(row: dict[str, Any], source: Any, origin: Origin, speller: _Speller, *, is_packed: bool) -> list[Line]:
    """One for each input sequence of a row, whose tensors are given as lists. The last also shows target and label."""
    targets = [row.pop(output.name) for output in origin.outputs if output.ids_only and output.name in row]
    title = _counted(len(source), "doc") if isinstance(source, list) else f"row {source}"
    has_choices = any(isinstance(entry, list) for entry in row.get(IDS, [])[:1])
    lines = []
    if has_choices:
        for choice in range(len(row[IDS])):
            own = {name: row[name][choice] for name in PLANES if name in row}
            chips = _chips(own, speller, origin.outputs[0], origin._replace(may_be_pair=True), is_packed=False)
            lines.append(Line(f"{title} choice {choice}", _folded(chips), [], ""))
    else:
        for output in origin.outputs:
            if output.prefix + IDS in row:
                own = {name.removeprefix(output.prefix): row[name] for name in row if name.startswith(output.prefix)}
                chips = _chips(own, speller, output, origin, is_packed=is_packed)
                lines.append(Line(f"{title} {output.name}".strip(), _folded(chips), [], ""))
    label, label_name = "", "labels" if "labels" in row else "label"
    if label_name in row and (has_choices or not (IDS in row and _has_token_labels(row))):
        label = _row_label(row[label_name], origin)
    target = [chip for labels in targets for chip in _folded(_target_chips(labels, speller))]
    return [*lines[:-1], lines[-1]._replace(target=target, label=label)]


def _is_by_row(name: str, value: Any, count: int) -> bool:
    """Whether it is a tensor with an entry for each row of the batch."""
    return torch.is_tensor(value) and value.shape[:1] == (count,) and not name.startswith("cu_seq_lens")


def _unstacked(batch: Batch, origin: Origin) -> dict[str, Any]:
    """The tensors, with any that hold all of one output's rows and then the next one's split under their names."""
    outputs, tensors = origin.outputs, dict(batch)
    if IDS not in batch or outputs[0].prefix + IDS in batch or len(batch[IDS]) % len(outputs):
        return tensors
    for name in batch.keys() & {*PLANES, "labels"}:
        parts = tensors.pop(name).tensor_split(len(outputs))
        tensors |= {output.prefix + name: part for output, part in zip(outputs, parts, strict=True)}
    return tensors


def batch_html(batch: Batch) -> str | None:
    """None for a batch that has no matrix of ids to draw."""
    origin = batch.origin or Origin(None)
    tensors = _unstacked(batch, origin)
    ids = tensors.get(origin.outputs[0].prefix + IDS)
    if ids is None or getattr(ids, "ndim", 0) not in (2, 3):
        return None
    speller, sources = _Speller(origin.library), batch.extras.get(SOURCE_ROW, range(len(ids)))
    by_row = {name: value for name, value in tensors.items() if _is_by_row(name, value, len(ids))}
    rows = []
    for place in range(min(len(ids), ROWS_DRAWN)):
        row = {name: value[place].tolist() for name, value in by_row.items()}
        rows.append(_lines(row, sources[place], origin, speller, is_packed="use_cache" in tensors))
    return _page(repr(batch)[1:-1], rows, len(ids))


def _can_be_drawn(item: Any) -> bool:
    """The user may have replaced an item, or changed it so that its tensors no longer agree."""
    origin = getattr(item, "origin", None)
    if origin is None or origin.outputs[0].prefix + IDS not in item or (item.is_pack and "position_ids" not in item):
        return False
    for output in origin.outputs:
        planes = [item[output.prefix + name] for name in PLANES if output.prefix + name in item]
        if not all(torch.is_tensor(plane) and plane.shape == planes[0].shape for plane in planes):
            return False
    return bool(item[origin.outputs[0].prefix + IDS].ndim in (1, 2))


def _items_html(title: str, items: Sequence[Any], count: int) -> str | None:
    if not all(map(_can_be_drawn, items)):
        return None
    speller_of, rows = cache(_Speller), []  # A list may hold the items of several datasets.
    for item in items:
        row = {name: value.tolist() for name, value in item.items() if torch.is_tensor(value)}
        source, speller = item.extras.get(SOURCE_ROW, "?"), speller_of(item.origin.library)
        rows.append(_lines(row, source, item.origin, speller, is_packed=item.is_pack))
    return _page(title, rows, count)


def item_html(item: Mapping[str, Any]) -> str | None:
    """None for an item that has no ids to draw."""
    return _items_html(f"Item of {shapes_of(item)}", [item], 1)


def slice_html(first_items: Sequence[Any], count: int) -> str | None:
    """For `count` items, of which only the first `ROWS_DRAWN` are given."""
    return _items_html(_counted(count, "item"), first_items, count)


def _page(title: str, rows: list[list[Line]], count: int) -> str:
    lines, folded = ([line for row in part for line in row] for part in (rows[:_ROWS_OPEN], rows[_ROWS_OPEN:]))
    kinds = {kind for line in lines + folded for chip in line.chips + line.target for kind in chip.kinds}
    return render(
        "batch", title=title, lines=lines, folded=folded, rest=count - len(rows),
        folded_rows=len(rows[_ROWS_OPEN:]), legend={kind: name for kind, name in LEGEND.items() if kind in kinds},
    )  # fmt: skip
