"""Turns paths, globs and folders into files, each with the reader of its format."""

import glob
import json
import os
from pathlib import Path
from typing import Any

from tokdata.core.messages import excerpt, listing
from tokdata.source.files.arrow_file import ArrowFile, FeatherFile
from tokdata.source.files.csv_file import CsvFile, TsvFile
from tokdata.source.files.file import CODECS, File
from tokdata.source.files.json_file import JsonFile, JsonLinesFile
from tokdata.source.files.line_file import LineFile, SmilesFile
from tokdata.source.files.parquet_file import ParquetFile
from tokdata.source.files.shards import complete_shards

_READERS: dict[str, type[File]] = {
    ".csv": CsvFile, ".tsv": TsvFile, ".jsonl": JsonLinesFile, ".ndjson": JsonLinesFile, ".json": JsonFile,
    ".parquet": ParquetFile, ".arrow": ArrowFile, ".feather": FeatherFile, ".txt": LineFile, ".smi": SmilesFile,
}  # fmt: skip
_TABLE_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")
"""Spark and Dask leave one of these files in a folder that they have written a table to."""
_LONGEST_FOLDER_NAME = 1000
_LONGEST_SHOWN_NAME = 300


def _reader_for(name: str) -> type[File] | None:
    """The class that reads a file of this name, going by its ending before any `.gz` or the like."""
    stem, ending = os.path.splitext(name.lower())
    if ending in CODECS:
        _, ending = os.path.splitext(stem)
    return _READERS.get(ending)


def names_files(source: Any) -> bool:
    """Whether a source is a path or a list of paths, as against a list of texts."""
    if not isinstance(source, list | tuple):
        return isinstance(source, str | os.PathLike)
    return all(map(_may_be_a_path, source)) and not all(map(_may_be_a_sentence, source))


def _may_be_a_path(entry: object) -> bool:
    """Whether it is a path object, or a string that has a known ending or names a folder of data."""
    if isinstance(entry, str):
        return _reader_for(entry) is not None or _is_data_folder(entry)
    return isinstance(entry, os.PathLike)


def _may_be_a_sentence(entry: object) -> bool:
    """Whether it is a string such as "see notes.txt", which has a space and matches no file."""
    return isinstance(entry, str) and " " in entry and not glob.glob(entry)


def _is_data_folder(name: str) -> bool:
    """Whether it names a folder from `save_to_disk` or `tokdata encode`, or one that is a Parquet table."""
    if len(name) > _LONGEST_FOLDER_NAME or not os.path.isdir(name):
        return False
    folder = Path(name)
    return (folder / "state.json").is_file() or bool(complete_shards(folder)) or _is_parquet_folder(folder)


def find_files(source: Any, max_row_bytes: int) -> list[File]:
    """The files that a path, a glob, a folder or a list of those stands for, in order."""
    entries = source if isinstance(source, list | tuple) else [source]
    files = []
    for entry in entries:
        for path in _expand(os.fspath(entry)):
            reader = _reader_for(path.name)
            if reader is None:
                raise ValueError(
                    f"{path} does not end in one of {' '.join(_READERS)}, with or without {' '.join(CODECS)}. "
                    "Load it with `datasets` or pandas, and pass that."
                )
            files.append(reader(path.absolute(), max_row_bytes))
    return files


def _expand(name: str) -> list[Path]:
    """The files that one path, glob or folder stands for."""
    pattern = os.path.expanduser(name)
    if os.path.isdir(pattern):
        return _files_of_data_folder(Path(pattern))
    if os.path.isfile(pattern):
        return [Path(pattern)]
    paths = _files_matching(pattern)
    if not paths:
        shown = repr(name) if len(name) < _LONGEST_SHOWN_NAME else excerpt(name)
        raise FileNotFoundError(
            f"The source {shown} is not a file, and matches none. To pass it as text, use {{'text': [...]}}."
        )
    return paths


def _files_matching(pattern: str) -> list[Path]:
    """The files that a glob matches, and those of the data folders that it matches."""
    matches = [Path(match) for match in sorted(glob.glob(pattern, recursive=True))]
    matched_files = {match for match in matches if os.path.isfile(match)}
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


def _files_below(folder: Path) -> list[Path]:
    """The folder's files at any depth, except markers, checksums and whatever is in a scratch folder."""
    files = []
    for entry in sorted(folder.iterdir()):
        is_hidden = entry.name.startswith(("_", "."))
        if entry.is_dir():
            is_partition = "=" in entry.name  # A partition such as `_year=2020` is data despite its first character.
            if is_partition or not is_hidden:
                files += _files_below(entry)
        elif not is_hidden:
            files.append(entry)
    return files


def _data_files_below(folder: Path) -> list[Path]:
    """The files below a folder that have a known ending. In a folder named like `rows.csv`, all files count."""
    files = _files_below(folder)
    if _reader_for(folder.name) is not None:
        return files
    return [path for path in files if _reader_for(path.name) is not None]


def _is_parquet_folder(folder: Path) -> bool:
    """Whether it is one table in many files, as Spark, Dask and pyarrow write it, and not a collection of tables."""
    if (folder / "_delta_log").exists():  # A Delta table also holds the files of its earlier versions.
        return False
    is_named_as_table = _reader_for(folder.name) is ParquetFile
    if not is_named_as_table and not any((folder / name).is_file() for name in _TABLE_MARKERS):
        return False
    files = _files_below(folder)
    return len(files) > 0 and all(_reader_for(path.name) is ParquetFile for path in files)


def _files_of_data_folder(folder: Path) -> list[Path]:
    """The files of a folder from `save_to_disk` or `tokdata encode`, or of a Parquet table. Any other is an error."""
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
    raise ValueError(
        f"The folder {folder} is from neither `save_to_disk` nor a finished `tokdata encode`, and is not one Parquet "
        f"table. Name its files with a pattern, such as {str(folder / '*.parquet')!r}, or use one that leaves it out."
    )
