"""The one pipeline behind every door: tokenize, truncate, template, pad."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from tokdata.config.library import Library
from tokdata.config.locate import Config, load_config
from tokdata.config.rules import Rules, check_rules
from tokdata.config.settings import settle
from tokdata.config.template import FIRST, SECOND, Template, Trim, read_template, read_trims
from tokdata.core.messages import numbered_by
from tokdata.core.planes import IDS
from tokdata.core.ragged import Array, Segments, Templated, Texts, Tokens, lengths_of
from tokdata.layout.pad import Padder, TemplatedPadder
from tokdata.layout.truncate import Truncator
from tokdata.pipeline.checks import check_ids, check_not_packed, check_size, check_tokenizer, check_vocabulary
from tokdata.pipeline.origin import Origin
from tokdata.pipeline.text_loss import TextLossWatch, named
from tokdata.source.absent import with_absent_inputs_filled
from tokdata.source.columns import Columns, Inputs, holds_ids, label_gaps, ready_inputs, select, text_inputs
from tokdata.source.selection import Selection
from tokdata.source.table import Table
from tokdata.tokenize.bulk import PLAIN, Store
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.long_rows import TokenLimit
from tokdata.tokenize.pieces import longest_span
from tokdata.tokenize.whole_rows import RowError


class _Layout(NamedTuple):
    truncate: Truncator | None
    pad: Padder
    special_count: int


class Pipeline:
    """A task's pipeline overrides some of the steps."""

    task: Any = None
    is_packed = False
    has_free_labels = False
    """Whether the labels are a sequence of their own, and not one for each token."""
    has_ids_as_labels = False
    """Whether stored rows that bring no labels get their own ids."""
    may_leave_rows_out = False
    """Whether it takes encoding to know which rows can be used."""

    def __init__(self, config: Config, engine: Engine, rules: Rules) -> None:
        self.config, self.engine, self.rules = config, engine, rules
        self.settings = self.label_settings = settings = settle(config, rules)
        self._needs_raw_offsets = False
        self.loss = TextLossWatch(config, engine, settings)
        self._pad_ready = TemplatedPadder(settings)
        self._layouts: dict[bool, _Layout] = {}
        self.origin = Origin(config.library, type(self.task).__name__ if self.task else "")
        self.plain = self
        """Without its task."""
        self.prompting: dict[bool, Pipeline] = {}
        self.layout(pair=False)
        # Settled now, so that forked workers inherit the fast path and do not each build it every epoch.
        self.path = "library (offsets)" if settings.offsets else engine.path
        self.is_deterministic = not config.library.option("dropout")
        """Whether a row gets the same ids each time."""
        check_vocabulary(config)

    def __getstate__(self) -> dict[str, Any]:
        """Less what is built on first use, so that using a collator does not change its fingerprint in `datasets`."""
        return vars(self) | {"_layouts": {}, "prompting": {}}

    @classmethod
    def load(cls, tokenizer: object, rules: Mapping[str, Any]) -> "Pipeline":
        checked = check_rules(rules)
        config = load_config(tokenizer, checked.get("split_special_tokens"))
        return cls(config, Engine(config.library), checked)

    def with_rules(self, rules: Mapping[str, Any]) -> "Pipeline":
        changes = check_rules(rules)
        if not changes:
            return self
        config, engine = self.config, self.engine
        split = changes.get("split_special_tokens")
        if split is not None and split != config.library.split_special_tokens:
            config = config._replace(library=Library(config.library.config, split))
            engine = Engine(config.library)
        return Pipeline(config, engine, self.rules | changes)

    def template(self, *, pair: bool) -> Template:
        return read_template(self.config.library, pair=pair, add_special_tokens=self.settings.add_special_tokens)

    def layout(self, *, pair: bool) -> _Layout:
        """Built on first use: a config whose pair rules are at fault still serves single texts."""
        if pair not in self._layouts:
            settings, template = self.settings, self.template(pair=pair)
            truncator = Truncator(settings.truncation, template) if settings.truncation else None
            self._layouts[pair] = _Layout(truncator, Padder(settings, template), template.special_count)
        return self._layouts[pair]

    def is_pair(self, columns: Columns) -> bool:
        return columns.second is not None

    def check_selection(self, selection: Selection) -> Selection:
        if selection.classes is not None and selection.labels is None:
            raise ValueError("classes= numbers a column of labels. Name that column with labels=.")
        return selection

    def select(self, table: Table, selection: Selection, *, text_only: bool = False, validate: bool = True) -> Columns:
        if text_only or not holds_ids(table, selection):
            inputs = self._read_text(table, selection, validate)
        else:
            inputs = self._read_stored(table, selection)
        columns = select(table, inputs, self.settings.on_missing)
        if columns.stored and validate:
            check_tokenizer(table.tokenizers, self.config)
            check_ids(columns.stored[IDS], self.config.library, self.settings)
            if not self.is_packed:
                check_not_packed(columns.stored)
        for texts in filter(None, (columns.first, columns.second)):
            check_size(texts, self.settings)
        if table.is_mapped:
            return replace(columns, select_again=partial(self.select, table, selection, validate=False))
        return columns

    def _read_stored(self, table: Table, selection: Selection) -> Inputs:
        if not table.comes_in_parts:
            return self._read_ready(table, selection)
        filled, unlabelled = with_absent_inputs_filled(table, ids_as_labels=self.has_ids_as_labels)
        inputs = self._read_ready(filled, selection)
        if unlabelled is not None and "labels" in (inputs.stored or ()):
            return inputs._replace(gaps=[*inputs.gaps, label_gaps(unlabelled)])
        return inputs

    def _read_text(self, table: Table, selection: Selection, validate: bool) -> Inputs:
        return text_inputs(table, selection, validate)

    def _read_ready(self, table: Table, selection: Selection) -> Inputs:
        return ready_inputs(table, selection)

    def encode(self, columns: Columns, rows: Array) -> Segments | Templated:
        if columns.stored:
            return self._from_ready(Templated({name: plane.take(rows) for name, plane in columns.stored.items()}, rows))
        return self._encode_text(columns, rows)

    def _from_ready(self, ready: Templated) -> Templated:
        return ready

    def _encode_text(self, columns: Columns, rows: Array) -> Segments | Templated:
        return self.fit(columns, self.tokenize(columns, rows))

    def texts(self, columns: Columns, rows: Array) -> list[Texts]:
        """What is tokenized for some rows."""
        return [texts.take(rows) for texts in (columns.first, columns.second) if texts]

    def typed_texts(self, columns: Columns, rows: Array) -> Texts | None:
        """What the rows themselves say, where `texts` has a template's text too."""
        return None

    def keep(self, *, pair: bool) -> TokenLimit | None:
        """How much of a row has to be read."""
        truncate = self.layout(pair=pair).truncate
        if truncate and not truncate.rule.windows and not self.settings.refuse_unknown:
            return TokenLimit(truncate.budget, truncate.rule.from_left)
        return None

    def tokenize(self, columns: Columns, rows: Array, store: Store = PLAIN) -> Segments:
        """Some rows' tokens: all of them, or more than truncation can keep."""
        keep = self.keep(pair=columns.second is not None)
        sequences = self._tokenize(columns, rows, keep, store)
        if keep and columns.second and (cut := self.layout(pair=True).truncate) and cut.needs_full_lengths(sequences):
            sizes = [longest_span(texts.take(rows).bounds) for texts in (columns.first, columns.second)]
            if max(sizes) > keep.long_row:
                return self._tokenize(columns, rows, None, store)
        return sequences

    def _tokenize(self, columns: Columns, rows: Array, keep: TokenLimit | None, store: Store) -> Segments:
        first_trims: tuple[Trim, ...] | None = None
        second_trims: tuple[Trim, ...] | None = None
        if self.settings.offsets:
            first_trims, second_trims = self._trims(columns, FIRST), self._trims(columns, SECOND)
        elif self._needs_raw_offsets:
            first_trims = second_trims = ()
        first, second = self.tokens_of(columns.first.take(rows), rows, keep, store, first_trims), None
        if columns.second is not None:
            second = self.tokens_of(columns.second.take(rows), rows, keep, store.after(first), second_trims)
        return Segments(first, second, rows)

    def _trims(self, columns: Columns, text: int) -> tuple[Trim, ...]:
        """The two texts of a pair may have their offsets trimmed differently."""
        return read_trims(self.config.library, self.settings.add_special_tokens, pair=self.is_pair(columns), text=text)

    def tokens_of(
        self, texts: Texts, rows: Array, keep: TokenLimit | None = None, store: Store = PLAIN,
        trims: tuple[Trim, ...] | None = None,
    ) -> Tokens:  # fmt: skip
        """`rows` are the numbers of the texts."""
        try:
            return self.engine.tokenize(texts, trims, keep, store)
        except RowError as error:
            with numbered_by(rows):
                row = named(texts, error.position)
            raise ValueError(f"{row} cannot be tokenized with this config: {error.cause}") from None

    def placed(self, columns: Columns, row: int) -> Segments:
        """One row's tokens with their offsets, and their word ids as labels."""
        library, rows = self.config.library, np.array([row])

        def place(texts: Texts, text: int) -> Tokens:
            words = library.encode([texts.string(row)], offsets=True)[0].word_ids
            trims = self._trims(columns, text)
            return self.tokens_of(texts.take(rows), rows, trims=trims)._replace(labels=np.array(words, np.int32))

        second = columns.second if self.is_pair(columns) else None
        return Segments(place(columns.first, FIRST), second and place(second, SECOND), rows)

    def fit(self, columns: Columns, whole: Segments) -> Segments | Templated:
        """From whole rows' tokens to what their items hold."""
        return self.truncate(columns, whole)

    def truncate(self, columns: Columns, whole: Segments) -> Segments:
        """Also speaks up about anything that is lost."""
        self.loss.check(columns, whole)
        truncate = self.layout(pair=whole.second is not None).truncate
        if truncate is None:
            return whole
        kept, first_cut = truncate(whole)
        if first_cut >= 0:
            self.loss.report_cut(truncate.rule, columns.first, whole.rows[first_cut])
        return kept

    def ready(self, sequences: Segments | Templated) -> Templated:
        """The rows in their template, in arrays of their own."""
        if isinstance(sequences, Templated):
            return self._pad_ready.compact(sequences)
        return self.layout(pair=sequences.second is not None).pad.ready(sequences)

    def lengths(self, sequences: Segments | Templated) -> Array:
        """In their template, with any pads that stored rows already have."""
        if isinstance(sequences, Templated):
            return lengths_of(sequences.planes[IDS].bounds)
        return self.layout(pair=sequences.second is not None).pad.lengths(sequences)

    def flat(self, ready: Templated) -> dict[str, Tokens]:
        return self._pad_ready.flat(ready)

    def pad(self, sequences: Segments | Templated, numbers: Array) -> dict[str, torch.Tensor]:
        """`numbers` are the rows' numbers in their source."""
        if isinstance(sequences, Templated):
            tensors, longest = self._pad_ready(sequences)
        else:
            tensors, longest = self.layout(pair=sequences.second is not None).pad(sequences)
        if self.loss.is_too_long(longest):
            self.loss.report_too_long(tensors["attention_mask"].sum(1).numpy(), numbers)
        return tensors

    def finish(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """What is done to a batch, and never to an item or a stored row."""
        return tensors

    def random_state(self) -> list[int]:
        """What `finish` goes by in this process."""
        return []

    def set_random_state(self, state: list[int]) -> None:
        pass
