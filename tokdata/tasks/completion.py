"""A prompt and its answer, with the loss on the answer."""

from dataclasses import dataclass

import numpy as np

from tokdata.config.rules import Rules
from tokdata.config.template import FIRST
from tokdata.core.messages import numbered_by
from tokdata.core.ragged import Templated, Tokens, lengths_of
from tokdata.layout.write import joined
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.scored import scored_items
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import Task
from tokdata.pipeline.tools import Tools
from tokdata.source.text_template import FormattedTexts
from tokdata.tasks.decoder import decoder_spec, without_end


@dataclass(frozen=True)
class Completion(Task):
    """`text=` is the prompt and `column` its answer. Only the answer and its end token are scored.

    The prompt, with `separator` after it, is tokenized alone, as it will be at inference.

    >>> from tokdata import Collator
    >>> batch = Collator("wordlevel", text="q", task=Completion("a"))([{"q": "a", "a": "b"}])
    >>> batch["input_ids"].tolist(), batch["labels"].tolist()
    ([[5, 6, 1]], [[-100, 6, 1]])
    """

    column: str
    separator: str = ""

    def spec(self, tools: Tools) -> TaskSpec:
        # The end of a prompt is what leads into the answer, so a long one loses its start.
        side: Rules = {} if tools.rules.get("return_overflowing_tokens") else {"truncation_side": "left"}
        return decoder_spec(
            Output(labels="tokens", template="opening"), side, columns={"answer": self.column},
            may_drop_rows=tools.settings.on_missing == "skip",
        )  # fmt: skip

    def encode(self, rows: Rows, tools: Tools) -> Templated:
        prompts = self._prompts(rows, tools)
        answers = tools.join(without_end(tools.tokenize(rows, "answer"), tools.end_id), tools.end_id)
        prompts, answers = _cut(rows, tools, prompts, answers)
        # Copied first, since the prompts' array may be far larger than the part that is left of them.
        tokens = tools.join(joined([FIRST], prompts), answers.scored())
        return scored_items(rows, tokens, tools)

    def _prompts(self, rows: Rows, tools: Tools) -> Tokens:
        if not self.separator:
            return tools.tokenize(rows, limit=tools.token_limit())
        separated = FormattedTexts("", [rows.texts(), self.separator.encode()]).take(np.arange(len(rows)))
        with numbered_by(rows.numbers):
            return tools.tokenize(tools.rows_of(separated), limit=tools.token_limit())


def _cut(rows: Rows, tools: Tools, prompts: Tokens, answers: Tokens) -> tuple[Tokens, Tokens]:
    """A row that is too long gives up its prompt first, and then the end of its answer."""
    truncator = tools.first_layout.steps(pair=False).truncator
    if truncator is None or truncator.rule.windows:
        return prompts, answers
    prompt_lengths, answer_lengths = lengths_of(prompts.bounds), lengths_of(answers.bounds)
    is_cut = prompt_lengths + answer_lengths > truncator.budget
    if not is_cut.any():
        return prompts, answers
    tools.loss.report_cut(truncator.rule, rows, rows.numbers[is_cut.argmax()])
    answer_lengths = np.minimum(answer_lengths, truncator.budget)
    prompt_lengths = np.minimum(prompt_lengths, truncator.budget - answer_lengths)
    return prompts.cut_to(prompt_lengths, truncator.rule.from_left), answers.cut_to(answer_lengths, from_left=False)
