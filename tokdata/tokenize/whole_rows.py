"""Whole rows through the library: for any config, and for the offsets that the kernels are unsure of.

BPE without an unknown token drops what it cannot spell, says nothing, and shifts the offsets of the rest
of the word. A twin of the config that has an unknown token shows where that happens.
"""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from tokdata.config.library import Encoding, Library, LibraryError
from tokdata.config.spelling import BYTE_SYMBOLS
from tokdata.config.template import Trim
from tokdata.core.ragged import Array, Tokens
from tokdata.tokenize.offsets.trims import outer_spaces, trim

# The twin's unknown token, and its id.
_GAP = "\0vanished\0"
_GAP_ID = 2**31 - 1
_UTF8_BYTES = [*range(0xC0), *range(0xC2, 0xF5)]


class RowError(Exception):
    """The library cannot tokenize the row at this position of the batch."""

    def __init__(self, position: int, cause: LibraryError) -> None:
        super().__init__(position, cause)
        self.position = position
        self.cause = cause


class _Realigned(NamedTuple):
    """An encoding whose offsets have been corrected."""

    ids: list[int]
    tokens: list[str]
    offsets: list[tuple[int, int]]


def _encode(library: Library, texts: Sequence[str], offsets: bool) -> list[Encoding]:
    """Encode a batch. If that fails, find the first row that fails alone and raise RowError for it."""
    try:
        return library.encode(texts, offsets=offsets)
    except LibraryError:
        for position, text in enumerate(texts):
            try:
                library.encode([text], offsets=offsets)
            except LibraryError as error:
                raise RowError(position, error) from None
        raise


class WholeRows:
    """Tokenizes with the library, and adds what it does not report: which rows lost text, and true offsets."""

    def __init__(self, library: Library) -> None:
        self._library = library

    @cached_property
    def _may_vanish(self) -> bool:
        """Whether some character has no token, under a model that silently drops such characters."""
        library = self._library
        if library.model_type != "BPE" or library.option("unk_token") is not None:
            return False
        if library.option("byte_fallback"):
            needed = [f"<0x{byte:02X}>" for byte in _UTF8_BYTES]
        elif library.pre_tokenizers and library.pre_tokenizers[-1]["type"] == "ByteLevel":
            prefixes = {"", library.option("continuing_subword_prefix") or ""}
            suffixes = {"", library.option("end_of_word_suffix") or ""}
            needed = [
                start + BYTE_SYMBOLS[byte] + end for byte in _UTF8_BYTES for start in prefixes for end in suffixes
            ]
        else:
            return True
        return any(library.model_id(token) is None for token in needed)

    def _twin(self, *, merges: bool) -> Library:
        """A copy of the tokenizer that gives `_GAP` for each character that would vanish."""
        config = json.loads(self._library.config)
        model = config["model"]
        model.update(unk_token=_GAP, fuse_unk=False, merges=model["merges"] if merges else [])
        model["vocab"][_GAP] = _GAP_ID
        return Library(json.dumps(config), self._library.split_special_tokens)

    @cached_property
    def _marking_twin(self) -> Library:
        """Gives a row's usual tokens if nothing in it vanishes."""
        return self._twin(merges=True)

    @cached_property
    def _spelling_twin(self) -> Library:
        """Gives a token for each symbol, with its true offsets."""
        return self._twin(merges=False)

    def tokenize(self, texts: Sequence[str], trims: tuple[Trim, ...] | None = None) -> Tokens:
        """Tokenize the texts. The tokens have offsets unless `trims` is None; it may be empty."""
        offsets = trims is not None
        rows: list[Encoding | _Realigned]
        rows = list(_encode(self._marking_twin if self._may_vanish else self._library, texts, offsets))
        ids = [row.ids for row in rows]
        vanished = None
        if self._may_vanish:
            # Rows with an id past the model's vocabulary are encoded again by the real tokenizer. Such an id is
            # either a gap or an added token, whose id the twin's extra entry may have moved.
            end = self._library.size(with_added_tokens=False)
            doubtful = [position for position, row in enumerate(ids) if row and max(row) >= end]
            vanished = np.zeros(len(ids), np.bool_)
            vanished[doubtful] = [_GAP_ID in ids[position] for position in doubtful]
            again = self._library.encode([texts[position] for position in doubtful], offsets=offsets)
            for position, row in zip(doubtful, again, strict=True):
                ids[position] = row.ids
                rows[position] = self._realign(texts[position], row) if offsets and vanished[position] else row
        tokens = Tokens.of(ids)
        return Tokens(tokens.ids, tokens.bounds, vanished, None if trims is None else _offsets(rows, trims))

    def _realign(self, text: str, row: Encoding) -> _Realigned:
        """Each token's true place: from the first to the last of the symbols that were merged into it."""
        (spelt,) = self._spelling_twin.encode([text], offsets=True)
        symbols = (pair for pair in zip(spelt.tokens, spelt.offsets, strict=True) if pair[0] != _GAP)
        prefix = self._library.option("continuing_subword_prefix") or ""
        offsets = []
        for token in row.tokens:
            merged, (start, end) = next(symbols)
            while len(merged) < len(token):
                symbol, (_, end) = next(symbols)
                merged += symbol[len(prefix) :]
            offsets.append((start, end))
        return _Realigned(row.ids, row.tokens, offsets)

    def lost_text(self, text: str) -> str | None:
        """The first stretch of a row that vanishes or becomes the unknown token, if there is one."""
        library = self._marking_twin if self._may_vanish else self._library
        (row,) = library.encode([text], offsets=True)
        unknown_id = _GAP_ID if self._may_vanish else library.unknown_id
        typed_out = None if unknown_id is None else library.token_of(unknown_id)
        for token_id, (start, end) in zip(row.ids, row.offsets, strict=True):
            if token_id == unknown_id and text[start:end].strip() != typed_out:
                return text[start:end]
        return None


def _offsets(rows: Sequence[Encoding | _Realigned], trims: tuple[Trim, ...]) -> Array:
    """`Tokens.offsets` for all the rows' tokens, after trimming their outer spaces as `trims` say."""
    places = np.fromiter(chain.from_iterable(chain.from_iterable(row.offsets for row in rows)), np.int32)
    offsets = np.tile(places.reshape(-1, 2), 2)
    if trims:
        trim(offsets, outer_spaces([token for row in rows for token in row.tokens]), trims)
    return offsets
