"""Rows for `generate()`: what training shows the model before an answer, and nothing after it."""

from dataclasses import dataclass
from typing import Any

from tokdata.chat.columns import ChatColumns, ChatRow
from tokdata.chat.messages import ChatError
from tokdata.chat.renderer import ChatFormat, Rendered
from tokdata.config.rules import Rules
from tokdata.core.messages import numbered_by
from tokdata.core.ragged import Segments, Tokens
from tokdata.pipeline.conversations import NOTHING, Conversations, conversation_of
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader

# `generate()` writes after the last position, so pads go on the left. It makes its own positions from the mask.
_FIXED: Rules = {
    "padding_side": "left", "return_overflowing_tokens": False, "return_token_type_ids": False,
    "return_position_ids": False, "return_offsets_mapping": False, "return_special_tokens_mask": False,
}  # fmt: skip
_DEFAULTS: Rules = {"padding": "longest", "truncation_side": "left"}


@dataclass(frozen=True)
class Prompts(Task):
    are_chats: bool
    continues_last_message: bool = False

    def spec(self, tools: Tools) -> TaskSpec:
        if not self.are_chats:
            return TaskSpec(outputs=[Output(template="opening")], default_rules=_DEFAULTS, fixed_rules=_FIXED)
        fixed = _FIXED | {"truncation_side": "left"}  # Cut on the right, a chat would lose its generation prompt.
        return TaskSpec(outputs=[Output(template="none")], default_rules=_DEFAULTS, fixed_rules=fixed)

    def encode(self, rows: Rows, tools: Tools) -> Tokens:
        return tools.tokenize(rows, limit=tools.token_limit())

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundChatPrompts(self, tools, spec) if self.are_chats else BoundTask(self, tools, spec)


class _BoundChatPrompts(BoundTask):
    def __init__(self, task: Prompts, tools: Tools, spec: TaskSpec) -> None:
        super().__init__(task, tools, spec)
        self._chats = Conversations(tools)
        self._continues = task.continues_last_message

    def read(self, reader: ColumnReader) -> None:
        reader.task_data = ChatColumns.of_text(reader)

    def _render(self, row: ChatRow, form: ChatFormat, functions: Any) -> Rendered:
        messages = conversation_of(row)
        if not messages:
            raise ChatError("has no messages.")
        return form.unfinished(messages, functions) if self._continues else form.whole(messages, functions, prompt=True)

    def encode(self, rows: Rows) -> Segments:
        self._chats.renderer.clock.reset()  # An encoder may serve prompts for days.
        made, tokens = self._chats.tokenize(rows, self._chats.each(rows, self._render, NOTHING), with_labels=False)
        with numbered_by(rows.numbers):
            prompts = self._chats.fit_by_their_ends(made, tokens)
        return prompts._replace(rows=rows.numbers[prompts.rows])
