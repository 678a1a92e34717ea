"""Labelled stretches of raw text, such as named entities, as a BIO tag for each token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokdata.core.jit import char_at, kernel
from tokdata.core.messages import excerpt, listing, number, numbered_by
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Texts, bounds_of, lengths_of, positions_in
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader
from tokdata.source.records import read_records
from tokdata.source.table import Column, is_missing, python_values
from tokdata.tokenize.spans import token_spans

_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3001)])
"""By code point. The last whitespace is the ideographic space."""
_PAST_THE_END = -1


@dataclass(frozen=True)
class SpanLabels(Task):
    """`column` holds each row's spans, with `start` and `end` in characters and a `label`. `classes=` lists the tags.

    The first token that a span labelled X touches gets "B-X", its others "I-X", and the rest of the text "O".

    >>> from tokdata import Collator
    >>> collate = Collator("wordlevel", task=SpanLabels("spans"), classes=["O", "B-X", "I-X"])
    >>> collate([{"text": "a b ab", "spans": [{"start": 2, "end": 6, "label": "X"}]}])["labels"].tolist()
    [[0, 1, 2]]
    """

    column: str

    def spec(self, tools: Tools) -> TaskSpec:
        return TaskSpec(
            values={"spans": self.column},
            outputs=[Output(labels="tags")],
            takes_classes=True,
            may_drop_rows=True,
            has_alignment=True,
        )

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundSpanLabels(self, tools, spec)


class _Spans(NamedTuple):
    """Those of a whole source, in order within each row."""

    places: Array
    """Each one's (start, end) in the bytes of its row, less its outer spaces."""
    tags: Array
    """The ids of each one's B tag and I tag."""
    bounds: Array
    """Each row's first span, and the one past its last."""
    outside: Array
    """For each row, the tag of the tokens that are in no span. That is -100 if its spans are missing."""


class _BoundSpanLabels(BoundTask):
    def read(self, reader: ColumnReader) -> None:
        table, task_name = reader.table, type(self.task).__name__
        name = table.find(self.spec.values["spans"], f"{task_name}'s column")
        reader.read_texts({}, task_name)
        texts, where = reader.texts["text"], table.where(name)
        if reader.selection.text not in table.names or not isinstance(texts, Texts):
            raise ValueError(
                f"{task_name} takes a column as text=, since a template would move the text from under its spans. "
                "Change the text and the spans together in a transform=."
            )
        fields, bounds, missing = read_records(table.values(name), ["start", "end", "label"], where)
        reader.note_size(where, len(bounds))
        reader.note_missing_labels(missing)
        is_used = np.zeros(len(bounds), np.bool_)
        is_used[reader.usable_rows()] = True

        owners = np.repeat(np.arange(len(bounds)), lengths_of(bounds))
        with numbered_by(owners):
            in_characters = np.stack([_integers(field, where) for field in fields[:2]], axis=1)
            tags, outside_tag = _tags(fields[2], reader.selection.classes, where)
        order = np.lexsort((in_characters[:, 0], owners))
        order = order[is_used[owners[order]]]
        places = _byte_spans(texts, owners[order], in_characters[order])
        bounds = bounds_of(lengths_of(bounds) * is_used)
        outside = np.where(missing, IGNORED, outside_tag).astype(np.int32)
        reader.task_data = _Spans(places, tags[order], bounds, outside)
        reader.classes = list(reader.selection.classes or ())

    def encode(self, rows: Rows) -> Segments:
        tools, texts = self.tools, rows.texts()
        spans: _Spans = rows.task_data
        # Where the library tokenizes the rows anyway, it gives the offsets in the same call.
        tokens = tools.tokenize(rows, offsets=not tools.engine.is_fast)
        bounds = spans.bounds[rows.numbers]
        chosen, owners = positions_in(bounds), np.repeat(np.arange(len(rows)), lengths_of(bounds))
        places = spans.places[chosen]
        found = token_spans(tools.engine, texts, tokens, owners, places, with_leading_space=False)
        labels, is_lost = np.empty(len(tokens.ids), np.int32), np.zeros(len(owners), np.bool_)
        _fill_rows(tokens.bounds, spans.outside[rows.numbers], labels)
        _write_tags(found, owners, spans.tags[chosen], labels, is_lost)

        whole = Segments(tokens._replace(labels=labels), None, rows.numbers)
        if is_lost.any() and tools.settings.on_missing == "error":
            row, (start, end) = owners[is_lost.argmax()], places[is_lost.argmax()]
            text = texts.string(row).encode()[start:end].decode()
            raise ValueError(
                f"The span {excerpt(text)} of row {number(rows.numbers[row])} has no token of its own: the tokenizer "
                "drops it, or joins it to the span before. Pass on_missing='skip' to leave such a row out, or "
                "on_missing='keep' to leave only the span out."
            )
        if is_lost.any() and tools.settings.on_missing == "skip":
            whole = whole.take(np.setdiff1d(np.arange(len(rows)), owners[is_lost]))
        return tools.truncate(rows, whole, tools.first_layout)


