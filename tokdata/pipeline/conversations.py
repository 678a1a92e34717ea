"""What every task that takes conversations does with them: render each row, and tokenize with labels on its turns."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from tokdata.chat.columns import ChatColumns, ChatRow
from tokdata.chat.messages import ChatError, EmptyMessageError, Message, is_scored, messages_of, with_system
from tokdata.chat.places import Span
from tokdata.chat.renderer import ChatFormat, ChatRenderer, Rendered
from tokdata.config.template import FIRST, SECOND
from tokdata.core.messages import number, numbered_by
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Texts, Tokens, lengths_of, positions_in
from tokdata.layout.write import joined
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.tools import Tools
from tokdata.tokenize.spans import token_spans

Result = TypeVar("Result")
NOTHING = Rendered("")


class Conversations:
    def __init__(self, tools: Tools) -> None:
        self.tools = tools.without_template()  # The chat template writes every special token.
        self.renderer = ChatRenderer(tools.config, tools.rules)
        self._refuses_gaps = tools.settings.on_missing == "error"

    def each(self, rows: Rows, render: Callable[[ChatRow, ChatFormat, Any], Result], if_empty: Result) -> list[Result]:
        """`render(row, its format, its tools)` for each row. An error then names the row."""
        columns: ChatColumns = rows.task_data
        results = []
        for position, row in enumerate(columns.take(rows.numbers)):
            try:
                results.append(render(row, *self.renderer.format_and_tools(row)))
            except ChatError as error:
                if self._refuses_gaps or not isinstance(error, EmptyMessageError):
                    raise ValueError(f"Row {number(rows.numbers[position])} {error}") from None
                results.append(if_empty)
        return results

    def scored(self, form: ChatFormat, messages: list[Message], functions: Any, first_scored: int = 0) -> Rendered:
        """A conversation with the assistant's turns scored, from the message numbered `first_scored` on."""
        turns = [turn for turn in range(first_scored, len(messages)) if is_scored(messages[turn])]
        if turns:
            return form.scored(messages, functions, turns)
        if self._refuses_gaps:
            raise ChatError("has no assistant's turn to learn from. Pass on_missing='skip' to leave such rows out.")
        return form.whole(messages, functions) if messages and self.tools.settings.on_missing == "keep" else NOTHING

    def texts(self, rows: Rows, rendered: Sequence[Rendered]) -> Texts:
        strings = [text if typed is None else typed.shown(text) for text, _, typed in rendered]
        try:
            return Texts.of(strings)
        except UnicodeEncodeError as error:
            row = rows.numbers[strings.index(error.object)]
            raise ValueError(f"Row {number(row)} cannot be read: {error}") from None

    def tokenize(self, rows: Rows, rendered: Sequence[Rendered], *, with_labels: bool) -> tuple[Rows, Tokens]:
        """The texts as rows numbered from 0, and their tokens. With labels, those in the spans are scored."""
        tools = self.tools
        texts = self.texts(rows, rendered)
        typed_in = [place for place, own in enumerate(rendered) if own.typed is not None]
        with numbered_by(rows.numbers):
            made = tools.rows_of(texts)
            # Without a fast path the library tokenizes these rows anyway, so it gives the offsets in the same call.
            tokens = tools.tokenize(made, offsets=with_labels and not tools.engine.is_fast)
            if with_labels:
                plain = [own if own.typed is None else NOTHING for own in rendered] if typed_in else rendered
                tokens = self._labelled(texts, tokens, plain)
            if typed_in:
                replacements = [self._with_markers_as_text(place, rendered[place]) for place in typed_in]
                tokens = _replaced(tokens, typed_in, replacements)
        return made, tokens

    def _labelled(self, texts: Texts, tokens: Tokens, rendered: Sequence[Rendered]) -> Tokens:
        spans = [span for text, own, _ in rendered for span in _in_bytes(text, own)]
        owners = np.repeat(np.arange(len(rendered)), [len(own.spans) for own in rendered])
        byte_spans = np.array(spans, np.int64).reshape(-1, 2)
        scored = positions_in(token_spans(self.tools.engine, texts, tokens, owners, byte_spans))
        labels = np.full(tokens.bounds.max(initial=0), IGNORED, np.int32)
        labels[scored] = tokens.ids[scored]
        return tokens._replace(labels=labels)

    def _with_markers_as_text(self, place: int, rendered: Rendered) -> Tokens:
        assert rendered.typed is not None
        text, spans = rendered.typed.swapped(rendered.text, rendered.spans)
        texts = Texts.of([text])
        try:
            tokens = rendered.typed.tokenize(texts)
        except ChatError as error:
            raise ValueError(f"Row {number(place)} {error}") from None
        return self._labelled(texts, tokens, [Rendered(text, spans)])

    def without_starts(self, tokens: Tokens, lengths: Array) -> Tokens:
        """Each row cut from the left to its length, except that it keeps a start token such as "<bos>".

        Many models give nonsense without theirs.
        """
        first_counts = np.clip(lengths - 1, 0, len(self.renderer.first_markers))
        first, rest = (
            tokens.cut_to(first_counts, from_left=False),
            tokens.cut_to(lengths - first_counts, from_left=True),
        )
        return joined([FIRST, SECOND], first, rest)

    def fit_by_their_ends(self, rows: Rows, tokens: Tokens) -> Segments:
        """Cut conversations that have no labels. Their ends are what a model answers or rates, so those stay."""
        tools = self.tools
        truncator = tools.first_layout.steps(pair=False).truncator
        if truncator and not truncator.rule.windows and tools.rules.get("truncation_side") != "right":
            lengths = lengths_of(tokens.bounds)
            if (is_cut := lengths > truncator.budget).any():
                tools.loss.report_cut(truncator.rule, rows, rows.numbers[is_cut.argmax()])
                tokens = self.without_starts(tokens, np.minimum(lengths, truncator.budget))
        return tools.fit(rows, tokens)

    def typed_texts(self, rows: Rows) -> Texts:
        """For the report: what the rows' messages themselves say."""

        def said(row: ChatRow, *_: Any) -> str:
            parts = [[{"content": part}] if isinstance(part, str) else messages_of(part) for part in row.parts]
            return "\n".join(str(message["content"]) for part in parts for message in part)

        return Texts.of(self.each(rows, said, ""))


def conversation_of(row: ChatRow) -> list[Message]:
    """The messages of a row that has one column of them."""
    return with_system(messages_of(row.parts[0]), row.system)


def _in_bytes(text: str, spans: Sequence[Span]) -> Sequence[Span]:
    """Spans that count characters, as spans that count bytes of UTF-8."""
    if text.isascii():
        return spans
    edges = [0, *(edge for span in spans for edge in span)]
    sizes = np.cumsum([len(text[start:end].encode()) for start, end in pairwise(edges)]).tolist()
    return list(zip(sizes[::2], sizes[1::2], strict=True))


def _replaced(tokens: Tokens, places: list[int], replacements: list[Tokens]) -> Tokens:
    """The tokens, with those of some rows replaced. Each replacement is one row."""
    size = int(tokens.bounds.max(initial=0))
    bounds = tokens.bounds.copy()
    ends: Array = size + np.cumsum([len(own.ids) for own in replacements])
    bounds[places] = np.stack([np.append(size, ends[:-1]), ends], axis=1)
    ids = np.concatenate([tokens.ids[:size], *(own.ids for own in replacements)])
    labels = None
    if tokens.labels is not None:
        labels = np.concatenate([tokens.labels, *(own.labels for own in replacements if own.labels is not None)])
    return Tokens(ids, bounds, labels=labels)
