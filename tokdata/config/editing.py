"""Changes to a tokenizer's config. Each makes a new `Library`, and leaves the rest of the config's text as it is."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tokdata.config.library import Library, Spec
from tokdata.core.messages import excerpt

_BEFORE_A_KEY_OR_VALUE = re.compile(r"[\s,:]*")


def _entries(config: str) -> Iterator[tuple[str, str]]:
    """Each key at the top of a config, with its value as the JSON text that stands there."""
    decoder = json.JSONDecoder()
    at = _next_start(config, config.index("{") + 1)
    while config[at] != "}":
        key, end = decoder.raw_decode(config, at)
        start = _next_start(config, end)
        _, end = decoder.raw_decode(config, start)
        yield key, config[start:end]
        at = _next_start(config, end)


def _next_start(config: str, at: int) -> int:
    match = _BEFORE_A_KEY_OR_VALUE.match(config, at)
    assert match is not None
    return match.end()


def edited_text(config: str, components: Mapping[str, Any]) -> str:
    """The text of a config with some components, such as "normalizer", replaced.

    The others are copied and not parsed and written again, which could round Unigram's scores differently.
    """
    entries = dict(_entries(config))
    entries |= {key: json.dumps(value, ensure_ascii=False) for key, value in components.items()}
    return "{\n" + ",\n".join(f'  "{key}": {value}' for key, value in entries.items()) + "\n}\n"


def edited(library: Library, components: Mapping[str, Any]) -> Library:
    """The library with some components replaced. With none, it is the library itself."""
    if not components:
        return library
    return Library(edited_text(library.config, components), library.split_special_tokens)


def in_sequence(steps: list[Spec], plural: str) -> Spec | None:
    """Steps as one component. `plural` is what a Sequence of their kind calls them, such as "normalizers"."""
    if len(steps) > 1:
        return {"type": "Sequence", plural: steps}
    return steps[0] if steps else None


def new_token(content: str, *, special: bool) -> Spec:
    """An added token with the settings that `transformers` gives one. A special token is matched as it is typed."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False}
    return {"content": content, **flags, "normalized": not special, "special": special}


def with_added_tokens(library: Library, tokens: Iterable[Spec]) -> Library:
    """The library with these added tokens. One that it has keeps its id, and a new one takes the next."""
    before = {token.content: token._asdict() for token in library.added_tokens}
    after = dict(before)
    new_ids: dict[str, int] = {}
    for token in tokens:
        content = token["content"]
        token_id = library.id_of(content)
        if token_id is None:
            token_id = new_ids.setdefault(content, library.largest_id + 1 + len(new_ids))
        after[content] = {"id": token_id, **token}
    if after == before:
        return library
    extended = edited(library, {"added_tokens": sorted(after.values(), key=lambda token: token["id"])})
    # The library numbers a new token by the size of the vocabulary, whatever id the config gives it.
    for content, token_id in new_ids.items():
        if extended.id_of(content) != token_id:
            raise ValueError(
                f"The token {excerpt(content)} cannot be added: the vocabulary has gaps in its ids, so `tokenizers` "
                "would give it an id that is not after all the others. Add it to the config's own vocabulary."
            )
    return extended
