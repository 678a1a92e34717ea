"""Next-token prediction on plain documents."""

from dataclasses import dataclass

import numpy as np

from tokdata.config.special import end_id
from tokdata.config.template import FIRST
from tokdata.core.jit import kernel
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Templated, Tokens
from tokdata.layout.write import joined
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.task import DecoderPipeline, Task, TaskPipeline, closing
from tokdata.source.columns import Columns


@dataclass(frozen=True)
class CausalLM(Task):
    """Every real token is its own label, and each whole document ends with exactly one end token.

    >>> from tokdata import Collator
    >>> Collator("wordlevel", task=CausalLM())(["a", "a b"])["labels"].tolist()
    [[5, 1, -100], [5, 6, 1]]
    """

    def pipeline(self, plain: Pipeline) -> TaskPipeline:
        return _CausalPipeline(plain, self)


@kernel
def _trim(ids: Array, bounds: Array, end: int) -> None:
    for row in range(len(bounds)):
        while bounds[row, 1] > bounds[row, 0] and ids[bounds[row, 1] - 1] == end:
            bounds[row, 1] -= 1


def without_end(tokens: Tokens, end: int) -> Tokens:
    """Less any end tokens that were typed at the end of the text."""
    bounds = tokens.bounds.copy()
    _trim(tokens.ids, bounds, end)
    return tokens._replace(bounds=bounds)


class _CausalPipeline(DecoderPipeline):
    stored_labels = ()
    has_ids_as_labels = True

    def __init__(self, plain: Pipeline, task: CausalLM) -> None:
        super().__init__(plain, task)
        self._end = end_id(self.config, self.rules)
        self._adds_end = self._end not in closing(self.template(pair=False))

    def fit(self, columns: Columns, whole: Segments) -> Templated:
        tokens = without_end(whole.first, self._end)
        if self._adds_end:  # Before truncation, so that a document that is cut does not seem to end.
            tokens = joined([FIRST, self._end], tokens)._replace(vanished=tokens.vanished)
        return self._labelled(self.ready(self.truncate(columns, whole._replace(first=tokens))))

    def _from_ready(self, ready: Templated) -> Templated:
        return ready if "labels" in ready.planes else self._labelled(self.ready(ready))

    def _labelled(self, ready: Templated) -> Templated:
        labels = ready.planes["input_ids"]
        if mask := ready.planes.get("attention_mask"):  # These rows were padded before.
            labels = labels._replace(ids=np.where(mask.ids, labels.ids, IGNORED))
        return ready._replace(planes=ready.planes | {"labels": labels})
