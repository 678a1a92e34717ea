"""The regexes that byte-level tokenizers split with, each as a function that finds where its match ends.

Each function follows its pattern's alternatives in order, and returns `at` where none matches. The
character classes are learned from the library's own regex engine.

In all of them `data` is UTF-8, the match starts at `at`, the piece ends at `end`, and `bits` holds the classes of each
code point. A helper's docstring gives the part of a regex that it matches.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from tokdata.core.jit import char_at, char_before, inlined, kernel, signed, unsigned
from tokdata.core.ragged import Array
from tokdata.tokenize.chars import class_bits
from tokdata.tokenize.pieces import Pieces, put, span_at
from tokdata.tokenize.steps import pattern_cuts
from tokdata.tokenize.steps.cut import Cut, Rule
from tokdata.tokenize.steps.edit import starts_with, utf8

_UPPERS, _LOWERS = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_BASIC = (r"\p{L}", r"\p{N}", r"\s")
_LETTER, _NUMBER, _SPACE = 1, 2, 4
_ANY = _LETTER | _NUMBER | _SPACE
_UPPER, _LOWER = 8, 16  # GPT-4o's further classes.
_MARK, _SIGN = 8, 16  # DeepSeek's.
_BLANK, _APOSTROPHE, _SLASH = b" '/"
_CLIP_START, _CLIP_END = utf8("<|startoftext|>"), utf8("<|endoftext|>")


@inlined
def _classes(data: Array, bits: Array, at: int, end: int) -> int:
    """The classes of the character at `at`. The end of the text counts as a space."""
    return signed(bits[unsigned(char_at(data, at)[0])]) if at < end else _SPACE


@inlined
def _run(data: Array, bits: Array, at: int, end: int, mask: int, inside: bool) -> int:
    """Skip characters that are in one of the classes in `mask`, or with `inside` false in none."""
    while at < end:
        code, size = char_at(data, at)
        if (bits[unsigned(code)] & mask != 0) != inside:
            break
        at += size
    return at


@inlined
def _is_newline(byte: int) -> bool:
    """Whether a byte is a line feed or a carriage return."""
    return byte == 10 or byte == 13


@inlined
def _contraction(data: Array, at: int, end: int, any_case: bool) -> int:
    """Match `'s|'t|'re|'ve|'m|'ll|'d`, in either case if `any_case`."""
    if at + 1 >= end or data[unsigned(at)] != _APOSTROPHE:
        return at
    first, second = data[at + 1] | 32 * any_case, data[at + 2] | 32 * any_case if at + 2 < end else 0
    if first in (ord("s"), ord("t"), ord("m"), ord("d")):
        return at + 2
    if (first in (ord("r"), ord("v")) and second == ord("e")) or first == second == ord("l"):
        return at + 3
    return at + 3 if any_case and char_at(data, at + 1)[0] == ord("ſ") else at


@inlined
def _spaces(data: Array, bits: Array, at: int, end: int, up_to_newline: bool) -> int:
    r"""Match `\s+(?!\S)|\s+`. With `up_to_newline`, try `\s*[\r\n]+` first."""
    stop = _run(data, bits, at, end, _SPACE, True)
    for place in range(stop - 1, at - 1 if up_to_newline else stop, -1):
        if _is_newline(data[place]):
            return place + 1
    return stop if stop in (at, end) or char_before(data, stop) == at else char_before(data, stop)


@inlined
def _digits(data: Array, bits: Array, at: int, end: int, most: int) -> int:
    r"""Match `\p{N}{1,most}`."""
    while most and _classes(data, bits, at, end) & _NUMBER:
        at, most = at + char_at(data, at)[1], most - 1
    return at


@inlined
def _signs_or_spaces(data: Array, bits: Array, at: int, end: int, mask: int, inside: bool, slashes: bool) -> int:
    r"""Match ` ?SIGN+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`.

    `mask` and `inside` say what a SIGN is, as for `_run`. With `slashes`, "/" may follow the signs as line breaks do.
    """
    start = at + (data[unsigned(at)] == _BLANK)
    stop = _run(data, bits, start, end, mask, inside)
    if stop == start:
        return _spaces(data, bits, at, end, True)
    while stop < end and (_is_newline(data[unsigned(stop)]) or (slashes and data[unsigned(stop)] == _SLASH)):
        stop += 1
    return stop


@inlined
def _after_opener(data: Array, bits: Array, at: int, end: int, excluded: int) -> int:
    """Skip the one character that may lead a word: any that is no line break, and in none of the `excluded` classes."""
    code, size = char_at(data, at)
    return at + size * ((signed(bits[unsigned(code)]) & excluded == 0) & (code != 10) & (code != 13))


@inlined
def _gpt2(data: Array, bits: Array, at: int, end: int, _: int) -> int:
    """Match `GPT2`."""
    start = at + (data[unsigned(at)] == _BLANK)
    kind = _classes(data, bits, start, end)
    if kind == _SPACE:
        return _spaces(data, bits, at, end, False)
    stop = _contraction(data, at, end, False)
    return stop if stop > at else _run(data, bits, start, end, kind if kind else _ANY, kind != 0)


@inlined
def _llama3(data: Array, bits: Array, at: int, end: int, most_digits: int) -> int:
    """Match `_LLAMA3`, which takes up to `most_digits` digits at a time: three for Llama 3, and one for Qwen."""
    stop = _contraction(data, at, end, True)
    if stop > at:
        return stop
    start = _after_opener(data, bits, at, end, _LETTER | _NUMBER)
    stop = _run(data, bits, start, end, _LETTER, True)
    if stop > start:
        return stop
    stop = _digits(data, bits, at, end, most_digits)
    return stop if stop > at else _signs_or_spaces(data, bits, at, end, _ANY, False, False)


@inlined
def _gpt4o(data: Array, bits: Array, at: int, end: int, is_tekken: int) -> int:
    """Match `_GPT4O`, or `_TEKKEN`, which has no contractions and takes one digit at a time."""
    start = _after_opener(data, bits, at, end, _LETTER | _NUMBER)
    uppers = _run(data, bits, start, end, _UPPER, True)
    stop = _run(data, bits, uppers, end, _LOWER, True)
    # With no lower case after them, the capitals back up to one that is in both classes: even the opener.
    while at < stop <= uppers and not _classes(data, bits, char_before(data, stop), end) & _LOWER:
        stop = char_before(data, stop)
    if stop > at or uppers > start:
        word_end = stop if stop > at else uppers
        return word_end if is_tekken else _contraction(data, word_end, end, True)
    stop = _digits(data, bits, at, end, 1 if is_tekken else 3)
    return stop if stop > at else _signs_or_spaces(data, bits, at, end, _ANY, False, True)


@inlined
def _deepseek(data: Array, bits: Array, at: int, end: int, _: int) -> int:
    """Match `_DEEPSEEK`."""
    if data[unsigned(at)] < 128 and bits[data[unsigned(at)]] & _SIGN:
        stop = at + 1
        while stop < end and ord("a") <= data[unsigned(stop)] | 32 <= ord("z"):
            stop += 1
        if stop > at + 1:
            return stop
    start = _after_opener(data, bits, at, end, _LETTER | _SIGN)
    stop = _run(data, bits, start, end, _LETTER | _MARK, True)
    if stop > start or _classes(data, bits, at, end) & _MARK:
        return stop
    return _signs_or_spaces(data, bits, at, end, _SIGN, True, False)


@inlined
def _clip(data: Array, bits: Array, at: int, end: int, with_markers: int) -> int:
    """Match `_CLIP`. With `with_markers`, try its start and end tokens first."""
    if with_markers and starts_with(data, at, end, _CLIP_START):
        return at + len(_CLIP_START)
    if with_markers and starts_with(data, at, end, _CLIP_END):
        return at + len(_CLIP_END)
    stop = _contraction(data, at, end, False)
    kind = _classes(data, bits, at, end)
    if stop > at or kind == _SPACE:
        return stop
    if kind == _NUMBER:
        return at + char_at(data, at)[1]
    return _run(data, bits, at, end, kind if kind else _ANY, kind != 0)


_Match = Callable[[Array, Array, int, int, int], int]
_CONTRACTIONS = "'s|'t|'re|'ve|'m|'ll|'d"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_OPENER = r"[^\r\n\p{L}\p{N}]?"
_LLAMA3 = rf"(?i:{_CONTRACTIONS})|{_OPENER}\p{{L}}+|\p{{N}}%s| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
_GPT4O = (
    rf"{_OPENER}{_UPPERS}*{_LOWERS}+(?i:{_CONTRACTIONS})?|{_OPENER}{_UPPERS}+{_LOWERS}*(?i:{_CONTRACTIONS})?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
_TEKKEN = _GPT4O.replace(f"(?i:{_CONTRACTIONS})?", "").replace("{1,3}", "")
_DEEPSEEK = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}"
)
GPT2 = rf"{_CONTRACTIONS}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+"
_CLIP = rf"{_CONTRACTIONS}|[\p{{L}}]+|[\p{{N}}]|[^\s\p{{L}}\p{{N}}]+"


class _Pattern(NamedTuple):
    """How one regex is reproduced."""

    match: _Match
    cuts: Rule | None
    """Where it is sure to end a word. None for a pattern that leaves most text whole."""
    argument: int = 0
    """The last argument of `match`."""
    further_classes: tuple[str, ...] = ()
    """The character classes that `match` needs besides `_BASIC`."""


PATTERNS = {
    GPT2: _Pattern(_gpt2, pattern_cuts.gpt2),
    _LLAMA3 % "{1,3}": _Pattern(_llama3, pattern_cuts.llama3, 3),
    _LLAMA3 % "": _Pattern(_llama3, pattern_cuts.llama3, 1),
    _GPT4O: _Pattern(_gpt4o, pattern_cuts.llama3, 0, (_UPPERS, _LOWERS)),
    _TEKKEN: _Pattern(_gpt4o, pattern_cuts.llama3, 1, (_UPPERS, _LOWERS)),
    _DEEPSEEK: _Pattern(_deepseek, pattern_cuts.deepseek, 0, (r"\p{M}", r"[\p{P}\p{S}]")),
    r"\p{N}{1,3}": _Pattern(_digits, None, 3),
    _CLIP: _Pattern(_clip, pattern_cuts.before_spaces, False),
    rf"<\|startoftext\|>|<\|endoftext\|>|{_CLIP}": _Pattern(_clip, pattern_cuts.before_spaces, True),
}


@cache
def _splitter(match: _Match) -> Callable[[Array, Array, Array, int, bool, Array], int]:
    """A kernel with `match` compiled into it."""

    def split(data: Array, spans: Array, bits: Array, argument: int, keeps_gaps: bool, out: Array) -> int:
        """Write the span of each match to `out`, and if asked of each gap between two. Return their number."""
        count = 0
        for index in range(len(spans)):
            at, end = span_at(spans, index)
            if at < 0:
                count = put(out, count, at, end)
                continue
            gap = at
            while at < end:
                stop = match(data, bits, at, end, argument)
                if stop == at:
                    at += char_at(data, at)[1]
                    continue
                if gap < at and keeps_gaps:
                    count = put(out, count, gap, at)
                count = put(out, count, at, stop)
                gap = at = stop
            if gap < end and keeps_gaps:
                count = put(out, count, gap, end)
        return count

    split.__qualname__ = f"split{match.__name__}"  # Each pattern's kernel needs a cache file of its own.
    return kernel(split)


class SplitByPattern:
    """Each match is a piece. So is the text between two matches, if `with_gaps`."""

    def __init__(self, pattern: str, *, with_gaps: bool = True) -> None:
        match, cuts, argument, classes = PATTERNS[pattern]
        self._split = _splitter(match)
        self._argument = argument
        self._with_gaps = with_gaps
        self._bits = class_bits(_BASIC + classes)
        self.cut = None if cuts is None else Cut(pattern_cuts.pattern_classes(), cuts)

    def __call__(self, pieces: Pieces) -> Pieces:
        out = pieces.room_for_spans()
        bits = self._bits.covering(pieces)
        count = self._split(pieces.data, pieces.spans, bits, self._argument, self._with_gaps, out)
        return pieces.cut_into(out[:count])
