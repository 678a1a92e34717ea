"""What saved states share. They hold only plain values, and are a stored format."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokdata.config.fingerprint import tokenizer_fingerprint
from tokdata.core.digest import digest
from tokdata.pipeline.pipeline import Pipeline

STATE_VERSION = 1
State = dict[str, Any]
# For each part of a state's identity: what differs if it does not match, and the remedy.
_MISMATCHES = {
    "tokenizer": ("another tokenizer", "Use the tokenizer that it was saved with"),
    "data": ("other data", "Use the same rows in the same order"),
    "rules": (
        "other rules, task or options",
        "One of these has changed: truncation, padding, special tokens, the task, the chat template, the options of "
        "pack, blocks or mix, or a stream's shuffle, seed, buffer_bytes, even or repeat. Restore the old values",
    ),
}


def identity_of(pipeline: Pipeline, data: str) -> dict[str, str]:
    """The digests of the tokenizer, the data and the rules, which a saved state must match."""
    settings = pipeline.settings
    library = pipeline.config.library
    cut = settings.truncation
    rules = digest(
        None if cut is None else [cut.max_length, cut.strategy, cut.from_left, cut.stride, cut.windows],
        settings.padding.length,
        settings.padding.multiple,
        settings.add_special_tokens,
        library.split_special_tokens,
        None if pipeline.task is None else pipeline.task.identity(),
        pipeline.rules.get("chat_template"),
    )
    if variables := pipeline.rules.get("chat_template_kwargs"):  # Only if given, so that older states stay valid.
        rules = digest(rules, sorted(variables.items()))
    return {"tokenizer": tokenizer_fingerprint(library)[:16], "data": data, "rules": rules}


def joined_identity(parts: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """The identity of several datasets or streams together."""
    return {name: digest(*(part.get(name) for part in parts)) for name in _MISMATCHES}


def new_state(kind: str, identity: Mapping[str, str], **position: Any) -> State:
    """A state to save. `kind` says what saves it, and `position` how far that has got."""
    return {"version": STATE_VERSION, "kind": kind, **identity, **position}


def check_state(state: Any, kind: str, identity: Mapping[str, str]) -> None:
    """Refuse a state of another kind, in a later format, or with another identity."""
    if not isinstance(state, Mapping) or state.get("kind") != kind:
        raise ValueError(f"This is not the state of a tokdata {kind}. A loader's own state goes to the loader.")
    if state["version"] > STATE_VERSION:
        raise ValueError(
            f"The state is in format {state['version']}, and this tokdata reads up to {STATE_VERSION}. Upgrade tokdata."
        )
    for name, (cause, remedy) in _MISMATCHES.items():
        if state.get(name) != identity.get(name):
            raise ValueError(
                f"The state was saved with {cause}, so resuming from it could lose or repeat rows. "
                f"{remedy}, or start without the state."
            )
