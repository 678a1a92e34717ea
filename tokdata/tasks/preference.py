"""A prompt with a better and a worse answer, for DPO and for reward models."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tokdata.chat.columns import BESIDE_MESSAGES, USUAL_NAMES, ChatColumns, ChatRow, holds_messages
from tokdata.chat.messages import ASSISTANT, SYSTEM, USER, ChatError, Message, with_system
from tokdata.chat.renderer import ChatFormat, Rendered
from tokdata.chat.unread import check_no_prompt_unread, check_no_system_unread
from tokdata.compat.trainer import use_of_own_loss
from tokdata.core.jit import kernel
from tokdata.core.messages import number, numbered_by
from tokdata.core.ragged import Array, Templated, Texts, Tokens, lengths_of, positions_in
from tokdata.layout.pad import pad_values
from tokdata.pipeline.conversations import NOTHING
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.source.column_reader import ColumnReader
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

SIDES = ("chosen", "rejected")
_USUAL_PROMPTS = ("prompt",)
_SHARED = "shared"
"""The task's data for texts that each begin with their prompt."""
_NO_PROMPT = "If the prompt is in a column of its own, name that with text=."


@dataclass(frozen=True)
class Preference(Task):
    """`chosen` and `rejected` hold two answers, as texts or as messages. Only the answers have labels.

    `text=` is their prompt, by default the column "prompt". Without one, the prompt is the start that the two share.
    A batch of B pairs has 2B rows, with all the chosen ones first. An item has each side under its own name.

    >>> from tokdata import Collator
    >>> batch = Collator("wordlevel", task=Preference())([{"prompt": "a", "chosen": " b", "rejected": " a a"}])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[5, 6, 1, 0], [5, 5, 5, 1]], [[-100, 6, 1, -100], [-100, 5, 5, 1]])
    """

    chosen: str = "chosen"
    rejected: str = "rejected"

    def spec(self, tools: Tools) -> TaskSpec:
        if self.chosen == self.rejected:
            raise ValueError(f"Preference takes two different columns; got {self.chosen!r} twice.")
        columns = {"chosen": self.chosen, "rejected": self.rejected}
        one_side = decoder_spec(Output(), prompt_side(tools))
        return replace(
            one_side, columns=columns, packable=False, optional_columns=_USUAL_PROMPTS, may_drop_rows=True,
            outputs=[Output(side, column=side, labels="tokens", template="opening") for side in SIDES],
            stacks_outputs=True,
        )  # fmt: skip

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundPreference(self, tools, spec)


