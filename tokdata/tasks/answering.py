"""What the tasks with a prompt and its answers have in common: how their messages join, and how they are cut."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tokdata.chat.messages import Message, is_json_of_messages, messages_of
from tokdata.config.rules import Rules
from tokdata.config.template import FIRST
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Texts, Tokens, lengths_of
from tokdata.layout.write import joined
from tokdata.pipeline.conversations import Conversations
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.task import BoundTask
from tokdata.pipeline.tools import Tools
from tokdata.source.text_template import FormattedTexts


class BoundAnswering(BoundTask):
    """A task whose rows may be texts or conversations. It needs a chat template only once it meets the latter."""

    def __getstate__(self) -> dict[str, Any]:
        """Less what is built on first use, so that using a collator does not change its fingerprint in `datasets`."""
        return {name: value for name, value in vars(self).items() if name != "chats"}

    @cached_property
    def chats(self) -> Conversations:
        return Conversations(self.tools)


def prompt_side(tools: Tools) -> Rules:
    """The end of a prompt is what leads into the answer, so by default a long one loses its start."""
    return {} if tools.rules.get("return_overflowing_tokens") else {"truncation_side": "left"}


def as_messages(value: Any, role: str) -> list[Message]:
    """One side of a row may be plain text where the other is messages. It is then one message with this role."""
    is_text = isinstance(value, str) and not is_json_of_messages(value)
    return [{"role": role, "content": value}] if is_text else messages_of(value)


def end_to_end(*parts: Texts | bytes, count: int) -> Texts:
    """Each of `count` rows' parts as one text."""
    return FormattedTexts("", list(parts)).take(np.arange(count))


def unscored_starts(tokens: Tokens) -> Array:
    """How many tokens of each row come before its first label."""
    assert tokens.labels is not None
    scored = np.append(np.flatnonzero(tokens.labels != IGNORED), len(tokens.labels))
    starts, ends = tokens.bounds.T
    lengths: Array = np.minimum(scored[scored.searchsorted(starts)], ends) - starts
    return lengths


def split_at(tokens: Tokens, prompt_lengths: Array) -> tuple[Tokens, Tokens]:
    """Each row's prompt, with no labels, and its answer."""
    prompts = tokens.cut_to(prompt_lengths, from_left=False)._replace(labels=None)
    return prompts, tokens.cut_to(lengths_of(tokens.bounds) - prompt_lengths, from_left=True)


def cut_and_joined(
    rows: Rows, tools: Tools, prompts: Tokens, answers: Sequence[Tokens], chats: Conversations | None = None
) -> list[Tokens]:
    """The prompts before each of their answers, so that the longest fits.

    A row that is too long gives up its prompt first, but keeps up to half of the room for it. Then the answers lose
    their ends. `chats` is given if the rows are conversations.
    """
    truncator = tools.first_layout.steps(pair=False).truncator
    if truncator is not None and not truncator.rule.windows:
        budget = truncator.budget
        prompt_lengths = lengths_of(prompts.bounds)
        longest_answers = np.max([lengths_of(own.bounds) for own in answers], axis=0)
        is_cut = prompt_lengths + longest_answers > budget
        if is_cut.any():
            tools.loss.report_cut(truncator.rule, rows, rows.numbers[is_cut.argmax()])
            prompt_lengths = np.minimum(prompt_lengths, np.maximum(budget // 2, budget - longest_answers))
            if chats is not None and truncator.rule.from_left:
                prompts = chats.without_starts(prompts, prompt_lengths)
            else:
                prompts = prompts.cut_to(prompt_lengths, truncator.rule.from_left)
            room = budget - prompt_lengths
            answers = [own.cut_to(np.minimum(lengths_of(own.bounds), room), from_left=False) for own in answers]
    # Copied first, since the prompts' array may be far larger than the part that is left of them.
    prompts = joined([FIRST], prompts)
    return [tools.join(prompts, own) for own in answers]
