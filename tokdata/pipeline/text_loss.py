"""Speaks up about text that vanishes, is cut, or is too long for the model."""

import numpy as np

from tokdata.config.locate import Config
from tokdata.config.settings import Settings, Truncation
from tokdata.core.jit import kernel
from tokdata.core.messages import Notice, Notices, excerpt, number
from tokdata.core.ragged import Array, Segments, Texts, Tokens
from tokdata.source.columns import Columns
from tokdata.tokenize.engine import Engine


class TextLossWatch:
    def __init__(self, config: Config, engine: Engine, settings: Settings) -> None:
        self._config, self._engine, self._refuse_unknown = config, engine, settings.refuse_unknown
        self._notices = Notices()

    def check(self, columns: Columns, whole: Segments) -> None:
        self._check_tokens(columns.first, whole.first, whole.rows)
        if whole.second and columns.second:
            self._check_tokens(columns.second, whole.second, whole.rows)

    def _check_tokens(self, texts: Texts, tokens: Tokens, rows: Array) -> None:
        if self._refuse_unknown:
            self._refuse(texts, tokens, rows)
        elif tokens.vanished is not None and self._notices.due(Notice.VANISHED) and tokens.vanished.any():
            row = rows[tokens.vanished.argmax()]
            lost = self._engine.whole_rows.lost_text(texts.string(row))
            self._notices.give(
                Notice.VANISHED,
                f"Characters vanish. {named(texts, row)} holds {excerpt(lost)}, which the tokenizer has no token "
                "for, not even an unknown one. Pass on_unknown='error' to refuse such rows.",
            )

    def _refuse(self, texts: Texts, tokens: Tokens, rows: Array) -> None:
        suspects = np.zeros(len(rows), np.bool_) if tokens.vanished is None else tokens.vanished.copy()
        if (unknown := self._config.library.unknown_id) is not None:
            _mark_rows_with(unknown, tokens.ids, tokens.bounds, suspects)
        for row in rows[suspects]:
            if (lost := self._engine.whole_rows.lost_text(texts.string(row))) is not None:
                raise ValueError(
                    f"{named(texts, row)} holds {excerpt(lost)}, which the tokenizer has no token for. "
                    "Clean the text, or leave out on_unknown='error'."
                )

    def report_cut(self, rule: Truncation, texts: Texts, row: int) -> None:
        if rule.strategy == "error":
            raise ValueError(
                f"{named(texts, row)} is longer than {rule.max_length} tokens, and truncation='error'. "
                "Raise max_length, or allow truncation."
            )
        if rule.set_by_file and self._notices.due(Notice.CUT):
            self._notices.give(
                Notice.CUT,
                f"{named(texts, row)} is cut to {rule.max_length} tokens, by a limit that the tokenizer's file "
                "sets. Pass max_length= to choose the limit yourself, or truncation='error' to refuse such rows.",
            )

    def is_too_long(self, length: int) -> bool:
        """Whether a row of this length calls for a warning."""
        limit = self._config.model.max_length
        return limit is not None and length > limit and self._notices.due(Notice.TOO_LONG)

    def report_too_long(self, lengths: Array, rows: Array) -> None:
        limit = self._config.model.max_length
        self._notices.give(
            Notice.TOO_LONG,
            f"Row {number(rows[lengths.argmax()])} has {lengths.max()} tokens, and the model takes at most "
            f"{limit}. Pass max_length={limit} to cut such rows.",
        )


def named(texts: Texts, row: int) -> str:
    return f"Row {number(row)} ({excerpt(texts.string(row))})"


@kernel
def _mark_rows_with(token: int, ids: Array, bounds: Array, marks: Array) -> None:
    for row in range(len(bounds)):
        for at in range(bounds[row, 0], bounds[row, 1]):
            marks[row] |= ids[at] == token
