"""A dataset's documents, in packs or in blocks."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tokdata.collator import Collator, DerivedCollator
from tokdata.core.digest import digest
from tokdata.core.ragged import Array
from tokdata.encoder import Encoder
from tokdata.loading.indexed import Indexed
from tokdata.loading.packing.cutter import Cutter
from tokdata.loading.packing.packer import Overflow, Packer
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.pipeline import Pipeline
from tokdata.planning.blocks import BlockPlan
from tokdata.planning.packs import plan_packs, plan_packs_in_order

_CHECKED_AT_ONCE = 256


class CollatedDataset(Indexed):
    """A dataset that users get, as against one that only another reads."""

    collate: Collator
    """The collate function to give to `DataLoader` or `Trainer`."""

    @property
    def encoder(self) -> Encoder:
        return self.collate.encoder

    def split(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError(
            "Packs, blocks and mixes may hold one document in several items, so a validation set made of them could "
            "have been trained on. Split the documents first, and then pack, cut or mix each part."
        )


class DocumentDataset(CollatedDataset):
    """A dataset whose items can be packed, or cut into blocks."""

    _has_order_to_keep = False
    """Whether a pack may take only documents that lie near each other."""

    def _document_pipelines(self) -> list[Pipeline]:
        """Those that make its items. Raises an error if the items have more than tokens."""
        raise NotImplementedError

    def _may_have_prompts(self) -> bool:
        raise NotImplementedError

    def _uncut(self) -> Indexed:
        """The same documents with no truncation."""
        raise NotImplementedError

    def _for_packs(self, packer: Packer) -> "DocumentDataset":
        """The documents to pack."""
        return self

    def pack(
        self,
        length: int,
        overflow: Overflow = "split",
        *,
        return_flash_attn_kwargs: bool | None = None,
        allow_cross_document_attention: bool = False,
    ) -> "PackedDataset":
        """A dataset of rows of `length` tokens, each filled with whole documents by best fit.

        Args:
            overflow: What becomes of a document longer than that: "split", "truncate", "drop" or "error". A
                completion or a chat is never split, which makes it an error.
            return_flash_attn_kwargs: Whether batches hold cumulative lengths. By default they do if flash attention
                is installed, since it needs them. False declares that the model does not use it.
            allow_cross_document_attention: Pack for a model that is not known to keep documents apart.

        >>> from tokdata import CausalLM, TokenizingDataset
        >>> packed = TokenizingDataset(["a", "b"], "wordlevel", task=CausalLM()).pack(4)
        >>> {name: values.tolist() for name, values in packed[0].items()}
        {'input_ids': [5, 1, 6, 1], 'position_ids': [0, 1, 0, 1], 'labels': [-100, 1, -100, 1]}
        """
        options = length, overflow, return_flash_attn_kwargs, allow_cross_document_attention
        packer = Packer(self._document_pipelines(), *options)
        return PackedDataset(self._for_packs(packer), packer)

    def blocks(
        self,
        length: int,
        separate_documents: bool = False,
        *,
        return_flash_attn_kwargs: bool | None = None,
        allow_cross_document_attention: bool = False,
    ) -> "BlockDataset":
        """A dataset of the whole documents, laid end to end and cut into rows of `length` tokens.

        Args:
            separate_documents: Keep a block's documents from seeing each other, as `pack` does. The other options
                are then those of `pack`.

        >>> from tokdata import CausalLM, TokenizingDataset
        >>> blocks = TokenizingDataset(["a b a", "b"], "wordlevel", task=CausalLM()).blocks(3)
        >>> [block["input_ids"].tolist() for block in blocks]
        [[5, 6, 5], [1, 6, 1]]
        """
        options = length, separate_documents, return_flash_attn_kwargs, allow_cross_document_attention
        cutter = Cutter(self._document_pipelines(), *options)
        return BlockDataset(self._uncut(), cutter, [self.collate])


class PackedDataset(CollatedDataset):
    """Made by `pack`. Each item is one pack, and which documents share a pack never changes."""

    def __init__(self, documents: DocumentDataset, packer: Packer) -> None:
        lengths = documents.lengths
        # A long document may be cut or split unseen only if it is known to be scored throughout.
        if packer.overflow == "error" or (documents._may_have_prompts() and packer.overflow != "drop"):
            overlong = np.flatnonzero(lengths > packer.length)
            for start in range(0, len(overlong), _CHECKED_AT_ONCE):
                packer.check_overlong(documents._encoded(overlong[start : start + _CHECKED_AT_ONCE]))
        self._documents, self._packer, self._pipeline = documents, packer, packer.pipeline
        self._document_lengths = lengths.copy()  # The dataset's array is public, and could be changed.
        plan = plan_packs_in_order if documents._has_order_to_keep else plan_packs
        self._plan = plan(lengths, packer.length, packer.overflow)
        self.collate = DerivedCollator(self._pipeline, [documents.collate])

    def __len__(self) -> int:
        return len(self._plan.edges) - 1

    def _encoded(self, items: Array) -> Encoded:
        plan = self._plan.take(items)
        return self._packer.rows_of(self._documents._pieces(plan, self._document_lengths), plan.edges)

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
        size = f"{len(self):,} packs of {self._packer.length:,} tokens, {fill:.1%} full"
        return f"<PackedDataset of {size}{self._documents._details()}>"


class BlockDataset(CollatedDataset):
    """Made by `blocks`. Each item is one block, and they are in the order of the documents."""

    def __init__(self, documents: Indexed, cutter: Cutter, collators: Sequence[Collator]) -> None:
        self._documents, self._cutter, self._pipeline = documents, cutter, cutter.pipeline
        self._plan = BlockPlan(documents.lengths, cutter.length)
        self.collate = DerivedCollator(self._pipeline, collators)

    def __len__(self) -> int:
        return len(self._plan)

    def _encoded(self, items: Array) -> Encoded:
        count = len(self._plan)
        if len(items) and not -count <= items.min() <= items.max() < count:
            raise IndexError
        plan = self._plan.take(items.astype(np.int64) % max(count, 1))
        return self._cutter.rows_of(self._documents._pieces(plan, self._documents.lengths), plan.edges)

    @property
    def lengths(self) -> Array:
        """The real tokens in each block."""
        return self._plan.lengths()

    @property
    def widths(self) -> Array:
        return np.full(len(self), self._cutter.length, np.int32)

    @cached_property
    def identity(self) -> dict[str, str]:
        identity, cutter = self._documents.identity, self._cutter
        identity = identity | {"data": digest(identity["data"], self._documents.lengths)}
        return identity | {"rules": digest(identity["rules"], "blocks", cutter.length, cutter.separate_documents)}

    def __repr__(self) -> str:
        size = f"{len(self):,} blocks of {self._cutter.length:,} tokens, {self._plan.token_count:,} in all"
        return f"<BlockDataset of {size}{self._documents._details()}>"
