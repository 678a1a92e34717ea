"""The bytes of traced text that each token covers, and how far an unknown token reaches."""

from typing import NamedTuple

import numpy as np

from tokdata.config.library import Library, normalizer
from tokdata.config.spelling import byte_of, bytes_of_symbols
from tokdata.core.ragged import Array, Texts
from tokdata.tokenize.offsets.edits import SPACE_SPLITTERS, Edits
from tokdata.tokenize.pieces import SLACK, NoFastPath

START, SIZE, KIND = range(3)
"""The columns of `Spellings.tokens`."""
SPELT, MARKED, ADDED, UNKNOWN_CHAR, UNKNOWN_RUN, UNKNOWN_WORD, UNSURE = range(7)
"""The kinds of token. The first three spell their text: a MARKED one starts with the pre-tokenizer's marker, and an
ADDED one is matched after normalizing. The unknown token stands for one character, a run of them or a whole word."""
IN_NO_TOKEN, OPENS_A_TOKEN, IS_A_TOKEN = range(3)
"""What the vocabulary has for a character."""


class Spellings(NamedTuple):
    data: Array
    tokens: Array
    """A row for each id. Its spelling is the SIZE bytes of `data` from START on."""
    strings: list[str]
    """For each id, the token as a post-processor sees it."""
    chars: Array
    """For each code point, what the vocabulary has for it. It is filled only for UNKNOWN_RUN."""


def _spell(library: Library, tokens: list[str]) -> list[bytes]:
    """The text that each of the model's tokens covers. It is empty where that is in doubt."""
    if library.model_type in ("BPE", "WordPiece") and (prefix := library.option("continuing_subword_prefix")):
        # A token such as "###" may continue a word with "#", or open one with all three.
        doubtful = prefix + prefix[0]
        tokens = ["" if token.startswith(doubtful) else token.removeprefix(prefix) for token in tokens]
    if library.model_type == "BPE" and (suffix := library.option("end_of_word_suffix")):
        tokens = [token.removesuffix(suffix) for token in tokens]
    is_byte_level = _is_byte_level(library)
    spelt = list(map(bytes_of_symbols if is_byte_level else str.encode, tokens))
    if library.model_type == "Unigram" or library.option("byte_fallback"):
        # Unigram gives each byte the place of its whole run of unknown characters, and under ByteLevel the bytes are
        # those of the symbols.
        is_certain = library.model_type == "BPE" and not is_byte_level
        for place, token in enumerate(tokens):
            if token.startswith("<0x") and (byte := byte_of(token)):
                spelt[place] = byte if is_certain else b""
    return spelt


def _is_byte_level(library: Library) -> bool:
    return any(spec["type"] == "ByteLevel" for spec in library.pre_tokenizers)


def _unknown_kind(library: Library, edits: Edits) -> int:
    if edits.strips_right:  # The traced text keeps its last spaces, and an unknown token could take them in.
        return UNSURE
    splitters = [spec["type"] for spec in library.pre_tokenizers]
    if library.model_type in ("WordPiece", "WordLevel"):
        return UNKNOWN_WORD if len(splitters) == 1 and splitters[0] in SPACE_SPLITTERS else UNSURE
    if _is_byte_level(library) or edits.drops_matches or (edits.marker and library.model_id(edits.marker) is None):
        return UNSURE
    if library.model_type == "BPE":
        if any(library.option(name) for name in ("byte_fallback", "continuing_subword_prefix", "end_of_word_suffix")):
            return UNSURE
        if not library.option("fuse_unk"):
            return UNKNOWN_CHAR
    # A run ends with its word, so words must end only at spaces or at a character that is a token.
    markers = [spec["replacement"] for spec in library.pre_tokenizers if spec["type"] == "Metaspace"]
    are_known = all(library.model_id(marker) is not None for marker in markers)
    return UNKNOWN_RUN if are_known and set(splitters) <= {"Metaspace", "WhitespaceSplit"} else UNSURE


def read_spellings(library: Library, edits: Edits) -> Spellings:
    vocabulary = library.vocabulary(with_added_tokens=False)
    words, ids = list(vocabulary), np.fromiter(vocabulary.values(), np.int64, len(vocabulary))
    if len(np.unique(ids)) < len(ids):
        raise NoFastPath("no offsets for tokens that share an id")
    strings = np.full(library.largest_id + 1, "", object)
    spelt = np.full(len(strings), b"", object)
    strings[ids], spelt[ids] = np.array(words, object), np.array(_spell(library, words), object)
    kinds = np.full(len(strings), SPELT)
    if marker := edits.marker.encode():
        kinds[[text.startswith(marker) for text in spelt]] = MARKED

    normalize = normalizer(library.normalizers)
    for token in library.added_tokens:
        strings[token.id] = token.content
        if token.normalized and library.normalizers:
            strings[token.id] = normalize(token.content)
            spelt[token.id] = strings[token.id].encode()
            kinds[token.id] = UNSURE if token.lstrip or token.rstrip else ADDED

    chars = np.zeros(0x110000, np.uint8)
    if library.unknown_id is not None:
        is_plain = kinds[library.unknown_id] == SPELT
        kinds[library.unknown_id] = _unknown_kind(library, edits) if is_plain else UNSURE
        if kinds[library.unknown_id] == UNKNOWN_RUN:
            if library.model_type == "Unigram":  # BPE never merges an unknown character.
                chars[[ord(word[0]) for word in words if word]] = OPENS_A_TOKEN
            chars[[ord(word) for word in words if len(word) == 1]] = IS_A_TOKEN

    data, bounds = Texts.of_bytes([*spelt, bytes(SLACK)])
    starts, sizes = bounds[:-1, 0], bounds[:-1, 1] - bounds[:-1, 0]
    kinds[sizes == 0] = UNSURE
    return Spellings(data, np.stack([starts, sizes, kinds], axis=1).astype(np.int32), strings.tolist(), chars)
