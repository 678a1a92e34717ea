"""What becomes of single characters under a tokenizer, and which of the lost ones can safely be added to it."""

from collections.abc import Iterable
from itertools import compress

from tokdata.config.library import LibraryError
from tokdata.core.ragged import Texts
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.whole_rows import RowError


def fates_of(engine: Engine, chars: str) -> dict[str, str]:
    """Tokenize each character alone. Returns those that give the unknown token, and those that vanish."""
    try:
        tokens = engine.tokenize(Texts.of(chars))
    except RowError as error:  # A model that lacks its unknown token fails on an unknown character.
        fates = fates_of(engine, chars[: error.position] + chars[error.position + 1 :])
        return fates | {"unknown": chars[error.position] + fates["unknown"]}
    is_unknown = [engine.library.unknown_id in tokens.ids[start:end].tolist() for start, end in tokens.bounds.tolist()]
    vanished = "" if tokens.vanished is None else "".join(compress(chars, tokens.vanished))
    return {"unknown": "".join(compress(chars, is_unknown)), "vanished": vanished}


def lost_characters(engine: Engine, chars: Iterable[str]) -> str:
    """Those that give the unknown token, or vanish, when they are tokenized alone."""
    distinct = "".join(dict.fromkeys(chars))
    lost = set("".join(fates_of(engine, distinct).values())) if distinct else set()
    return "".join(char for char in distinct if char in lost)


def can_be_added(engine: Engine, piece: str) -> bool:
    """Whether a character or a word can become an added token with no effect on the tokens around it.

    An added token splits the text wherever it stands. Inside a word, that would make the rest of it a new word.
    """
    library = engine.library
    if library.id_of(piece) is not None:  # It would be skipped. A byte-level vocabulary spells other bytes with it.
        return False
    if engine.has_alphabet:
        return True
    try:
        return bool(library.words(piece)) and all(
            library.words(side + piece + side) == library.words(side) + library.words(piece) + library.words(side)
            for side in ("a", "1", "!", piece)
        )
    except LibraryError:
        return False
