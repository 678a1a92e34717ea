"""Reads a regex in the library's dialect, which is Oniguruma's Ruby syntax, into a tree.

This is an allow-list: whatever is not known to mean the same here as there raises NoFastPath. The library has compiled
the pattern already, so it is well formed. Character classes are not interpreted. Only their extent is found, and the
library is later asked what they match.
"""

import re
from dataclasses import dataclass

import numpy as np

from tokdata.tokenize.chars import matches
from tokdata.tokenize.pieces import NoFastPath


@dataclass(frozen=True)
class Char:
    """Matches one character."""

    member: str
    """The character itself, or if this is longer than one character, a regex for a class."""


@dataclass(frozen=True)
class Look:
    """Matches nothing, where the next or the previous character is a `member`, or if not `wanted` where it is not."""

    member: str
    behind: bool
    wanted: bool


@dataclass(frozen=True)
class Chain:
    """Matches its parts one after another."""

    parts: tuple["Tree", ...]


@dataclass(frozen=True)
class Choice:
    """Matches the first of its options that lets the rest of the pattern match."""

    options: tuple["Tree", ...]


@dataclass(frozen=True)
class Repeat:
    """Matches its body from `least` to `most` times, where None is no limit."""

    body: "Tree"
    least: int
    most: int | None
    greedy: bool


Tree = Char | Look | Chain | Choice | Repeat

ANY_CHAR = r"[\s\S]"
_DEEPEST = 30
_LONGEST_PATTERN = 20_000
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "v": "\v", "a": "\a", "e": "\x1b"}
_ANCHORS = {
    "^": rf"(?<!{ANY_CHAR})|(?<=\n)(?={ANY_CHAR})",
    "$": r"(?![^\n])",
    r"\A": rf"(?<!{ANY_CHAR})",
    r"\z": rf"(?!{ANY_CHAR})",
    r"\b": r"(?<=\w)(?!\w)|(?<!\w)(?=\w)",
    r"\B": r"(?<=\w)(?=\w)|(?<!\w)(?!\w)",
}
_ANCHOR = r"[$^]|\\[AzbB]"
_NAMED_CLASS = r"\\[dDhHsSwW]|\\[pP]\{\^?[\w -]+\}"
# Two hexadecimal digits from 80 up are a byte, not a character.
_CODE_POINT = r"\\x\{[0-9a-fA-F]{1,6}\}|\\x[0-7][0-9a-fA-F]|\\u[0-9a-fA-F]{4}"
_ESCAPED_CHAR = r"\\[tnrfvae]|\\[^0-9A-Za-z]"
_POSIX_CLASS = r"\[:\^?(?:alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|xdigit|word):\]"
_IN_BRACKETS = rf"{_POSIX_CLASS}|{_NAMED_CLASS}|{_CODE_POINT}|{_ESCAPED_CHAR}|[^\[\]\\]"
_OPEN_BRACKET = r"\[(?!:)\^?\]?"  # A "]" that comes first is a member.
_PLAIN_CHAR = r"[^\\\[(){*+?]|\{(?![0-9,])"
_QUANTIFIER = r"[*+?]|\{[0-9]{1,5}(?:,[0-9]{0,5})?\}|\{,[0-9]{1,5}\}"
_SIGNS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


def unsupported(what: str) -> NoFastPath:
    return NoFastPath(f"no kernel for a regex with {what}")


def can_be_empty(tree: Tree) -> bool:
    """Whether a match might hold no characters."""
    match tree:
        case Char():
            return False
        case Look():
            return True
        case Chain(parts):
            return all(map(can_be_empty, parts))
        case Choice(options):
            return any(map(can_be_empty, options))
        case Repeat(body, least):
            return least == 0 or can_be_empty(body)


def literal(text: str) -> Tree:
    """The tree that matches just this string."""
    return Chain(tuple(map(Char, text)))


def parse(pattern: str) -> Tree:
    """The tree of a regex."""
    if len(pattern) > _LONGEST_PATTERN:
        raise unsupported(f"more than {_LONGEST_PATTERN:,} characters")
    parser = _Parser(pattern)
    tree = parser.choice(depth=0)
    parser.expect(r"\Z")
    _refuse_long_folds(parser.words_in_any_case)
    return tree


def _refuse_long_folds(words: list[str]) -> None:
    """Some characters fold to several, as "ß" does to "ss". Then a letter of the pattern is not one of the text."""
    pairs = {word[at : at + 2] for word in words for at in range(len(word) - 1)}
    if pairs and matches(f"(?i:{'|'.join(sorted(pairs))})", np.r_[0x80:0xD800, 0xE000:0x10000]).any():
        raise unsupported("letters that one character can stand for when case is ignored")


def _in_any_case(words: list[str]) -> Tree:
    """A choice of ASCII words under `(?i:...)`."""
    spelt = [[Char(f"(?i:{char})" if char.isalpha() else char) for char in word] for word in words]
    return Choice(tuple(Chain(tuple(chars)) for chars in spelt))


def _counts(quantifier: str) -> tuple[int, int | None]:
    """The least and the most repeats that a quantifier allows."""
    if quantifier in _SIGNS:
        return _SIGNS[quantifier]
    least, comma, most = quantifier[1:-1].partition(",")
    if not comma:
        return int(least), int(least)
    return int(least or 0), int(most) if most else None


