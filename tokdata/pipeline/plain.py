"""What `task=None` means: the text, the pair or the conversation, as the tokenizer would give it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokdata.chat.columns import BESIDE_MESSAGES, USUAL_NAMES, ChatColumns, ChatRow, holds_messages
from tokdata.chat.renderer import ChatFormat, Rendered
from tokdata.core.messages import numbered_by
from tokdata.core.ragged import Segments, Sequences, Texts
from tokdata.pipeline.conversations import NOTHING, Conversations, conversation_of
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader
from tokdata.source.table import TEXT

PLAIN_SPEC = TaskSpec(takes_pairs=True, takes_labels=True, packable=True, has_alignment=True)


@dataclass(frozen=True)
class PlainTask(Task):
    def spec(self, tools: Tools) -> TaskSpec:
        return PLAIN_SPEC

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundPlainTask(self, tools, spec)


class _BoundPlainTask(BoundTask):
    """Its data is None for texts, and `ChatColumns` for conversations."""

    def __getstate__(self) -> dict[str, Any]:
        """Less what is built on first use, so that using a collator does not change its fingerprint in `datasets`."""
        return {name: value for name, value in vars(self).items() if name != "_chats"}

    @cached_property
    def _chats(self) -> Conversations:
        if self.tools.settings.offsets:
            raise ValueError(
                "A conversation's tokens are not all in its own text, so it has no return_offsets_mapping."
            )
        return Conversations(self.tools)

    def read(self, reader: ColumnReader) -> None:
        if not _are_conversations(reader):
            super().read(reader)
            return
        if reader.selection.pair is not None:
            raise ValueError("A conversation cannot be the first text of a pair. Leave out pair=.")
        _ = self._chats  # A missing template shows now.
        reader.task_data = ChatColumns.of_text(reader)
        reader.also_reads(BESIDE_MESSAGES)

    def encode(self, rows: Rows) -> Sequences:
        if rows.task_data is None:
            return self.tools.check_and_truncate(rows, self.tools.tokenize_text_and_pair(rows))
        tools = self._chats.tools
        made, tokens = self._chats.tokenize(rows, self._rendered(rows), with_labels=False)
        with numbered_by(rows.numbers):
            items = tools.templated(self._chats.fit_by_their_ends(made, tokens))
        return items._replace(rows=rows.numbers[items.rows])

    def _rendered(self, rows: Rows) -> list[Rendered]:
        def render(row: ChatRow, form: ChatFormat, functions: Any) -> Rendered:
            messages = conversation_of(row)
            return form.whole(messages, functions) if messages else NOTHING

        return self._chats.each(rows, render, NOTHING)

    def tokens_with_offsets(self, row: Rows) -> Segments:
        if row.task_data is not None:
            raise ValueError("A conversation's tokens are not all in its own text, so it has no alignment.")
        return super().tokens_with_offsets(row)

    def texts(self, rows: Rows) -> list[Texts]:
        return super().texts(rows) if rows.task_data is None else [self._chats.texts(rows, self._rendered(rows))]

    def typed_texts(self, rows: Rows) -> Texts | None:
        return None if rows.task_data is None else self._chats.typed_texts(rows)


def _are_conversations(reader: ColumnReader) -> bool:
    table, wanted = reader.table, reader.selection.text
    if table.unnamed:
        return table.bare_rows is not None and holds_messages(table, TEXT, also_as_json=False)
    for name in [wanted] if wanted is not None else [table.default_text, *USUAL_NAMES]:
        if matches := table.matches(name):
            # Text that looks like messages may be what is to be classified, unless its column's name says otherwise.
            return len(matches) == 1 and holds_messages(table, matches[0], also_as_json=name in USUAL_NAMES)
    return False
