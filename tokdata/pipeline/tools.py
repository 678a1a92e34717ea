"""What a task is given to work with."""

import copy
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from tokdata.config.locate import Config
from tokdata.config.rules import Rules, check_rules
from tokdata.config.special import end_id
from tokdata.config.template import FIRST, SECOND, Trim, read_trims
from tokdata.core.messages import excerpt, numbered_by
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Segments, Sequences, Templated, Texts, Tokens
from tokdata.layout.overlap import scored_once
from tokdata.layout.write import joined
from tokdata.pipeline.checks import check_size
from tokdata.pipeline.choices_layout import ChoicesLayout
from tokdata.pipeline.output_layout import OutputLayout
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import TaskSpec
from tokdata.pipeline.text_loss import TextLossWatch
from tokdata.source.table import Table
from tokdata.source.texts import read_texts
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.long_rows import TokenLimit
from tokdata.tokenize.whole_rows import RowError


class Tools:
    """Each works on all the rows of a batch at once, under the user's tokenizer and rules. None calls the task."""

    def __init__(self, config: Config, engine: Engine, rules: Rules, spec: TaskSpec, overrides: Rules) -> None:
        """`overrides` take the place of any other rule, an output's own included."""
        self.config, self.engine = config, engine
        self.rules: Rules = spec.default_rules | rules | spec.fixed_rules | overrides
        self.layouts: dict[str, OutputLayout] = {}
        """By the names of the outputs."""
        for output in spec.outputs:
            own = check_rules(self.rules | output.rules | overrides)
            kind = ChoicesLayout if output.has_choices else OutputLayout
            self.layouts[output.name] = kind(output, config, own, stride_yields=spec.stride_yields)
        self.first_layout = self.layouts[spec.outputs[0].name]
        self.settings = self.first_layout.settings
        self._threads = self.rules.get("threads")
        self.loss = TextLossWatch(config, engine, self.settings, self.rules)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "end_id"}

    def without_template(self) -> "Tools":
        """The same tools, for text that has all its special tokens already, as a rendered conversation has."""
        own = copy.copy(self)
        own.layouts = {name: layout.without_template() for name, layout in self.layouts.items()}
        own.first_layout = next(iter(own.layouts.values()))
        return own

    def for_continuations(self) -> "Tools":
        """The same tools, for text that goes on from other text and so must get no space before it."""
        own = copy.copy(self)
        own.engine = self.engine.for_continuations
        return own

    @cached_property
    def end_id(self) -> int:
        """The token that ends a text."""
        return end_id(self.config, self.rules)

    def id_of(self, token: str) -> int:
        """The id of an entry of the vocabulary, such as "[SEP]"."""
        token_id = self.config.library.id_of(token)
        if token_id is None:
            raise ValueError(f"{excerpt(token)} is not in the vocabulary of {self.config.name}.")
        return token_id

    def tokenize(
        self, rows: Rows, role: str = "text", *, limit: TokenLimit | None = None, offsets: bool = False
    ) -> Tokens:
        """The tokens of a column, with no special tokens and no cut. Lost characters are reported as the rules say."""
        tokens = self.tokenize_quietly(rows, role, limit=limit, offsets=offsets or self.settings.offsets)
        self.loss.check(rows, role, tokens)
        return tokens

    def tokenize_strings(self, rows: Rows, strings: Sequence[str]) -> Tokens:
        """Like `tokenize`, for a string that the task has made for each row."""
        if isinstance(strings, str) or len(strings) != len(rows):
            raise ValueError(f"tokenize_strings takes a list with a string for each of the {len(rows)} rows.")
        with numbered_by(rows.numbers):
            table = Table(["text"], lambda _: list(strings), unnamed=True)
            texts, missing = read_texts(table, "text", validate=True)
            if missing is not None and missing.any():
                raise ValueError("tokenize_strings takes strings, and one of these is None.")
            return self.tokenize(self.rows_of(texts))

    def rows_of(self, texts: Texts) -> Rows:
        """Texts that the task has made, as rows numbered from 0."""
        check_size(texts, self.settings)
        return Rows({"text": texts}, np.arange(len(texts.bounds)))

    def join(self, first: Tokens, *more: Tokens | int) -> Tokens:
        """Each row's tokens from every part, one after another. An integer is one token for each row.

        If any part has labels, the tokens of the parts without get -100.
        """
        for part in more:
            first = _joined_pair(first, part)
        return first

    def fit(self, rows: Rows, tokens: Tokens, pair: Tokens | None = None, *, output: str | None = None) -> Segments:
        """Cut a text, or a pair, to the length that an output allows, or make windows of it.

        Where the output's labels are its own ids, a token that several windows share is scored in only one.
        """
        layout = self.first_layout if output is None else self._layout_of(output)
        if not self._is_one_for_each_row(rows, tokens) or not (pair is None or self._is_one_for_each_row(rows, pair)):
            raise ValueError(f"A task must give Tokens with a sequence for each of its {len(rows)} rows.")
        if layout.settings.offsets and (tokens.offsets is None or (pair and pair.offsets is None)):
            raise ValueError("The task has joined or made these tokens, so it cannot give return_offsets_mapping.")
        if pair and (tokens.labels is None) != (pair.labels is None):
            tokens, pair = _with_labels(tokens), _with_labels(pair)
        cut = self.truncate(rows, Segments(tokens, pair, rows.numbers), layout)
        has_windows = len(cut.rows) > len(rows)
        return scored_once(cut) if has_windows and layout.output.is_causal and tokens.labels is not None else cut

    @staticmethod
    def _is_one_for_each_row(rows: Rows, tokens: object) -> bool:
        return isinstance(tokens, Tokens) and len(tokens.bounds) == len(rows)

    def _layout_of(self, output: str) -> OutputLayout:
        if output not in self.layouts:
            raise ValueError(f"The task has no output {output!r}. Its spec declares {list(self.layouts)}.")
        return self.layouts[output]

    def truncate(self, rows: Rows, whole: Segments, layout: OutputLayout) -> Segments:
        """`fit`, without its checks of what a task has handed over."""
        truncator = layout.steps(pair=whole.second is not None).truncator
        if truncator is None:
            return whole
        cut, first_cut = truncator(whole)
        if first_cut >= 0:
            self.loss.report_cut(truncator.rule, rows, whole.rows[first_cut], layout.output.column)
        return cut

    def templated(self, sequences: Sequences) -> Templated:
        """The first output's rows in their template, as planes that a task can add to."""
        return self.first_layout.templated(sequences)

    def token_limit(self, output: str | None = None) -> TokenLimit | None:
        """What to give `tokenize` as its `limit`, so that it reads no more of a long text than the output can hold."""
        return (self.first_layout if output is None else self._layout_of(output)).steps(pair=False).token_limit

    def tokenize_quietly(
        self, rows: Rows, role: str = "text", *, limit: TokenLimit | None = None, offsets: bool = False,
        trims: tuple[Trim, ...] | None = None, in_place: bool = False,
    ) -> Tokens:  # fmt: skip
        """`tokenize`, with no report of lost characters. By default, offsets are trimmed as the template trims them.

        With `in_place`, kept ids are not copied, so the array may be as large as the dataset's.
        """
        if trims is None:
            trims = self.trims(rows.columns, role) if offsets and self.settings.offsets else ()
        try:
            if rows.kept is not None and not offsets:
                kept = rows.kept.tokens(role, rows.numbers, self.engine, limit, self._threads, in_place=in_place)
                if kept is not None:
                    return kept
            return self.engine.tokenize(
                rows.texts(role), offsets=offsets, trims=trims, limit=limit, threads=self._threads
            )
        except RowError as error:
            row = rows.quote(rows.numbers[error.position], role)
            raise ValueError(f"{row} cannot be tokenized with this config: {error.cause}") from None

    def trims(self, columns: Mapping[str, object], role: str) -> tuple[Trim, ...]:
        """The two texts of a pair may have their offsets trimmed differently."""
        text = SECOND if role == "pair" else FIRST
        return read_trims(self.config.library, self.settings.add_special_tokens, pair="pair" in columns, text=text)

    def tokenize_text_and_pair(self, rows: Rows) -> Segments:
        """Quietly, and each long text only so far as truncation needs. `check_and_truncate` comes next."""
        is_pair, offsets = "pair" in rows.columns, self.settings.offsets
        truncator, _, limit = self.first_layout.steps(pair=is_pair)
        first = self.tokenize_quietly(rows, "text", limit=limit, offsets=offsets, in_place=True)
        if not is_pair:
            return Segments(first, None, rows.numbers)
        second = self.tokenize_quietly(rows, "pair", limit=limit, offsets=offsets, in_place=True)
        segments = Segments(first, second, rows.numbers)
        if limit and truncator and truncator.needs_full_lengths(segments):
            longest = max(rows.columns[role].sizes(rows.numbers).max() for role in ("text", "pair"))
            if longest > limit.long_row:  # So some text may have been read only in part.
                first = self.tokenize_quietly(rows, "text", offsets=offsets)
                second = self.tokenize_quietly(rows, "pair", offsets=offsets)
                return Segments(first, second, rows.numbers)
        return segments

    def check_and_truncate(self, rows: Rows, whole: Segments) -> Segments:
        """Report lost characters, and cut to the first output's length."""
        self.loss.check(rows, "text", whole.first)
        if whole.second is not None:
            self.loss.check(rows, "pair", whole.second)
        return self.truncate(rows, whole, self.first_layout)


def _with_labels(tokens: Tokens) -> Tokens:
    """The tokens with -100 as each one's label, unless they have labels."""
    return tokens if tokens.labels is not None else tokens._replace(labels=np.full(len(tokens.ids), IGNORED, np.int32))


def _joined_pair(first: Tokens, second: Tokens | int) -> Tokens:
    if not isinstance(second, Tokens):
        if second < 0:
            raise ValueError(f"join takes Tokens and token ids, and {second} is no id.")
        if first.labels is None:
            return joined([FIRST, int(second)], first)
        second = Tokens.one_each(np.full(len(first.bounds), second, np.int32))
    if len(first.bounds) != len(second.bounds):
        raise ValueError(f"join needs the same rows in each part; got {len(first.bounds)} and {len(second.bounds)}.")
    tokens = joined([FIRST, SECOND], first, second)
    if first.labels is None and second.labels is None:
        return tokens
    first_labels, second_labels = (Tokens(_with_labels(part).labels, part.bounds) for part in (first, second))  # type: ignore[arg-type]
    return tokens._replace(labels=joined([FIRST, SECOND], first_labels, second_labels).ids)