class _Parser:
    """Each method reads one construct, and moves on past it."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._at = 0
        self.words_in_any_case: list[str] = []
        self._follows_look = False  # Whether no character has been read since an anchor or a look-around.
        self._is_dot_after_look = False  # Whether the last character read is a "." that came straight after one.

    def take(self, syntax: str) -> str | None:
        """Read what comes next if it fits `syntax`, which is a regex of Python's."""
        found = re.compile(syntax).match(self._pattern, self._at)
        if found is None:
            return None
        self._at = found.end()
        return found[0]

    def expect(self, syntax: str) -> str:
        """Read what comes next, and refuse the pattern unless it fits `syntax`."""
        found = self.take(syntax)
        if found is None:
            raise unsupported(f"'{self._pattern[self._at : self._at + 4]}' at position {self._at}")
        return found

    def choice(self, depth: int) -> Tree:
        if depth > _DEEPEST:
            raise unsupported(f"groups nested more than {_DEEPEST} deep")
        options = [self._chain(depth)]
        while self.take(r"\|"):
            options.append(self._chain(depth))
        return options[0] if len(options) == 1 else Choice(tuple(options))

    def _chain(self, depth: int) -> Tree:
        parts = []
        while self.take(r"(?=[|)]|\Z)") is None:
            parts.append(self._quantified(self._item(depth)))
        return parts[0] if len(parts) == 1 else Chain(tuple(parts))

    def _item(self, depth: int) -> Tree:
        """Read a group, an anchor or one character."""
        if anchor := self.take(_ANCHOR):
            self._follows_look = True
            return parse(_ANCHORS[anchor])
        if group := self.take(r"\(\?i:[A-Za-z0-9' ]+(?:\|[A-Za-z0-9' ]+)*\)"):
            words = group.removeprefix("(?i:").removesuffix(")").split("|")
            self.words_in_any_case += words
            return _in_any_case(words)
        if opening := self.take(r"\(\?<?[=!]"):
            body = self._group(depth)
            if not isinstance(body, Char):
                raise unsupported("look-around at anything but one character")
            self._follows_look = True
            return Look(body.member, behind="<" in opening, wanted="=" in opening)
        if self.take(r"\(\?:|\(\?<[A-Za-z_]\w*>|\((?![?*])"):
            return self._group(depth)
        self._is_dot_after_look = self._follows_look and self._pattern[self._at] == "."
        self._follows_look = False
        return Char(self._member())

    def _group(self, depth: int) -> Tree:
        body = self.choice(depth + 1)
        self.expect(r"\)")
        return body

    def _member(self) -> str:
        """Read a character or a class, and return it as `Char` holds it."""
        start = self._at
        if self.take(_OPEN_BRACKET):
            self._close_bracket()
            return self._pattern[start : self._at]
        if self.take(r"\."):
            return r"[^\n]"
        if name := self.take(_NAMED_CLASS):
            return name
        if escape := self.take(_CODE_POINT):
            code = int(escape[2:].strip("{}"), 16)
            if code > 0x10FFFF:
                raise unsupported(f"{escape}, which is no character")
            return chr(code)
        if escape := self.take(_ESCAPED_CHAR):
            return _CONTROLS.get(escape[1], escape[1])
        return self.expect(_PLAIN_CHAR)

    def _close_bracket(self) -> None:
        """Read to the end of a class in brackets, which may hold others."""
        still_open = 1
        while still_open:
            if self.take(r"\]"):
                still_open -= 1
            elif self.take(_OPEN_BRACKET):
                still_open += 1
            else:
                self.expect(_IN_BRACKETS)

    def _quantified(self, body: Tree) -> Tree:
        """Read the quantifier after `body`, if it has one."""
        quantifier = self.take(_QUANTIFIER)
        if quantifier is None:
            return body
        least, most = _counts(quantifier)
        if most is not None and most < max(least, 1):
            raise unsupported(f"the count {quantifier}")
        # Oniguruma has rules of its own for leaving a loop that matched nothing.
        if can_be_empty(body):
            raise unsupported("a repeat of something that can be empty")
        # Where such a pattern fails, Oniguruma skips to the next line, and so misses matches that we would find.
        if most is None and self._is_dot_after_look:
            raise unsupported("'.*' or '.+' straight after an anchor or a look-around")
        if quantifier in _SIGNS and isinstance(body, Char) and self.take(r"\+"):
            # A possessive repeat never gives back, so it cannot stop before a character that it could have taken.
            no_more = Look(body.member, behind=False, wanted=False)
            return Choice((body, no_more)) if most == 1 else Chain((Repeat(body, least, most, greedy=True), no_more))
        # After a fixed count, "?" is a second quantifier, which the next item then refuses.
        may_be_lazy = quantifier in _SIGNS or "," in quantifier
        greedy = not (may_be_lazy and self.take(r"\?"))
        # Oniguruma rewrites a repeat of a repeat as one, which does not always prefer the same matches.
        if isinstance(body, Repeat) and not (quantifier == "?" and greedy and body.greedy):
            raise unsupported("a repeat of a repeat")
        return Repeat(body, least, most, greedy)
