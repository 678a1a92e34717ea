"""Conversations, with the loss on what the assistant says."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tokdata.core.messages import number, numbered_by
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Sequences, Texts, positions_in
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.scored import scored_items
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader
from tokdata.source.lists import in_place, list_name, missing_in
from tokdata.source.row_data import ColumnPicker
from tokdata.tasks.chat.messages import ASSISTANT, ChatError, EmptyMessageError, Message, messages_of, tools_of
from tokdata.tasks.chat.template import ChatTemplate
from tokdata.tasks.chat.turns import Span, TurnFinder
from tokdata.tasks.decoder import decoder_spec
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

    def spec(self, tools: Tools) -> TaskSpec:
        # The chat template writes every special token.
        return decoder_spec(Output(labels="tokens", template="none"), optional_columns=["tools"], may_drop_rows=True)

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return BoundChat(self, tools, spec)


class _Conversations(NamedTuple):
    messages: ColumnPicker
    tools: ColumnPicker | None
    messages_are_arrow: bool
    tools_are_arrow: bool


@contextmanager
def _naming(row: int) -> Iterator[None]:
    """Puts the row's number before what is wrong with its conversation."""
    try:
        yield
    except (ChatError, UnicodeEncodeError, json.JSONDecodeError) as error:
        fault = error if isinstance(error, ChatError) else f"cannot be read: {error}"
        raise ValueError(f"Row {number(row)} {fault}") from None


def _in_bytes(text: str, spans: list[Span]) -> list[Span]:
    """Spans that count characters, as spans that count bytes of UTF-8."""
    if text.isascii():
        return spans
    edges = [0, *(edge for span in spans for edge in span)]
    sizes = np.cumsum([len(text[start:end].encode()) for start, end in pairwise(edges)]).tolist()
    return list(zip(sizes[::2], sizes[1::2], strict=True))


class BoundChat(BoundTask):
    def __init__(self, task: Task, tools: Tools, spec: TaskSpec) -> None:
        super().__init__(task, tools, spec)
        if tools.config.library.split_special_tokens:
            raise ValueError("A chat template's markers must stay whole, so it takes no split_special_tokens=True.")
        self.template = ChatTemplate(tools.config, tools.rules)
        self._find_turns = TurnFinder(self.template)
        self._refuses_gaps = tools.settings.on_missing == "error"

    def read(self, reader: ColumnReader) -> None:
        table = reader.table
        name = list_name(table, reader.selection.text, ("messages", "conversations", "conversation", "text"))
        column = in_place(table, name)
        missing = missing_in(column) if table.order is None else missing_in(column)[table.order]
        functions = in_place(table, "tools") if "tools" in table.names and table.bare_rows is None else None
        reader.task_data = _Conversations(
            messages=ColumnPicker(column, table.order),
            tools=None if functions is None else ColumnPicker(functions, table.order),
            messages_are_arrow=not isinstance(column, list),
            tools_are_arrow=not isinstance(functions, list),
        )
        reader.selection = replace(reader.selection, text=None if table.unnamed else name)
        reader.note_size(table.where(name), len(missing))
        reader.note_gaps(missing, f"no conversation{table.where(name)}", "keep it as an empty one")

    def render(self, messages: list[Message], functions: Any) -> tuple[str, list[Span]]:
        """A conversation's text, and where the assistant's turns lie in it. `functions` are its tools."""
        if any(message["role"] == ASSISTANT for message in messages):
            text = self.template.render(messages, functions)
            return text, self._find_turns(text, messages, functions)
        if self._refuses_gaps:
            raise ChatError("has no assistant's turn to learn from. Pass on_missing='skip' to leave such rows out.")
        return self.template.render(messages, functions) if messages else "", []

    def _messages(self, conversation: Any, source: _Conversations) -> list[Message]:
        try:
            return messages_of(conversation, source.messages_are_arrow)
        except EmptyMessageError:
            if self._refuses_gaps:
                raise
            return []

    def rendered(self, rows: Rows) -> tuple[Texts, Array, Array]:
        """The rows' texts, the assistant's turns as byte spans, and the position of the row that each is in."""
        source: _Conversations = rows.task_data
        conversations = source.messages.take(rows.numbers)
        functions = source.tools.take(rows.numbers) if source.tools else [None] * len(rows)
        texts, spans, counts = [], list[Span](), []
        for row, conversation, own in zip(rows.numbers.tolist(), conversations, functions, strict=True):
            with _naming(row):
                text, turns = self.render(self._messages(conversation, source), tools_of(own, source.tools_are_arrow))
                texts.append(text.encode())
            spans += _in_bytes(text, turns)
            counts.append(len(turns))
        owners = np.repeat(np.arange(len(rows)), counts)
        return Texts.of_bytes(texts), np.array(spans, np.int64).reshape(-1, 2), owners

    def encode(self, rows: Rows) -> Sequences:
        tools = self.tools
        texts, spans, owners = self.rendered(rows)
        with numbered_by(rows.numbers):
            rendered = tools.rows_of(texts)
            # Without a fast path the library tokenizes these rows anyway, so it gives the offsets in the same call.
            tokens = tools.tokenize(rendered, offsets=not tools.engine.is_fast)
            scored = positions_in(token_spans(tools.engine, texts, tokens, owners, spans))
            labels = np.full(tokens.bounds.max(initial=0), IGNORED, np.int32)
            labels[scored] = tokens.ids[scored]
            items = scored_items(rendered, tokens._replace(labels=labels), tools)
        return items._replace(rows=rows.numbers[items.rows])

    def texts(self, rows: Rows) -> list[Texts]:
        return [self.rendered(rows)[0]]

    def typed_texts(self, rows: Rows) -> Texts:
        source: _Conversations = rows.task_data
        chats = (self._messages(chat, source) for chat in source.messages.take(rows.numbers))
        return Texts.of(["\n".join(str(message.get("content", "")) for message in chat) for chat in chats])
