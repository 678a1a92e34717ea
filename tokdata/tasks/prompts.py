"""Rows for `generate()`: what training shows the model before an answer, and nothing after it."""

from dataclasses import dataclass
from typing import Any

from tokdata.config.rules import Rules
from tokdata.config.template import Template
from tokdata.core.ragged import Array, Templated, Texts, Tokens
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.task import Task, TaskPipeline, opening
from tokdata.tasks.chat.messages import ChatError, Message
from tokdata.tasks.chat.task import ChatPipeline
from tokdata.tasks.chat.turns import Span

# `generate()` numbers positions from the mask.
_FIXED: Rules = {
    "padding_side": "left", "return_overflowing_tokens": False, "return_token_type_ids": False,
    "return_position_ids": False, "return_offsets_mapping": False, "return_special_tokens_mask": False,
}  # fmt: skip
_DEFAULTS: Rules = {"padding": "longest", "truncation_side": "left"}


@dataclass(frozen=True)
class Prompts(Task):
    are_chats: bool

    def pipeline(self, plain: Pipeline) -> TaskPipeline:
        if self.are_chats:  # Cut on the right, a chat would lose its generation prompt.
            return _ChatPrompts(plain.with_rules(_FIXED | {"truncation_side": "left"}), self, _DEFAULTS)
        return _TextPrompts(plain.with_rules(_FIXED), self, _DEFAULTS)


class _TextPrompts(TaskPipeline):
    def template(self, *, pair: bool) -> Template:
        return opening(super().template(pair=False))


class _ChatPrompts(ChatPipeline):
    def _render(self, messages: list[Message], tools: Any) -> tuple[str, list[Span]]:
        if not messages:
            raise ChatError("has no messages.")
        self._chat.forget_dates()  # An encoder may serve prompts for days.
        return self._chat.render(messages, tools, prompt=True), []

    def _labelled(self, texts: Texts, tokens: Tokens, owners: Array, spans: Array) -> Tokens:
        return tokens

    def _checked(self, ready: Templated, rows: Array) -> Templated:
        return ready
