"""One worker's pass over a stream, and the few numbers that say where it stands.

The source's parts are joined into runs, and each worker gets shares of those runs. It reads a share a block at a time,
takes its rank's items from each block, and gathers blocks into a buffer, which it shuffles and hands out.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tokdata.core.digest import digest
from tokdata.core.ragged import lengths_of
from tokdata.loading.streaming.block_maker import BlockMaker
from tokdata.loading.streaming.flow import Buffer, Position, Reader, rest_of
from tokdata.loading.streaming.parts import Portion
from tokdata.loading.streaming.recipe import Recipe
from tokdata.pipeline.encoded import Encoded
from tokdata.planning.order import numbered, seed_of, shuffle
from tokdata.planning.shares import GOLDEN_RATIO, Share, deal, runs_of
from tokdata.source.files.file import Bookmark, Offset

_RUNS_AT_ONCE = 8
PACKS_AT_ONCE, _BYTES_A_TOKEN = 200, 4


class _Mark(NamedTuple):
    """Where a block of a run starts, so that a resume need not read the blocks before it."""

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
    """How far one share has been read, in blocks, and in the items that they held for all ranks."""

    turn: int
    """The share's place in this pass's order."""
    blocks: int = 0
    items: int = 0
    mark: _Mark | None = None
    """Where its next block starts, if the source can go there directly."""

    def as_numbers(self) -> list[Any]:
        return [self.turn, self.blocks, self.items, *(self.mark.as_numbers() if self.mark else ())]

    @classmethod
    def of_numbers(cls, turn: int, blocks: int, items: int, *mark: Any) -> "_Reader":
        return cls(turn, blocks, items, _Mark.of_numbers(*mark) if mark else None)


class _Block(NamedTuple):
    number: int
    items: Encoded
    next: _Mark | None


class Walk:
    """A row goes to the same rank and worker in every epoch, so ranks that count epochs differently never overlap."""

    def __init__(
        self, recipe: Recipe, reader: Reader, position: Position | None, block_maker: BlockMaker,
        check_first_rows: Callable[[Portion], None] | None = None,
    ) -> None:  # fmt: skip
        self._check_first_rows = check_first_rows
        place, epoch, sharing = reader.place, reader.epoch, reader.sharing
        self._recipe, self.place, self.epoch, self._block_maker = recipe, place, epoch, block_maker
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
        self._deals_blocks = sharing.deals_blocks and self._ranks > 1 and not recipe.parts.has_one_reader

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
        most_bytes = recipe.buffer_bytes if recipe.shuffle else 0  # Without shuffling, a buffer is one block.
        while size <= most_bytes and (block := self._next_block()):
            held.append(block.narrowed() if recipe.shuffle else block)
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
            blocks = (block.items for turn in range(len(self._shares)) for block in self._blocks(_Reader(turn)))
            self._spare = next(block for block in blocks if block.size)
        return [self._spare.take(np.zeros(count, np.int64)).compact().as_fillers()]

    def _open(self, reader: _Reader) -> tuple[_Reader, Iterator[_Block]]:
        return reader, self._blocks(replace(reader))

    def _next_block(self) -> Encoded | None:
        """From several shares in turn, so that a buffer mixes files that are each larger than it."""
        most = _RUNS_AT_ONCE if self._recipe.shuffle else 1
        while True:
            while len(self._readers) < most and self._opened < len(self._shares):
                self._readers.append(self._open(_Reader(self._opened)))
                self._opened += 1
            if not self._readers:
                return None
            reader, blocks = self._readers.popleft()
            if (numbered_block := next(blocks, None)) is None:
                continue
            self._readers.append((reader, blocks))
            number, block, reader.mark = numbered_block
            count = block.size
            owners = (np.arange(count) + self._first_owner(reader, number)) % self._ranks
            reader.blocks, reader.items = number + 1, reader.items + count
            self._counts += np.bincount(owners, minlength=self._ranks)
            return block if self._ranks == 1 else block.take(np.flatnonzero(owners == self._rank)).compact()

    def _first_owner(self, reader: _Reader, block: int) -> int:
        """The rank that gets a block's first item. It changes, so that no rank is always given the odd items."""
        run: int = self._shares[reader.turn].run
        if not self._deals_blocks:
            return run + reader.items
        return run + (block * GOLDEN_RATIO & 0xFFFFFFFF) * self._ranks // 0x100000000

    def _blocks(self, start: _Reader) -> Iterator[_Block]:
        """The blocks that are left of a share."""
        share = self._shares[start.turn]
        groups = self._groups(Share(share.run) if self._deals_blocks else share, start.mark or _Mark())
        for number, (portions, mark) in enumerate(groups, start.blocks if start.mark else 0):
            if self._deals_blocks and number % share.step != share.start:
                continue
            # Fillers repeat the first item of all, which a resumed pass must find again to make the same last buffer.
            needs_spare = self._fills and self._spare is None and start.turn == 0 and start.mark is None
            if number < start.blocks and not needs_spare:
                continue
            block = self._block_maker.block_of(portions, (share.run, share.start, number))
            if needs_spare and block.size:
                self._spare = block.take(np.zeros(1, np.int64)).compact()
            if number >= start.blocks:
                yield _Block(number, block, mark)

    def _groups(self, share: Share, start: _Mark) -> Iterator[tuple[list[Portion], _Mark | None]]:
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
