"""Ids to text, for the decoders that give each token a text of its own.

That text depends only on whether the token opens its row, so two tables hold it. A kernel joins the entries, and Python
reads the bytes as UTF-8. Any other decoder goes to the library.
"""

import re
import struct
from collections.abc import Sequence
from functools import cached_property
from operator import index
from typing import NamedTuple

import numpy as np

from tokdata.config.library import Library, Spec, decoder
from tokdata.config.spelling import bytes_of_symbols
from tokdata.core.jit import inlined, kernel, load_word, signed, store_word, unsigned
from tokdata.core.planes import IGNORED
from tokdata.core.ragged import Array, Texts, bounds_of

_FEW_IDS = 48
"""The library decodes up to this many ids as quickly as the kernels do, and it needs no tables."""
_MOST_TOKENS = 1 << 21
_ID_LIMIT = 1 << 32
"""The library ignores an id that has no token, but refuses one from here up."""
_WORD = 8
"""Text is copied this many bytes at a time, so both ends need as much room to spare."""
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f+][0-9A-Fa-f])>")
_NOT_UTF8 = b"\xff"


class _Tables(NamedTuple):
    """The text of every token, and what is left to do once a row's tokens are joined."""

    data: Array
    opening: Array
    """For each id, the bounds in `data` of its text at the start of a row."""
    later: Array
    """The same, for every other place."""
    exists: Array
    """For each id, whether it has a token."""
    is_byte_level: bool
    stripped: str
    """What is taken off the start of a row's text."""


@kernel
def _size(ids: Array, is_written: Array, opening: Array, later: Array, bounds: Array) -> int:
    """The size in bytes of all the rows' text, or -1 if some number is no id."""
    size = 0
    for row in range(len(bounds)):
        places = opening
        for at in range(bounds[row, 0], bounds[row, 1]):
            token = ids[unsigned(at)]
            if 0 <= token < len(is_written):
                if is_written[unsigned(token)]:
                    size += places[unsigned(token), 1] - places[unsigned(token), 0]
                    places = later
            elif token != IGNORED and not 0 <= token < _ID_LIMIT:
                return -1
    return size


@inlined
def _copy_words(data: Array, start: int, end: int, text: Array, written: int) -> int:
    """Copy `data[start:end]`, and perhaps a few bytes more, to `text`. Return the position after it."""
    store_word(text, written, load_word(data, start))
    for step in range(_WORD, end - start, _WORD):
        store_word(text, written + step, load_word(data, start + step))
    return written + end - start


@kernel
def _join(
    ids: Array, is_written: Array, opening: Array, later: Array, bounds: Array, data: Array, text: Array, out: Array
) -> None:
    """Write each row's text to `text`, and its bounds there to `out`."""
    written = 0
    for row in range(len(bounds)):
        out[row, 0] = written
        places = opening
        for at in range(bounds[row, 0], bounds[row, 1]):
            token = unsigned(ids[unsigned(at)])  # A negative number becomes too large for the table.
            if token < unsigned(len(is_written)) and is_written[token]:
                written = _copy_words(data, signed(places[token, 0]), signed(places[token, 1]), text, written)
                places = later
        out[row, 1] = written


def _learn(library: Library) -> _Tables | None:
    """The tables for a config, or None if its decoder has no kernel."""
    steps = library.decoders
    largest_id = library.largest_id
    library.forget_model()
    if largest_id >= _MOST_TOKENS:
        return None
    entries = [library.token_of(token_id) for token_id in range(largest_id + 1)]
    tokens = [entry or "" for entry in entries]
    is_byte_level = steps is not None and [step["type"] for step in steps] == ["ByteLevel"]
    stripped = ""
    if steps is None:  # The library then puts a space between tokens.
        opening = [token.encode() for token in tokens]
        later = [b" " + text for text in opening]
    elif is_byte_level:
        opening = later = [bytes_of_symbols(token) for token in tokens]
    elif chain := _read_chain(steps):
        token_steps, has_byte_tokens, stripped = chain
        opening, later = _texts_of(tokens, token_steps)
        if has_byte_tokens:
            opening, later = list(map(_with_byte_fallback, opening)), list(map(_with_byte_fallback, later))
    else:
        return None
    data, bounds = Texts.of_bytes([*opening, *later, bytes(_WORD)])
    opening_bounds, later_bounds = np.split(bounds[:-1].astype(np.int32), 2)
    exists = np.array([entry is not None for entry in entries])
    return _Tables(data, opening_bounds, later_bounds, exists, is_byte_level, stripped)


