"""Entries of a vocabulary that no text can produce. Only those that are sure to be so are counted."""

from tokdata.config.library import Library, LibraryError, once_for_each
from tokdata.config.spelling import Spelling
from tokdata.config.template import read_template


def _by_words(library: Library, tokens: list[str]) -> list[str]:
    """A word's token needs its text to come through the normalizer and the splitter as it is."""
    spelling, prefix = Spelling(library), library.option("continuing_subword_prefix") or "\0"

    def survives(token: str) -> bool:
        word = "a" + token.removeprefix(prefix) if token.startswith(prefix) else token
        try:
            text = spelling(word).decode()
            return any(word in own for probe in (text, f"a {text} a") for own in library.words(probe))
        except (UnicodeDecodeError, LibraryError):
            return True

    # Most entries are small letters alone, which all fare alike.
    is_plain = str.isascii if survives("abcxyz") else lambda _: False
    doubtful = (
        t for t in tokens if not (is_plain(t) and (bare := t.removeprefix(prefix)).isalpha() and bare.islower())
    )
    return [token for token in doubtful if not survives(token)]


def _by_merges(library: Library, tokens: list[str]) -> list[str]:
    """A token of several symbols needs a merge that makes it."""
    prefix, suffix = (library.option(name) or "" for name in ("continuing_subword_prefix", "end_of_word_suffix"))
    made = {left + right[len(prefix) :] for left, right in zip(*library.merges(), strict=True)}
    made |= {f"<0x{byte:02X}>" for byte in range(256) if library.option("byte_fallback")}
    library.forget_model()
    return [token for token in tokens if token not in made and len(token.removeprefix(prefix).removesuffix(suffix)) > 1]


@once_for_each
def unreachable_tokens(library: Library) -> list[str]:
    given = {(library.padding or {}).get("pad_id"), library.unknown_id, *(token.id for token in library.added_tokens)}
    given |= {slot.id for slot in read_template(library, pair=False, add_special_tokens=True).slots}
    vocabulary = library.vocabulary()
    tokens = [token for token in sorted(vocabulary, key=vocabulary.__getitem__) if vocabulary[token] not in given]
    if library.model_type in ("WordLevel", "WordPiece"):
        return _by_words(library, tokens)
    return _by_merges(library, tokens) if library.model_type == "BPE" and not library.option("ignore_merges") else []
