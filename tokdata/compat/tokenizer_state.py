"""Reads the settings of a `tokenizers` component, for which that library has no public call."""

import json
from typing import Any


def component_as_json(component: Any) -> dict[str, Any] | None:
    """A normalizer, pre-tokenizer, post-processor or model as tokenizer.json would hold it, with defaults filled in.

    A component's pickled state is that JSON. A component that the tokenizer lacks is None, and gives None.
    """
    if component is None:
        return None
    spec: dict[str, Any] = json.loads(component.__getstate__())
    return spec
