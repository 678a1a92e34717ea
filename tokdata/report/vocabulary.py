"""Entries of a vocabulary that no text can produce. Only those that are sure to be so are counted."""

from tokdata.config.library import Library, LibraryError, once_for_each
from tokdata.config.spelling import Spelling
from tokdata.config.template import read_template


def _by_words(library: Library, tokens: list[str]) -> list[str]:
    """The tokens whose own text the normalizer or the splitter changes, so that the model never sees it."""
    spelling = Spelling(library)
    prefix = library.option("continuing_subword_prefix") or ""

    def survives(token: str) -> bool:
        # A token that continues a word is tried at the end of one.
        word = "a" + token.removeprefix(prefix) if prefix and token.startswith(prefix) else token
        try:
            text = spelling(word).decode()
            return any(word in seen for probe in (text, f"a {text} a") for seen in library.words(probe))
        except (UnicodeDecodeError, LibraryError):
            return True

    def is_small_letters(token: str) -> bool:
        letters = token.removeprefix(prefix)
        return token.isascii() and letters.isalpha() and letters.islower()

    # Most tokens are only small ASCII letters, which are all treated alike, so one trial settles them.
    if survives("abcxyz"):
        tokens = [token for token in tokens if not is_small_letters(token)]
    return [token for token in tokens if not survives(token)]


def _by_merges(library: Library, tokens: list[str]) -> list[str]:
    """The BPE tokens of several symbols that no merge makes."""
    prefix = library.option("continuing_subword_prefix") or ""
    suffix = library.option("end_of_word_suffix") or ""
    made = {left + right[len(prefix) :] for left, right in zip(*library.merges(), strict=True)}
    if library.option("byte_fallback"):
        made |= {f"<0x{byte:02X}>" for byte in range(256)}
    library.forget_model()
    return [token for token in tokens if token not in made and len(token.removeprefix(prefix).removesuffix(suffix)) > 1]


@once_for_each
def unreachable_tokens(library: Library) -> list[str]:
    """The tokens that no text can produce, in the order of their ids. Those with a special role are left out."""
    special = {(library.padding or {}).get("pad_id"), library.unknown_id}
    special |= {token.id for token in library.added_tokens}
    special |= {slot.id for slot in read_template(library, pair=False, add_special_tokens=True).slots}
    vocabulary = library.vocabulary()
    tokens = [token for token in sorted(vocabulary, key=vocabulary.__getitem__) if vocabulary[token] not in special]
    if library.model_type in ("WordLevel", "WordPiece"):
        return _by_words(library, tokens)
    if library.model_type == "BPE" and not library.option("ignore_merges"):
        return _by_merges(library, tokens)
    return []
