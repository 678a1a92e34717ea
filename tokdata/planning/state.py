"""What saved states share. They hold only plain values, and are a stored format."""

from collections.abc import Mapping
from typing import Any

from tokdata.config.fingerprint import tokenizer_fingerprint
from tokdata.core.digest import digest
from tokdata.pipeline.pipeline import Pipeline

STATE_VERSION = 1
State = dict[str, Any]
_MISMATCHES = {"tokenizer": "another tokenizer", "data": "other data", "rules": "other rules, task or options"}


def identity_of(pipeline: Pipeline, data: str) -> dict[str, str]:
    """What a saved state must match."""
    task, settings = pipeline.task, pipeline.settings
    cut, pad = settings.truncation, settings.padding
    rules = digest(
        cut and [cut.max_length, cut.strategy, cut.from_left, cut.stride, cut.windows], pad.length, pad.multiple,
        settings.add_special_tokens, pipeline.config.library.split_special_tokens,
        task and task.identity(), pipeline.rules.get("chat_template"),
    )  # fmt: skip
    return {"tokenizer": tokenizer_fingerprint(pipeline.config.library)[:16], "data": data, "rules": rules}


def new_state(kind: str, identity: Mapping[str, str], **position: Any) -> State:
    return {"version": STATE_VERSION, "kind": kind, **identity, **position}


def check_state(state: Any, kind: str, identity: Mapping[str, str]) -> None:
    if not isinstance(state, Mapping) or state.get("kind") != kind:
        raise ValueError(f"This is not the state of a tokdata {kind}. A loader's own state goes to the loader.")
    if state["version"] > STATE_VERSION:
        raise ValueError(
            f"The state is in format {state['version']}, and this tokdata reads up to {STATE_VERSION}. Upgrade tokdata."
        )
    for name, cause in _MISMATCHES.items():
        if state.get(name) != identity.get(name):
            raise ValueError(f"The state was saved with {cause}, so resuming from it could lose or repeat rows.")
