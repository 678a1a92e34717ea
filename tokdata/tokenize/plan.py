"""The allow-list: which steps reproduce a config, judged by its structure alone."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tokdata.config.library import Library, Spec
from tokdata.ragged import Array, Texts, Tokens, lengths_of
from tokdata.tokenize.added import FindAddedTokens
from tokdata.tokenize.alphabet import Alphabet
from tokdata.tokenize.pieces import NoFastPath, Pieces, Step
from tokdata.tokenize.split import SplitByClass
from tokdata.tokenize.table import PieceTable


class Plan(NamedTuple):
    name: str
    steps: list[Step]
    model: Callable[[Pieces, int], Tokens]


def plan(library: Library) -> Plan:
    """Raises NoFastPath for a config with anything that is not on the list."""
    if library.option("dropout"):
        raise NoFastPath("BPE dropout is random")
    if library.option("unk_token") is not None and library.unknown_id is None:
        raise NoFastPath("the unknown token is not in the vocabulary")
    if library.normalizers:
        raise NoFastPath(f"the normalizer {library.normalizers[0]['type']}")
    steps = [*_added(library, normalized=False), *_added(library, normalized=True)]

    splitters = library.pre_tokenizers
    if _is_alphabet(library):
        byte_level = [step["type"] for step in splitters] == ["ByteLevel"] and not splitters[0]["add_prefix_space"]
        if byte_level or all(map(_only_cuts, splitters)):
            return Plan("character table", steps, Alphabet(library, byte_level))
    if library.option("byte_fallback") or library.model_type == "Unigram":
        raise NoFastPath("this model")
    steps += map(_splitter, splitters)
    return Plan("piece table", steps, PieceTable(partial(_ask_library, library)))


def _added(library: Library, *, normalized: bool) -> list[Step]:
    tokens = [token for token in library.added_tokens if token.normalized == normalized]
    patterns = [token.content for token in tokens]
    return [FindAddedTokens(tokens, patterns, library.split_special_tokens)] if tokens else []


def _is_alphabet(library: Library) -> bool:
    """Whether a character's id is the same wherever it stands, so that cuts make no difference."""
    options = (
        "continuing_subword_prefix",
        "end_of_word_suffix",
        "byte_fallback",
        "ignore_merges",
        "fuse_unk",
    )
    return library.model_type == "BPE" and not any(map(library.option, options)) and not library.has_merges()


def _only_cuts(spec: Spec) -> bool:
    return spec["type"] in ("Split", "Digits", "Punctuation") and spec.get("behavior") != "Removed"


def _splitter(spec: Spec) -> Step:
    match spec:
        case {"type": "Whitespace" | "WhitespaceSplit"}:
            return SplitByClass(spec, isolates=False)
    raise NoFastPath(f"the pre-tokenizer {spec['type']}")


def _ask_library(library: Library, data: Array, words: Array) -> tuple[Array, Array, Array]:
    rows, covered = library.encode_words(Texts(data, words).strings())
    tokens = Tokens.of(rows)
    return tokens.ids, lengths_of(tokens.bounds).astype(np.int32), np.array(covered) < lengths_of(words)
