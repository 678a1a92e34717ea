"""The passes that readers make over one stream, and the states that resume them."""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, repeat
from operator import length_hint
from typing import Any

from torch.utils.data import get_worker_info

from tokdata.compat.lightning import Restart
from tokdata.compat.spawning import is_pickled_for_a_worker
from tokdata.loading.passes import Passes, check_one_reader
from tokdata.loading.streaming.epochs import StreamEpochs
from tokdata.loading.streaming.flow import Buffer, Position, Request, Sharing, Stage
from tokdata.loading.streaming.recipe import Place
from tokdata.pipeline.lazy_items import StreamItem
from tokdata.planning.ranks import is_distributed
from tokdata.planning.state import State, check_state, new_state


class Reading:
    """One reader's pass. A loader may make an iterator early or never use it, so it begins only at its first item."""

    def __init__(self, place: Place, *, is_dealt_by_accelerate: bool) -> None:
        self.place, self.is_dealt_by_accelerate = place, is_dealt_by_accelerate
        self.loaded: State | None = None
        """The state that it carries on from."""
        self.epoch: int | None = None
        """None until it has begun."""
        self._position: Callable[[int], Position] | None = None
        # The current buffer's size, and the places in it that have not gone out yet.
        self._size, self._left = 0, iter(range(0))
        self.is_finished = False
        self.restart: Restart | None = None
        """Where Lightning is resuming, if it is."""

    def items_of(self, buffer: Buffer) -> Iterator[StreamItem]:
        self._position, self._size = buffer.position, buffer.items.size
        self._left = iter(range(self._size))
        return map(StreamItem, repeat(buffer.items), self._left)

    def position(self) -> Position | None:
        if self._position is None:
            return self.loaded["position"] if self.loaded else None
        return self._position(self._size - length_hint(self._left))


