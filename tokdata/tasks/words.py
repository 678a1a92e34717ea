"""A label for each word of text that is already split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tokdata.config.library import Library, LibraryError, once_for_each
from tokdata.config.template import FIRST, read_trims
from tokdata.core.messages import number, numbered_by
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Texts, Tokens, bounds_of, lengths_of, positions_in
from tokdata.layout.write import joined
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader
from tokdata.source.labels import read_tags
from tokdata.source.lists import list_name, read_lists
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

    def spec(self, tools: Tools) -> TaskSpec:
        return TaskSpec(
            values={} if self.column is None else {"tags": self.column},
            outputs=[Output(labels="none" if self.column is None else "tags")],
            takes_classes=True,
            refused_rules=["return_offsets_mapping"],
            has_alignment=True,
        )

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundWordLabels(self, tools, spec)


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
    """For each class, the one that a word's later tokens get: I-X for B-X, and otherwise the same."""
    if classes is None:
        raise ValueError("all_tokens=True turns B tags to I, so it needs their names. Pass classes=.")
    names = list(map(str, classes))
    inner = ["I" + name[1:] if name == "B" or name.startswith(("B-", "B_")) else name for name in names]
    if lacking := [name for name in inner if name not in names]:
        raise ValueError(f"all_tokens=True turns B tags to I, but {lacking[0]!r} is not one of the classes.")
    return np.array([names.index(name) for name in inner], np.int32)


class _Tokenized(NamedTuple):
    tokens: Tokens
    """Of whole rows."""
    words: Array
    """The rows' words, by their places among all the source's words."""
    token_counts: Array
    """For each of those words."""


