"""One worker's pass over a stream, and the few numbers that say where it stands.

The source's parts are joined into runs, and each worker gets shares of those runs. It reads a share in groups of rows:
a chunk, or as many as packing needs. It takes its rank's items from each group, and gathers groups into a buffer, which
it shuffles and hands out.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tokdata.core.digest import digest
from tokdata.core.ragged import lengths_of
from tokdata.loading.streaming.flow import Buffer, Position, Request, rest_of
from tokdata.loading.streaming.group_encoder import GroupEncoder
from tokdata.loading.streaming.parts import Portion
from tokdata.loading.streaming.recipe import Recipe
from tokdata.pipeline.encoded import Encoded
from tokdata.planning.order import numbered, seed_of, shuffle
from tokdata.planning.packs import PACKS_AT_ONCE
from tokdata.planning.shares import GOLDEN_RATIO, Share, deal, runs_of
from tokdata.source.files.file import Bookmark, Offset

_RUNS_AT_ONCE = 8
_BYTES_A_TOKEN = 4


class _Mark(NamedTuple):
    """Where a group of a run starts, so that a resume need not read the groups before it."""

    part: int = 0
    """Counted within the run."""
    rows: int = 0
    """How many of the run's usable rows come before it."""
    bookmark: Bookmark | None = None

    def as_numbers(self) -> list[Any]:
        assert self.bookmark is not None
        row, offset, state = self.bookmark
        return [self.part, self.rows, row, *(offset or ([] if state is None else [state]))]

    @classmethod
    def of_numbers(cls, part: int, rows: int, row: int, *rest: Any) -> "_Mark":
        return cls(part, rows, Bookmark(row, Offset(*rest)) if len(rest) > 1 else Bookmark(row, None, *rest))


@dataclass
class _Reader:
    """How far one share has been read, in groups, and in the items that they held for all ranks."""

    turn: int
    """The share's place in this pass's order."""
    groups: int = 0
    items: int = 0
    mark: _Mark | None = None
    """Where its next group starts, if the source can go there directly."""

    def as_numbers(self) -> list[Any]:
        return [self.turn, self.groups, self.items, *(self.mark.as_numbers() if self.mark else ())]

    @classmethod
    def of_numbers(cls, turn: int, groups: int, items: int, *mark: Any) -> "_Reader":
        return cls(turn, groups, items, _Mark.of_numbers(*mark) if mark else None)


class _Group(NamedTuple):
    number: int
    items: Encoded
    next: _Mark | None


