"""From pieces of documents to blocks."""

from collections.abc import Sequence

import numpy as np

from tokdata.config.rules import Rules
from tokdata.config.template import FIRST
from tokdata.core.planes import IDS, IGNORED
from tokdata.core.ragged import Array, Templated, Tokens, lengths_of
from tokdata.layout.write import VALUES, Writer
from tokdata.loading.packing.packer import Packer, check_length
from tokdata.loading.packing.pieces import listed_row_data
from tokdata.loading.packing.whole import check_makes_blocks
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.pipeline import Pipeline
from tokdata.tasks.masked import MaskedLM

_AS_THEY_ARE: Rules = {
    "padding": False, "padding_side": "right", "pad_to_multiple_of": 1, "truncation": False,
    "return_offsets_mapping": False,
}  # fmt: skip


class Cutter:
    """Blocks whose documents are kept apart are packs. Any others are ordinary rows of their task."""

    def __init__(
        self, sources: Sequence[Pipeline], length: int, separate_documents: bool, flash: bool | None, allow_leaks: bool
    ) -> None:
        """`sources` make the documents. A mix has several."""
        self.length, self.separate_documents = check_length(length), bool(separate_documents)
        for source in sources:
            check_makes_blocks(source)
        source = sources[0]
        self._is_masked = isinstance(source.task, MaskedLM)
        self._packer = None
        if not separate_documents:
            if flash:
                raise ValueError("return_flash_attn_kwargs tells documents apart, so it needs separate_documents=True.")
            self.pipeline = source.with_task(source.task, _AS_THEY_ARE)
            self.pipeline.tools.loss.report_long_blocks(self.length)
        elif self._is_masked:
            raise ValueError(
                "separate_documents=True is for CausalLM. An encoder such as BERT does not find the documents' "
                "boundaries by their positions, so leave it out, or use rows with return_overflowing_tokens=True."
            )
        else:
            self._packer = Packer(sources, length, "split", flash, allow_leaks)
            self.pipeline = self._packer.pipeline

    def rows_of(self, pieces: Encoded, edges: Array) -> Encoded:
        """A block of the pieces between each two edges. A block's pieces must lie back to back."""
        if self._packer:
            return self._packer.rows_of(pieces, edges)
        planes = {}
        for name, plane in pieces.templated.planes.items():
            bounds = plane.bounds.take(edges[:-1], axis=0)
            bounds[:, 1] = plane.bounds[:, 1].take(edges[1:] - 1)
            planes[name] = plane.within(bounds)
        if not self._is_masked:
            planes.setdefault("labels", planes[IDS])
        if (lengths_of(planes[IDS].bounds) < self.length).any():
            planes = self._filled_up(planes)
        return Encoded(self.pipeline, listed_row_data(pieces, edges), Templated(planes, np.arange(len(edges) - 1)))

    def _filled_up(self, planes: dict[str, Tokens]) -> dict[str, Tokens]:
        """The last block of all is as wide as the others, even in a batch of its own."""
        ids_and_mask = Writer([FIRST], [[VALUES, self.pipeline.settings.padding.id], [1, 0]])
        filled = dict(zip((IDS, "attention_mask"), ids_and_mask.flat(planes[IDS], width=self.length), strict=True))
        if "labels" in planes:
            (filled["labels"],) = Writer([FIRST], [[VALUES, IGNORED]]).flat(planes["labels"], width=self.length)
        return filled
