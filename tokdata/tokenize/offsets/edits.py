"""What a config does to a text before its model reads it, as far as offsets are concerned."""

from typing import NamedTuple

from tokdata.config.library import Library, Spec, splitter
from tokdata.tokenize.pieces import NoFastPath
from tokdata.tokenize.steps.normalize import JOINING

_RUN_PATTERNS = {" {2,}": " ", " +": " ", r"\s+": r"\s", r"\s{2,}|[\n\r\t]": r"\s"}
"""The regexes that match only within a run of some characters, with a regex for one such character."""
_CHAR_MAPS = (*JOINING, "Lowercase", "Nmt", "StripAccents")
SPACE_SPLITTERS = ("BertPreTokenizer", "Whitespace", "WhitespaceSplit")
_CUTTERS = ("Digits", "FixedLength", "Punctuation", "Split")


class Edits(NamedTuple):
    stages: list[Spec]
    """The normalizers but Prepend, and after them one for each pre-tokenizer that changes spaces."""
    prefix: str
    """What a normalizer puts before each stretch of text between added tokens."""
    marker: str
    """What a pre-tokenizer puts before each of its words that lacks it, if anything."""
    drops_spaces: bool
    """Whether a pre-tokenizer removes whitespace. The stages then turn all of it into plain spaces."""
    drops_matches: bool
    """Whether one removes what a pattern matches. A row that loses more than spaces in this way goes to the library."""
    strips_left: bool
    strips_right: bool


def run_member(spec: Spec) -> str | None:
    """A regex for the characters that a stage treats differently when they stand in a run, if it has any."""
    match spec:
        case {"type": "Replace", "pattern": {"Regex": pattern}} if pattern in _RUN_PATTERNS:
            return _RUN_PATTERNS[pattern]
        case {"type": "Replace", "pattern": {"String": string}} if len(string) > 1:
            return "[" + "".join(rf"\x{{{ord(char):x}}}" for char in string) + "]"
        case {"type": "Strip", "strip_left": True}:
            return r"\s"
    return None


def _is_listed(spec: Spec) -> bool:
    match spec:
        case {"type": "Replace", "pattern": {"Regex": pattern}}:
            return pattern in _RUN_PATTERNS
        case {"type": "Replace", "pattern": {"String": string}}:
            # Strip could cut a string in two if only a part of it is whitespace.
            return len({char.isspace() for char in string}) == 1
    return spec["type"] in (*_CHAR_MAPS, "Strip")


def _replacing(pattern: Spec, content: str) -> Spec:
    return {"type": "Replace", "pattern": pattern, "content": content}


def read_edits(library: Library) -> Edits:
    """Raises NoFastPath for a config whose tokens could not be laid along the text with certainty."""
    stages, prefix = list(library.normalizers), ""
    if stages and stages[0]["type"] == "Prepend":
        prefix = stages.pop(0)["prepend"]
    if not all(map(_is_listed, stages)):
        raise NoFastPath("no offsets for these normalizers")
    strips = [spec for spec in stages if spec["type"] == "Strip"]

    markers = []
    drops_spaces = drops_matches = is_in_bytes = False
    for spec in library.pre_tokenizers:
        kind, removes = spec["type"], spec.get("behavior") == "Removed"
        if kind in _CUTTERS and not removes:
            continue
        if is_in_bytes:
            raise NoFastPath("no offsets for text that is edited after ByteLevel")
        if kind == "ByteLevel":
            is_in_bytes = True
            if spec["add_prefix_space"]:
                markers.append(" ")
        elif kind == "Metaspace" and not spec["replacement"].isspace():
            if not drops_spaces:
                stages.append(_replacing({"String": " "}, spec["replacement"]))
            if spec["prepend_scheme"] != "never":
                markers.append(spec["replacement"])
        elif kind in (*SPACE_SPLITTERS, "CharDelimiterSplit") or removes:
            if markers:  # A marker would keep the place of a character that is gone.
                raise NoFastPath("no offsets for text that is removed after Metaspace")
            drops_matches |= kind not in SPACE_SPLITTERS
            if not any(" " in word for word, _ in splitter(spec)("a b")):
                drops_spaces = True
                stages.append(_replacing({"Regex": r"\s"}, " "))
        else:
            raise NoFastPath(f"no offsets for the pre-tokenizer {kind}")
    # Text that a pattern removes is noticed because it is left over, which an inserted marker or Strip could hide.
    if len(markers) > 1 or (drops_matches and (markers or strips)):
        raise NoFastPath("no offsets for these pre-tokenizers")
    strips_left, strips_right = (any(spec[side] for spec in strips) for side in ("strip_left", "strip_right"))
    return Edits(stages, prefix, "".join(markers), drops_spaces, drops_matches, strips_left, strips_right)
