"""Masked language modelling. Masks are drawn as each batch is collated, from its ids alone."""

import copy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.utils.data import get_worker_info

from tokdata.compat.shared_memory import MOST_WORKERS, SharedNumbers
from tokdata.config.library import Library, once_for_each
from tokdata.config.special import mask_id
from tokdata.config.template import read_template
from tokdata.core.jit import kernel, scrambled, signed, unsigned
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Segments, Templated
from tokdata.pipeline.checks import check_ids_unchanged
from tokdata.pipeline.rows import Rows
from tokdata.pipeline.spec import Output, TaskSpec
from tokdata.pipeline.task import BoundTask, Task
from tokdata.pipeline.tools import Tools
from tokdata.tasks.word_starts import EVERY_TOKEN, word_rule

_SPECIAL = -1
_DRAW_BITS = 24
_MOST_ATTEMPTS = 1000


@dataclass(frozen=True)
class MaskedLM(Task):
    """Chooses tokens, or whole words, with `probability`. Of those, 80% are masked, 10% replaced and 10% left.

    With no `seed`, one is drawn from torch's generator when the dataset or collator is made. With `fixed`,
    a row is masked alike every time and in any batch, which suits validation.

    >>> from tokdata import Collator
    >>> Collator("bytelevel", task=MaskedLM(1.0))(["ab"])["labels"].tolist()
    [[-100, 69, 70, -100]]
    """

    probability: float = 0.15
    whole_word: bool = False
    seed: int | None = None
    fixed: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.probability <= 1:
            raise ValueError(f"probability must be above 0 and at most 1; got {self.probability}.")

    def spec(self, tools: Tools) -> TaskSpec:
        return TaskSpec(
            outputs=[Output(labels="masked")], takes_pairs=True, has_alignment=True, mask_probability=self.probability,
            batch_options=f"{self.probability}, whole_word={self.whole_word}",
        )  # fmt: skip

    def bind(self, tools: Tools, spec: TaskSpec) -> BoundTask:
        return _BoundMaskedLM(self, tools, spec)


@kernel
def _mask(
    ids: Array, attention: Array, kinds: Array, starts: Array, ordinary: Array, mask: int, threshold: int, seed: int,
    labels: Array,
) -> bool:  # fmt: skip
    """Masks a matrix of ids in place, and fills `labels`. Returns False if it could have chosen a token, and did not.

    `kinds` and `starts` are those of `_kinds`, and `ordinary` lists the ids that may replace a token. A word is chosen
    if a random number of `_DRAW_BITS` bits is below `threshold`.
    """
    has_tokens = has_labels = False
    for row in range(len(ids)):
        # The row's own ids go in, so that ranks with one seed do not mask the same places.
        state = scrambled(unsigned(seed)) + unsigned(row)
        for at in range(ids.shape[1]):
            if attention[row, at] and kinds[ids[row, at], 0] != _SPECIAL:
                state = state * unsigned(0x100000001B3) + unsigned(ids[row, at])
        state, before, chosen = scrambled(state), _SPECIAL, False
        for at in range(ids.shape[1]):
            token, labels[row, at] = ids[row, at], IGNORED
            if not attention[row, at] or kinds[token, 0] == _SPECIAL:
                before = _SPECIAL
                continue
            state += unsigned(0x9E3779B97F4A7C15)
            draw = scrambled(state)
            if before == _SPECIAL or starts[before, kinds[token, 0]]:
                chosen = signed(draw >> unsigned(64 - _DRAW_BITS)) < threshold
            before, has_tokens, has_labels = signed(kinds[token, 1]), True, has_labels or chosen
            if chosen:
                labels[row, at], tenth = token, signed(draw % unsigned(10))
                if tenth < 8:
                    ids[row, at] = mask
                elif tenth == 8:
                    ids[row, at] = ordinary[scrambled(draw) % unsigned(len(ordinary))]
    return has_labels or not has_tokens


