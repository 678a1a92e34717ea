"""Turns paths, URLs, globs and folders into files, each with the reader of its format."""

import glob
import json
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from tokdata.core.messages import excerpt, listing
from tokdata.core.threads import for_each
from tokdata.source.files.file import File
from tokdata.source.files.formats import reader_by_name, reader_of
from tokdata.source.files.megatron_file import MegatronFile
from tokdata.source.files.megatron_names import (
    BIN,
    IDX,
    is_half_of_a_pair,
    names_a_pair,
    pair_of,
    pairs_in,
    with_ending,
)
from tokdata.source.files.options import Files, ReadingOptions
from tokdata.source.files.parquet_file import ParquetFile
from tokdata.source.files.shards import complete_shards
from tokdata.source.remote.downloads import REQUESTS_AT_ONCE, downloaded
from tokdata.source.remote.path import AnyPath, RemotePath, entries_of
from tokdata.source.remote.urls import is_url, is_web_url, without_credentials

_TABLE_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")
"""Spark and Dask leave one of these files in a folder that they have written a table to."""
_LONGEST_FOLDER_NAME = 1000
_LONGEST_SHOWN_NAME = 300


def names_files(source: Any) -> bool:
    """Whether a source is a path or a list of paths, as against a list of texts."""
    if not isinstance(source, list | tuple):
        return isinstance(source, str | os.PathLike | Files)
    return all(map(_may_be_a_path, source)) and not all(map(_may_be_a_sentence, source))


def _may_be_a_path(entry: object) -> bool:
    """Whether it is a path object, or a string that has a known ending or names a folder of data."""
    if not isinstance(entry, str):
        return isinstance(entry, os.PathLike | Files)
    if is_url(entry):  # A web address with no known ending is text, which a model may be meant to classify.
        return not is_web_url(entry) or reader_by_name(without_credentials(entry)) is not None
    return reader_by_name(entry) is not None or names_a_pair(entry) or _is_data_folder(entry)


def _may_be_a_sentence(entry: object) -> bool:
    """Whether it is a string such as "see notes.txt", which has a space and matches no file."""
    if not isinstance(entry, str) or " " not in entry:
        return False
    return not (is_url(entry) or glob.glob(entry) or names_a_pair(entry))


def _is_data_folder(name: str) -> bool:
    """Whether it names a folder from `save_to_disk` or `tokdata encode`, a Parquet table, or Megatron's files."""
    if len(name) > _LONGEST_FOLDER_NAME or not os.path.isdir(name):
        return False
    folder = Path(name)
    if (folder / "state.json").is_file() or complete_shards(folder) or _is_parquet_folder(folder):
        return True
    return any(names_a_pair(str(path)) for path in folder.glob(f"*{IDX}"))


def find_files(source: Any, max_row_bytes: int, *, downloads: bool = False) -> list[File]:
    """The files that a path, a URL, a glob, a folder, a `Files` or a list of those stands for, in order.

    With `downloads`, remote files are read from copies in the cache folder.
    """
    named = []
    for entry in source if isinstance(source, list | tuple) else [source]:
        given = entry if isinstance(entry, Files) else Files(entry)
        named += [(path, given.options) for name in given.paths for path in _expand(name, given.filesystem)]
    found = _with_readers(named)
    remote = [path for paths, _, _ in found for path in paths if isinstance(path, RemotePath)]
    copies: dict[Any, Path] = dict(downloaded(remote)) if downloads and remote else {}
    files = []
    for (path, *beside), reader, options in found:
        files.append(file := reader(copies.get(path, path), max_row_bytes, options, path))
        if isinstance(file, MegatronFile):
            (index,) = beside
            file.index = File(copies.get(index, index), max_row_bytes, options, index)
    if remote and not downloads:  # A stream needs every Parquet footer and every index, and each takes requests.
        for_each(lambda file: file.part_sizes(), files, REQUESTS_AT_ONCE)
    return files


def _with_readers(
    named: list[tuple[AnyPath, ReadingOptions]],
) -> list[tuple[tuple[AnyPath, ...], type[File], ReadingOptions]]:
    """Each file with the class that reads it. A Megatron pair is one entry, also if both of its files are named."""
    bins = {str(path) for path, _ in named if path.suffix == BIN}
    found: list[tuple[tuple[AnyPath, ...], type[File], ReadingOptions]] = []
    for path, options in named:
        if options.given() or not is_half_of_a_pair(path):
            found.append(((path,), reader_of(path, options), options))
        elif path.suffix == BIN or str(with_ending(path, BIN)) not in bins:
            found.append((pair_of(path), MegatronFile, options))
    return found