def _integers(column: Column, where: str) -> Array:
    if not isinstance(column, list) and pa.types.is_integer(column.type) and not column.null_count:
        return np.asarray(column.to_numpy(), np.int64)
    values = python_values(column)
    for place, value in enumerate(values):
        is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
        if not is_number or value % 1 != 0 or abs(value) >= 2**63:
            raise ValueError(
                f"A span of row {number(place)}{where} starts or ends at {excerpt(value)}. Give a number of characters."
            )
    return np.array(values, np.int64)


def _tags(labels: Column, classes: Sequence[Any] | None, where: str) -> tuple[Array, int]:
    """The ids of each label's B tag and I tag, and that of "O"."""
    if isinstance(labels, list):
        labels = pa.chunked_array([[None if is_missing(label) else str(label) for label in labels]], pa.string())
    labels = labels.cast(pa.string())
    if classes is None:
        found = sorted(labels.drop_null().unique().to_pylist())[:100]
        tags = ["O", *(f"{part}-{label}" for label in found for part in "BI")]
        raise ValueError(
            f"The spans{where} need classes= for their tags to be numbered alike everywhere. Check that this list is "
            f"complete, and pass it for every split:\n    classes={tags!r}"
        )
    ids = {str(name): place for place, name in enumerate(classes)}
    kinds = [name.removeprefix("B-") for name in ids if name.startswith("B-")]
    if lacking := [name for name in ["O", *(f"I-{kind}" for kind in kinds)] if name not in ids]:
        raise ValueError(
            f"classes= lacks {listing(lacking)}. It lists BIO tags: 'O', and for each label X both 'B-X' and 'I-X'."
        )
    places = pc.index_in(labels, pa.array(kinds, pa.string())).fill_null(-1).to_numpy()
    if (places < 0).any():
        label = labels[int(places.argmin())].as_py()
        raise ValueError(
            f"A span of row {number(places.argmin())}{where} has the label {excerpt(label)}, and classes= has tags "
            f"only for {listing(kinds) or 'none'}. Add its B- and I- tags, or give it one of those names."
        )
    pairs = np.array([(ids[f"B-{kind}"], ids[f"I-{kind}"]) for kind in kinds], np.int32).reshape(-1, 2)
    return pairs[places], ids["O"]


def _byte_spans(texts: Texts, owners: Array, spans: Array) -> Array:
    """Checks spans that count characters and lie in order, and gives them in bytes, less their outer spaces."""

    def refuse(is_faulty: Array, fault: str) -> None:
        if is_faulty.any():
            row, (start, end) = owners[is_faulty.argmax()], spans[is_faulty.argmax()]
            text = texts.string(row)
            raise ValueError(
                f"Row {number(row)} ({excerpt(text)}, {len(text)} characters) has a span from {start} to {end}, {fault}"
            )

    counting = "A span is text[start:end], counted in characters as Python does."
    refuse((spans[:, 0] < 0) | (spans[:, 0] >= spans[:, 1]), f"which is no stretch of it. {counting}")
    places = np.empty_like(spans)
    _to_bytes(texts.data, texts.bounds, owners, spans, _IS_SPACE, places)
    refuse(places[:, 1] == _PAST_THE_END, f"which passes its end. {counting}")
    refuse(places[:, 0] >= places[:, 1], f"which holds only whitespace. {counting}")
    overlaps = np.append(False, (owners[1:] == owners[:-1]) & (places[1:, 0] < places[:-1, 1]))
    refuse(overlaps, "which overlaps another. A token has one tag, so keep one of the two, as a transform= can.")
    return places


@kernel
def _to_bytes(data: Array, bounds: Array, owners: Array, spans: Array, is_space: Array, places: Array) -> None:
    """Fill `places` with where each span's first character that is no space starts, and where its last one ends."""
    at = count = 0  # How far the row has been read, in bytes and in characters.
    for span in range(len(spans)):
        row_start, row_end = bounds[owners[span], 0], bounds[owners[span], 1]
        if span == 0 or owners[span] != owners[span - 1]:
            at, count = row_start, 0
        while count < spans[span, 0] and at < row_end:
            at, count = at + char_at(data, at)[1], count + 1
        first = last = 0
        end, left = at, spans[span, 1] - count
        while left > 0 and end < row_end:
            code, size = char_at(data, end)
            if code >= len(is_space) or not is_space[code]:
                if last == 0:
                    first = end - row_start
                last = end + size - row_start
            end, left = end + size, left - 1
        places[span, 0], places[span, 1] = first, _PAST_THE_END if left > 0 else last
        # A fault ends the work, which many long spans that overlap would otherwise make quadratic.
        if left > 0 or (span and owners[span] == owners[span - 1] and first < places[span - 1, 1]):
            places[span + 1 :, 0], places[span + 1 :, 1] = 0, 1
            return


@kernel
def _fill_rows(bounds: Array, values: Array, labels: Array) -> None:
    for row in range(len(bounds)):
        labels[bounds[row, 0] : bounds[row, 1]] = values[row]


@kernel
def _write_tags(found: Array, owners: Array, tags: Array, labels: Array, is_lost: Array) -> None:
    """Tag the tokens that `found` gives for each span. A token that two spans touch stays with the first."""
    for span in range(len(found)):
        start, end = found[span, 0], found[span, 1]
        if span and owners[span] == owners[span - 1]:
            start = max(start, found[span - 1, 1])
        is_lost[span] = start >= end
        if start < end:
            labels[start] = tags[span, 0]
            labels[start + 1 : end] = tags[span, 1]
