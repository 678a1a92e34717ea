"""The one pipeline behind every door: tokenize, truncate, template, pad."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from tokdata.admit import check_ids, check_size, check_tokenizer
from tokdata.config.library import Library
from tokdata.config.locate import Config, load_config
from tokdata.config.rules import Rules, check_rules
from tokdata.config.settings import settle
from tokdata.config.template import read_template, read_trims
from tokdata.layout.pad import Padder, ReadyPadder
from tokdata.layout.truncate import Truncator
from tokdata.loss import LossWatch, named
from tokdata.ragged import Array, Examples, Ready, Tokens
from tokdata.source.encoded import IDS
from tokdata.source.select import Columns, Selection, select
from tokdata.source.table import Table
from tokdata.tokenize.bulk import PLAIN, Store
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.long_rows import Keep
from tokdata.tokenize.pieces import longest_span
from tokdata.tokenize.whole_rows import RowError


class _Layout(NamedTuple):
    truncate: Truncator | None
    pad: Padder


class Pipeline:
    def __init__(self, config: Config, engine: Engine, rules: Rules) -> None:
        self.config, self.engine, self.rules = config, engine, rules
        self.settings = settings = settle(config, rules)
        self._trims = read_trims(config.library, settings.add_special_tokens) if settings.offsets else None
        self._loss = LossWatch(config, engine, settings)
        self._pad_ready = ReadyPadder(settings)
        self._layouts: dict[bool, _Layout] = {}
        self.layout(pair=False)
        # Settled now, so that forked workers inherit the fast path and do not each build it every epoch.
        self.keeps_ids = not settings.offsets and engine.is_worth_keeping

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

    def layout(self, *, pair: bool) -> _Layout:
        """Built on first use: a config whose pair rules are at fault still serves single texts."""
        if pair not in self._layouts:
            settings = self.settings
            template = read_template(self.config.library, pair=pair, add_special_tokens=settings.add_special_tokens)
            truncator = Truncator(settings.truncation, template) if settings.truncation else None
            self._layouts[pair] = _Layout(truncator, Padder(settings, template))
        return self._layouts[pair]

    def select(self, table: Table, selection: Selection, *, text_only: bool = False) -> Columns:
        columns = select(table, selection, self.settings.on_missing, text_only=text_only)
        if columns.ready:
            check_tokenizer(table.tokenizers, self.config)
            check_ids(columns.ready[IDS], self.config.library, self.settings)
        for texts in filter(None, (columns.first, columns.second)):
            check_size(texts, self.settings)
        return columns

    def encode(self, columns: Columns, rows: Array) -> Examples | Ready:
        if columns.ready:
            return Ready({name: plane.take(rows) for name, plane in columns.ready.items()}, rows)
        return self.fit(columns, self.tokenize(columns, rows))

    def tokenize(self, columns: Columns, rows: Array, store: Store = PLAIN) -> Examples:
        """Some rows' tokens: all of them, or more than truncation can keep."""
        truncate = self.layout(pair=columns.second is not None).truncate
        keep = None
        if truncate and not truncate.rule.windows and not self.settings.refuse_unknown:
            keep = Keep(truncate.budget, truncate.rule.from_left)
        examples = self._tokenize(columns, rows, keep, store)
        if truncate and keep and truncate.needs_full_lengths(examples):
            sizes = [longest_span(texts.take(rows).bounds) for texts in (columns.first, columns.second) if texts]
            if max(sizes) > keep.long_row:
                return self._tokenize(columns, rows, None, store)
        return examples

    def _tokenize(self, columns: Columns, rows: Array, keep: Keep | None, store: Store) -> Examples:
        texts = columns.first
        try:
            first, second = self.engine.tokenize(texts.take(rows), self._trims, keep, store), None
            if columns.second is not None:
                texts = columns.second
                store = store._replace(most_ids=max(store.most_ids - len(first.ids), 0))
                second = self.engine.tokenize(texts.take(rows), self._trims, keep, store)
        except RowError as error:
            row = rows[error.position]
            raise ValueError(f"{named(texts, row)} cannot be tokenized with this config: {error.cause}") from None
        return Examples(first, second, rows)

    def fit(self, columns: Columns, whole: Examples) -> Examples:
        """Truncate, and speak up about anything that is lost."""
        first, second, rows = whole
        self._loss.check_tokens(columns.first, first, rows)
        if second and columns.second:
            self._loss.check_tokens(columns.second, second, rows)
        truncate = self.layout(pair=second is not None).truncate
        if truncate is None:
            return whole
        kept, first_cut = truncate(whole)
        if first_cut >= 0:
            self._loss.report_cut(truncate.rule, columns.first, rows[first_cut])
        return kept

    def ready(self, examples: Examples | Ready) -> Ready:
        """The rows in their template, in arrays of their own."""
        if isinstance(examples, Ready):
            return self._pad_ready.compact(examples)
        return self.layout(pair=examples.second is not None).pad.ready(examples)

    def flat(self, ready: Ready) -> dict[str, Tokens]:
        return self._pad_ready.flat(ready)

    def pad(self, examples: Examples | Ready, numbers: Array) -> dict[str, torch.Tensor]:
        """`numbers` are the rows' numbers in their source."""
        if isinstance(examples, Ready):
            tensors, longest = self._pad_ready(examples)
        else:
            tensors, longest = self.layout(pair=examples.second is not None).pad(examples)
        if self._loss.is_too_long(longest):
            self._loss.report_too_long(tensors["attention_mask"].sum(1).numpy(), numbers)
        return tensors
