"""`mix`, which takes from several datasets or streams by weight."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, overload

from tokdata.collator import kept_columns
from tokdata.core.messages import excerpt
from tokdata.core.planes import PART
from tokdata.loading.blend import Unit, Weights
from tokdata.mixed_dataset import MixedDataset
from tokdata.packed_dataset import CollatedDataset
from tokdata.stream import TokenizingStream, mixed_stream

WeightsLike = Iterable[float] | Mapping[Any, float]


@overload
def mix(
    parts: Sequence[CollatedDataset] | Mapping[Any, CollatedDataset], weights: WeightsLike, *, by: Unit = "tokens",
    size: float | None = None, seed: int = 0,
) -> MixedDataset: ...  # fmt: skip
@overload
def mix(
    parts: Sequence[TokenizingStream] | Mapping[Any, TokenizingStream], weights: WeightsLike, *, by: Unit = "tokens",
    seed: int = 0,
) -> TokenizingStream: ...  # fmt: skip
def mix(
    parts: Any, weights: WeightsLike, *, by: Unit = "tokens", size: float | None = None, seed: int = 0
) -> MixedDataset | TokenizingStream:
    """Datasets give a dataset, and streams an endless stream. The next item is from the part that is furthest behind.

    Args:
        parts: Datasets or streams, in a list or by their names. `batch.extras["part"]` has each row's name or number.
        weights: Each part's share. They need not add up to 1.
        by: Whether the weights and `size` count "tokens" or "rows".
        size: How large a mix of datasets is. By default it is as large as its parts together.
        seed: Decides the order of each pass over a part.

    >>> from tokdata import TokenizingDataset
    >>> parts = {"long": TokenizingDataset(["a a a"], "wordlevel"), "short": TokenizingDataset(["b"], "wordlevel")}
    >>> [item.extras["part"] for item in mix(parts, [0.5, 0.5], size=6)]
    ['long', 'short', 'short', 'short']
    """
    if not isinstance(parts, Mapping | list | tuple) or not parts:
        raise TypeError(f"mix takes a list or a dict of datasets or of streams; got {excerpt(parts)}.")
    by_name = dict(parts if isinstance(parts, Mapping) else enumerate(parts))
    members, checked = list(by_name.values()), Weights.of(list(by_name), weights, by, seed)
    are_streams = all(isinstance(part, TokenizingStream) for part in members)
    if not are_streams and not all(isinstance(part, CollatedDataset) for part in members):
        kinds = ", ".join(type(part).__name__ for part in members)
        raise TypeError(f"The parts of a mix must be all tokdata's datasets or all its streams; got {kinds}.")
    if any(PART in kept_columns(part.collate) for part in members):
        raise ValueError(f"keep= cannot name {PART!r} in a mix, whose extras use that name. Rename the column.")
    if are_streams:
        if size is not None:
            raise ValueError("A mix of streams is endless, so it takes no size. Stop after a number of steps.")
        return mixed_stream(members, checked)
    if size is not None and not (isinstance(size, Real) and 1 <= size < 2**63):
        raise ValueError(f"size must be a number of {by} from 1 up; got {excerpt(size)}.")
    return MixedDataset(members, checked, None if size is None else int(size))
