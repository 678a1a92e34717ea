"""A mix of datasets."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from tokdata.collator import DerivedCollator
from tokdata.core.digest import digest
from tokdata.core.messages import excerpt
from tokdata.core.ragged import Array
from tokdata.loading.blend import Blend, Weights
from tokdata.loading.indexed import Indexed
from tokdata.loading.packing.packer import Packer
from tokdata.packed_dataset import CollatedDataset, DocumentDataset
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.pipeline import Pipeline
from tokdata.planning.mixing import places_by_part, plan_mix
from tokdata.planning.packs import PackPlan
from tokdata.planning.state import joined_identity


class MixedDataset(DocumentDataset):
    """Made by `mix`. Its items are in an order in which any long stretch has the parts' shares."""

    _has_order_to_keep = True

    def __init__(self, parts: Sequence[CollatedDataset], weights: Weights, size: int | None) -> None:
        self._parts: Sequence[Indexed] = parts
        self._weights, self._size = weights, size
        self._blend = Blend(weights.names, [part._pipeline for part in parts])
        self._pipeline = self._blend.pipeline
        for number, part in enumerate(parts):
            if len(part):
                self._blend.check_tensors(number, part._encoded(np.array([0])))
            elif weights.shares[number]:
                raise ValueError(f"The part {excerpt(weights.names[number])} is empty. Leave it out of the mix.")
        self.collate = DerivedCollator(self._pipeline, [part.collate for part in parts])

    @cached_property
    def _plan(self) -> tuple[Array, Array]:
        """Each item's part, and its number there. It is not needed if the mix is only cut into blocks."""
        weights, sizes = self._weights, []
        for name, share, part in zip(weights.names, weights.shares, self._parts, strict=True):
            needs_lengths = weights.by == "tokens" or weights.packing is not None
            sizes.append(weights.sizes_of(part.lengths if needs_lengths else np.ones(len(part), np.int32)))
            if share and not sizes[-1].any():
                raise ValueError(f"overflow='drop' leaves nothing of the part {excerpt(name)}. Make the packs longer.")
        size = self._size or sum(int(own.sum()) for own in sizes)
        return plan_mix(sizes, weights.shares, size, weights.seed)

    def __len__(self) -> int:
        return len(self._plan[0])

    def _joined(self, items: Array, read: Callable[[Indexed, Array, Array], Encoded]) -> Encoded:
        """`read` takes a part, the numbers there of those of `items` that are its own, and their places."""
        parts, own_items = self._plan[0].take(items), self._plan[1].take(items)
        places = places_by_part(parts, len(self._parts))
        present = np.unique(parts if len(items) else self._plan[0][:1]).tolist()
        by_part = {part: read(self._parts[part], own_items[places[part]], places[part]) for part in present}
        return self._blend.join(by_part, places)

    def _encoded(self, items: Array) -> Encoded:
        return self._joined(items, lambda part, own_items, _: part._encoded(own_items))

    def _pieces(self, plan: PackPlan, lengths: Array) -> Encoded:
        def read(part: Indexed, own_items: Array, places: Array) -> Encoded:
            own_plan = plan._replace(documents=own_items, starts=plan.starts[places], sizes=plan.sizes[places])
            return part._pieces(own_plan, part.lengths)

        return self._joined(plan.documents, read).compact()

    def _of_each_item(self, values: Sequence[Array]) -> Array:
        """From a value for each item of each part."""
        parts, items = self._plan
        firsts = np.cumsum([0, *map(len, values)])
        result: Array = np.concatenate(values)[firsts[parts] + items]
        result.flags.writeable = False
        return result

    @cached_property
    def lengths(self) -> Array:
        return self._of_each_item([part.lengths for part in self._parts])

    @cached_property
    def widths(self) -> Array:
        return self._of_each_item([part.widths for part in self._parts])

    def hold_to_widths(self) -> None:
        for part in self._parts:
            part.hold_to_widths()

    def check_same_on_every_rank(self) -> None:
        for part in self._parts:
            part.check_same_on_every_rank()

    @cached_property
    def identity(self) -> dict[str, str]:
        identity, (_, *options) = joined_identity([part.identity for part in self._parts]), self._weights
        rules = digest(identity["rules"], options, self._size)
        return identity | {"rules": rules, "data": digest(identity["data"], *self._plan)}

    def _document_parts(self) -> list[DocumentDataset]:
        documents = [part for part in self._parts if isinstance(part, DocumentDataset)]
        if len(documents) < len(self._parts):
            raise ValueError("A part of this mix is in packs or blocks already. Do that to the mix or to its parts.")
        return documents

    def _document_pipelines(self) -> list[Pipeline]:
        return [pipeline for part in self._document_parts() for pipeline in part._document_pipelines()]

    def _may_have_prompts(self) -> bool:
        return any(part._may_have_prompts() for part in self._document_parts())

    def _uncut(self) -> Indexed:
        return self._planned_anew([part._uncut() for part in self._document_parts()], self._weights)

    def _for_packs(self, packer: Packer) -> DocumentDataset:
        parts = [part._for_packs(packer) for part in self._document_parts()]
        return self._planned_anew(parts, self._weights._replace(packing=(packer.length, packer.overflow)))

    def _planned_anew(self, parts: Sequence[Indexed], weights: Weights) -> "MixedDataset":
        """Blocks have more of a long document than its row has, and packs may have less. The weights count that."""
        own = copy.copy(self)
        own._parts, own._weights = parts, weights
        for name in ("_plan", "lengths", "widths", "identity"):
            vars(own).pop(name, None)
        return own

    def _details(self) -> str:
        count, parts = len(self._parts), self._plan[0]
        rows = np.bincount(parts, minlength=count).tolist()
        tokens = np.bincount(parts, self._weights.tokens_of(self.lengths), count).astype(np.int64).tolist()
        passes = [f"{own / max(len(part), 1):.2f}" for own, part in zip(rows, self._parts, strict=True)]
        return f":\n{self._weights.table(tokens, rows, passes)}\n"

    def __repr__(self) -> str:
        return f"<MixedDataset of {len(self):,} items{self._details()}>"