class Readings:
    def __init__(self, stage: Stage, epochs: StreamEpochs) -> None:
        self.epochs, self.passes = epochs, Passes[Reading]()
        self.loaded: State | None = None
        """A state in the middle of an epoch, which the next pass carries on from."""
        self._stage = stage
        self._old_sharing: dict[int, Sharing] = {}
        """For an epoch that tokdata 0.1 began, how that shared out the rows."""
        self._is_in_a_group = self._has_begun = False

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker does not see the process group.
        is_in_a_group = is_pickled_for_a_worker() and is_distributed()
        return {name: value for name, value in vars(self).items() if name != "identity"} | {
            "_is_in_a_group": is_in_a_group
        }

    @cached_property
    def identity(self) -> dict[str, str]:
        return self._stage.identity()

    def choose(self, epoch: int) -> None:
        self.epochs.choose(epoch)
        self.passes.forget()
        if self.loaded and self.loaded["epoch"] != epoch:
            self.loaded = None

    def load(self, state: State, place: Place) -> None:
        check_state(state, "stream", self.identity)
        self._stage.pipeline.bound.set_random_state(state["random"])
        self.passes.forget()
        self._has_begun = False
        self.loaded = copy.deepcopy(state) if state["position"] or "next_epoch" in state else None
        if get_worker_info() is None:
            self.epochs.load(state["epoch"])
        else:
            self.epochs.note_choice()
        # Set now, because torchdata throws the iterator of a finished pass away unread.
        self.epochs.set_next(place.worker, _epoch_after(state) if self.loaded else state["epoch"])
        self._old_sharing = {}
        if not state.get("deals_groups") and (self.loaded or get_worker_info()):
            fills = state.get("fills", self._is_in_a_group or is_distributed())
            self._old_sharing = {state["epoch"]: Sharing(deals_groups=False, fills=fills)}

    def hand_over(self, reading: Reading) -> None:
        """A loaded state belongs to the next iterator, even if that is never read."""
        reading.loaded, self.loaded = self.loaded, None
        if reading.loaded:
            self.passes.open.append(reading)

    def buffers(self, reading: Reading) -> Iterator[Iterator[StreamItem]]:
        place, loaded, choices = reading.place, reading.loaded, self.epochs.choices
        if reading.restart:
            self._check_lightnings_resume(reading.restart, loaded)
        if loaded:
            _check_place(loaded, place)
        self._has_begun = True
        epoch = loaded["epoch"] if loaded else self.epochs.next_of(place.worker)
        next_epoch = _epoch_after(loaded) if loaded else epoch + 1
        self.epochs.set_next(place.worker, next_epoch)
        self.epochs.note_reader(is_worker=get_worker_info() is not None)
        reading.epoch = epoch
        if not loaded:
            self.passes.open.append(reading)
        if not (loaded and "next_epoch" in loaded):
            request = Request(place, epoch, reading.is_dealt_by_accelerate, self._old_sharing.get(epoch, Sharing()))
            yield from map(reading.items_of, self._stage.buffers(request, reading.position()))
        reading.is_finished = True
        if self.epochs.choices == choices:  # Again, in case a second reader has moved the epoch on meanwhile.
            self.epochs.set_next(place.worker, next_epoch)

    def _check_lightnings_resume(self, restart: Restart, loaded: State | None) -> None:
        """Lightning never tells a stream the epoch, and its checkpoint holds rank 0's state, from a batch too late."""
        if self._has_begun:
            return
        is_told = self.epochs.choices > 0
        has_position = loaded is not None and "next_epoch" not in loaded
        if (has_position or restart.is_mid_epoch) and not restart.has_lightning_loader:
            raise ValueError(
                "Lightning cannot resume this stream in the middle of an epoch without losing or repeating rows. Train "
                "with a StatefulDataLoader in tokdata's LightningLoader, or resume from a checkpoint at an epoch's end."
            )
        if any(recipe.shuffle for recipe in self._stage.recipes()) and restart.epoch > 0 and not is_told:
            raise ValueError(
                f"Lightning is resuming at epoch {restart.epoch}, which it never tells a stream, so this one would "
                "repeat epoch 0. Wrap the loader in tokdata's LightningLoader, or call "
                f"stream.set_epoch({restart.epoch}) before fit."
            )

    def current(self) -> Reading | None:
        """The pass that the stream's own state speaks of: none, once a loop has finished its pass and let go of it."""
        check_one_reader(sum(not reading.is_finished for reading in self.passes.open), "stream")
        reading = self.passes.current
        is_over = reading is not None and reading.is_finished and reading not in self.passes.open
        return None if is_over else reading

    def state_of(self, reading: Reading | None, place: Place) -> State:
        if self.loaded:
            return self.loaded
        if reading and reading.loaded and reading.epoch is None:
            return reading.loaded
        epoch = self.epochs.next_of(place.worker) if reading is None or reading.epoch is None else reading.epoch
        state = new_state(
            "stream", self.identity, epoch=epoch, place=place._asdict(), position=reading and reading.position(),
            random=self._stage.pipeline.bound.random_state(), **self._old_sharing.get(epoch, Sharing())._asdict(),
        )  # fmt: skip
        if reading and reading.is_finished:
            state["next_epoch"] = self.epochs.next_of(place.worker)
        return state


def _epoch_after(state: State) -> int:
    return int(state.get("next_epoch", state["epoch"] + 1))


def _check_place(state: State, place: Place) -> None:
    saved = Place(**state["place"])
    # A finished pass has nothing left on any rank, so one rank's state serves them all, as Lightning expects.
    is_finished_here = "next_epoch" in state and saved._replace(rank=place.rank) == place
    if saved != place and not is_finished_here:
        raise ValueError(
            f"The state is of {state['place']}, and this is {place._asdict()}. A stream resumes only on the same "
            "ranks and workers, each from its own state."
        )


class StreamIterator(chain[StreamItem]):
    """It has a state of its own, which `StatefulDataLoader` saves and no other reader can change.

    It is a `chain` so that no Python code runs between two items.
    """

    _readings: Readings
    _reading: Reading

    @classmethod
    def over(cls, readings: Readings, reading: Reading) -> "StreamIterator":
        iterator = cls.from_iterable(readings.buffers(reading))
        assert isinstance(iterator, cls)
        iterator._readings, iterator._reading = readings, reading
        readings.hand_over(reading)
        return iterator

    def __del__(self) -> None:
        self._readings.passes.close(self._reading)

    def state_dict(self) -> State:
        return self._readings.state_of(self._reading, self._reading.place)

    def load_state_dict(self, state: State) -> None:
        self._readings.load(state, self._reading.place)
        self._readings.hand_over(self._reading)
