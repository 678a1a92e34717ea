"""The one pipeline behind every door: tokenize, truncate, template, pad."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from tokdata.config.library import Library
from tokdata.config.locate import Config, load_config
from tokdata.config.rules import Rules, check_rules
from tokdata.config.settings import settle
from tokdata.config.template import read_template, read_trims
from tokdata.layout.pad import Padder
from tokdata.layout.truncate import Truncator
from tokdata.notices import Notice, Notices, excerpt
from tokdata.ragged import Array, Examples, Texts, Tokens
from tokdata.tokenize.engine import Engine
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

    def encode(self, first: Texts, second: Texts | None, rows: Array) -> Examples:
        """Tokenize and truncate. `rows` numbers the texts, for messages and for the batch's extras."""
        truncate = self.layout(pair=second is not None).truncate
        whole = Examples(self._tokenize(first, rows), second and self._tokenize(second, rows), rows)
        if truncate is None:
            return whole
        kept, first_cut = truncate(whole)
        if first_cut >= 0:
            self._report_cut(first, first_cut, rows)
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

    def _tokenize(self, texts: Texts, rows: Array) -> Tokens:
        try:
            tokens = self.engine.tokenize(texts, self._trims)
        except RowError as error:
            raise ValueError(
                f"Row {rows[error.position]} ({excerpt(texts.string(error.position))}) cannot be tokenized "
                f"with this config: {error.cause}"
            ) from None
        if self.settings.refuse_unknown:
            self._refuse_unknown(texts, tokens, rows)
        elif tokens.vanished is not None and self._notices.due(Notice.VANISHED) and tokens.vanished.any():
            position = int(tokens.vanished.argmax())
            text = texts.string(position)
            self._notices.give(
                Notice.VANISHED,
                f"Characters vanish: the tokenizer has no token for {excerpt(self.engine.whole_rows.lost_text(text))} "
                f"in row {rows[position]} ({excerpt(text)}), and no unknown token. "
                "Pass on_unknown='error' to refuse such rows.",
            )
        return tokens

    def _refuse_unknown(self, texts: Texts, tokens: Tokens, rows: Array) -> None:
        used = tokens.ids[: tokens.bounds[:, 1].max(initial=0)]
        unknown = np.concatenate([[0], np.cumsum(used == self.config.library.unknown_id)])[tokens.bounds]
        suspects = unknown[:, 1] > unknown[:, 0]
        if tokens.vanished is not None:
            suspects |= tokens.vanished
        for position in np.flatnonzero(suspects).tolist():
            text = texts.string(position)
            if (lost := self.engine.whole_rows.lost_text(text)) is not None:
                raise ValueError(
                    f"Row {rows[position]} ({excerpt(text)}) holds {excerpt(lost)}, which the tokenizer has no "
                    "token for. Clean the text, or leave out on_unknown='error'."
                )

    def _report_cut(self, texts: Texts, position: int, rows: Array) -> None:
        rule = self.settings.truncation
        assert rule is not None
        if rule.strategy != "error" and not (rule.set_by_file and self._notices.due(Notice.CUT)):
            return
        fact = f"Row {rows[position]} ({excerpt(texts.string(position))}) is longer than {rule.max_length} tokens"
        if rule.strategy == "error":
            raise ValueError(f"{fact}, and truncation='error'. Raise max_length, or allow truncation.")
        self._notices.give(
            Notice.CUT,
            f"{fact} and is cut, by a limit that the tokenizer's file sets. Pass max_length= to choose the "
            "limit yourself, or truncation='error' to refuse such rows.",
        )