def _kinds(library: Library, *, whole_word: bool) -> tuple[Array, Array]:
    """Each id's first and last kind, and whether a word starts between two kinds."""
    vocabulary = library.vocabulary()
    ids = np.fromiter(vocabulary.values(), np.int64, len(vocabulary))
    kinds = np.full((library.largest_id + 1, 2), _SPECIAL, np.int8)
    kinds[ids], starts = word_rule(library, list(vocabulary)) if whole_word else EVERY_TOKEN
    template = [slot.id for slot in read_template(library, pair=False, add_special_tokens=True).slots if slot.id >= 0]
    kinds[[*library.special_ids, *template, *([] if library.unknown_id is None else [library.unknown_id])]] = _SPECIAL
    return kinds, starts


_word_kinds, _token_kinds = (once_for_each(partial(_kinds, whole_word=whole)) for whole in (True, False))


class _BoundMaskedLM(BoundTask):
    def __init__(self, task: MaskedLM, tools: Tools, spec: TaskSpec) -> None:
        super().__init__(task, tools, spec)
        self.draws_alike_each_time = task.fixed
        # The seed, and each worker's count of batches. Shared, since a loader's workers are new in each epoch.
        self._random = SharedNumbers(MOST_WORKERS + 2)
        if task.seed is not None:
            self._random.values[0] = task.seed % 2**63
        elif not task.fixed:
            self._random.values[0] = int(torch.randint(2**62, ()))
        mask = mask_id(tools.config, tools.rules)
        kinds, starts = (_word_kinds if task.whole_word else _token_kinds)(tools.config.library)
        kinds = kinds.copy()
        kinds[[mask, tools.settings.padding.id]] = _SPECIAL
        ordinary = np.flatnonzero(kinds[:, 0] != _SPECIAL)
        self._tables = kinds, starts, ordinary, mask, round(task.probability * 2**_DRAW_BITS)

    def __copy__(self) -> "_BoundMaskedLM":
        """A copy counts its own batches, so that a validation pass cannot change the training masks."""
        own = object.__new__(_BoundMaskedLM)
        vars(own).update(vars(self), _random=copy.copy(self._random))
        return own

    def encode(self, rows: Rows) -> Segments:
        return self.tools.check_and_truncate(rows, self.tools.tokenize_text_and_pair(rows))

    def from_stored(self, stored: Templated) -> Templated:
        if "labels" in stored.planes:
            raise ValueError("These rows have labels, so they may be masked already. MaskedLM takes rows without.")
        check_ids_unchanged(stored, self.tools.config.library)
        return stored

    def after_padding(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Fixed masks are drawn here, so that items have them too, whichever collator pads those."""
        if not self.draws_alike_each_time:
            return tensors
        ids, attention = tensors["input_ids"].numpy(), tensors["attention_mask"].numpy()
        labels = np.empty_like(ids)
        for row in range(len(ids)):
            alone = slice(row, row + 1)  # Its masks must not depend on its neighbours, or on its place among them.
            self._draw(ids[alone], attention[alone], self._random.values[0], labels[alone])
        return tensors | {"labels": torch.from_numpy(labels)}

    def finish(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        if self.draws_alike_each_time:
            return tensors
        ids = tensors["input_ids"].numpy()
        labels = np.empty_like(ids)
        self._draw(ids, tensors["attention_mask"].numpy(), self._next_seed(), labels)
        return tensors | {"labels": torch.from_numpy(labels)}

    def _draw(self, ids: Array, attention: Array, seed: int, labels: Array) -> None:
        """Masks `ids` in place, and fills `labels`."""
        for attempt in range(_MOST_ATTEMPTS):  # With nothing chosen, the loss would be NaN.
            if _mask(ids, attention, *self._tables, seed ^ attempt << 52, labels):
                break

    def _next_seed(self) -> int:
        numbers, slot = self._random.values, _slot()
        numbers[slot] += 1
        return (numbers[0] * 0x9E3779B97F4A7C15 + (slot << 40) + numbers[slot]) % 2**63

    def random_state(self) -> list[int]:
        return [self._random.values[0], self._random.values[_slot()]]

    def set_random_state(self, state: list[int]) -> None:
        self._random.values[0], self._random.values[_slot()] = state


def _slot() -> int:
    """Where this process counts its batches. Slot 0 holds the seed, and slot 1 is the main process's."""
    info = get_worker_info()
    return 2 + info.id % MOST_WORKERS if info else 1
