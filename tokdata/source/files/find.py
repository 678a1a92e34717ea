"""From paths, globs and folders to files, each with the reader of its format."""

import glob
import json
import os
from pathlib import Path
from typing import Any

from tokdata.core.messages import excerpt, listing
from tokdata.source.files.arrow_file import ArrowFile, FeatherFile, ParquetFile
from tokdata.source.files.csv_file import CsvFile, TsvFile
from tokdata.source.files.file import CODECS, File
from tokdata.source.files.json_file import JsonFile, JsonLinesFile
from tokdata.source.files.line_file import LineFile, SmilesFile
from tokdata.source.files.shards import complete_shards

_FORMATS: dict[str, type[File]] = {
    ".csv": CsvFile, ".tsv": TsvFile, ".jsonl": JsonLinesFile, ".ndjson": JsonLinesFile, ".json": JsonFile,
    ".parquet": ParquetFile, ".arrow": ArrowFile, ".feather": FeatherFile, ".txt": LineFile, ".smi": SmilesFile,
}  # fmt: skip
_TABLE_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")


def _format(name: str) -> type[File] | None:
    stem, ending = os.path.splitext(name.lower())
    return _FORMATS.get(os.path.splitext(stem)[1] if ending in CODECS else ending)


def names_files(source: Any) -> bool:
    """Whether a source is a path or a list of paths, as against a list of texts."""
    if not isinstance(source, list | tuple):
        return isinstance(source, str | os.PathLike)
    if not source or not all(
        isinstance(entry, os.PathLike) or (isinstance(entry, str) and (_format(entry) or _is_corpus(entry)))
        for entry in source
    ):
        return False
    # A sentence may end in a file's name.
    return any(not isinstance(entry, str) or " " not in entry or glob.glob(entry) for entry in source)


def _is_corpus(name: str) -> bool:
    if len(name) > 1000 or not os.path.isdir(name):
        return False
    folder = Path(name)
    return (folder / "state.json").is_file() or bool(complete_shards(folder)) or _is_parquet_folder(folder)


def find_files(source: Any, max_row_bytes: int) -> list[File]:
    entries = source if isinstance(source, list | tuple) else [source]
    files = []
    for path in (path for entry in entries for path in _expand(os.fspath(entry))):
        reader = _format(path.name)
        if reader is None:
            raise ValueError(
                f"{path} does not end in one of {' '.join(_FORMATS)}, with or without {' '.join(CODECS)}. "
                "Load it with `datasets` or pandas, and pass that."
            )
        files.append(reader(path.absolute(), max_row_bytes))
    return files


def _expand(name: str) -> list[Path]:
    pattern = os.path.expanduser(name)
    if os.path.isdir(pattern):
        return _in_folder(Path(pattern))
    matches = [pattern] if os.path.isfile(pattern) else sorted(glob.glob(pattern, recursive=True))
    files = {Path(match) for match in matches if os.path.isfile(match)}
    paths, seen = list[Path](), set(files)
    for match in map(Path, matches):
        if match in files:
            paths.append(match)
        elif match.is_dir() and not seen.issuperset(_data_below(match)):
            # `**` also matches what is in the folder, and no file may be read twice.
            unseen = [path for path in _in_folder(match) if path not in seen]
            paths += unseen
            seen.update(unseen)
    if paths:
        return paths
    shown = repr(name) if len(name) < 300 else excerpt(name)
    raise FileNotFoundError(
        f"The source {shown} is not a file, and matches none. To pass it as text, use {{'text': [...]}}."
    )


def _files_below(folder: Path) -> list[Path]:
    """At any depth, less the markers, checksums and scratch folders, whose names start with "_" or "."."""
    files = []
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith(("_", ".")) or (entry.is_dir() and "=" in entry.name):  # Such as `_year=2020`.
            files += _files_below(entry) if entry.is_dir() else [entry]
    return files


def _data_below(folder: Path) -> list[Path]:
    is_named_as_data = _format(folder.name) is not None
    return [path for path in _files_below(folder) if is_named_as_data or _format(path.name)]


def _is_parquet_folder(folder: Path) -> bool:
    """Whether it is one table in many files, as Spark, Dask and pyarrow write it, and not a collection of tables."""
    if (folder / "_delta_log").exists():  # A Delta table also holds the files of its earlier versions.
        return False
    is_marked = _format(folder.name) is ParquetFile or any((folder / name).is_file() for name in _TABLE_MARKERS)
    files = _files_below(folder) if is_marked else []
    return bool(files) and all(_format(path.name) is ParquetFile for path in files)


def _in_folder(folder: Path) -> list[Path]:
    if (splits := folder / "dataset_dict.json").is_file():
        names = json.loads(splits.read_bytes())["splits"]
        raise ValueError(f"{folder} holds the splits {listing(names)}. Pass one, such as {str(folder / names[0])!r}.")
    if (state := folder / "state.json").is_file():  # From `save_to_disk`.
        return [folder / entry["filename"] for entry in json.loads(state.read_bytes()).get("_data_files", [])]
    if shards := complete_shards(folder):
        return shards
    if _is_parquet_folder(folder):
        return _files_below(folder)
    raise ValueError(
        f"The folder {folder} is from neither `save_to_disk` nor a finished `tokdata encode`, and is not one Parquet "
        f"table. Name its files with a pattern, such as {str(folder / '*.parquet')!r}, or use one that leaves it out."
    )
