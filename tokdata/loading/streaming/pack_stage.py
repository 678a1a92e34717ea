"""The stage that packs a mix of streams. A single source is packed as it is read, before it is shuffled."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from tokdata.core.digest import digest
from tokdata.loading.lengths import real_lengths
from tokdata.loading.packing.packer import Packer
from tokdata.loading.streaming.flow import Buffer, Position, Request, Stage, rest_of
from tokdata.loading.streaming.recipe import Recipe
from tokdata.pipeline.encoded import Encoded
from tokdata.planning.packs import PACKS_AT_ONCE

_MOST_EMPTY_GROUPS = 100


class PackStage(Stage):
    def __init__(self, documents: Stage, packer: Packer) -> None:
        documents = documents.for_packs(packer)
        self._documents = documents.with_recipes(lambda recipe: replace(recipe, is_joined=True))
        self._packer, self.pipeline = packer, packer.pipeline

    def recipes(self) -> list[Recipe]:
        return self._documents.recipes()

    def with_recipes(self, change: Callable[[Recipe], Recipe]) -> Stage:
        return PackStage(self._documents.with_recipes(change), self._packer)

    def identity(self, *, is_a_part: bool = False) -> dict[str, str]:
        identity = self._documents.identity(is_a_part=is_a_part)
        return identity | {"rules": digest(identity["rules"], self._packer.length, self._packer.overflow)}

    def describe(self) -> str:
        return f" of packs of {self._packer.length:,} tokens"

    def details(self) -> str:
        return self._documents.details()

    def buffers(self, request: Request, start: Position | None) -> Iterator[Buffer]:
        """A position has where a group of documents starts, their number, and how many of their packs have gone out."""
        start = start or {"documents": None, "count": 0, "offset": 0}
        buffers = self._documents.buffers(request._replace(promised=start["count"]), start["documents"])
        offset, empty_groups = start["offset"], 0
        for documents, position in self._groups(buffers):
            packs = self._packer.pack_all(documents)
            empty_groups = 0 if packs.size else empty_groups + 1
            if empty_groups > _MOST_EMPTY_GROUPS:
                raise ValueError("overflow='drop' leaves no document of this mix. Pack to a greater length.")
            yield rest_of(packs, offset, {"documents": position, "count": documents.size})
            offset = 0

    def _groups(self, buffers: Iterator[Buffer]) -> Iterator[tuple[Encoded, Position]]:
        """As many documents together as fill some hundreds of packs, and the position before them."""
        size = PACKS_AT_ONCE * self._packer.length
        group, room, position = list[Encoded](), size, Position()
        for buffer in buffers:
            items, at = buffer.items, 0
            edges = np.append(0, real_lengths(items.pipeline, items.sequences).cumsum())
            while at < items.size:
                position = position if group else buffer.position(at)
                end = min(int(edges.searchsorted(edges[at] + room)), items.size)
                group.append(items.take(np.arange(at, end)).compact())
                room, at = room - int(edges[end] - edges[at]), end
                if room <= 0:
                    yield Encoded.join(group), position
                    group, room = [], size
