"""A label for each word of text that is already split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tokdata.config.library import Library, LibraryError, once_for_each
from tokdata.config.template import FIRST, Trim, read_trims
from tokdata.core.messages import number, numbered_by
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Texts, Tokens, bounds_of, lengths_of, positions_in
from tokdata.layout.write import joined
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.task import Task, TaskPipeline
from tokdata.source.columns import Columns, Inputs, common_size, label_gaps
from tokdata.source.labels import read_tags
from tokdata.source.lists import list_name, read_lists
from tokdata.source.selection import Selection
from tokdata.source.table import Table
from tokdata.source.texts import read_texts


@dataclass(frozen=True)
class WordLabels(Task):
    """`text=` holds lists of words, and `column` a tag for each. With no column, the rows get no labels.

    A tag goes on its word's first token. With `all_tokens` it goes on the others too, B turned to I.

    >>> from tokdata import Collator
    >>> collate = Collator("bytelevel", text="words", task=WordLabels("tags"))
    >>> collate([{"words": ["ab", "c"], "tags": [1, 2]}])["labels"].tolist()
    [[-100, 1, -100, 2, -100]]
    """

    column: str | None = None
    all_tokens: bool = False

    def pipeline(self, plain: Pipeline) -> TaskPipeline:
        return _WordsPipeline(plain, self)


class _Words(NamedTuple):
    texts: Texts
    """Every row's words, each with its leading space if the tokenizer expects one."""
    bounds: Array
    """Each row's first word, and the one past its last."""
    tags: Array | None = None
    later_tags: Array | None = None
    """For the tokens after a word's first."""


@once_for_each
def _expects_space(library: Library) -> bool:
    """Whether a word in running text has its space in its tokens, and does not get one when alone."""
    try:
        rows = library.encode(["a b", "a", "b", " b"], offsets=True)
    except LibraryError:
        return False
    both, first, second, spaced = ("".join(row.tokens) for row in rows)
    return first + second != both == first + spaced and library.unknown_id not in rows[0].ids


def _inner_tags(classes: Sequence[Any] | None) -> Array:
    if classes is None:
        raise ValueError("all_tokens=True turns B tags to I, so it needs their names. Pass classes=.")
    names = list(map(str, classes))
    inner = ["I" + name[1:] if name == "B" or name.startswith(("B-", "B_")) else name for name in names]
    for name in set(inner).difference(names):
        raise ValueError(f"all_tokens=True turns B tags to I, but {name!r} is not one of the classes.")
    return np.array([names.index(name) for name in inner], np.int32)


