"""Which class reads a file, going by its ending and the options of `Files`."""

import os

from tokdata.core.messages import excerpt, listing
from tokdata.source.files.arrow_file import ArrowFile, FeatherFile
from tokdata.source.files.conll_file import ConllFile
from tokdata.source.files.csv_file import CsvFile, TsvFile
from tokdata.source.files.document_file import DocumentFile
from tokdata.source.files.fasta_file import FastaFile
from tokdata.source.files.file import CODECS, File
from tokdata.source.files.json_file import JsonFile, JsonLinesFile
from tokdata.source.files.line_file import LineFile, SmilesFile
from tokdata.source.files.options import ReadingOptions
from tokdata.source.files.parquet_file import ParquetFile
from tokdata.source.remote.path import AnyPath

_READERS: dict[str, type[File]] = {
    ".csv": CsvFile, ".tsv": TsvFile, ".jsonl": JsonLinesFile, ".ndjson": JsonLinesFile, ".json": JsonFile,
    ".parquet": ParquetFile, ".arrow": ArrowFile, ".feather": FeatherFile, ".txt": LineFile, ".smi": SmilesFile,
    ".conll": ConllFile, ".conllu": ConllFile,
    ".fasta": FastaFile, ".fa": FastaFile, ".faa": FastaFile, ".fna": FastaFile,
}  # fmt: skip
_FORMATS = {ending[1:]: reader for ending, reader in _READERS.items()} | {"document": DocumentFile}


def reader_by_name(name: str) -> type[File] | None:
    """The class that reads a file of this name, going by its ending before any `.gz` or the like."""
    stem, ending = os.path.splitext(name.lower())
    if ending in CODECS:
        _, ending = os.path.splitext(stem)
    return _READERS.get(ending)


def reader_of(path: AnyPath, options: ReadingOptions) -> type[File]:
    reader = reader_by_name(path.name)
    if options.format is not None:
        if options.format not in _FORMATS:
            raise ValueError(f"format takes one of {listing(_FORMATS)}; got {excerpt(options.format)}.")
        reader = _FORMATS[options.format]
    elif (options.columns or options.separator) and reader in (None, LineFile, SmilesFile):
        reader = TsvFile
    if reader is None:
        remedy = options.as_call(repr(str(path)), format="tsv")
        if path.suffix.lower() == ".zip":
            remedy = repr(f"zip://train.csv::{path}")
        raise ValueError(
            f"{path} does not end in one of {' '.join(_READERS)}, with or without {' '.join(CODECS)}, and is no "
            f"uncompressed Megatron .bin or .idx. If it holds one of those formats, say which, as in {remedy}. "
            "To make each whole file a row, pass format='document'. Otherwise load it with `datasets` or pandas, and "
            "pass that."
        )
    if needless := sorted(options.given().keys() - {"format", *reader.takes_options}):
        raise ValueError(f"{needless[0]}= does not apply to the format of {path}. Leave it out, or pass format= too.")
    return reader
