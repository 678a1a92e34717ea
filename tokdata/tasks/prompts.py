"""Rows for `generate()`: what training shows the model before an answer, and nothing after it."""

from dataclasses import dataclass
from typing import Any

from tokdata.config.rules import Rules
from tokdata.core.messages import numbered_by
from tokdata.core.ragged import Segments, Tokens
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.tasks.chat.messages import ChatError, Message
from tokdata.tasks.chat.task import BoundChat
from tokdata.tasks.chat.turns import Span

# `generate()` writes after the last position, so pads go on the left. It makes its own positions from the mask.
_FIXED: Rules = {
    "padding_side": "left", "return_overflowing_tokens": False, "return_token_type_ids": False,
    "return_position_ids": False, "return_offsets_mapping": False, "return_special_tokens_mask": False,
}  # fmt: skip
_DEFAULTS: Rules = {"padding": "longest", "truncation_side": "left"}


@dataclass(frozen=True)
class Prompts(Task):
    are_chats: bool

    def spec(self, tools: Tools) -> TaskSpec:
        if not self.are_chats:
            return TaskSpec(outputs=[Output(template="opening")], default_rules=_DEFAULTS, fixed_rules=_FIXED)
        fixed = _FIXED | {"truncation_side": "left"}  # Cut on the right, a chat would lose its generation prompt.
        return TaskSpec(outputs=[Output(template="none")], default_rules=_DEFAULTS, fixed_rules=fixed)

    def encode(self, rows: Rows, tools: Tools) -> Tokens:
        return tools.tokenize(rows, limit=tools.token_limit())

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return (_BoundChatPrompts if self.are_chats else BoundTask)(self, tools, spec)


class _BoundChatPrompts(BoundChat):
    def render(self, messages: list[Message], functions: Any) -> tuple[str, list[Span]]:
        if not messages:
            raise ChatError("has no messages.")
        self.template.forget_dates()  # An encoder may serve prompts for days.
        return self.template.render(messages, functions, prompt=True), []

    def encode(self, rows: Rows) -> Segments:
        texts, _, _ = self.rendered(rows)
        with numbered_by(rows.numbers):
            rendered = self.tools.rows_of(texts)
            prompts = self.tools.fit(rendered, self.tools.tokenize(rendered))
        return prompts._replace(rows=rows.numbers)
