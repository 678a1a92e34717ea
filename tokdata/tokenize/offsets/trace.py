"""The text as the model gets it, with the character of the original that each of its bytes comes from."""

from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np

from tokdata.config.library import Library
from tokdata.core.jit import char_at, copy, inlined, kernel, load_word, signed, store_word, unsigned
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.chars import codes_of
from tokdata.tokenize.offsets.edits import Edits
from tokdata.tokenize.offsets.forms import FLAGS, IN_RUNS, JOINS, NOT_SIMPLE, SIZE, forms_under
from tokdata.tokenize.pieces import ROW_END, TOKEN, NoFastPath, Pieces, gather, put, room_for_text, span_at
from tokdata.tokenize.steps.added import FindAddedTokens
from tokdata.tokenize.steps.edit import utf8
from tokdata.tokenize.steps.normalize import joining

_SIZE, _LSTRIP, _RSTRIP = range(3)
"""The columns of `added`, which has a row for each id. A size of 0 means that the token's place would be in doubt."""
_GROWTH = 4
"""How many times longer than the original a row's form may be. A row that outgrows this goes to the library."""
_SPARE_BYTES = 64
_HIGH_BITS = np.uint64(0x8080808080808080)
_NO_CLUSTERS = np.empty((0, 2), np.int32)
_NO_ANSWERS = Texts.of([]), np.frombuffer(b"", np.int32)


class Traced(NamedTuple):
    """Rows in their final form. Added tokens that are matched in the original text are already placed."""

    pieces: Pieces
    origins: Array
    """For each byte of `pieces.data`, the number within its row of the character that it comes from."""
    places: Array
    """For each TOKEN among `pieces.spans`, at the same index, its (start, end) in characters."""
    unsure: Array
    """For each row, whether it has to go to the library."""


@inlined
def _eight_forms(data: Array, at: int, simple: Array) -> Any:
    """The `simple` forms of eight bytes, as one word. If it has any of the `_HIGH_BITS`, some byte is NOT_SIMPLE."""
    forms = unsigned(0)
    for step in range(8):
        forms |= unsigned(simple[data[unsigned(at + step)]]) << unsigned(8 * step)
    return forms


@kernel
def _find_clusters(data: Array, spans: Array, entries: Array, simple: Array, clusters: Array) -> int:
    """Write the span of each group of characters that affect each other to `clusters`, and return their number."""
    count = 0
    for index in range(len(spans)):
        first, end = span_at(spans, index)
        at = before = first
        flags_before = 0
        while 0 <= at < end:
            if flags_before == 0 and simple[data[unsigned(at)]] != NOT_SIMPLE:
                at += 1
                while at + 8 <= end and not _eight_forms(data, at, simple) & _HIGH_BITS:
                    at += 8
                while at < end and simple[data[unsigned(at)]] != NOT_SIMPLE:
                    at += 1
                before = at - 1
                continue
            code, size = char_at(data, at)
            flags = signed(entries[unsigned(code), FLAGS])
            if (flags | flags_before) & JOINS or flags & flags_before & IN_RUNS:
                if count and clusters[count - 1, 1] > before:
                    clusters[count - 1, 1] = at + size
                else:
                    count = put(clusters, count, before, at + size)
            before, at, flags_before = at, at + size, flags
    return count


@inlined
def char_count(data: Array, start: int, end: int) -> int:
    """How many characters a stretch of UTF-8 has."""
    count = 0
    for at in range(start, end):
        count += data[unsigned(at)] & 0xC0 != 0x80
    return count


@inlined
def _after_spaces(data: Array, at: int, end: int) -> int:
    """The position after the ASCII whitespace at `at`. An added token that strips any other kind is left over."""
    while at < end and (data[at] == ord(" ") or ord("\t") <= data[at] <= ord("\r")):
        at += 1
    return at


@inlined
def _may_be_a_space(byte: int) -> bool:
    return byte <= ord(" ") or byte >= 0x80


