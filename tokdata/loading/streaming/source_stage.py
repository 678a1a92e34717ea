"""The first stage of a stream. It decides which of the source each rank and worker reads."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from tokdata.core.digest import digest
from tokdata.loading.streaming.flow import Buffer, Position, Request, Stage, rest_of
from tokdata.loading.streaming.group_encoder import GroupEncoder
from tokdata.loading.streaming.parts import SomeParts
from tokdata.loading.streaming.ranks import SourceCheck
from tokdata.loading.streaming.recipe import Place, Recipe
from tokdata.loading.streaming.walk import Walk
from tokdata.pipeline.pipeline import Pipeline
from tokdata.planning.order import seed_of
from tokdata.planning.shares import equal_share, stretches_between
from tokdata.planning.state import identity_of

_ALONE = Place(rank=0, world_size=1, worker=0, workers=1)
_PASSES_BEFORE_HOLDING = 2


class SourceStage(Stage):
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.pipeline = recipe, recipe.packer.pipeline if recipe.packer else recipe.pipeline
        self.source_check = SourceCheck(recipe.parts)

    def recipes(self) -> list[Recipe]:
        return [self.recipe]

    def with_recipes(self, change: Callable[[Recipe], Recipe]) -> "SourceStage":
        return SourceStage(change(self.recipe))

    def document_pipelines(self) -> list[Pipeline]:
        return super().document_pipelines() if self.recipe.packer else [self.pipeline]

    def identity(self, *, is_a_part: bool = False) -> dict[str, str]:
        recipe, packer = self.recipe, self.recipe.packer
        identity = identity_of(recipe.pipeline, recipe.parts.data)
        order = recipe.shuffle, recipe.seed, recipe.buffer_bytes, recipe.even
        packing = (packer.length, packer.overflow) if packer else None
        rules = digest(identity["rules"], *order, packing)
        return identity | {"rules": digest(rules, "repeat") if recipe.repeat else rules}

    def describe(self) -> str:
        return f" of packs of {self.recipe.packer.length:,} tokens" if self.recipe.packer else ""

    def buffers(self, request: Request, start: Position | None) -> Iterator[Buffer]:
        return self.buffers_for(request, request, start)

    def buffers_for(self, request: Request, stand_in: Request, start: Position | None) -> Iterator[Buffer]:
        """A later stage that shares out the items itself asks for those of `stand_in`, which is the only rank."""
        recipe, place, check = self.recipe, request.place, self.source_check
        checks_ranks = (place.world_size > 1 or request.is_dealt_by_accelerate) and place.worker == 0
        if recipe.repeat:
            if checks_ranks or (place.workers > 1 and place.worker == 0):
                check.begin_endless(digest(self.identity()))
            yield from self._endless(request, start)
            return
        if checks_ranks:
            check.begin(digest(self.identity()))
        if self._can_count_items(stand_in):
            yield from self._own_rows(request, start)
        else:
            yield from Walk(recipe, stand_in, start, GroupEncoder(recipe, request), check.check_first_rows).buffers()
        if checks_ranks:
            check.end(place.workers)

    def _walk(self, request: Request, parts: SomeParts, seed: int, start: Position | None) -> Iterator[Buffer]:
        """Over parts that no other rank or worker reads."""
        recipe = replace(self.recipe, parts=parts, seed=seed)
        return Walk(recipe, request._replace(place=_ALONE), start, GroupEncoder(recipe, request)).buffers()

    def _endless(self, request: Request, start: Position | None) -> Iterator[Buffer]:
        """Each pass of a reader is over the next share, so that no row comes more often for being in a small one."""
        (rank, ranks, worker, workers), parts = request.place, self.recipe.parts.divisible()
        walked, empty_passes = start and start["pass"], 0
        for passes in count(start["passes"] if start else 0):
            # A rank's workers together have the same share however many they are.
            index = (rank + passes) % ranks * workers + (worker + passes // ranks) % workers
            if passes >= _PASSES_BEFORE_HOLDING:
                parts = parts.held_if_small()
            own = SomeParts(parts, equal_share(parts.sizes, index, ranks * workers, can_seek=parts.can_seek()))
            own.names_files |= ranks * workers > 1
            empty_passes += 1
            for items, position, _ in self._walk(request, own, seed_of(self.recipe.seed, passes, index), walked):
                empty_passes = 0 if items.size or walked else empty_passes
                yield Buffer(items, _in_pass(passes, position), passes)
            walked = None
            if empty_passes > 2 * ranks * workers:
                raise ValueError("The source gives no rows, so it cannot be repeated or mixed. Pass one that has rows.")

    def _can_count_items(self, request: Request) -> bool:
        """Whether ranks that must take equal steps can know each other's items without making them."""
        recipe, pipeline = self.recipe, self.recipe.pipeline
        is_one_for_each_row = not (recipe.packer or pipeline.makes_windows or pipeline.settings.on_missing == "skip")
        is_shared_evenly = recipe.even and request.place.world_size > 1 and request.sharing.deals_groups
        return is_shared_evenly and is_one_for_each_row and recipe.parts.row_counts is not None

    def _own_rows(self, request: Request, start: Position | None) -> Iterator[Buffer]:
        """Each rank reads one range of the rows. One that has a row fewer than another ends with a filler."""
        (rank, ranks, worker, workers), parts = request.place, self.recipe.parts
        assert parts.row_counts is not None
        total, seed = sum(parts.row_counts), seed_of(self.recipe.seed, rank, worker)
        first, end, most = total * rank // ranks, total * (rank + 1) // ranks, -(-total // ranks)
        own_first, own_end = first + most * worker // workers, first + most * (worker + 1) // workers
        if not (start and start.get("is_filler")):
            stretches = stretches_between(parts.row_counts, own_first, min(own_end, end))
            yield from self._walk(request, SomeParts(parts, stretches), seed, start)
            start = None
        if own_first < own_end and own_end > end:
            one_row = stretches_between(parts.row_counts, max(end - 1, 0), max(end, 1))
            items = next(self._walk(request, SomeParts(parts, one_row), seed, None)).items
            filler = items.take(np.array([0])).as_fillers()
            yield rest_of(filler, start["offset"] if start else 0, {"is_filler": True})


def _in_pass(passes: int, position: Callable[[int], Position]) -> Callable[[int], Position]:
    return lambda used: {"passes": passes, "pass": position(used)}
