"""A tokenizer for text that goes on from other text, as an answer goes on from its prompt."""

from tokdata.config.declared import byte_level_prefix, prefix_marker
from tokdata.config.editing import edited
from tokdata.config.library import Library, LibraryError


def without_prefix(library: Library) -> Library:
    """The library without the space that it puts before each text. If it puts none, that is the library itself."""
    changes = prefix_marker(library, wanted=False, after_added_tokens_too=False) | byte_level_prefix(library, False)
    if not changes:
        return library
    continuing = edited(library, changes)
    # T5 drops all spaces, and marks every word in the same step. Without that step its words would run together.
    try:
        start, whole = library.encode(["a", "a b c"], offsets=True)
        (rest,) = continuing.encode([" b c"], offsets=True)
    except LibraryError:
        return library
    return continuing if "".join(start.tokens + rest.tokens) == "".join(whole.tokens) else library
