"""What the tasks of models that write text have in common."""

from typing import Any

from tokdata.config.rules import Rules
from tokdata.core.jit import kernel
from tokdata.core.ragged import Array, Tokens
from tokdata.pipeline.spec import Output, TaskSpec


def decoder_spec(output: Output, default_rules: Rules | None = None, **more: Any) -> TaskSpec:
    """A decoder's rows hold tokens that are in no text, so they have no offsets, and it has no segments."""
    return TaskSpec(
        outputs=[output],
        default_rules=(default_rules or {}) | {"return_token_type_ids": False},
        refused_rules=("return_token_type_ids", "return_offsets_mapping", "return_special_tokens_mask"),
        packable=True,
        **more,
    )


@kernel
def _trim(ids: Array, bounds: Array, end: int) -> None:
    """Move each row's end back over any `end` tokens."""
    for row in range(len(bounds)):
        while bounds[row, 1] > bounds[row, 0] and ids[bounds[row, 1] - 1] == end:
            bounds[row, 1] -= 1


def without_end(tokens: Tokens, end: int) -> Tokens:
    """Less any end tokens that were typed at the end of the text."""
    bounds = tokens.bounds.copy()
    _trim(tokens.ids, bounds, end)
    return tokens._replace(bounds=bounds)