def path_of(name: str, filesystem: Any = None) -> AnyPath:
    if filesystem is None and name.startswith("file://") and "::" not in name:
        return Path(url2pathname(urlsplit(name).path))
    if filesystem is not None or is_url(name):
        return RemotePath.of(name, filesystem)
    return Path(os.path.expanduser(name))


def _expand(name: str, filesystem: Any) -> list[AnyPath]:
    """The files that one path, glob or folder stands for."""
    paths = _matched_files(name, filesystem)
    if not paths and not (
        is_web_url(name) and "?" in name
    ):  # Megatron names a pair by the prefix that its files share.
        paths = _matched_files(name + IDX, filesystem)
    if not paths:
        public = without_credentials(name)
        shown = repr(public) if len(public) < _LONGEST_SHOWN_NAME else excerpt(public)
        remedy = "To pass it as text, use {'text': [...]}."
        if is_url(name):
            remedy = "Check the address, and for an archive the path inside it."
        raise FileNotFoundError(f"The source {shown} is not a file, and matches none. {remedy}")
    return paths


def _matched_files(name: str, filesystem: Any) -> list[AnyPath]:
    path = path_of(name, filesystem)
    matches: list[AnyPath]
    if isinstance(path, RemotePath):
        matches = [*path.matches()]
    elif name and os.path.exists(path):
        matches = [path.absolute()]
    else:
        pattern = str(path) if is_url(name) else os.path.expanduser(name)
        matches = [Path(match).absolute() for match in sorted(glob.glob(pattern, recursive=True))]
    is_named_folder = len(matches) == 1 and matches[0].name == path.name and matches[0].is_dir()
    return _files_of_data_folder(matches[0]) if is_named_folder else _files_among(matches)


def _files_among(matches: list[AnyPath]) -> list[AnyPath]:
    """The files that a glob has matched, and those of the data folders that it has matched."""
    matched_files = {match for match in matches if match.is_file()}
    # `**` matches both a folder and the files in it, and no file may be read twice.
    included = set(matched_files)
    paths = []
    for match in matches:
        if match in matched_files:
            paths.append(match)
        elif match.is_dir() and not included.issuperset(_data_files_below(match)):
            further = [path for path in _files_of_data_folder(match) if path not in included]
            paths += further
            included.update(further)
    return paths


def _files_below(folder: AnyPath) -> list[AnyPath]:
    """The folder's files at any depth, except markers, checksums and whatever is in a scratch folder."""
    files: list[AnyPath] = []
    for entry in entries_of(folder):
        is_hidden = entry.name.startswith(("_", "."))
        if entry.is_dir():
            is_partition = "=" in entry.name  # A partition such as `_year=2020` is data despite its first character.
            if is_partition or not is_hidden:
                files += _files_below(entry)
        elif not is_hidden:
            files.append(entry)
    return files


def _data_files_below(folder: AnyPath) -> list[AnyPath]:
    """The files below a folder that have a known ending. In a folder named like `rows.csv`, all files count."""
    files = _files_below(folder)
    if reader_by_name(folder.name) is not None:
        return files
    indexed = {str(with_ending(path, BIN)) for path in files if path.suffix == IDX}
    return [path for path in files if reader_by_name(path.name) is not None or str(path) in indexed]


def _is_parquet_folder(folder: AnyPath) -> bool:
    """Whether it is one table in many files, as Spark, Dask and pyarrow write it, and not a collection of tables."""
    if (folder / "_delta_log").exists():  # A Delta table also holds the files of its earlier versions.
        return False
    is_named_as_table = reader_by_name(folder.name) is ParquetFile
    if not is_named_as_table and not any((folder / name).is_file() for name in _TABLE_MARKERS):
        return False
    files = _files_below(folder)
    return len(files) > 0 and all(reader_by_name(path.name) is ParquetFile for path in files)


def _files_of_data_folder(folder: AnyPath) -> list[AnyPath]:
    """The files of a folder from `save_to_disk` or `tokdata encode`, a Parquet table, or Megatron's."""
    splits_file = folder / "dataset_dict.json"
    if splits_file.is_file():
        names = json.loads(splits_file.read_bytes())["splits"]
        raise ValueError(f"{folder} holds the splits {listing(names)}. Pass one, such as {str(folder / names[0])!r}.")
    state_file = folder / "state.json"  # `save_to_disk` lists its files here.
    if state_file.is_file():
        return [folder / entry["filename"] for entry in json.loads(state_file.read_bytes()).get("_data_files", [])]
    shards = complete_shards(folder)
    if shards:
        return shards
    if _is_parquet_folder(folder):
        return _files_below(folder)
    if halves := pairs_in(folder):
        return halves
    raise ValueError(
        f"The folder {folder} is from neither `save_to_disk` nor a finished `tokdata encode`, and is not one Parquet "
        f"table. Name its files with a pattern, such as {str(folder / '*.parquet')!r}, or use one that leaves it out."
    )
