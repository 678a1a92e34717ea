"""The stage that cuts a stream's documents into blocks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tokdata.core.digest import digest
from tokdata.core.planes import IDS
from tokdata.core.ragged import Array, lengths_of
from tokdata.loading.packing.cutter import Cutter
from tokdata.loading.packing.pieces import pieces_of
from tokdata.loading.streaming.flow import Buffer, Position, Request, Stage, rest_of
from tokdata.loading.streaming.recipe import Recipe
from tokdata.loading.streaming.source_stage import SourceStage
from tokdata.pipeline.encoded import Encoded
from tokdata.planning.blocks import BlockPlan
from tokdata.planning.order import numbered, seed_of, shuffle
from tokdata.planning.packs import PackPlan

_TOKENS_AT_ONCE, _TOKENS_SHUFFLED_AT_ONCE = 1 << 18, 1 << 21
"""Saved states depend on these."""


class _Span(NamedTuple):
    """Some consecutive tokens of a buffer of documents."""

    buffer: Buffer
    edges: Array
    """Where each of the buffer's documents starts, and where the last one ends."""
    start: int
    stop: int

    def position(self, token: int) -> Position:
        document = int(self.edges.searchsorted(token, "right")) - 1
        return {"documents": self.buffer.position(document), "skip": token - int(self.edges[document])}

    def documents(self) -> Encoded:
        """Compact, and with the first and the last cut at the span's ends."""
        first, end = self.edges.searchsorted(self.start, "right") - 1, self.edges.searchsorted(self.stop)
        edges = self.edges[first : end + 1]
        within, count = edges.clip(self.start, self.stop), end - first
        plan = PackPlan(np.arange(count), within[:-1] - edges[:-1], np.diff(within), np.array([0, count]))
        return pieces_of(self.buffer.items.take(np.arange(first, end)), plan, np.diff(edges)).compact()


def _windows(buffers: Iterator[Buffer], skip: int, blocks: int, length: int) -> Iterator[list[_Span]]:
    """The tokens after the first `skip`, enough for so many `blocks` of this `length` at a time.

    A window also ends with the block in which a pass does, so that shuffling it puts no repeat before a first use.
    """
    spans, room = list[_Span](), blocks * length
    for buffer in buffers:
        edges = np.append(0, lengths_of(buffer.items.templated.planes[IDS].bounds).cumsum())
        at, skip = min(skip, int(edges[-1])), max(skip - int(edges[-1]), 0)
        if spans and buffer.passes != spans[0].buffer.passes:
            room %= length
        while at < edges[-1]:
            if room:
                spans.append(_Span(buffer, edges, at, min(at + room, int(edges[-1]))))
                at, room = spans[-1].stop, room - (spans[-1].stop - at)
            if room == 0:
                yield spans
                spans, room = [], blocks * length
    if spans:
        yield spans


class BlockStage(Stage):
    def __init__(self, documents: Stage, cutter: Cutter) -> None:
        self._documents = documents.with_recipes(lambda recipe: replace(recipe, is_joined=True, is_uncut=True))
        self._cutter, self.pipeline = cutter, cutter.pipeline

    def recipes(self) -> list[Recipe]:
        return self._documents.recipes()

    def with_recipes(self, change: Callable[[Recipe], Recipe]) -> Stage:
        return BlockStage(self._documents.with_recipes(change), self._cutter)

    def identity(self, *, is_a_part: bool = False) -> dict[str, str]:
        identity, cutter = self._documents.identity(is_a_part=is_a_part), self._cutter
        return identity | {"rules": digest(identity["rules"], "blocks", cutter.length, cutter.separate_documents)}

    def describe(self) -> str:
        return f" of blocks of {self._cutter.length:,} tokens"

    def details(self) -> str:
        return self._documents.details()

    def buffers(self, request: Request, start: Position | None) -> Iterator[Buffer]:
        """A position has the token at which a window of blocks starts, and how many of those have gone out."""
        start = start or {"documents": None, "skip": 0, "blocks": 0, "offset": 0}
        source = self._documents if isinstance(self._documents, SourceStage) else None
        rank, ranks = 0, 1
        if source and source.recipe.even and not source.recipe.repeat and request.place.world_size > 1:
            # Every rank cuts the same blocks, and takes its turn. They must agree even if their epochs do not.
            rank, ranks = request.place.rank, request.place.world_size
            only_rank = request._replace(place=request.place._replace(rank=0, world_size=1), epoch=0)
            documents = source.buffers_for(request, only_rank, start["documents"])
        else:
            documents = self._documents.buffers(request._replace(promised=int(start["skip"] > 0)), start["documents"])

        shuffles, length = source is not None and source.recipe.shuffle, self._cutter.length
        blocks_at_once = -(-(_TOKENS_SHUFFLED_AT_ONCE if shuffles else _TOKENS_AT_ONCE) // (length * ranks)) * ranks
        made, offset = start["blocks"], start["offset"]
        for spans in _windows(documents, start["skip"], blocks_at_once, length):
            blocks = self._blocks(spans)
            if shuffles or ranks > 1:
                seed = seed_of(source.recipe.seed, request.epoch, *request.place, made) if source and shuffles else None
                buffer = rest_of(_own(blocks, rank, ranks, seed), offset, self._position(spans, made, 0))
            else:
                buffer = Buffer(blocks, partial(self._position, spans, made))
            yield buffer._replace(passes=spans[0].buffer.passes)
            made, offset = made + blocks.size, 0

    def _position(self, spans: list[_Span], made: int, used: int) -> Position:
        """After `used` blocks of a window, before which `made` others came."""
        left = used * self._cutter.length
        for span in spans:
            if left < span.stop - span.start or span is spans[-1]:
                break
            left -= span.stop - span.start
        return span.position(min(span.start + left, span.stop)) | {"blocks": made + used, "offset": 0}

    def _blocks(self, spans: list[_Span]) -> Encoded:
        documents = Encoded.join([span.documents() for span in spans]) if len(spans) > 1 else spans[0].documents()
        lengths = lengths_of(documents.templated.planes[IDS].bounds)
        plans = BlockPlan(lengths, self._cutter.length)
        plan = plans.take(np.arange(len(plans)))
        return self._cutter.rows_of(pieces_of(documents, plan, lengths), plan.edges)


def _own(blocks: Encoded, rank: int, ranks: int, seed: int | None) -> Encoded:
    """A rank's share of a window, shuffled if there is a seed. Only the last window can leave it one block short."""
    order = numbered(blocks.size)[rank::ranks].copy()
    if seed is not None:  # Or a batch would hold little but one long document.
        shuffle(order, seed)
    own = blocks.take(order)
    if own.size * ranks < blocks.size:
        return Encoded.join([own.compact(), blocks.take(np.array([0])).as_fillers()])
    return own
