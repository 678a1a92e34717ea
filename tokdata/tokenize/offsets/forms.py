"""What a config's stages make of each character, and of each cluster of characters that affect each other."""

import json
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from tokdata.config.library import Library, Spec, normalizer
from tokdata.core.ragged import Array
from tokdata.tokenize.chars import CharTable, codes_of, matches, text_of
from tokdata.tokenize.offsets.edits import run_member
from tokdata.tokenize.pieces import NoFastPath
from tokdata.tokenize.steps.normalize import SEPARATOR, joining

SIZE, FLAGS = 14, 15
"""A character's entry has sixteen bytes: its form in UTF-8, and then these two."""
JOINS, IN_RUNS = 1, 2
"""The flags. A character that JOINS makes a cluster with both its neighbours, and one IN_RUNS with others like it."""
NOT_SIMPLE = 0xFF
_LONGEST_REMEMBERED = 128
_UNSURE = b"?", np.array([-1], np.int32).tobytes()


def _owners(codes: Array) -> Array:
    """For each code point of a text in which each form is followed by the separator, the number of its form."""
    is_separator = codes == ord(SEPARATOR)
    owners: Array = is_separator.cumsum() - is_separator
    return owners


def _learn(stages: list[Spec], codes: Array) -> Array:
    """The entries of some characters. They all go through each stage as one text, with separators between them."""
    flags = np.where(codes == ord(SEPARATOR), JOINS, 0).astype(np.uint8)
    current = np.full(2 * len(codes), ord(SEPARATOR))
    current[::2] = np.where(flags, ord("a"), codes)
    for spec in stages:
        joiner = joining(spec)
        if member := run_member(spec):
            flags[_owners(current)[matches(member, current)]] |= IN_RUNS
        if joiner:
            joins = matches(joiner, current)
            flags[_owners(current)[joins]] |= JOINS
            current = current[~joins]  # They could join a separator, and their forms are never used.
        if spec["type"] == "Strip":
            continue
        current = codes_of(normalizer([spec])(text_of(current)))
        ends = np.flatnonzero(current == ord(SEPARATOR))
        if len(ends) != len(codes):
            raise NoFastPath("no offsets for these normalizers")
        starts = np.append(0, ends[:-1] + 1)
        flags[starts == ends] |= JOINS  # Its neighbours meet, and the library may give its place to one of them.
        if joiner and spec["type"] in ("NFKC", "NFKD"):  # These turn some letters into marks or jamo.
            flags[matches(joiner, current[starts])] |= JOINS

    forms = text_of(current).encode().split(SEPARATOR.encode())[:-1]
    sizes = np.fromiter(map(len, forms), np.int64, len(forms))
    flags[sizes > SIZE] |= JOINS
    entries = np.array(forms, f"S{FLAGS + 1}").view(np.uint8).reshape(len(codes), -1)
    entries[:, SIZE], entries[:, FLAGS] = np.minimum(sizes, SIZE), flags
    return entries


class Forms:
    """The forms under one list of stages. Strip is left out, since it acts only at the ends of a text."""

    def __init__(self, stages: list[Spec]) -> None:
        self.table = CharTable(lambda codes: _learn(stages, codes))
        ascii_entries = self.table.common[:128]
        self.simple = np.full(256, NOT_SIMPLE, np.uint8)
        """For each byte that is a character with a form of one byte and with no flag, that form."""
        is_simple = (ascii_entries[:, SIZE] == 1) & (ascii_entries[:, FLAGS] == 0)
        self.simple[:128][is_simple] = ascii_entries[is_simple, 0]

        inner = [spec for spec in stages if spec["type"] != "Strip"]
        self.normalize: Callable[[str], str] = normalizer(inner)
        # This tokenizer gives a token, and so an offset, for each character of the normal form.
        config = {
            "normalizer": {"type": "Sequence", "normalizers": inner},
            "pre_tokenizer": {
                "type": "Split",
                "pattern": {"Regex": r"[\s\S]"},
                "behavior": "Isolated",
                "invert": False,
            },
            "model": {"type": "WordLevel", "vocab": {"": 0}, "unk_token": ""},
        }
        self._by_characters = Library(json.dumps(config), False)
        self._remembered = lru_cache(1 << 15)(self._ask)

    def of_cluster(self, cluster: bytes, unshifted: bool) -> tuple[bytes, bytes]:
        """A cluster's form, and for each byte of it an int32: which character it comes from, or -1 if in doubt.

        If Precompiled removes a text's first character, the library shifts all the offsets of that text. Such a cluster
        is in doubt, unless the true origins are asked for with `unshifted`.
        """
        ask = self._remembered if len(cluster) < _LONGEST_REMEMBERED else self._ask
        return ask(cluster, unshifted)

    def _ask(self, cluster: bytes, unshifted: bool) -> tuple[bytes, bytes]:
        # A separator before the cluster prevents a shift, and the one after it shows whether there was one.
        before = SEPARATOR if unshifted else ""
        text = before + cluster.decode() + SEPARATOR
        form = self.normalize(text)
        places = self._by_characters.encode([text], offsets=True)[0].offsets
        if not (form.startswith(before) and form.endswith(SEPARATOR)) or places[-1] != (len(text) - 1, len(text)):
            return _UNSURE
        inner = slice(len(before), -1)
        origins = []
        for char, (start, end) in zip(form[inner], places[inner], strict=True):
            origins += [start - len(before) if end == start + 1 else -1] * len(char.encode())
        return form[inner].encode(), np.array(origins, np.int32).tobytes()


def forms_under(stages: list[Spec]) -> Forms:
    """Equal stages share their forms, since learning them takes a moment."""
    return _forms_under(json.dumps(stages))


@cache
def _forms_under(stages: str) -> Forms:
    return Forms(json.loads(stages))
