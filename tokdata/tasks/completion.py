"""A prompt and its answer, with the loss on the answer."""

from dataclasses import dataclass

import numpy as np

from tokdata.config.rules import Rules
from tokdata.config.special import end_id
from tokdata.config.template import FIRST, SECOND, Template
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Templated, Texts, Tokens, lengths_of
from tokdata.layout.write import joined
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.scored import scored_only
from tokdata.pipeline.task import DecoderPipeline, Task, TaskPipeline, TextToTextPipeline, opening
from tokdata.source.columns import Columns
from tokdata.tasks.causal import without_end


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

    def pipeline(self, plain: Pipeline) -> TaskPipeline:
        return _CompletionPipeline(plain, self)


class _CompletionPipeline(TextToTextPipeline, DecoderPipeline):
    def __init__(self, plain: Pipeline, task: Completion) -> None:
        # The end of a prompt is what leads into the answer.
        side: Rules = {} if plain.rules.get("return_overflowing_tokens") else {"truncation_side": "left"}
        super().__init__(plain, task, side)
        self._separator = list(task.separator.encode())
        self._end = end_id(self.config, self.rules)
        self.may_leave_rows_out = self.settings.on_missing == "skip"

    def template(self, *, pair: bool) -> Template:
        return opening(super().template(pair=False))

    def _encode_text(self, columns: Columns, rows: Array) -> Templated:
        assert columns.second is not None
        prompts = columns.first.take(rows)
        if self._separator:
            data, bounds, *_ = joined([FIRST, *self._separator], Tokens(*prompts), dtype=np.uint8)
            prompts = Texts(np.frombuffer(data.data.toreadonly(), np.uint8), bounds)
        answers = self.tokens_of(columns.second.take(rows), rows)
        whole = Segments(self.tokens_of(prompts, rows, self.keep(pair=False)), answers, rows)
        return self._joined(columns, whole)

    def _joined(self, columns: Columns, whole: Segments) -> Templated:
        assert whole.second is not None
        self.loss.check(columns, whole)
        prompts, answers = whole.first, joined([FIRST, self._end], without_end(whole.second, self._end))
        truncate = self.layout(pair=False).truncate
        if truncate and not truncate.rule.windows:
            prompts, answers = self._cut(columns, whole.rows, prompts, answers)
        prompts = joined([FIRST], prompts)
        tokens = joined([FIRST, SECOND], prompts, answers)
        labels = joined([FIRST, SECOND], prompts._replace(ids=np.full_like(prompts.ids, IGNORED)), answers)
        sequences = Segments(tokens._replace(labels=labels.ids), None, whole.rows)
        return scored_only(self.ready(self.truncate(columns, sequences)), whole.rows, self.settings.on_missing)

    def _cut(self, columns: Columns, rows: Array, prompts: Tokens, answers: Tokens) -> tuple[Tokens, Tokens]:
        truncate = self.layout(pair=False).truncate
        assert truncate is not None
        prompt_lengths, answer_lengths = lengths_of(prompts.bounds), lengths_of(answers.bounds)
        is_cut = prompt_lengths + answer_lengths > truncate.budget
        if not is_cut.any():
            return prompts, answers
        self.loss.report_cut(truncate.rule, columns.first, rows[is_cut.argmax()])
        answer_lengths = np.minimum(answer_lengths, truncate.budget)
        prompt_lengths = np.minimum(prompt_lengths, truncate.budget - answer_lengths)
        return prompts.cut_to(prompt_lengths, truncate.rule.from_left), answers.cut_to(answer_lengths, False)
