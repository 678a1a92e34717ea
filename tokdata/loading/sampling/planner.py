"""Plans an epoch of a dataset, or what earlier runs have left of one."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from tokdata.core.digest import digest
from tokdata.core.ragged import Array
from tokdata.loading.indexed import Indexed
from tokdata.planning.batches import Options, Plan, plan
from tokdata.planning.order import numbered
from tokdata.planning.state import State, check_state, joined_identity, new_state


class Run(NamedTuple):
    """What one run took of an epoch: the first steps of the plan that its options gave."""

    options: Options
    steps: int


class Position(NamedTuple):
    """A place in an epoch. Each run planned only the items that the runs before it had left."""

    epoch: int
    runs: tuple[Run, ...] = ()

    def continued_with(self, options: Options) -> "Position":
        """The same place, with the run that carries on from it as the last."""
        if self.runs and self.runs[-1].options._replace(same_count=options.same_count) == options:
            return self
        return Position(self.epoch, (*self.runs, Run(options, 0)))

    def after(self, steps: int) -> "Position":
        """The place that the last run reaches with some more steps."""
        *earlier, last = self.runs
        return Position(self.epoch, (*earlier, Run(last.options, last.steps + steps)))


class Planner:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._batch_counts: dict[Options, int] = {}
        self._latest: dict[tuple[int, tuple[Run, ...], Options], Plan] = {}

    def plan_of_last_run(self, position: Position) -> Plan:
        result = self._plan(position.epoch, position.runs[:-1], position.runs[-1].options)
        if not isinstance(self._dataset, Indexed) and not np.diff(result.bounds).all():
            raise ValueError(
                "There are too few rows to give every rank its last batch, and only a tokdata dataset itself can "
                "mark fillers. Pass drop_last=True, or make the subset with dataset.split."
            )
        return result

    def steps_in_an_epoch(self, options: Options) -> int:
        count = self._batch_count(options)
        return count // options.world_size if options.drop_last else -(-count // options.world_size)

    def _batch_count(self, options: Options) -> int:
        if options not in self._batch_counts:
            self._batch_counts[options] = self.plan_of_last_run(Position(0).continued_with(options)).batch_count
        return self._batch_counts[options]

    def _plan(self, epoch: int, earlier: tuple[Run, ...], options: Options) -> Plan:
        key = epoch, earlier, options
        if key in self._latest:
            return self._latest[key]
        batch_count = None
        if earlier:
            items = self._plan(epoch, earlier[:-1], earlier[-1].options).items_from(earlier[-1].steps)
        else:
            if epoch != 0 and options.same_count and options.count_depends_on_order:
                batch_count = self._batch_count(options)
            items = numbered(len(self._dataset))
        self._latest.clear()  # A plan is large, so the old one is freed before the new one is made.
        widths = widths_of(self._dataset) if options.needs_widths else None
        self._latest[key] = plan(items, widths, options, epoch, batch_count)
        return self._latest[key]

    @cached_property
    def identity(self) -> dict[str, str]:
        return _identity_of(self._dataset)

    def state_of(self, position: Position) -> State:
        runs = [run.options._asdict() | {"steps": run.steps} for run in position.runs]
        return new_state(
            "sampler", self.identity, epoch=position.epoch, done=runs, lengths=self.lengths_digest(position)
        )

    def position_in(self, state: State) -> Position:
        check_state(state, "sampler", self.identity)
        runs = [{"same_count": False} | run for run in state["done"]]
        position = Position(
            state["epoch"], tuple(Run(Options(*map(run.get, Options._fields)), run["steps"]) for run in runs)
        )
        if state["lengths"] != self.lengths_digest(position):
            raise ValueError(
                "The state was saved with other data: some row's length has changed. Lengths that a random transform "
                "decides cannot be used for by_length or max_tokens in a run that is to resume."
            )
        return position

    def lengths_digest(self, position: Position) -> str | None:
        """A fingerprint of the rows' lengths, if the position depends on them."""
        return self._digest_of_widths if any(run.options.needs_widths for run in position.runs) else None

    @cached_property
    def _digest_of_widths(self) -> str:
        return digest(widths_of(self._dataset).astype(np.int32, copy=False))


def widths_of(dataset: Any, *, holds_to_them: bool = False) -> Array:
    """With `holds_to_them`, the dataset refuses any item that a transform later makes wider."""
    if isinstance(dataset, Subset):
        return widths_of(dataset.dataset, holds_to_them=holds_to_them)[np.asarray(dataset.indices, np.int64)]
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([widths_of(part, holds_to_them=holds_to_them) for part in dataset.datasets])
    if not isinstance(dataset, Indexed):
        raise TypeError(f"by_length and max_tokens need a tokdata dataset; wrap the {type(dataset).__name__} in one.")
    if holds_to_them:
        dataset.hold_to_widths()
    return dataset.widths


def _identity_of(dataset: Any) -> dict[str, str]:
    if isinstance(dataset, Indexed):
        return dataset.identity
    parts = [dataset.dataset] if isinstance(dataset, Subset) else getattr(dataset, "datasets", [])
    merged = joined_identity(list(map(_identity_of, parts)))
    indices = np.asarray(getattr(dataset, "indices", ()), np.int64)
    return merged | {"data": digest(merged["data"], len(dataset), indices)}
