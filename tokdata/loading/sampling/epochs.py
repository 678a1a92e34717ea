"""Which epoch each pass of a sampler is.

On one rank, every pass is the next epoch. On several, a rank that looks at a batch alone must not get an epoch ahead of
the others, or they would share out different orders. So there a pass counts as an epoch only once it has gone
`STEPS_THAT_COUNT` steps or reached its end, and the epoch of a shorter one is given again.
"""

from dataclasses import dataclass

from tokdata.compat.accelerate import PreparedPass
from tokdata.loading.passes import Passes
from tokdata.loading.sampling.planner import Position
from tokdata.planning.agreement import Agreement
from tokdata.planning.batches import Plan

STEPS_THAT_COUNT = 20
_STEPS_OF_A_LOOK = 4
_REMEDY = "Call sampler.set_epoch(epoch) on every rank before each pass."


@dataclass(eq=False)
class Pass:
    start: Position
    """Its last run is the one that this pass carries on."""
    plan: Plan
    ranks: range
    """Whose batches it gives. Under Accelerate it gives every rank's in turn, and Accelerate deals them out again."""
    prepared: PreparedPass | None
    fetched_ahead: int
    """How many steps the loader stays ahead of the loop. It comes from the call stack, so it serves only for errors."""
    requests: int = 0
    """How often the loader has asked for a batch. It goes on asking after the last, once for each that it hands on."""

    def __post_init__(self) -> None:
        last_run = self.start.runs[-1]
        self.first_step, self.options = last_run.steps, last_run.options
        self.length = max(len(self.plan.bounds) - last_run.steps, 0)
        self.steps_that_count = min(self.length, STEPS_THAT_COUNT if self.options.world_size > 1 else 1)

    @property
    def steps_given(self) -> int:
        return min(self.requests // len(self.ranks), self.length)

    @property
    def is_exhausted(self) -> bool:
        return self.requests > self.length * len(self.ranks)

    @property
    def steps_taken(self) -> int:
        """How many steps have come through the loader to the loop."""
        if self.prepared and self.prepared.has_finished:
            return self.length
        return min(max(self.requests // len(self.ranks) - self.fetched_ahead, 0), self.length)


class Epochs:
    def __init__(self, agreement: Agreement) -> None:
        self.next = Position(0)
        """Where the next pass starts."""
        self.passes = Passes[Pass]()
        self._agreement = agreement
        self._since_choice: list[Pass] = []
        """The passes that are deciding the next epoch, since nobody has chosen one after they began."""
        self._last_chosen, self._finished_since_choice = 0, 0
        self._steps_repeated = 0
        self._users_choice: int | None = None
        """An epoch that the user chose or loaded, which a trainer's first `set_epoch` must not undo."""
        self._trainers_count: int | None = None
        """The last epoch that a trainer announced."""
        self._trainers_offset = 0
        self._may_discard_next_pass = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_since_choice": []}

    @property
    def is_told_by_a_trainer(self) -> bool:
        return self._trainers_count is not None

    @property
    def has_users_choice(self) -> bool:
        return self._users_choice is not None

    def choose(self, position: Position, *, may_discard_pass: bool = False) -> None:
        """The user's `set_epoch` or `load_state_dict`.

        With `may_discard_pass`, the next pass counts only if it is finished: torchdata may start it and throw it away.
        """
        self._move_to(position)
        self._users_choice, self._may_discard_next_pass = position.epoch, may_discard_pass
        self.passes.forget()

    def start_of(self, epoch: int) -> Position:
        """The rest of the epoch if that is what was loaded, and otherwise all of it."""
        return self.next if epoch == self.next.epoch else Position(epoch)

    def follow_trainer(self, count: int) -> None:
        """A trainer counts epochs from 0. Where the user has chosen one, the trainer's count goes on from there."""
        self._trainers_count = count
        self._settle_offset()
        self._move_to(self.start_of(count + self._trainers_offset))

    def _settle_offset(self) -> None:
        if self._users_choice is not None and self._trainers_count is not None:
            self._trainers_offset, self._users_choice = self._users_choice - self._trainers_count, None

    def _move_to(self, position: Position) -> None:
        self.next, self._last_chosen = position, position.epoch
        self._since_choice, self._finished_since_choice, self._steps_repeated = [], 0, 0

    def begin(self, new: Pass) -> None:
        if self._since_choice and new.options.world_size > 1 and new.options.shuffle:
            self._check_after(self._since_choice[-1])
        if new.prepared:
            self._users_choice = None
        self._settle_offset()
        if self._may_discard_next_pass:
            new.steps_that_count, self._may_discard_next_pass = new.length, False
        self._since_choice = [*(own for own in self._since_choice if own in self.passes.open), new]
        self.passes.open.append(new)

    def count(self, own: Pass) -> None:
        """Make the next pass the epoch after this one."""
        if own in self._since_choice:
            self.next, self._steps_repeated = Position(own.start.epoch + 1), 0

    def finish(self, own: Pass) -> None:
        """Called as a pass gives its last batch."""
        self.count(own)  # Again, in case a second reader has moved the epoch on meanwhile.
        if own in self._since_choice and own.options.world_size > 1 and own.options.shuffle:
            self._finished_since_choice += 1
            topic, epoch = f"pass {self._finished_since_choice} from epoch {self._last_chosen}", str(own.start.epoch)
            if (other := self._agreement.first_stated(topic, epoch)) != epoch:
                raise ValueError(
                    f"This rank has read epoch {epoch} while another read epoch {other}, so rows were lost and "
                    f"repeated. One rank alone must have made a long pass earlier. {_REMEDY}"
                )

    def _check_after(self, last: Pass) -> None:
        """Refuse to go on where it is unclear whether the last pass was a look on one rank or an epoch on all."""
        if last.steps_given < last.steps_that_count:
            self._steps_repeated += max(last.steps_taken, 1)
            if self._steps_repeated >= STEPS_THAT_COUNT:
                raise ValueError(
                    f"Passes over this sampler keep stopping within {STEPS_THAT_COUNT} steps. On several ranks such a "
                    f"pass is taken for a look at the data, so each would give the same rows again. {_REMEDY}"
                )
        elif last.steps_taken < min(last.steps_that_count, _STEPS_OF_A_LOOK):
            raise ValueError(
                "The last pass was only a look, but the loader's workers fetched so far ahead that it counted as an "
                f"epoch. If one rank looked alone, the ranks would now lose and repeat rows. {_REMEDY}"
            )
