"""A short hash. Saved states hold its results, so its recipe may never change."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(*facts: Any) -> str:
    """Of arrays and plain values."""
    total = hashlib.blake2b(digest_size=8)
    for fact in facts:
        is_array = isinstance(fact, np.ndarray)
        total.update(np.ascontiguousarray(fact).data if is_array else json.dumps(fact, default=str).encode())
    return total.hexdigest()
