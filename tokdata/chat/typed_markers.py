"""Keeps a turn's marker that is typed inside a message as text, so that a message cannot become a turn.

The typed marker is swapped for a stand-in while the conversation is rendered. The few rows that have one are then
tokenized by a copy of the tokenizer that does not know the markers, and knows the template's own under other names.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from tokdata.chat.dialect import STAND_IN
from tokdata.chat.frame import any_of
from tokdata.chat.messages import ChatError
from tokdata.chat.places import Span
from tokdata.config.editing import with_added_tokens
from tokdata.config.library import Library, Spec
from tokdata.core.ragged import Array, Texts, Tokens
from tokdata.tokenize.engine import Engine

_TYPED = re.compile(rf"{STAND_IN}t(\d+)x")


class TypedMarkers:
    def __init__(self, library: Library, markers: frozenset[str]) -> None:
        self._library, self._markers = library, sorted(markers)
        self._marker = any_of(markers)
        self._marker_in_repr = any_of(repr(marker)[1:-1] for marker in markers)

    def are_in(self, value: Any) -> bool:
        """Whether some messages or tools have a marker typed in them, at any depth."""
        if isinstance(value, str):
            return self._marker.search(value) is not None
        return self._marker_in_repr.search(repr(value)) is not None  # Far quicker than a walk through the value.

    def hidden(self, value: Any) -> Any:
        """The same value, with a stand-in for each marker that is typed in it."""
        if not self.are_in(value):
            return value
        if isinstance(value, str):
            return self._marker.sub(lambda match: self._stand_in("t", match[0]), value)
        if isinstance(value, Mapping):
            return {self.hidden(key): self.hidden(inner) for key, inner in value.items()}
        return list(map(self.hidden, value)) if isinstance(value, list | tuple) else value

    def _stand_in(self, kind: str, marker: str) -> str:
        return f"{STAND_IN}{kind}{self._markers.index(marker)}x"

    def shown(self, text: str) -> str:
        """A text that was rendered from hidden values, as it would have been without that."""
        return _TYPED.sub(lambda match: self._markers[int(match[1])], text)

    def swapped(self, text: str, spans: Sequence[Span]) -> tuple[str, list[Span]]:
        """The same text for `tokenize`: the typed markers are back, and the template's own have stand-ins."""
        edges = [0, *(edge for span in spans for edge in span), len(text)]
        pieces = [
            self.shown(self._marker.sub(lambda match: self._stand_in("m", match[0]), text[start:end]))
            for start, end in pairwise(edges)
        ]
        ends = np.cumsum(list(map(len, pieces))).tolist()
        return "".join(pieces), list(zip(ends[:-1:2], ends[1::2], strict=True))

    @cached_property
    def _unknowing(self) -> tuple[Engine, Array]:
        """The copy of the tokenizer, and for each of its ids the real one. That is -1 for the markers' own ids."""
        library = self._library
        # With split_special_tokens, special tokens are read as text and the other added tokens are not.
        tokens: list[Spec] = [own._asdict() | {"special": own.content in self._markers} for own in library.added_tokens]
        own = [token for token in tokens if token["special"]]
        renamed: list[Spec] = [
            token | {"content": self._stand_in("m", token["content"]), "special": False} for token in own
        ]
        without_ids = [{key: value for key, value in token.items() if key != "id"} for token in [*tokens, *renamed]]
        copy = with_added_tokens(Library(library.config, split_special_tokens=True), without_ids)
        real_ids = np.arange(copy.largest_id + 1, dtype=np.int32)
        for token, stand_in in zip(own, renamed, strict=True):
            real_ids[copy.id_of(stand_in["content"])] = token["id"]
            real_ids[token["id"]] = -1
        return Engine(copy), real_ids

    def tokenize(self, swapped: Texts) -> Tokens:
        """The real ids, with offsets, of one text that `swapped` gave."""
        engine, real_ids = self._unknowing
        tokens = engine.tokenize(swapped, offsets=True)
        assert tokens.offsets is not None
        own_ids = tokens.ids[: tokens.bounds[0, 1]]
        # The model's own vocabulary may have a marker too, and then makes that token of its text.
        spelt = [[real_ids[own]] if real_ids[own] >= 0 else self._by_characters(own) for own in own_ids.tolist()]
        ids = np.fromiter(chain.from_iterable(spelt), np.int32)
        offsets = np.repeat(tokens.offsets[: len(own_ids)], list(map(len, spelt)), axis=0)
        return Tokens(ids, np.array([[0, len(ids)]]), offsets=offsets)

    def _by_characters(self, marker_id: int) -> list[int]:
        marker = str(self._library.token_of(marker_id))
        characters, _ = self._library.encode_words(list(marker))
        ids = list(chain.from_iterable(characters))
        if marker_id in ids:
            raise ChatError(
                f"has the marker {marker!r} typed in a message, and this tokenizer cannot spell it as text. Remove it, "
                "or pass split_special_tokens=False to let it be the marker."
            )
        return ids