class _BoundPreference(BoundAnswering):
    """Its data is `ChatColumns` for conversations, `_SHARED` for texts that hold their prompt, and otherwise None."""

    def read(self, reader: ColumnReader) -> None:
        table, name, columns = reader.table, type(self.task).__name__, self.spec.columns
        are_chats = any(holds_messages(table, own) for side in SIDES for own in table.matches(columns[side]))
        prompt = reader.selection.text
        if prompt is None:
            usual = (*_USUAL_PROMPTS, *USUAL_NAMES) if are_chats else _USUAL_PROMPTS
            prompt = next((own for wanted in usual for own in table.matches(wanted)), None)
        # A source's later parts are read with the `text=` that its first part settled on.
        has_prompt = prompt not in (None, columns["chosen"])
        are_chats = are_chats or any(holds_messages(table, own) for own in table.matches(prompt) if has_prompt)
        if not are_chats:
            reader.read_texts({"text": prompt or columns["chosen"], **columns}, name)
            if prompt is None:
                check_no_prompt_unread(reader, columns["chosen"])
            check_no_system_unread(reader, reader.selection.text)
            reader.task_data = None if has_prompt else _SHARED
            return
        names = [table.find(columns[side], f"{name}'s {side}") for side in SIDES]
        if has_prompt:
            names.append(table.find(prompt, "text"))
        reader.selection = replace(reader.selection, text=prompt or columns["chosen"])
        reader.task_data = ChatColumns(reader, names)
        reader.also_reads(BESIDE_MESSAGES)
        self.chats.renderer.warn_of_misfit()

    def encode(self, rows: Rows) -> dict[str, Templated]:
        are_chats = isinstance(rows.task_data, ChatColumns)
        tools = self.chats.tools if are_chats else self.tools
        made, sides, prompt_lengths = self._conversations(rows) if are_chats else self._texts(rows)
        with numbered_by(rows.numbers):
            prompts, _ = split_at(sides[0], prompt_lengths)
            answers = [split_at(side, prompt_lengths)[1] for side in sides]
            usable = self._usable(prompt_lengths, answers, needs_prompt=rows.task_data == _SHARED)
            items = {}
            joined = cut_and_joined(made, tools, prompts, answers, self.chats if are_chats else None)
            for side, tokens in zip(SIDES, joined, strict=True):
                own = tools.layouts[side].templated(tools.fit(made, tokens, output=side).take(usable))
                items[side] = own._replace(rows=rows.numbers[usable])
        return items

    def _usable(self, prompt_lengths: Array, answers: list[Tokens], *, needs_prompt: bool) -> Array:
        """The positions of the pairs to keep. A conversation with nothing to score has been refused already."""
        on_missing = self.tools.settings.on_missing
        is_usable = (lengths_of(answers[0].bounds) > 0) & (lengths_of(answers[1].bounds) > 0)
        if needs_prompt:
            is_usable &= prompt_lengths > 0
        if on_missing == "error" and not is_usable.all():
            raise ValueError(f"The two texts of row {number(is_usable.argmin())} do not start alike. {_NO_PROMPT}")
        return np.flatnonzero(is_usable | (on_missing == "keep"))

    def _texts(self, rows: Rows) -> tuple[Rows, list[Tokens], Array]:
        """Rows for messages to quote, each side's tokens with their labels, and the lengths of the prompts."""
        tools = self.tools
        with numbered_by(rows.numbers):
            made = [tools.rows_of(texts) for texts in self.texts(rows)]
            # A prompt and its answer are tokenized together, as in TRL, so a token may straddle the two.
            unended = [without_end(tools.tokenize(own), tools.end_id) for own in made]
            lengths = _shared_lengths(*unended)
            if rows.task_data != _SHARED:
                prompts = tools.tokenize_quietly(tools.rows_of(rows.texts()))
                lengths = np.minimum(lengths, _shared_lengths(prompts, unended[0]))
        return made[0], [tools.join(tokens, tools.end_id).scored() for tokens in unended], lengths

    def _conversations(self, rows: Rows) -> tuple[Rows, list[Tokens], Array]:
        made, sides = [], []
        for rendered in self._rendered(rows):
            own_rows, tokens = self.chats.tokenize(rows, rendered, with_labels=True)
            made.append(own_rows)
            sides.append(tokens)
        # A token may join the prompt's end to the start of one answer. The prompt then ends before it on both sides.
        starts = [unscored_starts(side) for side in sides]
        lengths = np.minimum.reduce([*starts, _shared_lengths(*sides)])
        for side, own_starts in zip(sides, starts, strict=True):
            assert side.labels is not None
            early = positions_in(side.bounds[:, :1] + np.stack([lengths, own_starts], axis=1))
            side.labels[early] = side.ids[early]
        return made[0], sides, lengths

    def _rendered(self, rows: Rows) -> list[list[Rendered]]:
        pairs = self.chats.each(rows, self._render, (NOTHING, NOTHING))
        return [[pair[side] for pair in pairs] for side in range(2)]

    def _render(self, row: ChatRow, form: ChatFormat, functions: Any) -> tuple[Rendered, Rendered]:
        prompt, *answers = _prompt_and_answers(row)
        if not prompt and self.tools.settings.on_missing == "error":
            raise ChatError(f"has two conversations that do not start alike. {_NO_PROMPT}")
        pair = [self.chats.scored(form, prompt + own, functions, len(prompt)) for own in answers if prompt]
        if not pair or not all(side.spans for side in pair):
            return NOTHING, NOTHING
        return _scored_to_the_end(pair[0]), _scored_to_the_end(pair[1])

    def finish(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Stacks the sides, so that one call of the model gives both."""
        if use_of_own_loss():
            raise ValueError(
                "Trainer's own loss would teach the model the rejected answers too. Override compute_loss with a loss "
                "that compares the two sides, as docs/preferences.md shows."
            )
        settings = self.tools.settings
        stacked = {}
        for name, pad in pad_values(settings).items():
            if f"chosen_{name}" not in tensors:
                continue
            sides = [tensors[f"{side}_{name}"].numpy() for side in SIDES]
            width = max(side.shape[1] for side in sides)
            both = np.full((2, len(sides[0]), width), pad, np.int64)
            for out, side in zip(both, sides, strict=True):
                start = width - side.shape[1] if settings.padding.on_left else 0
                out[:, start : start + side.shape[1]] = side
            stacked[name] = torch.from_numpy(both.reshape(2 * len(sides[0]), width))
        return stacked

    def texts(self, rows: Rows) -> list[Texts]:
        if isinstance(rows.task_data, ChatColumns):
            return [self.chats.texts(rows, rendered) for rendered in self._rendered(rows)]
        if rows.task_data == _SHARED:
            return [rows.texts(side) for side in SIDES]
        return [end_to_end(rows.texts(), rows.texts(side), count=len(rows)) for side in SIDES]

    def typed_texts(self, rows: Rows) -> Texts | None:
        return self.chats.typed_texts(rows) if isinstance(rows.task_data, ChatColumns) else None


def _prompt_and_answers(row: ChatRow) -> tuple[list[Message], list[Message], list[Message]]:
    chosen, rejected = (as_messages(side, ASSISTANT) for side in row.parts[:2])
    prompt = as_messages(row.parts[2], USER) if len(row.parts) > 2 else []
    # Published sets often have the prompt both apart and at the start of each side.
    if not prompt or (chosen and chosen[0]["role"] in (USER, SYSTEM)):
        shared = 0
        while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared] == rejected[shared]:
            shared += 1
        said = [message["content"] for message in chosen[:shared]]
        if any(message["content"] not in said for message in prompt):
            raise ChatError("has a prompt apart, and another inside its two sides. Remove the column of one of them.")
        prompt, chosen, rejected = chosen[:shared], chosen[shared:], rejected[shared:]
    # System text alone must not pass for a prompt that is in some other column.
    return with_system(prompt, row.system) if prompt or len(row.parts) > 2 else [], chosen, rejected


def _scored_to_the_end(rendered: Rendered) -> Rendered:
    """TRL also scores the line break that a template puts after the last turn, and the loss is to equal TRL's."""
    *earlier, (start, end) = rendered.spans
    if not rendered.text[end:].isspace():
        return rendered
    return rendered._replace(spans=[*earlier, (start, len(rendered.text))])


@kernel
def _count_shared(ids: Array, bounds: Array, other_ids: Array, other_bounds: Array, counts: Array) -> None:
    for row in range(len(bounds)):
        most = min(bounds[row, 1] - bounds[row, 0], other_bounds[row, 1] - other_bounds[row, 0])
        count = 0
        while count < most and ids[bounds[row, 0] + count] == other_ids[other_bounds[row, 0] + count]:
            count += 1
        counts[row] = count


def _shared_lengths(first: Tokens, second: Tokens) -> Array:
    """How many tokens at the start of each row the two have in common."""
    counts = np.empty(len(first.bounds), np.int64)
    _count_shared(first.ids, first.bounds, second.ids, second.bounds, counts)
    return counts
