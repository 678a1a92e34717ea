"""From paths, globs and folders to files, each with the reader of its format."""

import glob
import json
import os
from pathlib import Path
from typing import Any

from tokdata.notices import excerpt, listing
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
    return os.path.isfile(os.path.join(name, "state.json")) or bool(complete_shards(Path(name)))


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
    if paths := [Path(match) for match in matches if os.path.isfile(match)]:
        return paths
    shown = repr(name) if len(name) < 300 else excerpt(name)
    raise FileNotFoundError(
        f"The source {shown} is not a file, and matches none. To pass it as text, use {{'text': [...]}}."
    )


def _in_folder(folder: Path) -> list[Path]:
    if (splits := folder / "dataset_dict.json").is_file():
        names = json.loads(splits.read_bytes())["splits"]
        raise ValueError(f"{folder} holds the splits {listing(names)}. Pass one, such as {str(folder / names[0])!r}.")
    if (state := folder / "state.json").is_file():  # From `save_to_disk`.
        return [folder / entry["filename"] for entry in json.loads(state.read_bytes()).get("_data_files", [])]
    if shards := complete_shards(folder):
        return shards
    raise ValueError(
        f"The folder {folder} is from neither `save_to_disk` nor a finished `tokdata encode`. Name its files with "
        f"a pattern, such as {str(folder / '*.parquet')!r}."
    )