@inlined
def _added_end(data: Array, at: int, row_end: int, added: Array, token: int) -> int:
    """Where the added token that starts at `at` ends, with the spaces that it takes in."""
    if added[token, _LSTRIP]:
        at = _after_spaces(data, at, row_end)
    at = min(at + added[token, _SIZE], row_end)
    return _after_spaces(data, at, row_end) if added[token, _RSTRIP] else at


@inlined
def _write_plain(
    data: Array, at: int, end: int, char: int, entries: Array, simple: Array, text: Array, origins: Array,
    written: int, room: int,
) -> tuple[int, int]:  # fmt: skip
    """Write the forms of `data[at:end]`, which holds no cluster and starts with character number `char`.

    Returns the next character's number, and the position in `text`. It stops early if that passes `room`.
    """
    while at < end and written <= room:
        if simple[data[unsigned(at)]] != NOT_SIMPLE:
            # Eight bytes are written, but only those before the first that is not simple are kept.
            forms = _eight_forms(data, at, simple)
            store_word(text, written, forms)
            for step in range(8):
                origins[unsigned(written + step)] = char + step
            count = 8
            if forms & _HIGH_BITS or at + 8 > end:
                count = 1
                while at + count < end and simple[data[unsigned(at + count)]] != NOT_SIMPLE:
                    count += 1
            at, char, written = at + count, char + count, written + count
        else:
            code, size = char_at(data, at)
            store_word(text, written, load_word(entries, 16 * code))
            store_word(text, written + 8, load_word(entries, 16 * code + 8))
            for step in range(SIZE):  # A fixed count is faster, and the next character overwrites the excess.
                origins[unsigned(written + step)] = char
            at, char, written = at + size, char + 1, written + signed(entries[unsigned(code), SIZE])
    return char, written


@kernel
def _trace(
    data: Array, spans: Array, rows: Array, added: Array, is_trimmed: bool, prefix: Array, needs_plain_start: bool,
    strips_early: bool, entries: Array, simple: Array, clusters: Array, answers: Array, answer_bounds: Array,
    answer_origins: Array, text: Array, origins: Array, out: Array, places: Array, unsure: Array,
) -> int:  # fmt: skip
    """Fill the last five arrays as `Traced` holds them, and return the size of `text`.

    `rows` has the bounds of the rows before they were gathered. The three `answer` arrays have the clusters' forms.
    """
    room = len(origins) - _SPARE_BYTES - len(prefix)
    row = row_start = at = char = written = cluster = 0
    for index in range(len(spans)):
        first, end = span_at(spans, index)
        put(out, index, first, end)
        row_end = row_start + rows[row, 1] - rows[row, 0]
        if first == ROW_END:
            unsure[row] |= at != row_end
            row, row_start, at, char = row + 1, row_end, row_end, 0
            continue
        if first == TOKEN:
            token = end
            stop = _added_end(data, at, row_end, added, token)
            # Trimming goes by a token's id, and so would miss the spaces that it took in.
            unsure[row] |= added[token, _SIZE] == 0 or (is_trimmed and stop - at != added[token, _SIZE])
            put(places, index, char, char + char_count(data, at, stop))
            at, char = stop, signed(places[index, 1])
            continue

        unsure[row] |= at != first or (needs_plain_start and entries[char_at(data, first)[0], FLAGS] != 0)
        if strips_early and cluster < len(clusters) and clusters[cluster, 0] < end:
            unsure[row] |= _may_be_a_space(data[first]) or _may_be_a_space(data[end - 1])
        at, start = first, written
        if written <= room:
            origins[written : written + len(prefix)] = char
            written = copy(prefix, 0, len(prefix), text, written)
        while cluster < len(clusters) and clusters[cluster, 0] < end:
            cluster_start, cluster_end = span_at(clusters, cluster)
            char, written = _write_plain(data, at, cluster_start, char, entries, simple, text, origins, written, room)
            for answer in range(answer_bounds[cluster, 0], answer_bounds[cluster, 1]):
                if written <= room:
                    text[written], origins[written] = answers[answer], char + answer_origins[answer]
                    unsure[row] |= answer_origins[answer] < 0
                    written += 1
            at, char, cluster = cluster_end, char + char_count(data, cluster_start, cluster_end), cluster + 1
        char, written = _write_plain(data, at, end, char, entries, simple, text, origins, written, room)
        unsure[row] |= written > room
        at = end
        put(out, index, start, written)
    return written