class _BoundWordLabels(BoundTask):
    def __init__(self, task: WordLabels, tools: Tools, spec: TaskSpec) -> None:
        super().__init__(task, tools, spec)
        self._column, self._all_tokens = task.column, task.all_tokens
        self.adds_leading_space = _expects_space(tools.config.library)

    def read(self, reader: ColumnReader) -> None:
        table = reader.table
        tags = None if self._column is None else table.find(self._column, f"{type(self.task).__name__}'s column")
        name = list_name(table, reader.selection.text, ("tokens", "words", "text"), taken=tags)
        lists = table.values(name) if table.bare_rows is None else table.bare_rows
        words, bounds, has_no_words = read_lists(lists, table.where(name), "words")
        row_of_each_word = np.repeat(np.arange(len(bounds)), lengths_of(bounds))
        with numbered_by(row_of_each_word):
            reader.texts["text"], word_texts = self._texts(words, bounds, name)
        reader.task_data = _Words(word_texts, bounds)
        reader.selection = replace(reader.selection, text=None if table.unnamed else name)
        reader.note_size(table.where(name), len(bounds))
        reader.note_gaps(has_no_words, f"no words{table.where(name)}", "keep it as empty text")
        if tags is not None:
            self._read_tags(reader, tags, has_no_words)

    def _read_tags(self, reader: ColumnReader, column: Any, has_no_words: Array) -> None:
        table, words, where = reader.table, reader.task_data, reader.table.where(column)
        values, bounds, has_no_tags = read_lists(table.values(column), where, "tags")
        reader.note_size(where, len(bounds))
        reader.check_sizes()
        word_counts, tag_counts = lengths_of(words.bounds), lengths_of(bounds)
        is_unequal = (word_counts != tag_counts) & ~has_no_tags & ~has_no_words
        if is_unequal.any():
            row = is_unequal.argmax()
            raise ValueError(f"Row {number(row)} has {word_counts[row]} words but {tag_counts[row]} tags.")

        row_of_each_tag = np.repeat(np.arange(len(bounds)), tag_counts)
        declared = table.classes(column) or reader.selection.declared
        with numbered_by(row_of_each_tag):
            numbers, is_absent, classes = read_tags(values, where, reader.selection.classes, declared)
        tags = np.full(word_counts.sum(), IGNORED, np.int32)
        tags[np.repeat(~has_no_tags, word_counts)] = numbers[~has_no_words[row_of_each_tag]]
        has_no_tags[row_of_each_tag[is_absent]] = True
        later_tags = np.where(tags < 0, tags, _inner_tags(classes)[tags.clip(0)]) if self._all_tokens else None
        reader.task_data, reader.classes = words._replace(tags=tags, later_tags=later_tags), classes
        reader.selection = replace(reader.selection, classes=classes, declared=declared)
        reader.note_missing_labels(has_no_tags)

    def _texts(self, words: Any, bounds: Array, name: Any) -> tuple[Texts, Texts]:
        """The rows and their words, as two views of one buffer that has a space before each word."""
        bare, missing = read_texts(Table([name], lambda _: words), name, validate=True)
        if missing is not None and missing.any():
            raise ValueError(f"Row {number(missing.argmax())} has None among its words.")
        data, word_bounds, *_ = joined([ord(" "), FIRST], Tokens(*bare), dtype=np.uint8)
        data.flags.writeable = False
        row_bounds = np.append(0, word_bounds[:, 1])[bounds]
        row_bounds[row_bounds[:, 1] > row_bounds[:, 0], 0] += 1  # A row does not start with its first word's space.
        is_empty = lengths_of(word_bounds) == 1
        has_own_space = data[np.minimum(word_bounds[:, 0] + 1, len(data) - 1)] == ord(" ")
        word_bounds[is_empty | has_own_space | (not self.adds_leading_space), 0] += 1
        return Texts(data, row_bounds), Texts(data, word_bounds)

    def _tokenize_each_word(self, rows: Rows, *, offsets: bool = False) -> _Tokenized:
        words: _Words = rows.task_data
        row_bounds = words.bounds[rows.numbers]
        word_counts, places = lengths_of(row_bounds), positions_in(row_bounds)
        row_of_each_word = np.repeat(np.arange(len(rows)), word_counts)
        trims = read_trims(self.tools.config.library, False) if offsets else ()
        with numbered_by(rows.numbers[row_of_each_word]):
            each_word = Rows({"text": words.texts.take(places)}, np.arange(len(places)))
            by_word = self.tools.tokenize_quietly(each_word, offsets=offsets, trims=trims)
        ids, token_bounds, *_ = joined([FIRST], by_word)
        vanished = None
        if by_word.vanished is not None:
            vanished = np.bincount(row_of_each_word, by_word.vanished, len(rows)) > 0
        tokens = Tokens(ids, np.append(0, token_bounds[:, 1])[bounds_of(word_counts)], vanished, by_word.offsets)
        return _Tokenized(tokens, places, lengths_of(token_bounds))

    def encode(self, rows: Rows) -> Segments:
        words: _Words = rows.task_data
        tokens, places, counts = self._tokenize_each_word(rows)
        if words.tags is not None:
            later = np.full(len(places), IGNORED, np.int32) if words.later_tags is None else words.later_tags[places]
            labels = np.repeat(later, counts)
            first_tokens, has_tokens = counts.cumsum() - counts, counts > 0
            labels[first_tokens[has_tokens]] = words.tags[places[has_tokens]]
            tokens = tokens._replace(labels=labels)
        return self.tools.check_and_truncate(rows, Segments(tokens, None, rows.numbers))

    def tokens_with_offsets(self, row: Rows) -> Segments:
        """Offsets count from each word's own start, as the library's do."""
        tokens, places, counts = self._tokenize_each_word(row, offsets=True)
        assert tokens.offsets is not None
        bounds = row.task_data.texts.bounds[places]
        # A word that starts where the one before it ends includes the space that was put between them.
        previous_ends = np.append(row.texts().bounds[0, 0] - 1, bounds[:-1, 1])[: len(places)]
        has_added_space = np.repeat(bounds[:, 0] == previous_ends, counts)
        offsets = np.maximum(tokens.offsets - has_added_space[:, None], 0)
        word_ids = np.repeat(np.arange(len(places)), counts)
        return Segments(tokens._replace(offsets=offsets, labels=word_ids), None, row.numbers)
