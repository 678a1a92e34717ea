"""A prompt and its answer, with the loss on the answer."""

from dataclasses import dataclass, replace
from typing import Any

from tokdata.chat.columns import BESIDE_MESSAGES, USUAL_NAMES, ChatColumns, ChatRow, holds_messages
from tokdata.chat.messages import ASSISTANT, USER, with_system
from tokdata.chat.renderer import ChatFormat, Rendered
from tokdata.chat.unread import check_no_system_unread
from tokdata.core.messages import numbered_by
from tokdata.core.ragged import Templated, Texts, Tokens
from tokdata.pipeline.conversations import NOTHING
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.scored import scored_items
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader
from tokdata.source.lists import list_name
from tokdata.tasks.answering import (
    BoundAnswering,
    as_messages,
    cut_and_joined,
    end_to_end,
    prompt_side,
    split_at,
    unscored_starts,
)
from tokdata.tasks.decoder import decoder_spec, without_end


@dataclass(frozen=True)
class Completion(Task):
    """`text=` is the prompt and `column` its answer. Only the answer and its end token are scored.

    The prompt, with `separator` after it, is tokenized alone, as it will be at inference. If either is a list of
    messages, the chat template renders both.

    >>> from tokdata import Collator
    >>> batch = Collator("wordlevel", text="q", task=Completion("a"))([{"q": "a", "a": "b"}])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[5, 6, 1]], [[-100, 6, 1]])
    """

    column: str
    separator: str = ""

    def spec(self, tools: Tools) -> TaskSpec:
        return decoder_spec(
            Output(labels="tokens", template="opening"), prompt_side(tools), columns={"answer": self.column},
            may_drop_rows=tools.settings.on_missing == "skip",
        )  # fmt: skip

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundCompletion(self, tools, spec)


class _BoundCompletion(BoundAnswering):
    """Its data is None for texts, and `ChatColumns` for conversations."""

    def __init__(self, task: Completion, tools: Tools, spec: TaskSpec) -> None:
        super().__init__(task, tools, spec)
        self._column, self._separator = task.column, task.separator.encode()
        _ = tools.engine.for_continuations.path  # Built now, so that forked workers inherit it.

    def read(self, reader: ColumnReader) -> None:
        table, text = reader.table, reader.selection.text
        usual = ("prompt", *USUAL_NAMES)
        named = [name for wanted in (self._column, *([text] if text else usual[:1])) for name in table.matches(wanted)]
        if table.unnamed or not any(holds_messages(table, name) for name in named):
            super().read(reader)
            check_no_system_unread(reader, reader.selection.text, self._column)
            return
        if self._separator:
            raise ValueError("The chat template sets the answer apart from the prompt, so leave out separator=.")
        answer = table.find(self._column, f"{type(self.task).__name__}'s column")
        prompt = list_name(table, text, usual, taken=answer)
        reader.selection = replace(reader.selection, text=prompt)
        reader.task_data = ChatColumns(reader, [prompt, answer])
        reader.also_reads(BESIDE_MESSAGES)
        self.chats.renderer.warn_of_misfit()

    def encode(self, rows: Rows) -> Templated:
        if rows.task_data is not None:
            return self._encode_conversations(rows)
        tools = self.tools
        answers = without_end(tools.for_continuations().tokenize(rows, "answer"), tools.end_id)
        (tokens,) = cut_and_joined(rows, tools, self._prompts(rows), [tools.join(answers, tools.end_id).scored()])
        return scored_items(rows, tokens, tools)

    def _prompts(self, rows: Rows) -> Tokens:
        tools = self.tools
        if not self._separator:
            return tools.tokenize(rows, limit=tools.token_limit())
        with numbered_by(rows.numbers):
            separated = tools.rows_of(end_to_end(rows.texts(), self._separator, count=len(rows)))
            return tools.tokenize(separated, limit=tools.token_limit())

    def _render(self, row: ChatRow, form: ChatFormat, functions: Any) -> Rendered:
        prompt = with_system(as_messages(row.parts[0], USER), row.system)
        return self.chats.scored(form, prompt + as_messages(row.parts[1], ASSISTANT), functions, len(prompt))

    def _encode_conversations(self, rows: Rows) -> Templated:
        chats = self.chats
        made, whole = chats.tokenize(rows, chats.each(rows, self._render, NOTHING), with_labels=True)
        with numbered_by(rows.numbers):
            prompts, answers = split_at(whole, unscored_starts(whole))
            (tokens,) = cut_and_joined(made, chats.tools, prompts, [answers], chats)
            items = scored_items(made, tokens, chats.tools)
        return items._replace(rows=rows.numbers[items.rows])

    def texts(self, rows: Rows) -> list[Texts]:
        if rows.task_data is None:
            return super().texts(rows)
        return [self.chats.texts(rows, self.chats.each(rows, self._render, NOTHING))]

    def typed_texts(self, rows: Rows) -> Texts | None:
        return None if rows.task_data is None else self.chats.typed_texts(rows)
