"""What to do about text that a tokenizer loses, in words that the warnings and the report share."""

import json
from collections.abc import Iterable
from itertools import islice

from tokenizers import Encoding

from tokdata.config.library import Library, once_for_each
from tokdata.config.rules import Rules
from tokdata.core.messages import visible
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.fates import can_be_added, lost_characters

RESIZE = "a pretrained model then needs resize_token_embeddings"
_APART = "\0"
_MOST_NEW_TOKENS = 200
"""A longer list could hardly be pasted, and calls for another tokenizer."""


def literal(value: str | list[str]) -> str:
    """As Python code."""
    return visible(json.dumps(value, ensure_ascii=False))


def tokens_to_add(engine: Engine, lost: Iterable[str]) -> list[str]:
    """Those of some lost characters or words for which `add_tokens` is a sound remedy."""
    return list(islice((piece for piece in dict.fromkeys(lost) if _is_safe(engine, piece)), _MOST_NEW_TOKENS))


def _is_safe(engine: Engine, piece: str) -> bool:
    """An added token is cut out wherever it stands, so it must never stand inside anything that has a token."""
    if not piece or not can_be_added(engine, piece):
        return False
    if engine.has_alphabet:
        return len(piece) == 1
    words = engine.library.words(piece)
    if len(words) != 1:
        return False
    (word,), (entries, tails) = words, _joined_entries(engine.library)
    starts_inside_one = any(word[:end] + _APART in tails for end in range(1, len(word)))
    return word not in entries and not starts_inside_one


@once_for_each
def _joined_entries(library: Library) -> tuple[str, str]:
    """The model's entries as one text to search, and the same without the first character of each."""
    entries = library.vocabulary(with_added_tokens=False).keys() - {token.content for token in library.added_tokens}
    return _APART.join(entries), "".join(entry[1:] + _APART for entry in entries)


def unknown_pieces(library: Library, text: str, encoding: Encoding) -> list[str]:
    """The stretches of a text that its encoding has as the unknown token."""
    spans = zip(encoding.ids, encoding.offsets, strict=True)
    return [text[start:end] for token, (start, end) in spans if token == library.unknown_id]


def _tokens_to_spell(engine: Engine, text: str, lost: str) -> list[str]:
    """What to add for a row: whole words where the first to be lost can be added whole, and otherwise characters."""
    library = engine.library
    if (len(lost) > 1 or library.model_type == "WordLevel") and tokens_to_add(engine, [lost]):
        return tokens_to_add(engine, [lost, *unknown_pieces(library, text, library.encode([text], offsets=True)[0])])
    # A vocabulary of whole words cannot spell a word from its characters.
    if library.model_type == "WordLevel" or not tokens_to_add(engine, lost_characters(engine, lost)):
        return []
    return tokens_to_add(engine, lost_characters(engine, lost + text))


def with_added_tokens(rules: Rules, new_tokens: list[str]) -> list[str]:
    """The value for `add_tokens`. Any that were passed already stay first, so that they keep their ids."""
    return [*(rules.get("add_tokens") or ()), *new_tokens]


def remedy_for(text: str, lost: str, engine: Engine, rules: Rules) -> str:
    """Sentences to end a warning about a row, of which `lost` is the first stretch to be lost."""
    inner = text.strip()
    if lost.isspace() and lost not in inner:
        remedy = "To leave out such outer whitespace, pass strip_whitespace=True."
    elif new_tokens := _tokens_to_spell(engine, inner, lost):
        remedy = f"To spell it, pass add_tokens={literal(with_added_tokens(rules, new_tokens))}; {RESIZE}."
    else:
        remedy = "Clean the text, or use a tokenizer that can spell it."
    return f"{remedy} dataset.report() counts all that is lost, and on_unknown='error' refuses such rows."
