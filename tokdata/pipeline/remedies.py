"""What to do about text that a tokenizer loses, in words that the warnings and the report share."""

import json
from collections.abc import Iterable
from itertools import islice

from tokdata.config.rules import Rules
from tokdata.core.messages import visible
from tokdata.tokenize.engine import Engine
from tokdata.tokenize.fates import can_be_added, lost_characters

RESIZE = "a pretrained model then needs resize_token_embeddings"
_MOST_NEW_TOKENS = 200
"""A longer list could hardly be pasted, and calls for another tokenizer."""


def literal(value: str | list[str]) -> str:
    """As Python code."""
    return visible(json.dumps(value, ensure_ascii=False))


def tokens_to_add(engine: Engine, lost: Iterable[str]) -> list[str]:
    """Those of some lost characters for which `add_tokens` is a sound remedy."""
    return list(islice((char for char in lost if can_be_added(engine, char)), _MOST_NEW_TOKENS))


def with_added_tokens(rules: Rules, new_tokens: list[str]) -> list[str]:
    """The value for `add_tokens`. Any that were passed already stay first, so that they keep their ids."""
    return [*(rules.get("add_tokens") or ()), *new_tokens]


def remedy_for(text: str, lost: str, engine: Engine, rules: Rules) -> str:
    """Sentences to end a warning about a row, of which `lost` is the first stretch to be lost."""
    inner = text.strip()
    if lost.isspace() and lost not in inner:
        remedy = "To leave out such outer whitespace, pass strip_whitespace=True."
    elif tokens_to_add(engine, lost_characters(engine, lost)):
        new_tokens = tokens_to_add(engine, lost_characters(engine, lost + inner))
        remedy = f"To spell it, pass add_tokens={literal(with_added_tokens(rules, new_tokens))}; {RESIZE}."
    else:
        remedy = "Clean the text, or use a tokenizer that can spell it."
    return f"{remedy} dataset.report() counts all that is lost, and on_unknown='error' refuses such rows."