class Walk:
    """A row goes to the same rank and worker in every epoch, so ranks that count epochs differently never overlap."""

    def __init__(
        self, recipe: Recipe, request: Request, position: Position | None, encoder: GroupEncoder,
        check_first_rows: Callable[[Portion], None] | None = None,
    ) -> None:  # fmt: skip
        place, epoch, sharing = request.place, request.epoch, request.sharing
        self._recipe, self.place, self.epoch = recipe, place, epoch
        self._encoder, self._check_first_rows = encoder, check_first_rows
        self._least_bytes = recipe.packer.length * PACKS_AT_ONCE * _BYTES_A_TOKEN if recipe.packer else 0
        self._runs, sizes = runs_of(recipe.parts.sizes, self._least_bytes)
        shares = [Share(run) for run in range(len(sizes))]
        if not recipe.even:
            shares = deal(shares, sizes, place.rank, place.world_size)
        if recipe.parts.has_one_reader:
            shares = shares if place.worker == 0 else []
        else:
            shares = deal(shares, sizes, place.worker, place.workers)
        order = numbered(len(shares))
        if recipe.shuffle:
            shuffle(order, seed_of(recipe.seed, epoch, place.worker))
        self._shares = [shares[turn] for turn in order]
        self._rank, self._ranks = (place.rank, place.world_size) if recipe.even else (0, 1)
        self._fills = sharing.fills and self._ranks > 1
        self._deals_groups = sharing.deals_groups and self._ranks > 1 and not recipe.parts.has_one_reader

        self._start = position or {
            "opened": 0, "readers": [], "counts": [0] * self._ranks, "buffer": 0, "offset": 0, "check": None,
        }  # fmt: skip
        self._spare: Encoded | None = None
        """The item that fillers repeat."""

    def _go_to_start(self, *, seeks: bool) -> None:
        readers = [_Reader.of_numbers(*(numbers if seeks else numbers[:3])) for numbers in self._start["readers"]]
        self._opened, self._counts = self._start["opened"], np.array(self._start["counts"])
        self._readers = deque(map(self._open, readers))

    def buffers(self) -> Iterator[Buffer]:
        """A position has where the readers stood before its buffer, and how much of that has gone out."""
        if self._shares:
            self._recipe.parts.begin()
        number, offset, check = (self._start[name] for name in ("buffer", "offset", "check"))
        self._go_to_start(seeks=True)
        has_sought = any(len(numbers) > 3 for numbers in self._start["readers"])
        while True:
            readers = [reader.as_numbers() for reader, _ in self._readers]
            start = {"opened": self._opened, "readers": readers, "counts": self._counts.tolist(), "buffer": number}
            buffer = self._next_buffer(number)
            found = None if buffer is None else _fingerprint(buffer)
            if check not in (None, found) and has_sought and self._recipe.parts.rewind():
                # An iterable's own state may be inexact, as one with a shuffle buffer is. Reading it again never is.
                self._go_to_start(seeks=False)
                has_sought = False
                continue
            if check not in (None, found) and not self._recipe.pipeline.is_deterministic:
                raise ValueError(
                    "Under BPE dropout a stream cannot make the same items again, so it cannot resume in the middle of "
                    "an epoch. Start without the state and with another seed, or use a TokenizingDataset."
                )
            if check not in (None, found):
                raise ValueError(
                    "The state was saved with other data, with rows in another order, or under a transform that draws "
                    "from a random generator of its own. Restore the old data, or start without the state."
                )
            if buffer is None:
                return
            yield rest_of(buffer, offset, start | {"check": found})
            del buffer
            number, offset, check = number + 1, 0, None

    def _next_buffer(self, number: int) -> Encoded | None:
        recipe, held, size = self._recipe, list[Encoded](), 0
        most_bytes = recipe.buffer_bytes if recipe.shuffle else 0  # Without shuffling, a buffer is one group.
        while size <= most_bytes and (group := self._next_group()):
            held.append(group.narrowed() if recipe.shuffle else group)
            size += held[-1].byte_count()
        if self._opened == len(self._shares) and not self._readers:
            held += self._fillers()
        if not held:
            return None
        buffer = held[0] if len(held) == 1 else Encoded.join(held)
        if not recipe.shuffle:
            return buffer
        order = numbered(buffer.size)
        shuffle(order, seed_of(recipe.seed, self.epoch, *self.place, number))
        return buffer.take(order)

    def _fillers(self) -> list[Encoded]:
        """A rank that ran out of batches early would leave the others waiting for it."""
        count = int(self._counts.max() - self._counts[self._rank])
        if not (count and self._fills):
            return []
        self._counts[self._rank] += count
        if self._spare is None:  # The first share was empty, or was read before a resume.
            groups = (group.items for turn in range(len(self._shares)) for group in self._groups(_Reader(turn)))
            self._spare = next(group for group in groups if group.size)
        return [self._spare.take(np.zeros(count, np.int64)).compact().as_fillers()]

    def _open(self, reader: _Reader) -> tuple[_Reader, Iterator[_Group]]:
        return reader, self._groups(replace(reader))

    def _next_group(self) -> Encoded | None:
        """From several shares in turn, so that a buffer mixes files that are each larger than it."""
        most = _RUNS_AT_ONCE if self._recipe.shuffle else 1
        while True:
            while len(self._readers) < most and self._opened < len(self._shares):
                self._readers.append(self._open(_Reader(self._opened)))
                self._opened += 1
            if not self._readers:
                return None
            reader, groups = self._readers.popleft()
            if (numbered_group := next(groups, None)) is None:
                continue
            self._readers.append((reader, groups))
            number, group, reader.mark = numbered_group
            count = group.size
            owners = (np.arange(count) + self._first_owner(reader, number)) % self._ranks
            reader.groups, reader.items = number + 1, reader.items + count
            self._counts += np.bincount(owners, minlength=self._ranks)
            return group if self._ranks == 1 else group.take(np.flatnonzero(owners == self._rank)).compact()

    def _first_owner(self, reader: _Reader, group: int) -> int:
        """The rank that gets a group's first item. It changes, so that no rank is always given the odd items."""
        run: int = self._shares[reader.turn].run
        if not self._deals_groups:
            return run + reader.items
        return run + (group * GOLDEN_RATIO & 0xFFFFFFFF) * self._ranks // 0x100000000

    def _groups(self, start: _Reader) -> Iterator[_Group]:
        """The groups that are left of a share."""
        share = self._shares[start.turn]
        portion_groups = self._portion_groups(Share(share.run) if self._deals_groups else share, start.mark or _Mark())
        for number, (portions, mark) in enumerate(portion_groups, start.groups if start.mark else 0):
            if self._deals_groups and number % share.step != share.start:
                continue
            # Fillers repeat the first item of all, which a resumed pass must find again to make the same last buffer.
            needs_spare = self._fills and self._spare is None and start.turn == 0 and start.mark is None
            if number < start.groups and not needs_spare:
                continue
            group = self._encoder.encode(portions, (share.run, share.start, number))
            if needs_spare and group.size:
                self._spare = group.take(np.zeros(1, np.int64)).compact()
            if number >= start.groups:
                yield _Group(number, group, mark)

    def _portion_groups(self, share: Share, start: _Mark) -> Iterator[tuple[list[Portion], _Mark | None]]:
        """Portions, as many together as packing needs, and where the next group starts. Nothing is tokenized yet."""
        group, size, seen, mark = list[Portion](), 0, start.rows, None
        parts, run = self._recipe.parts, self._runs[share.run]
        for place in range(start.part, len(run)):
            for portion in parts.read(run[place], start.bookmark if place == start.part else None):
                if parts.has_one_reader and portion.first == 0 and self._check_first_rows:
                    self._check_first_rows(portion)
                rows, seen = portion.rows[(share.start - seen) % share.step :: share.step], seen + len(portion.rows)
                if len(rows):
                    mark = _Mark(place, seen, portion.next) if portion.next else None
                    group.append(portion._replace(rows=rows))
                    size += portion.columns.weights(rows).sum() if self._least_bytes else 0
                    if size >= self._least_bytes:
                        yield group, mark
                        group, size = [], 0
        if group:
            yield group, mark


def _fingerprint(buffer: Encoded) -> str:
    """By this, a resumed pass knows that it has made the same buffer again."""
    templated = buffer.templated
    ids, bounds, *_ = templated.planes["input_ids"]
    return digest(buffer.row_data.numbers_of(templated.rows), lengths_of(bounds), ids[:4096].astype(np.int64))
