"""A dataset's documents, packed."""

from functools import cached_property

import numpy as np

from tokdata.collator import Collator, PackCollator
from tokdata.core.digest import digest
from tokdata.core.ragged import Array
from tokdata.encoder import Encoder
from tokdata.loading.indexed import Indexed
from tokdata.loading.packing.packer import Packer
from tokdata.pipeline.encoded import Encoded
from tokdata.planning.packs import plan_packs

_CHECKED_AT_ONCE = 256


class PackedDataset(Indexed):
    """Made by `TokenizingDataset.pack`. Each item is one pack, and which documents share a pack never changes."""

    def __init__(
        self, documents: Indexed, lengths: Array, packer: Packer, unpacked: Collator, *, may_have_prompts: bool
    ) -> None:
        # A long document may be cut or split unseen only if it is known to be scored throughout.
        if packer.overflow == "error" or (may_have_prompts and packer.overflow != "drop"):
            overlong = np.flatnonzero(lengths > packer.length)
            for start in range(0, len(overlong), _CHECKED_AT_ONCE):
                packer.check_overlong(documents._encoded(overlong[start : start + _CHECKED_AT_ONCE]))
        self._documents, self._packer, self._pipeline = documents, packer, packer.pipeline
        self._document_lengths = lengths.copy()  # The caller's array is public, and could be changed.
        self._plan = plan_packs(lengths, packer.length, packer.overflow)
        self.collate: Collator = PackCollator(self._pipeline, unpacked)

    @property
    def encoder(self) -> Encoder:
        return self.collate.encoder

    def __len__(self) -> int:
        return len(self._plan.edges) - 1

    def _encoded(self, items: Array) -> Encoded:
        plan = self._plan.take(items)
        documents, places = np.unique(plan.documents, return_inverse=True)
        lengths = self._document_lengths.take(documents)
        return self._packer.packs(self._documents._encoded(documents), plan._replace(documents=places), lengths)

    @property
    def lengths(self) -> Array:
        """The real tokens in each pack."""
        return np.diff(np.append(0, self._plan.sizes.cumsum())[self._plan.edges])

    @property
    def widths(self) -> Array:
        return np.full(len(self), self._packer.length, np.int32)

    @cached_property
    def identity(self) -> dict[str, str]:
        identity = self._documents.identity
        identity = identity | {"data": digest(identity["data"], self._plan.sizes)}
        return identity | {"rules": digest(identity["rules"], self._packer.length, self._packer.overflow)}

    def __repr__(self) -> str:
        fill = self._plan.sizes.sum() / max(len(self) * self._packer.length, 1)
        return f"<PackedDataset of {len(self):,} packs of {self._packer.length:,} tokens, {fill:.1%} full>"
