"""Warns about text that vanishes, is cut, or is too long for the model, or refuses it if the rules say so."""

import numpy as np

from tokdata.config.locate import Config
from tokdata.config.settings import Settings, Truncation
from tokdata.core.jit import kernel
from tokdata.core.messages import Notice, Notices, excerpt, number
from tokdata.core.ragged import Array, Tokens
from tokdata.pipeline.rows import Rows
from tokdata.tokenize.engine import Engine


class TextLossWatch:
    def __init__(self, config: Config, engine: Engine, settings: Settings) -> None:
        self._config, self._engine, self._refuse_unknown = config, engine, settings.refuse_unknown
        self._notices = Notices()

    def check(self, rows: Rows, role: str, tokens: Tokens) -> None:
        """`tokens` are those of the rows' column `role`."""
        if self._refuse_unknown:
            self._refuse_lost_text(rows, role, tokens)
        elif tokens.vanished is not None and self._notices.due(Notice.VANISHED) and tokens.vanished.any():
            row = rows.numbers[tokens.vanished.argmax()]
            lost = self._engine.whole_rows.lost_text(rows.columns[role].string(row))
            self._notices.give(
                Notice.VANISHED,
                f"Characters vanish. {rows.quote(row, role)} holds {excerpt(lost)}, which the tokenizer has no token "
                "for, not even an unknown one. Pass on_unknown='error' to refuse such rows.",
            )

    def _refuse_lost_text(self, rows: Rows, role: str, tokens: Tokens) -> None:
        suspects = np.zeros(len(rows), np.bool_) if tokens.vanished is None else tokens.vanished.copy()
        if (unknown := self._config.library.unknown_id) is not None:
            _mark_rows_with(unknown, tokens.ids, tokens.bounds, suspects)
        for row in rows.numbers[suspects]:
            # A row may hold the unknown token only because that was typed in it.
            if (lost := self._engine.whole_rows.lost_text(rows.columns[role].string(row))) is not None:
                raise ValueError(
                    f"{rows.quote(row, role)} holds {excerpt(lost)}, which the tokenizer has no token for. "
                    "Clean the text, or leave out on_unknown='error'."
                )

    def report_cut(self, rule: Truncation, rows: Rows, row: int, role: str = "text") -> None:
        if rule.strategy == "error":
            raise ValueError(
                f"{rows.quote(row, role)} is longer than {rule.max_length} tokens, and truncation='error'. "
                "Raise max_length, or allow truncation."
            )
        if rule.set_by_file and self._notices.due(Notice.CUT):
            self._notices.give(
                Notice.CUT,
                f"{rows.quote(row, role)} is cut to {rule.max_length} tokens, by a limit that the tokenizer's file "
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


@kernel
def _mark_rows_with(token: int, ids: Array, bounds: Array, marks: Array) -> None:
    """Set `marks` for each row that holds the token."""
    for row in range(len(bounds)):
        for at in range(bounds[row, 0], bounds[row, 1]):
            marks[row] |= ids[at] == token
