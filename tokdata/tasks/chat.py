"""Conversations, with the loss on what the assistant says."""

from dataclasses import dataclass
from typing import Any, Literal

from tokdata.chat.columns import BESIDE_MESSAGES, USUAL_NAMES, ChatColumns, ChatRow, holds_messages
from tokdata.chat.messages import ASSISTANT, FROM_COLUMNS
from tokdata.chat.renderer import ChatFormat, Rendered
from tokdata.core.messages import numbered_by
from tokdata.core.ragged import Sequences, Texts
from tokdata.pipeline.conversations import NOTHING, Conversations, conversation_of
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.scored import scored_items
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader
from tokdata.tasks.decoder import decoder_spec


@dataclass(frozen=True)
class Chat(Task):
    """`text=` holds lists of messages. Every assistant's turn is scored, with the token that ends it.

    With `turns="last"`, only the assistant's last turn is.

    >>> from tokdata import Collator
    >>> template = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    >>> chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    >>> Collator("wordlevel", task=Chat(), chat_template=template)([chat])["labels"].tolist()
    [[-100, -100, 6, 1]]
    """

    turns: Literal["all", "last"] = "all"

    def __post_init__(self) -> None:
        if self.turns not in ("all", "last"):
            raise ValueError(f"turns takes 'all' or 'last'; got {self.turns!r}.")

    def spec(self, tools: Tools) -> TaskSpec:
        output = Output(labels="tokens", template="none")
        return decoder_spec(output, optional_columns=BESIDE_MESSAGES, may_drop_rows=True)

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundChat(self, tools, spec)


class _BoundChat(BoundTask):
    def __init__(self, task: Chat, tools: Tools, spec: TaskSpec) -> None:
        super().__init__(task, tools, spec)
        self._chats = Conversations(tools)
        self._only_last = task.turns == "last"

    def read(self, reader: ColumnReader) -> None:
        table = reader.table
        is_named = reader.selection.text is not None or any(map(table.matches, (*USUAL_NAMES, "text")))
        if not is_named and len(table.names) > 1 and not any(holds_messages(table, name) for name in table.names):
            raise ValueError(f"Chat takes conversations, and no column holds any. {table.describe()} {FROM_COLUMNS}")
        reader.task_data = ChatColumns.of_text(reader)
        self._chats.renderer.warn_of_misfit()

    def _render(self, row: ChatRow, form: ChatFormat, functions: Any) -> Rendered:
        messages = conversation_of(row)
        first_scored = 0
        if self._only_last:
            first_scored = max((turn for turn, own in enumerate(messages) if own["role"] == ASSISTANT), default=0)
        return self._chats.scored(form, messages, functions, first_scored)

    def encode(self, rows: Rows) -> Sequences:
        made, tokens = self._chats.tokenize(rows, self._chats.each(rows, self._render, NOTHING), with_labels=True)
        with numbered_by(rows.numbers):
            items = scored_items(made, tokens, self.tools)
        return items._replace(rows=rows.numbers[items.rows])

    def texts(self, rows: Rows) -> list[Texts]:
        return [self._chats.texts(rows, self._chats.each(rows, self._render, NOTHING))]

    def typed_texts(self, rows: Rows) -> Texts:
        return self._chats.typed_texts(rows)
