"""Steps that insert, remove or replace stretches of text: Prepend, Strip and Replace."""

import numpy as np

from tokdata.core.jit import char_at, char_before, copy, inlined, kernel, unsigned
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.chars import REMOVED, class_bits, split_kinds
from tokdata.tokenize.pieces import ROW_END, Pieces, byte_count, put, room_for_text, span_at


def utf8(text: str) -> Array:
    return np.frombuffer(text.encode(), np.uint8)


@inlined
def starts_with(data: Array, at: int, end: int, prefix: Array) -> bool:
    """Whether `data[at:end]` starts with `prefix`."""
    for step in range(len(prefix)):  # noqa: SIM110
        if at + step >= end or data[unsigned(at + step)] != prefix[step]:
            return False
    return True


@kernel
def _splice(
    data: Array, spans: Array, places: Array, contents: Array, bounds: Array, text: Array, out: Array
) -> tuple[int, int]:
    """Copy the pieces to `text`, with each of `places` replaced by the bytes that `bounds` marks in `contents`.

    The new spans go to `out`. Returns the number of spans and of bytes.
    """
    count = written = edit = 0
    for index in range(len(spans)):
        at, end = span_at(spans, index)
        if at < 0:
            count = put(out, count, at, end)
            continue
        start = written
        while edit < len(places) and places[edit, 0] < end:
            written = copy(data, at, places[edit, 0] - at, text, written)
            written = copy(contents, bounds[edit, 0], bounds[edit, 1] - bounds[edit, 0], text, written)
            at, edit = span_at(places, edit)[1], edit + 1
        written = copy(data, at, end - at, text, written)
        if written > start:
            count = put(out, count, start, written)
    return count, written


def splice(data: Array, spans: Array, places: Array, contents: Texts) -> Pieces:
    """Replace each of `places`, which lie in order and within the spans, by its row of `contents`."""
    text = room_for_text(len(data) + byte_count(contents.bounds))
    out = np.empty_like(spans)
    count, size = _splice(data, spans, places, contents.data, contents.bounds, text, out)
    return Pieces.of(text, size, out[:count])


@kernel
def _find_literal(data: Array, spans: Array, literal: Array, places: Array) -> int:
    """Write the span of each occurrence of `literal` to `places`, and return their number."""
    count = 0
    for index in range(len(spans)):
        at, end = span_at(spans, index)
        while 0 <= at < end:
            if data[unsigned(at)] == literal[0] and starts_with(data, at, end, literal):
                count = put(places, count, at, at + len(literal))
                at += len(literal)
            else:
                at += 1
    return count


@kernel
def _find_runs(data: Array, spans: Array, members: Array, shortest: int, places: Array) -> int:
    """Write to `places` the span of each run of `shortest` or more `members`, and return their number."""
    count = 0
    for index in range(len(spans)):
        at, end = span_at(spans, index)
        start, length = at, 0
        while 0 <= at <= end:
            code, size = char_at(data, at) if at < end else (0, 1)
            if at < end and members[unsigned(code)]:
                length += 1
            else:
                if length >= shortest:
                    count = put(places, count, start, at)
                start, length = at + size, 0
            at += size
    return count


class _Replace:
    """A step that replaces whatever `_find` finds by `content`."""

    def __init__(self, content: str) -> None:
        self._content = Texts.of([content])

    def _find(self, pieces: Pieces, places: Array) -> int:
        """Write the spans to be replaced to `places`, and return their number."""
        raise NotImplementedError

    def __call__(self, pieces: Pieces) -> Pieces:
        places = pieces.room_for_spans()
        count = self._find(pieces, places)
        if count == 0:
            return pieces
        content_for_each = self._content.take(np.zeros(count, np.int64))
        return splice(pieces.data, pieces.spans, places[:count], content_for_each)


class ReplaceLiteral(_Replace):
    """Replaces each occurrence of a string."""

    def __init__(self, literal: str, content: str) -> None:
        super().__init__(content)
        self._literal = utf8(literal)

    def _find(self, pieces: Pieces, places: Array) -> int:
        return _find_literal(pieces.data, pieces.spans, self._literal, places)


class ReplaceRuns(_Replace):
    """Replaces each run of at least `shortest` characters that match the regex `member`."""

    def __init__(self, member: str, shortest: int, content: str) -> None:
        super().__init__(content)
        self._members = class_bits((member,))
        self._shortest = shortest

    def _find(self, pieces: Pieces, places: Array) -> int:
        return _find_runs(pieces.data, pieces.spans, self._members.covering(pieces), self._shortest, places)


@kernel
def _prepend(
    data: Array, spans: Array, prefix: Array, unless_present: bool, first_only: bool, text: Array, out: Array
) -> int:
    """Copy the pieces to `text` with the prefix added, write their spans to `out`, and return the bytes written."""
    written = 0
    for index in range(len(spans)):
        start, end = span_at(spans, index)
        if start < 0:
            put(out, index, start, end)
            continue
        new_start = written
        wanted = not first_only or index == 0 or spans[index - 1, 0] == ROW_END
        if wanted and not (unless_present and starts_with(data, start, end, prefix)):
            written = copy(prefix, 0, len(prefix), text, written)
        written = copy(data, start, end - start, text, written)
        put(out, index, new_start, written)
    return written


class Prepend:
    """Puts a prefix before each piece, or with `first_only` before the one that starts a row."""

    def __init__(self, prefix: str, *, unless_present: bool, first_only: bool = False) -> None:
        self._prefix = utf8(prefix)
        self._unless_present = unless_present
        self._first_only = first_only

    def __call__(self, pieces: Pieces) -> Pieces:
        text = room_for_text(len(pieces.data) + len(self._prefix) * len(pieces.spans))
        out = np.empty_like(pieces.spans)
        size = _prepend(pieces.data, pieces.spans, self._prefix, self._unless_present, self._first_only, text, out)
        return Pieces.of(text, size, out)


@kernel
def _strip(data: Array, spans: Array, kinds: Array, left: bool, right: bool, out: Array) -> int:
    """Write the spans to `out` without their outer whitespace, dropping any left empty. Return their number."""
    count = 0
    for index in range(len(spans)):
        start, end = span_at(spans, index)
        while left and 0 <= start < end and kinds[char_at(data, start)[0]] == REMOVED:
            start += char_at(data, start)[1]
        while right and 0 <= start < end and kinds[char_at(data, char_before(data, end))[0]] == REMOVED:
            end = char_before(data, end)
        if start < end:
            count = put(out, count, start, end)
    return count


class Strip:
    """Removes whitespace from the left of each piece, its right, or both."""

    def __init__(self, left: bool, right: bool) -> None:
        self._kinds = split_kinds({"type": "WhitespaceSplit"})
        self._left = left
        self._right = right

    def __call__(self, pieces: Pieces) -> Pieces:
        out = np.empty_like(pieces.spans)
        count = _strip(pieces.data, pieces.spans, self._kinds.covering(pieces), self._left, self._right, out)
        return pieces.cut_into(out[:count])
