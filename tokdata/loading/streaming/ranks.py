"""What ranks need in order to share out one stream: the same items, in the same order, and the same number of steps."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tokdata.compat.loaders import is_read_by_a_loader
from tokdata.compat.shared_memory import SharedNumbers
from tokdata.core.digest import digest
from tokdata.loading.streaming.parts import Parts, Portion
from tokdata.loading.streaming.recipe import Recipe
from tokdata.pipeline.lazy_items import StreamItem
from tokdata.planning.agreement import Agreement
from tokdata.planning.ranks import tokens_decide_the_items
from tokdata.source.fingerprint import data_fingerprint


def check_items_repeat(recipe: Recipe, *, needs_one_order: bool) -> None:
    """Each rank tokenizes every row and then takes its own share of the items, so all must get the same items."""
    pipeline = recipe.pipeline
    if pipeline.is_deterministic:
        return
    # A shuffle buffer ends after a number of ids, so their count also decides the order.
    tokens_decide = recipe.is_joined or tokens_decide_the_items(pipeline)
    if tokens_decide or (needs_one_order and (recipe.shuffle or recipe.repeat)):
        raise ValueError(
            "Under BPE dropout each rank would make other items of these rows, or put them in another order, so "
            "sharing them out would lose some and repeat others. Turn the dropout off, or give each rank its own "
            "files: pass rank, world_size and even=False, and do not let Accelerate prepare the loader."
        )


class SourceCheck:
    """Makes sure, once, that every rank reads the same rows."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._can_read_twice = parts, parts.can_be_read_twice
        self._finished_passes = SharedNumbers(1)
        self._agreement, self._has_passed = Agreement(), SharedNumbers(1)
        self._options, self._first_reading = "", ""

    def begin(self, options: str) -> None:
        """Called as a rank's first worker begins a pass. `options` is a fingerprint of the stream."""
        if self._has_passed.values[0]:
            return
        self._options = options
        if not self._parts.has_one_reader:
            self._agree_on("")
        elif self._can_read_twice:
            self._first_reading = _fingerprint(self._parts.first_portion())

    def begin_endless(self, options: str) -> None:
        """Likewise, where no reader need come to the source's first rows."""
        if self._has_passed.values[0]:
            return
        parts = self._parts.divisible()
        if parts is not self._parts:  # Which rows a shard has may differ between ranks, as after an unseeded shuffle.
            self._agreement.check_same_rows(lambda: digest(options, _fingerprint(parts.first_portion())))
            self._has_passed.values[0] = 1
        elif self._can_read_twice:
            self.begin(options)
            if parts.has_one_reader:
                self.check_first_rows(parts.first_portion())

    def check_first_rows(self, portion: Portion | None) -> None:
        """An iterable shows its rows only as it is read. None stands for one that gave no rows."""
        if self._has_passed.values[0] or not self._options:
            return
        rows = _fingerprint(portion)
        if self._can_read_twice and rows != self._first_reading:
            raise ValueError(
                "The source gave other rows when it was started a second time, so each reader would see another order, "
                "and sharing it out would lose some rows and repeat others. Seed any shuffling in it with a fixed "
                "number, such as random.Random(0).shuffle(rows), and pass shuffle=True for a new order in each epoch."
            )
        self._agree_on(rows)

    def _agree_on(self, rows: str) -> None:
        self._agreement.check_same_rows(lambda: digest(self._options, rows))
        self._has_passed.values[0] = 1

    def end(self, workers: int) -> None:
        """Each worker ends with a short batch of its own. This is asked at a pass's end, which a look never reaches."""
        self.check_first_rows(None)
        self._finished_passes.values[0] += 1
        if not is_read_by_a_loader():
            return
        other = self._agreement.first_stated(f"workers in pass {self._finished_passes.values[0]}", str(workers))
        if other != str(workers):
            raise ValueError(
                f"This rank's loader reads the stream with {workers} workers and another rank's with {other}, so they "
                "would not take the same steps. Give every rank's loader the same num_workers."
            )


def _fingerprint(portion: Portion | None) -> str:
    if portion is None:
        return ""
    return digest(data_fingerprint(portion.columns, portion.rows), portion.columns.row_data.labels)


def in_whole_steps(items: Iterator[StreamItem], processes: int, batch_size: int) -> Iterator[StreamItem]:
    """Fills the last step with marked fillers, before Accelerate fills it with unmarked repeats of its own.

    Accelerate gives each process `batch_size` items in turn, and the collator then drops the fillers among them. The
    batches of a step stay equally large, since `Trainer` gathers them when it evaluates.
    """
    while len(step := list(islice(items, processes * batch_size))) == processes * batch_size:
        yield from step
    if not step:
        return
    assert step[0].block is not None
    filler = step[0].block.take(np.array([step[0].position])).as_fillers()
    rest = iter(step)
    rows_each, odd_rows = divmod(len(step), processes)
    step_sizes = [rows_each] if rows_each else []
    if odd_rows:
        step_sizes.append(1)
    for size in step_sizes:
        for _ in range(processes):
            batch = list(islice(rest, size))
            yield from batch
            yield from (StreamItem(filler, 0) for _ in range(batch_size - len(batch)))
