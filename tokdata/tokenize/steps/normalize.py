"""Normalizers that map each character to a form of its own, learned by asking the library.

Exact because the only characters whose form can depend on a neighbour are those that `JOINING` lists. Each of
them goes to the library in a cluster that reaches out until two plain characters meet on either side.
"""

import json
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from tokdata.compat.vectors import load_vector, look_up, store_vector, where_equal
from tokdata.config.library import Spec, normalizer
from tokdata.core.jit import (
    char_at,
    char_before,
    copy,
    inlined,
    kernel,
    load_word,
    lowest_bit,
    signed,
    store_word,
    unsigned,
)
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.chars import CharTable, codes_of, matches, text_of
from tokdata.tokenize.pieces import Pieces, put, room_for_text, span_at
from tokdata.tokenize.steps.edit import splice

_JAMO = "\u1100-\u11ff\ua960-\ua97f\ud7b0-\ud7ff"
# Unicode's normal forms reorder and compose marks and Hangul jamo. Unassigned code points may be either.
_COMBINING = rf"[\p{{M}}\p{{Cn}}{_JAMO}]"
# SentencePiece's map works on graphemes, which these can extend as well.
_IN_GRAPHEMES = rf"[\p{{M}}\p{{Cn}}\p{{Cf}}{_JAMO}\r\u0d4e\u0e33\u0eb3\uff9e\uff9f\x{{10000}}-\x{{10ffff}}]"
JOINING = dict.fromkeys(["NFC", "NFD", "NFKC", "NFKD", "BertNormalizer"], _COMBINING) | {"Precompiled": _IN_GRAPHEMES}
SEPARATOR = "\ua500"  # A letter without case or decomposition.
_LONGEST_FORM = 15
_NOT_ASCII = np.uint64(0x8080808080808080)
_ASK = 0xFF
"""In place of a form's size: the library must be asked about this character, together with its neighbours."""


def _forms(normalize: Callable[[str], str], codes: Array) -> list[bytes]:
    """The normal form of each code point, as UTF-8.

    They are normalized in one call, with a separator between them. If that loses or adds a separator, each half is
    tried again.
    """
    separated = np.full(2 * len(codes) - 1, ord(SEPARATOR))
    separated[::2] = codes
    normal = normalize(text_of(separated)).encode()
    forms = [normal] if len(codes) == 1 else normal.split(SEPARATOR.encode())
    if len(forms) == len(codes):
        return forms
    return [form for half in np.array_split(codes, 2) for form in _forms(normalize, half)]


def joining(spec: Spec) -> str | None:
    """A regex for the characters whose form under this normalizer can depend on a neighbour, if it has any."""
    if spec["type"] == "BertNormalizer":
        # It decomposes text only in order to strip accents, which by default it does if it lowercases.
        strips_accents = spec["lowercase"] if spec["strip_accents"] is None else spec["strip_accents"]
        if not strips_accents:
            return None
    return JOINING.get(spec["type"])


def _learn(spec: Spec, normalize: Callable[[str], str], codes: Array) -> Array:
    """Sixteen bytes for each character, as two uint64s: its normal form, and in the last byte its size or _ASK."""
    joiner = joining(spec)
    asks = matches(joiner, codes) if joiner else np.zeros(len(codes), np.bool_)
    # The separator splits any string that holds it, so its own form cannot be learned in this way.
    asks |= codes == ord(SEPARATOR)
    forms = _forms(normalize, np.where(asks, ord("a"), codes))
    sizes = np.fromiter(map(len, forms), np.int64, len(forms))
    if joiner and spec["type"] == "BertNormalizer":  # Marks meet across a character that it removes.
        asks |= sizes == 0
    if spec["type"] in ("NFKC", "NFKD"):  # These turn some letters into marks or jamo.
        asks |= matches(_COMBINING, codes_of("".join(form.decode()[0] for form in forms)))
    table = np.array(forms, f"S{_LONGEST_FORM + 1}").view(np.uint8).reshape(len(codes), -1)
    table[:, _LONGEST_FORM] = np.where(asks | (sizes > _LONGEST_FORM), _ASK, sizes)
    return table.view(np.uint64)


@inlined
def _size(forms: Array, code: int) -> int:
    """The size in bytes of a character's normal form, or _ASK."""
    return signed(forms[unsigned(code), 1] >> unsigned(56))


