"""A stream is a chain of stages. Each hands its items to the next in buffers, and knows its position at any item."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tokdata.loading.packing.packer import Packer
from tokdata.loading.streaming.recipe import Place, Recipe
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.pipeline import Pipeline

Position = dict[str, Any]
"""Plain values that go into a saved state."""


class Buffer(NamedTuple):
    items: Encoded
    position: Callable[[int], Position]
    """Given how many of the items have gone out, the position from which a stage gives all the others."""
    passes: int = 0
    """How many passes over the source had ended before these items."""


def rest_of(items: Encoded, offset: int, start: Position) -> Buffer:
    """The items from `offset` on, of a stage that makes them all again from the position `start`."""
    rest = items.take(np.arange(offset, items.size)) if offset else items
    return Buffer(rest, lambda used: start | {"offset": offset + used})


class Sharing(NamedTuple):
    """How ranks share out a stream that ends. Only a state from tokdata 0.1 changes the defaults."""

    deals_groups: bool = True
    """Whether a row's rank does not depend on the number of workers. Ranks then take ranges of rows that can be
    counted ahead. Otherwise workers that share a run take its groups in turn, and not its rows."""
    fills: bool = True
    """Whether a rank with fewer items than another makes up for them with fillers."""


class Request(NamedTuple):
    """Who asks a stage for its items, and in which epoch."""

    place: Place
    epoch: int
    is_dealt_by_accelerate: bool
    sharing: Sharing
    promised: int = 0
    """At a resume: how many items a later stage needs as they were, even if the weights of a mix have changed."""


class Stage:
    pipeline: Pipeline
    """It pads this stage's items."""

    def recipes(self) -> list[Recipe]:
        """Those of the sources that it draws on."""
        raise NotImplementedError

    def with_recipes(self, change: Callable[[Recipe], Recipe]) -> "Stage":
        raise NotImplementedError

    def identity(self, *, is_a_part: bool = False) -> dict[str, str]:
        """What a saved state must match. The weights of a mix are in it only where that mix is a part of another."""
        raise NotImplementedError

    def buffers(self, request: Request, start: Position | None) -> Iterator[Buffer]:
        raise NotImplementedError

    def document_pipelines(self) -> list[Pipeline]:
        """Those that make its items, which are about to be packed or cut into blocks."""
        raise ValueError("This stream, or a part of it, is packed already, or in blocks.")

    def for_packs(self, packer: Packer) -> "Stage":
        """The stage whose items are to be packed. A mix counts only the tokens that the packs will have."""
        return self

    def describe(self) -> str:
        """For the `repr`, after the class's name."""
        return ""

    def details(self) -> str:
        """Further lines for the `repr`."""
        return ""
