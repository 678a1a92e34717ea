"""Conversations, with the loss on what the assistant says."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tokdata.config.rules import Rules
from tokdata.config.template import FIRST, Slot, Template
from tokdata.core.messages import number, numbered_by
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Templated, Texts, Tokens, positions_in
from tokdata.pipeline.checks import check_size
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.scored import scored_only
from tokdata.pipeline.task import DecoderPipeline, Task, TaskPipeline
from tokdata.source.columns import Columns, Inputs
from tokdata.source.lists import in_place, list_name, missing_in
from tokdata.source.row_data import ColumnPicker
from tokdata.source.selection import Selection
from tokdata.source.table import Table
from tokdata.tasks.chat.messages import ASSISTANT, ChatError, EmptyMessageError, Message, messages_of, tools_of
from tokdata.tasks.chat.template import ChatTemplate
from tokdata.tasks.chat.turns import Span, TurnFinder
from tokdata.tokenize.spans import token_spans


@dataclass(frozen=True)
class Chat(Task):
    """`text=` holds lists of messages. Every assistant's turn is scored, with the token that ends it.

    >>> from tokdata import Collator
    >>> template = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    >>> chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    >>> Collator("wordlevel", task=Chat(), chat_template=template)([chat])["labels"].tolist()
    [[-100, -100, 6, 1]]
    """

    def pipeline(self, plain: Pipeline) -> TaskPipeline:
        return ChatPipeline(plain, self)


class _Conversations(NamedTuple):
    messages: ColumnPicker
    tools: ColumnPicker | None
    messages_are_arrow: bool
    tools_are_arrow: bool


@contextmanager
def _naming(row: int) -> Iterator[None]:
    try:
        yield
    except (ChatError, UnicodeEncodeError, json.JSONDecodeError) as error:
        fault = error if isinstance(error, ChatError) else f"cannot be read: {error}"
        raise ValueError(f"Row {number(row)} {fault}") from None


def _in_bytes(text: str, spans: list[Span]) -> list[Span]:
    if text.isascii():
        return spans
    edges = [0, *(edge for span in spans for edge in span)]
    sizes = np.cumsum([len(text[start:end].encode()) for start, end in pairwise(edges)]).tolist()
    return list(zip(sizes[::2], sizes[1::2], strict=True))


class ChatPipeline(DecoderPipeline):
    may_leave_rows_out = True

    def __init__(self, plain: Pipeline, task: Task, defaults: Rules | None = None) -> None:
        super().__init__(plain, task, defaults)
        if self.config.library.split_special_tokens:
            raise ValueError("A chat template's markers must stay whole, so it takes no split_special_tokens=True.")
        self._chat = ChatTemplate(self.config, self.rules)
        self._find_turns = TurnFinder(self._chat)

    def template(self, *, pair: bool) -> Template:
        return Template((Slot(FIRST, 0),))  # The chat template writes every special token.

    def _read_text(self, table: Table, selection: Selection, validate: bool) -> Inputs:
        name = list_name(table, selection.text, ("messages", "conversations", "conversation", "text"))
        column = in_place(table, name)
        missing = missing_in(column) if table.order is None else missing_in(column)[table.order]
        tools = in_place(table, "tools") if "tools" in table.names and table.bare_rows is None else None
        gaps = [(missing, f"no conversation{table.where(name)}", "keep it as an empty one")]
        selection = replace(selection, text=None if table.unnamed else name)
        target = _Conversations(
            messages=ColumnPicker(column, table.order),
            tools=None if tools is None else ColumnPicker(tools, table.order),
            messages_are_arrow=not isinstance(column, list),
            tools_are_arrow=not isinstance(tools, list),
        )
        return Inputs(selection, {table.where(name): len(missing)}, gaps, target=target)

    def _render(self, messages: list[Message], tools: Any) -> tuple[str, list[Span]]:
        if any(message["role"] == ASSISTANT for message in messages):
            text = self._chat.render(messages, tools)
            return text, self._find_turns(text, messages, tools)
        if self.settings.on_missing == "error":
            raise ChatError("has no assistant's turn to learn from. Pass on_missing='skip' to leave such rows out.")
        return self._chat.render(messages, tools) if messages else "", []

    def _messages(self, conversation: Any, source: _Conversations) -> list[Message]:
        try:
            return messages_of(conversation, source.messages_are_arrow)
        except EmptyMessageError:
            if self.settings.on_missing == "error":
                raise
            return []

    def _rendered(self, columns: Columns, rows: Array) -> tuple[Texts, Array, Array]:
        """The rows' texts, the assistant's turns as byte spans, and the position of the row that each is in."""
        source: _Conversations = columns.target
        tools = source.tools.take(rows) if source.tools else [None] * len(rows)
        texts, spans, counts = [], list[Span](), []
        for row, conversation, own in zip(rows.tolist(), source.messages.take(rows), tools, strict=True):
            with _naming(row):
                text, turns = self._render(self._messages(conversation, source), tools_of(own, source.tools_are_arrow))
                texts.append(text.encode())
            spans += _in_bytes(text, turns)
            counts.append(len(turns))
        owners = np.repeat(np.arange(len(rows)), counts)
        return Texts.of_bytes(texts), np.array(spans, np.int64).reshape(-1, 2), owners

    def texts(self, columns: Columns, rows: Array) -> list[Texts]:
        return [self._rendered(columns, rows)[0]]

    def typed_texts(self, columns: Columns, rows: Array) -> Texts:
        chats = (self._messages(chat, columns.target) for chat in columns.target.messages.take(rows))
        return Texts.of(["\n".join(str(message.get("content", "")) for message in chat) for chat in chats])

    def _encode_text(self, columns: Columns, rows: Array) -> Templated:
        texts, spans, owners = self._rendered(columns, rows)
        places = np.arange(len(rows))
        with numbered_by(rows):
            check_size(texts, self.settings)
            tokens = self.tokens_of(texts, places, trims=None if self.engine.is_fast else ())
            sequences = Segments(self._labelled(texts, tokens, owners, spans), None, places)
            ready = self._checked(self.ready(self.truncate(replace(columns, first=texts), sequences)), places)
        return ready._replace(rows=rows[ready.rows])

    def _labelled(self, texts: Texts, tokens: Tokens, owners: Array, spans: Array) -> Tokens:
        scored = positions_in(token_spans(self.engine, texts, tokens, owners, spans))
        labels = np.full(tokens.bounds.max(initial=0), IGNORED, np.int32)
        labels[scored] = tokens.ids[scored]
        return tokens._replace(labels=labels)

    def _checked(self, ready: Templated, rows: Array) -> Templated:
        return scored_only(ready, rows, self.settings.on_missing)
