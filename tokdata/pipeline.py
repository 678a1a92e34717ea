"""The one pipeline behind every door: tokenize, truncate, template, pad."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from tokdata.config.library import Library
from tokdata.config.locate import Config, load_config
from tokdata.config.rules import Rules, check_rules
from tokdata.config.settings import Truncation, settle
from tokdata.config.template import read_template, read_trims
from tokdata.jit import kernel
from tokdata.layout.pad import Padder
from tokdata.layout.truncate import Truncator
from tokdata.notices import Notice, Notices, excerpt
from tokdata.ragged import Array, Examples, Texts, Tokens
from tokdata.source.select import Columns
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
        self._notices = Notices()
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

    def encode(self, columns: Columns, rows: Array) -> Examples:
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
            raise ValueError(f"{_named(texts, row)} cannot be tokenized with this config: {error.cause}") from None
        return Examples(first, second, rows)

    def fit(self, columns: Columns, whole: Examples) -> Examples:
        """Truncate, and speak up about anything that is lost."""
        first, second, rows = whole
        self._check_loss(columns.first, first, rows)
        if second and columns.second:
            self._check_loss(columns.second, second, rows)
        truncate = self.layout(pair=second is not None).truncate
        if truncate is None:
            return whole
        kept, first_cut = truncate(whole)
        if first_cut >= 0:
            self._report_cut(truncate.rule, columns.first, rows[first_cut])
        return kept

    def pad(self, examples: Examples) -> dict[str, torch.Tensor]:
        tensors, lengths, longest = self.layout(pair=examples.second is not None).pad(examples)
        limit = self.config.model.max_length
        if limit is not None and longest > limit and self._notices.due(Notice.TOO_LONG):
            self._notices.give(
                Notice.TOO_LONG,
                f"Row {examples.rows[lengths.argmax()]} has {longest} tokens, and the model takes at most "
                f"{limit}. Pass max_length={limit} to cut such rows.",
            )
        return tensors

    def _check_loss(self, texts: Texts, tokens: Tokens, rows: Array) -> None:
        if self.settings.refuse_unknown:
            self._refuse_unknown(texts, tokens, rows)
        elif tokens.vanished is not None and self._notices.due(Notice.VANISHED) and tokens.vanished.any():
            row = rows[tokens.vanished.argmax()]
            lost = self.engine.whole_rows.lost_text(texts.string(row))
            self._notices.give(
                Notice.VANISHED,
                f"Characters vanish. {_named(texts, row)} holds {excerpt(lost)}, which the tokenizer has no token "
                "for, not even an unknown one. Pass on_unknown='error' to refuse such rows.",
            )

    def _refuse_unknown(self, texts: Texts, tokens: Tokens, rows: Array) -> None:
        suspects = np.zeros(len(rows), np.bool_) if tokens.vanished is None else tokens.vanished.copy()
        if (unknown := self.config.library.unknown_id) is not None:
            _mark_rows_with(unknown, tokens.ids, tokens.bounds, suspects)
        for row in rows[suspects]:
            if (lost := self.engine.whole_rows.lost_text(texts.string(row))) is not None:
                raise ValueError(
                    f"{_named(texts, row)} holds {excerpt(lost)}, which the tokenizer has no token for. "
                    "Clean the text, or leave out on_unknown='error'."
                )

    def _report_cut(self, rule: Truncation, texts: Texts, row: int) -> None:
        if rule.strategy == "error":
            raise ValueError(
                f"{_named(texts, row)} is longer than {rule.max_length} tokens, and truncation='error'. "
                "Raise max_length, or allow truncation."
            )
        if rule.set_by_file and self._notices.due(Notice.CUT):
            self._notices.give(
                Notice.CUT,
                f"{_named(texts, row)} is cut to {rule.max_length} tokens, by a limit that the tokenizer's file "
                "sets. Pass max_length= to choose the limit yourself, or truncation='error' to refuse such rows.",
            )


def _named(texts: Texts, row: int) -> str:
    return f"Row {row} ({excerpt(texts.string(row))})"


@kernel
def _mark_rows_with(token: int, ids: Array, bounds: Array, marks: Array) -> None:
    for row in range(len(bounds)):
        for at in range(bounds[row, 0], bounds[row, 1]):
            marks[row] |= ids[at] == token
