"""The stage that mixes endless streams. Each rank and worker has a mix of its own, of its own share of every part."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from tokdata.compat.shared_memory import MOST_WORKERS, SharedNumbers
from tokdata.core.digest import digest
from tokdata.core.messages import excerpt
from tokdata.core.ragged import Array
from tokdata.loading.blend import Blend, Weights
from tokdata.loading.lengths import real_lengths
from tokdata.loading.packing.packer import Packer
from tokdata.loading.packing.packs import pack_lengths
from tokdata.loading.streaming.flow import Buffer, Position, Request, Stage
from tokdata.loading.streaming.recipe import Recipe
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.pipeline import Pipeline
from tokdata.planning.mixing import interleave, places_by_part
from tokdata.planning.state import joined_identity

_TOKENS_AT_ONCE = 1 << 18
_TOKENS, _ROWS, _PASSES = _FIGURES = range(3)


def _token_counts(items: Encoded) -> Array:
    if items.pipeline.spec.holds_packs:
        return pack_lengths(items.templated, items.pipeline.settings.padding.id)
    return real_lengths(items.pipeline, items.sequences)


class _Cursor:
    """One part's items that have not gone into the mix yet. The part is not opened until some are needed."""

    def __init__(self, name: object, stage: Stage, request: Request, start: Position | None) -> None:
        self._name, self._buffers, self._start = name, stage.buffers(request, start), start
        self.buffer: Buffer | None = None
        self._used, self._edges = 0, np.zeros(1, np.int64)

    def next_lengths(self, tokens: float) -> Array:
        """Those of the next items: at least one, and about so many tokens if the part's buffer has them."""
        while self.buffer is None or self._used == self.buffer.items.size:
            try:
                self.buffer, self._used = next(self._buffers), 0
            except (TypeError, ValueError) as error:
                error.add_note(f"This is the part {excerpt(self._name)} of a mix.")
                raise
            self._edges = np.append(0, _token_counts(self.buffer.items).cumsum())
        end = self._edges.searchsorted(self._edges[self._used] + tokens, "right")
        return np.diff(self._edges[self._used : end + 1])

    def take(self, count: int) -> Encoded:
        assert self.buffer is not None
        self._used += count
        return self.buffer.items.take(np.arange(self._used - count, self._used))

    def positions(self) -> Callable[[int], Position | None]:
        """A function that gives the position after so many more items, wherever this has got to by then."""
        buffer, used, start = self.buffer, self._used, self._start
        return lambda more: buffer.position(used + more) if buffer else start


class MixStage(Stage):
    def __init__(self, parts: Sequence[Stage], weights: Weights, figures: SharedNumbers | None = None) -> None:
        self._parts, self._weights = parts, weights
        self._blend = Blend(weights.names, [part.pipeline for part in parts])
        self.pipeline = self._blend.pipeline
        self._figures = figures or SharedNumbers(MOST_WORKERS * len(_FIGURES) * len(parts))
        """What each worker has read, for the `repr`. A mix shares them with its packs and its blocks."""

    def recipes(self) -> list[Recipe]:
        return [recipe for part in self._parts for recipe in part.recipes()]

    def with_recipes(self, change: Callable[[Recipe], Recipe]) -> Stage:
        return MixStage([part.with_recipes(change) for part in self._parts], self._weights, self._figures)

    def for_packs(self, packer: Packer) -> Stage:
        weights = self._weights._replace(packing=(packer.length, packer.overflow))
        return MixStage([part.for_packs(packer) for part in self._parts], weights, self._figures)

    def document_pipelines(self) -> list[Pipeline]:
        return [pipeline for part in self._parts for pipeline in part.document_pipelines()]

    def identity(self, *, is_a_part: bool = False) -> dict[str, str]:
        identity = joined_identity([part.identity(is_a_part=True) for part in self._parts])
        shares = self._weights.shares if is_a_part else None
        return identity | {"rules": digest(identity["rules"], self._weights.by, shares)}

    def _figures_by_worker(self) -> Array:
        return np.asarray(self._figures.values).reshape(MOST_WORKERS, len(_FIGURES), -1)

    def details(self) -> str:
        figures = self._figures_by_worker()
        tokens, rows, _ = figures.sum(axis=0).tolist()
        passes = [f"in pass {number + 1}" for number in figures[:, _PASSES].max(axis=0)]
        return f", of which this rank has read in this run:\n{self._weights.table(tokens, rows, passes)}\n"

    def buffers(self, request: Request, start: Position | None) -> Iterator[Buffer]:
        """A position has each part's own, the weights, and what each part has given under those weights."""
        count, weights = len(self._parts), self._weights
        start = start or {"parts": [None] * count, "shares": weights.shares, "given": [0] * count}
        starts = zip(weights.names, self._parts, start["parts"], strict=True)
        cursors = [_Cursor(name, part, request._replace(promised=0), own_start) for name, part, own_start in starts]
        shares, given, promised = start["shares"], np.array(start["given"], np.int64), request.promised
        figures = self._figures_by_worker()[request.place.worker % MOST_WORKERS]
        while True:
            if shares != weights.shares and promised <= 0:  # New weights hold from here on, and make up for nothing.
                shares, given = weights.shares, np.zeros(count, np.int64)
            lengths = [
                cursor.next_lengths(share * _TOKENS_AT_ONCE) if share else np.empty(0, np.int64)
                for cursor, share in zip(cursors, shares, strict=True)
            ]
            sizes = list(map(weights.sizes_of, lengths))
            order = interleave(sizes, given.tolist(), shares)[: promised if promised > 0 else None]
            position = partial(_position, [cursor.positions() for cursor in cursors], order, sizes, shares, given)
            places, given, by_part = places_by_part(order, count), given.copy(), {}
            for part in np.unique(order).tolist():
                taken, cursor = len(places[part]), cursors[part]
                by_part[part] = cursor.take(taken)
                self._blend.check_tensors(part, by_part[part])
                given[part] += sizes[part][:taken].sum()
                figures[:_PASSES, part] += weights.tokens_of(lengths[part][:taken]).sum(), taken
                figures[_PASSES, part] = cursor.buffer.passes if cursor.buffer else 0
            promised -= len(order)
            yield Buffer(self._blend.join(by_part, places), position, int(figures[_PASSES].max()))


def _position(
    parts: list[Callable[[int], Position | None]], order: Array, sizes: list[Array], shares: list[float], given: Array,
    used: int,
) -> Position:  # fmt: skip
    """After `used` items of a buffer in this `order`. `given` is what the parts had given before it."""
    counts = np.bincount(order[:used], minlength=len(parts)).tolist()
    return {
        "parts": [position(taken) for position, taken in zip(parts, counts, strict=True)],
        "shares": shares,
        "given": [int(given[part] + sizes[part][:taken].sum()) for part, taken in enumerate(counts)],
    }
