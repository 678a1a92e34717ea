"""Warns about text that is lost, is cut, or is too long for the model, or refuses it if the rules say so."""

import numpy as np

from tokdata.config.library import Library, LibraryError, once_for_each
from tokdata.config.locate import Config
from tokdata.config.rules import Rules
from tokdata.config.settings import Settings, Truncation
from tokdata.core.jit import kernel, unsigned
from tokdata.core.messages import Notice, Notices, excerpt, number
from tokdata.core.ragged import Array, Texts, Tokens
from tokdata.pipeline.remedies import remedy_for
from tokdata.pipeline.rows import Rows
from tokdata.tokenize.engine import Engine


class TextLossWatch:
    def __init__(self, config: Config, engine: Engine, settings: Settings, rules: Rules) -> None:
        self._config, self._engine, self._rules = config, engine, rules
        self._refuse_unknown, self._unknown_id = settings.refuse_unknown, config.library.unknown_id
        self._notices = Notices()

    def check(self, rows: Rows, role: str, tokens: Tokens) -> None:
        """`tokens` are those of the rows' column `role`."""
        if self._refuse_unknown:
            self._refuse_lost_text(rows, role, tokens)
            return
        if tokens.vanished is not None and self._notices.due(Notice.VANISHED) and tokens.vanished.any():
            self._warn(Notice.VANISHED, rows, role, rows.numbers[tokens.vanished])
        unknown = self._unknown_id
        if unknown is not None and self._notices.due(Notice.UNKNOWN) and _holds(unknown, tokens.ids, tokens.bounds):
            self._warn(Notice.UNKNOWN, rows, role, rows.numbers[self.has_unknown_text(rows.texts(role), tokens)])

    def has_unknown_text(self, texts: Texts, tokens: Tokens) -> Array:
        """Whether each row has the unknown token more often than that is typed in it.

        Some corpora have it typed in most rows, so asking the library about each of those would be slow.
        """
        counts = self._unknown_counts(tokens)
        if counts.any() and (typed := _typed_unknown(self._config.library)):
            _subtract_matches(np.frombuffer(typed, np.uint8), texts.data, texts.bounds, counts)
        return counts > 0

    def _unknown_counts(self, tokens: Tokens) -> Array:
        counts = np.zeros(len(tokens.bounds), np.int64)
        if self._unknown_id is not None:
            _count_token(self._unknown_id, tokens.ids, tokens.bounds, counts)
        return counts

    def _first_loss(self, rows: Rows, role: str, suspects: Array) -> tuple[int, str] | None:
        """The first of some rows that really loses text, and that text."""
        for row in suspects.tolist():
            # A row may hold the unknown token only because that was typed in it.
            if (lost := self._engine.whole_rows.lost_text(rows.columns[role].string(row))) is not None:
                return row, lost
        return None

    def _warn(self, notice: Notice, rows: Rows, role: str, suspects: Array) -> None:
        if (loss := self._first_loss(rows, role, suspects)) is None:
            return
        row, lost = loss
        fault = f"{rows.quote(row, role)} holds {excerpt(lost)}, which the tokenizer has no token for"
        remedy = remedy_for(rows.columns[role].string(row), lost, self._engine, self._rules)
        if notice == Notice.VANISHED:
            self._notices.give(notice, f"Characters vanish. {fault}, not even an unknown one. {remedy}")
        else:
            self._notices.give(notice, f"Text becomes the unknown token. {fault}. {remedy}")

    def _refuse_lost_text(self, rows: Rows, role: str, tokens: Tokens) -> None:
        is_suspect = self._unknown_counts(tokens) > 0
        if tokens.vanished is not None:
            is_suspect |= tokens.vanished
        if loss := self._first_loss(rows, role, rows.numbers[is_suspect]):
            row, lost = loss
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

    def report_long_blocks(self, length: int) -> None:
        if self.is_too_long(length):
            limit = self._config.model.max_length
            self._notices.give(
                Notice.TOO_LONG,
                f"Blocks have {length} tokens, and the model takes at most {limit}. Use blocks({limit}).",
            )


@once_for_each
def _typed_unknown(library: Library) -> bytes:
    """The text that stands for the unknown token itself, or nothing if the tokenizer reads that as other text."""
    assert library.unknown_id is not None
    token = library.token_of(library.unknown_id) or ""
    try:
        (row,) = library.encode([token], offsets=True)
    except LibraryError:
        return b""
    is_read_whole = (library.unknown_id, (0, len(token))) in zip(row.ids, row.offsets, strict=True)
    return token.encode() if is_read_whole else b""


@kernel
def _holds(token: int, ids: Array, bounds: Array) -> bool:
    """Whether any row holds the token. Every batch takes this, so the loop is written to use vector instructions."""
    start = end = 0
    found = False
    for row in range(len(bounds) + 1):
        # Rows that lie back to back are scanned as one stretch.
        if row < len(bounds) and bounds[row, 0] == end:
            end = bounds[row, 1]
            continue
        for step in range(end - start):
            found |= np.int32(ids[unsigned(start + step)]) == np.int32(token)
        if row < len(bounds):
            start, end = bounds[row, 0], bounds[row, 1]
    return found


@kernel
def _count_token(token: int, ids: Array, bounds: Array, counts: Array) -> None:
    """Add to `counts` how often each row holds the token."""
    for row in range(len(bounds)):
        for at in range(bounds[row, 0], bounds[row, 1]):
            counts[row] += ids[at] == token


@kernel
def _subtract_matches(sought: Array, data: Array, bounds: Array, counts: Array) -> None:
    """Take from each row's count, while it is above zero, one for each time that its text has the bytes `sought`."""
    for row in range(len(bounds)):
        at = bounds[row, 0]
        while counts[row] > 0 and at + len(sought) <= bounds[row, 1]:
            matched = 0
            while matched < len(sought) and data[at + matched] == sought[matched]:
                matched += 1
            if matched == len(sought):
                counts[row] -= 1
            at += 1