class Tracer:
    """Gives the `Traced` form of rows under one config."""

    def __init__(self, library: Library, edits: Edits) -> None:
        self._forms = forms_under(edits.stages)
        self._has_clusters = bool(library.normalizers)
        self._prefix = utf8(self._forms.normalize(edits.prefix))
        if any(code > 0xFFFF or self._forms.table.common[code, FLAGS] for code in codes_of(edits.prefix)):
            raise NoFastPath("no offsets for a prefix that later normalizers may join to the text")
        self._needs_plain_start = bool(edits.prefix) or edits.strips_left
        # A cluster is traced with any spaces that the library strips before a later stage could join them to it.
        from_strip = dropwhile(lambda spec: spec["type"] != "Strip", edits.stages)
        self._strips_early = any(map(joining, from_strip))

        # Without a normalizer, the added tokens that are matched after normalizing are in the original text too.
        self._finders = []
        self._added = np.zeros((library.largest_id + 1, 3), np.int32)
        any_strips = any(token.lstrip or token.rstrip for token in library.added_tokens)
        later_strips = any(token.normalized and token.rstrip for token in library.added_tokens)
        for normalized in [False] if library.normalizers else [False, True]:
            tokens = [token for token in library.added_tokens if token.normalized == normalized]
            if tokens:
                contents = [token.content for token in tokens]
                self._finders.append(FindAddedTokens(tokens, contents, library.split_special_tokens))
            for token in tokens:
                if token.lstrip and not normalized and later_strips:
                    continue  # It is matched first, so it takes the spaces that a token before it would strip too.
                if not any_strips or token.content == token.content.strip():  # Or it could share a space with another.
                    self._added[token.id] = len(token.content.encode()), token.lstrip, token.rstrip

    def __call__(self, texts: Texts, *, is_trimmed: bool, unshifted: bool) -> Traced:
        """See `Forms.of_cluster` for `unshifted`."""
        pieces = gather(texts)
        for find in self._finders:
            pieces = find(pieces)
        entries, simple = self._forms.table.covering(pieces), self._forms.simple
        clusters = _NO_CLUSTERS
        if self._has_clusters:
            clusters = pieces.room_for_spans()
            clusters = clusters[: _find_clusters(pieces.data, pieces.spans, entries, simple, clusters)]
        answers, answer_origins = self._answers(pieces.data, clusters, unshifted)

        size = _GROWTH * len(pieces.data) + len(self._prefix) * (len(pieces.spans) + 1) + 2 * _SPARE_BYTES
        text, origins = room_for_text(size), np.empty(size, np.int32)
        out, places = np.empty_like(pieces.spans), np.empty_like(pieces.spans)
        unsure = np.zeros(len(texts.bounds), np.bool_)
        size = _trace(
            pieces.data, pieces.spans, texts.bounds, self._added, is_trimmed, self._prefix, self._needs_plain_start,
            self._strips_early, entries, simple, clusters, answers.data, answers.bounds, answer_origins, text, origins,
            out, places, unsure,
        )  # fmt: skip
        return Traced(Pieces.of(text, size, out), origins, places, unsure)

    def _answers(self, data: Array, clusters: Array, unshifted: bool) -> tuple[Texts, Array]:
        """The clusters' forms, and the origins of their bytes."""
        if not len(clusters):
            return _NO_ANSWERS
        raw = data.tobytes()
        answers = [self._forms.of_cluster(raw[start:end], unshifted) for start, end in clusters.tolist()]
        forms, origins = zip(*answers, strict=True)
        return Texts.of_bytes(forms), np.frombuffer(b"".join(origins), np.int32)
