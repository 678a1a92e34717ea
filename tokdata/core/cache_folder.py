"""Where tokdata keeps what it can make again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if own_folder := os.environ.get("TOKDATA_CACHE"):
        return Path(own_folder)
    if user_folder := os.environ.get("XDG_CACHE_HOME"):
        return Path(user_folder, "tokdata")
    return Path.home() / ".cache" / "tokdata"
