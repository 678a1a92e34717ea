"""How the shards of an encoded corpus are named and marked."""

import json
import re
from pathlib import Path
from typing import Any

import pyarrow.parquet

FORMAT_VERSION = 1
MARK_KEY = "tokdata"
_NUMBERED = re.compile(r"(.*)-(\d+)-of-(\d+)\.parquet")


def shard_name(number: int, count: int) -> str:
    return f"part-{number:05}-of-{count:05}.parquet"


def read_mark(metadata: pyarrow.parquet.FileMetaData, path: Path) -> dict[str, Any] | None:
    """What `tokdata encode` wrote in a shard's footer. None for any other Parquet file."""
    content = (metadata.metadata or {}).get(MARK_KEY.encode())
    mark: dict[str, Any] | None = content and json.loads(content)
    if mark and mark["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} is in format {mark['version']}, and this tokdata reads up to {FORMAT_VERSION}. Upgrade tokdata."
        )
    return mark


def complete_shards(folder: Path) -> list[Path]:
    """The folder's one numbered set of Parquet shards, or nothing if it has none or several."""
    matches = [match for path in sorted(folder.iterdir()) if (match := _NUMBERED.fullmatch(path.name))]
    if len({(match[1], match[3]) for match in matches}) != 1:
        return []
    if len(matches) != int(matches[0][3]):
        raise ValueError(f"{folder} is incomplete: it holds {len(matches)} of its {int(matches[0][3])} shards.")
    return [folder / match[0] for match in matches]
