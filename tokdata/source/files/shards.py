"""How the shards of an encoded corpus are named, and the *mark*: the facts that each holds at its end."""

import json
import re
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pyarrow.parquet

from tokdata.source.remote.path import AnyPath, RemotePath, entries_of
from tokdata.source.remote.reader import open_for_reading

FORMAT_VERSION = 1
MARK_KEY = "tokdata"
_SHARD_NAME = re.compile(r"(?P<prefix>.*)-\d+-of-(?P<count>\d+)\.\w+")


def shard_name(number: int, count: int, ending: str) -> str:
    return f"part-{number:05}-of-{count:05}{ending}"


def parquet_source(path: AnyPath) -> AbstractContextManager[Any]:
    """What Arrow's Parquet reader takes. It opens a local file itself, and so reads it without Python's lock."""
    return open_for_reading(path, reads_ahead=False) if isinstance(path, RemotePath) else nullcontext(path)


def read_footer(path: AnyPath) -> pyarrow.parquet.FileMetaData:
    with parquet_source(path) as source:
        return pyarrow.parquet.read_metadata(source)


def read_mark(metadata: pyarrow.parquet.FileMetaData, path: object) -> dict[str, Any] | None:
    """What `tokdata encode` wrote in a shard's footer. None for any other Parquet file."""
    content = (metadata.metadata or {}).get(MARK_KEY.encode())
    return checked_mark(json.loads(content), path) if content else None


def checked_mark(mark: dict[str, Any], path: object) -> dict[str, Any]:
    if mark and mark["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} is in format {mark['version']}, and this tokdata reads up to {FORMAT_VERSION}. Upgrade tokdata."
        )
    return mark


def complete_shards(folder: AnyPath, ending: str = ".parquet") -> list[AnyPath]:
    """The folder's shards, if it has exactly one set of files named like `part-00000-of-00003.parquet`.

    The list is empty if it has no such set or several. A set with a shard missing is an error.
    """
    shards: list[AnyPath] = []
    sets = set()
    for path in entries_of(folder):
        match = _SHARD_NAME.fullmatch(path.name)
        if match and path.suffix == ending:
            shards.append(path)
            sets.add((match["prefix"], match["count"]))
    if len(sets) != 1:
        return []
    _, count = sets.pop()
    if len(shards) != int(count):
        raise ValueError(
            f"{folder} is incomplete: it holds {len(shards)} of its {int(count)} shards. Copy or write it again."
        )
    return shards