def _read_chain(steps: list[Spec]) -> tuple[list[Spec], bool, str] | None:
    """The steps that edit one token at a time, whether ByteFallback follows, and what a final Strip takes off.

    Returns None for a chain with anything else in it.
    """
    count = 0
    while count < len(steps) and steps[count]["type"] in ("Metaspace", "Replace", "WordPiece"):
        count += 1
    token_steps, rest = steps[:count], steps[count:]
    has_byte_tokens = bool(rest) and rest[0]["type"] == "ByteFallback"
    match rest[1:] if has_byte_tokens else rest:
        case [] | [{"type": "Fuse"}]:
            return token_steps, has_byte_tokens, ""
        case [{"type": "Fuse"}, {"type": "Strip", "content": content, "start": 1, "stop": 0}]:
            return token_steps, has_byte_tokens, content
    return None


def _texts_of(tokens: list[str], steps: list[Spec]) -> tuple[list[bytes], list[bytes]]:
    """What the steps make of each token when it opens a row, and when it follows another."""
    decode = decoder(steps)
    skipped = len(decode([""]))
    return [decode([token]).encode() for token in tokens], [decode(["", token])[skipped:].encode() for token in tokens]


def _with_byte_fallback(text: bytes) -> bytes:
    if not text:  # An empty token ends a run of bytes, which joining would hide. Its row is left to the library.
        return _NOT_UTF8
    byte = _BYTE_TOKEN.fullmatch(text.decode())
    return bytes([int(byte[1], 16)]) if byte else text


class Decoder:
    """Decodes rows of ids, leaving out -100 and the ids in `skipped`.

    Anything that is no id raises TypeError or OverflowError, as it does in the library.
    """

    def __init__(self, library: Library) -> None:
        self._library = library
        self._is_written: dict[frozenset[int], Array] = {}

    @cached_property
    def _tables(self) -> _Tables | None:
        return _learn(self._library)

    @property
    def has_kernel(self) -> bool:
        return self._tables is not None

    def decode_matrix(self, matrix: Array, skipped: frozenset[int]) -> list[str]:
        if matrix.size <= _FEW_IDS or matrix.dtype.kind not in "iu" or matrix.dtype == np.uint64 or not self._tables:
            return self.decode_lists(matrix.tolist(), skipped)
        ids = np.ascontiguousarray(matrix, np.int64).reshape(-1)
        return self._by_kernels(self._tables, ids, np.full(len(matrix), matrix.shape[1]), skipped)

    def decode_lists(self, rows: Sequence[Sequence[int]], skipped: frozenset[int]) -> list[str]:
        lengths = list(map(len, rows))
        if sum(lengths) <= _FEW_IDS or not self._tables:
            return self._by_library(rows, skipped)
        try:  # Unlike numpy, `struct` refuses to round a float, and it is faster too.
            packed = bytearray().join([struct.pack(f"{len(row)}q", *row) for row in rows])
        except struct.error as error:
            raise TypeError(error) from None
        return self._by_kernels(self._tables, np.frombuffer(packed, np.int64), np.array(lengths), skipped)

    def _by_library(self, rows: Sequence[Sequence[int]], skipped: frozenset[int]) -> list[str]:
        skipped |= {IGNORED}
        return self._library.decode([[token for token in map(index, row) if token not in skipped] for row in rows])

    def _by_kernels(self, tables: _Tables, ids: Array, lengths: Array, skipped: frozenset[int]) -> list[str]:
        if skipped not in self._is_written:
            self._is_written[skipped] = tables.exists & ~np.isin(np.arange(len(tables.exists)), list(skipped))
        bounds = bounds_of(lengths)
        arguments = ids, self._is_written[skipped], tables.opening, tables.later, bounds
        size = _size(*arguments)
        if size < 0:
            raise OverflowError("An id is out of range.")
        text, text_bounds = np.empty(size + _WORD, np.uint8), np.empty_like(bounds)
        _join(*arguments, tables.data, text, text_bounds)

        joined = text.tobytes()
        # Under ByteLevel, Python and the library replace the same stretches of invalid UTF-8.
        errors = "replace" if tables.is_byte_level else "strict"
        stripped = tables.stripped
        strings: list[str] = []
        for start, end in zip(*text_bounds.T.tolist(), strict=True):
            try:
                string = joined[start:end].decode("utf-8", errors)
                strings.append(string.removeprefix(stripped) if stripped else string)
            except UnicodeDecodeError:  # ByteFallback has a rule of its own for bytes that spell no character.
                first, last = bounds[len(strings)]
                strings += self._by_library([ids[first:last].tolist()], skipped)
        return strings
