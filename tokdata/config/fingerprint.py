"""A tokenizer's fingerprint. Stored corpora and saved states hold it, so its recipe may never change."""

import hashlib
import json

from tokdata.config.library import Library, LibraryError, once_for_each
from tokdata.config.template import read_template

_PROBES = ("a", "Hello, World's 12345 cafés.", "x = f(y)\n    ab  CCl", "中文 한국어 Ёж ﬁ")


def _ids(library: Library, text: str) -> list[int] | None:
    """The ids of a text, or None if they are random or the tokenizer fails on it."""
    if library.option("dropout"):
        return None
    try:
        return library.encode([text], offsets=False)[0].ids
    except LibraryError:
        return None


@once_for_each
def tokenizer_fingerprint(library: Library) -> str:
    """A digest of the vocabulary, the merges, the template and the ids of a few texts.

    The file itself is not hashed, because each version of `tokenizers` and each wrapper writes it differently.
    """
    facts = [
        sorted(library.vocabulary().items()),
        library.merges() if library.model_type == "BPE" else None,
        [_ids(library, text) for text in _PROBES],
        [slot.id for slot in read_template(library, pair=False, add_special_tokens=True).slots],
    ]
    library.forget_model()
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()
