"""Finds Megatron's pairs of files, which may be named by either file, by their prefix or by their folder."""

import os
import re
from collections.abc import Sequence

from tokdata.core.messages import listing
from tokdata.source.files.shards import complete_shards
from tokdata.source.remote.path import AnyPath, entries_of

BIN, IDX = ".bin", ".idx"
_SPLIT = re.compile(r"(?<![a-z])(train|val|dev|test)(?:ing|id|idation)?(?![a-z])")


def with_ending(path: AnyPath, ending: str) -> AnyPath:
    return path.with_name(path.name.removesuffix(path.suffix) + ending)


def is_half_of_a_pair(path: AnyPath) -> bool:
    """Going by its ending alone."""
    return path.suffix in (BIN, IDX)


def names_a_pair(name: str) -> bool:
    """Whether it is the prefix of a local pair, or one of its files."""
    prefix = os.path.expanduser(name[:-4] if name.endswith((BIN, IDX)) else name)
    return os.path.isfile(prefix + IDX) and os.path.isfile(prefix + BIN)


def pair_of(path: AnyPath) -> tuple[AnyPath, AnyPath]:
    """The .bin file and the .idx file, given either."""
    other = with_ending(path, IDX if path.suffix == BIN else BIN)
    if not other.is_file():
        raise FileNotFoundError(
            f"{path} would be half of a pair in Megatron's format, but {other.name} is not beside it. Copy that too, "
            "or leave the file out. If it is in another format, name that with format= of Files."
        )
    return (path, other) if path.suffix == BIN else (other, path)


def pairs_in(folder: AnyPath) -> list[AnyPath]:
    """Both files of each pair in a folder. A folder with no index has none, whatever else ends in .bin."""
    halves = [path for path in entries_of(folder) if is_half_of_a_pair(path) and not path.name.startswith(".")]
    if not any(path.suffix == IDX for path in halves):
        return []
    complete_shards(folder, IDX)
    _check_one_split(folder, halves)
    return halves


def _check_one_split(folder: AnyPath, paths: Sequence[AnyPath]) -> None:
    """Rows for validation must not join those for training unnoticed."""
    splits = {split for path in paths for split in _SPLIT.findall(path.name.lower())[-1:]}
    if len(splits) > 1:
        raise ValueError(
            f"The names of the files in {folder} suggest the splits {listing(sorted(splits))}. Name those to read with "
            f"a pattern, such as {str(folder / '*train*.idx')!r}."
        )