class _WordsPipeline(TaskPipeline):
    refused_rules = ("return_offsets_mapping",)
    takes_classes = True

    def __init__(self, plain: Pipeline, task: WordLabels) -> None:
        super().__init__(plain, task)
        self._column, self._all_tokens = task.column, task.all_tokens
        self._spaced = _expects_space(self.config.library)

    @property
    def stored_labels(self) -> tuple[str, ...]:
        return ("labels",) if self._column else ()

    def _read_text(self, table: Table, selection: Selection, validate: bool) -> Inputs:
        column = self._column and self._find(table, self._column)
        name = list_name(table, selection.text, ("tokens", "words", "text"), taken=column)
        lists = table.values(name) if table.bare_rows is None else table.bare_rows
        words, bounds, missing = read_lists(lists, table.where(name), "words")
        owners = np.repeat(np.arange(len(bounds)), lengths_of(bounds))
        with numbered_by(owners):
            rows, texts = self._texts(words, bounds, name)
        selection = replace(selection, text=None if table.unnamed else name)
        gaps = [(missing, f"no words{table.where(name)}", "keep it as empty text")]
        inputs = Inputs(selection, {table.where(name): len(bounds)}, gaps, rows, target=_Words(texts, bounds))
        return self._with_tags(inputs, table, column, missing) if column else inputs

    def _with_tags(self, inputs: Inputs, table: Table, column: Any, no_words: Array) -> Inputs:
        words, selection, where = inputs.target, inputs.selection, table.where(column)
        values, bounds, no_tags = read_lists(table.values(column), where, "tags")
        common_size(inputs.sizes | {where: len(bounds)})
        word_counts, counts = lengths_of(words.bounds), lengths_of(bounds)
        for row in np.flatnonzero((word_counts != counts) & ~no_tags & ~no_words)[:1]:
            raise ValueError(f"Row {number(row)} has {word_counts[row]} words but {counts[row]} tags.")
        owners, declared = np.repeat(np.arange(len(bounds)), counts), table.classes(column) or selection.declared
        with numbered_by(owners):
            numbers, absent, classes = read_tags(values, where, selection.classes, declared)
        tags = np.full(word_counts.sum(), IGNORED, np.int32)
        tags[np.repeat(~no_tags, word_counts)] = numbers[~no_words[owners]]
        no_tags[owners[absent]] = True
        later_tags = np.where(tags < 0, tags, _inner_tags(classes)[tags.clip(0)]) if self._all_tokens else None
        return inputs._replace(
            selection=replace(selection, classes=classes, declared=declared), classes=classes,
            gaps=[*inputs.gaps, label_gaps(no_tags)], target=words._replace(tags=tags, later_tags=later_tags),
        )  # fmt: skip

    def _texts(self, words: Any, bounds: Array, name: Any) -> tuple[Texts, Texts]:
        """The rows and their words, in one buffer with a space before each word."""
        table = Table([name], lambda _: words)
        bare, missing = read_texts(table, name, validate=True)
        for word in np.flatnonzero(missing)[:1] if missing is not None else ():
            raise ValueError(f"Row {number(word)} has None among its words.")
        data, spans, *_ = joined([ord(" "), FIRST], Tokens(*bare), dtype=np.uint8)
        data.flags.writeable = False
        edges = np.append(0, spans[:, 1])[bounds]
        edges[:, 0] += edges[:, 1] > edges[:, 0]
        is_empty = lengths_of(spans) == 1
        has_own_space = data[np.minimum(spans[:, 0] + 1, len(data) - 1)] == ord(" ")
        spans[:, 0] += is_empty | has_own_space | (not self._spaced)
        return Texts(data, edges), Texts(data, spans)

    def _by_word(
        self, columns: Columns, rows: Array, trims: tuple[Trim, ...] | None = None
    ) -> tuple[Tokens, Array, Array, Array]:
        """The rows' tokens, their words' places and token counts, and each row's bounds among those words."""
        words: _Words = columns.target
        own = words.bounds[rows]
        places, own = positions_in(own), bounds_of(lengths_of(own))
        owners = np.repeat(np.arange(len(rows)), lengths_of(own))
        with numbered_by(rows[owners]):
            by_word = self.tokens_of(words.texts.take(places), np.arange(len(places)), trims=trims)
        ids, spans, *_ = joined([FIRST], by_word)
        vanished = None if by_word.vanished is None else np.bincount(owners, by_word.vanished, len(rows)) > 0
        tokens = Tokens(ids, np.append(0, spans[:, 1])[own], vanished, by_word.offsets)
        return tokens, places, lengths_of(spans), own

    def _encode_text(self, columns: Columns, rows: Array) -> Segments:
        return self.truncate(columns, self._tagged(columns, rows))

    def _tagged(self, columns: Columns, rows: Array) -> Segments:
        words: _Words = columns.target
        tokens, places, counts, _ = self._by_word(columns, rows)
        if words.tags is None:
            return Segments(tokens, None, rows)
        later = np.full(len(places), IGNORED, np.int32) if words.later_tags is None else words.later_tags[places]
        labels = np.repeat(later, counts)
        labels[(counts.cumsum() - counts)[counts > 0]] = words.tags[places[counts > 0]]
        return Segments(tokens._replace(labels=labels), None, rows)

    def placed(self, columns: Columns, row: int) -> Segments:
        """Offsets count from each word's own start, as the library's do."""
        rows = np.array([row])
        tokens, places, counts, _ = self._by_word(columns, rows, read_trims(self.config.library, False))
        assert tokens.offsets is not None
        texts = columns.target.texts.take(places)
        previous_ends = np.append(columns.first.bounds[row, 0] - 1, texts.bounds[:-1, 1])
        added = np.repeat(texts.bounds[:, 0] == previous_ends[: len(places)], counts)
        offsets = np.maximum(tokens.offsets - added[:, None], 0)
        return Segments(tokens._replace(offsets=offsets, labels=np.repeat(np.arange(len(places)), counts)), None, rows)