@inlined
def _cluster_end(data: Array, forms: Array, at: int, end: int) -> int:
    """Where the cluster that goes on from `at` ends: between the next two plain characters that meet."""
    after_plain = False
    while at < end:
        code, size = char_at(data, at)
        if after_plain and _size(forms, code) != _ASK:
            break
        after_plain = _size(forms, code) != _ASK
        at += size
    return at


@inlined
def _map_simple(data: Array, at: int, end: int, simple: Array, text: Array, written: int) -> int:
    """Map the ASCII from `at` on that has one-byte forms, up to a vector of it. Return the number of bytes mapped."""
    raw = load_vector(data, at)
    forms = look_up(simple, 128, raw)
    store_vector(text, written, forms)
    return min(lowest_bit(where_equal((raw | forms) & 0x80, 0x80)), end - at)


@kernel
def _map(
    data: Array, spans: Array, forms: Array, simple: Array, text: Array, out: Array, clusters: Array
) -> tuple[int, int, int]:
    """Write each piece's normal form to `text`, and its span there to `out`.

    `forms` comes from `_learn`, and `simple` gives the one-byte form of each ASCII byte, or _ASK. A cluster that needs
    the library is copied as it is, and its span listed in `clusters`. Returns the number of spans, of bytes and of
    clusters.
    """
    count = written = cluster_count = 0
    for index in range(len(spans)):
        first, end = span_at(spans, index)
        if first < 0:
            count = put(out, count, first, end)
            continue
        at, start = first, written
        while at < end:
            if load_word(data, at) & _NOT_ASCII == 0 and simple[data[unsigned(at)]] != _ASK:
                size = _map_simple(data, at, end, simple, text, written)
                at, written = at + size, written + size
                continue
            code, size = char_at(data, at)
            if _size(forms, code) != _ASK:
                store_word(text, written, forms[unsigned(code), 0])
                store_word(text, written + 8, forms[unsigned(code), 1])
                at, written = at + size, written + _size(forms, code)
                continue
            stop = _cluster_end(data, forms, at, end)
            if at > first:
                at = char_before(data, at)
                written -= _size(forms, char_at(data, at)[0])
            cluster_count = put(clusters, cluster_count, written, written + stop - at)
            at, written = stop, copy(data, at, stop - at, text, written)
        if written > start:
            count = put(out, count, start, written)
    return count, written, cluster_count


class MapChars:
    """The step for one normalizer."""

    def __init__(self, spec: Spec) -> None:
        normalize = normalizer([spec])
        self._normalize = normalize
        self._forms = CharTable(lambda codes: _learn(spec, normalize, codes))
        self._remembered = lru_cache(1 << 15)(self._ask)
        ascii_forms = self._forms.common[:128].view(np.uint8)
        sizes = ascii_forms[:, _LONGEST_FORM]
        self._simple = np.where(sizes == 1, ascii_forms[:, 0], _ASK).astype(np.uint8)
        # The most that a form outgrows its character, which has two bytes or more outside ASCII.
        self._growth = max(int(sizes[sizes != _ASK].max(initial=1)), _LONGEST_FORM // 2 + 1)

    def _ask(self, cluster: bytes) -> bytes:
        return self._normalize(cluster.decode()).encode()

    def __call__(self, pieces: Pieces) -> Pieces:
        text = room_for_text(self._growth * len(pieces.data))
        out = np.empty_like(pieces.spans)
        clusters = pieces.room_for_spans()
        forms = self._forms.covering(pieces)
        count, size, cluster_count = _map(pieces.data, pieces.spans, forms, self._simple, text, out, clusters)
        if cluster_count:
            clusters = clusters[:cluster_count]
            raw = text[:size].tobytes()
            asked = [raw[start:end] for start, end in clusters.tolist()]
            answers = [self._remembered(cluster) if len(cluster) < 32 else self._ask(cluster) for cluster in asked]
            if answers != asked:
                return splice(text[:size], out[:count], clusters, Texts.of_bytes(answers))
        return Pieces.of(text, size, out[:count])


def map_chars(spec: Spec) -> MapChars:
    """The step for a normalizer. Equal normalizers share one, since learning the forms takes a moment."""
    return _map_chars(json.dumps(spec))


@cache
def _map_chars(spec: str) -> MapChars:
    return MapChars(json.loads(spec))
