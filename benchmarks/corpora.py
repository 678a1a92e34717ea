"""Makes the three large corpora from Debian's packages: python -m benchmarks.corpora PACKAGES DATA

PACKAGES is a folder into which `dpkg -x` has unpacked linux-source, linux-doc, python3-doc, dict-gcide and dict-wn.
"""

import gzip
import json
import sys
import tarfile
from pathlib import Path

import pyarrow as pa
import xxhash

ROW_CHARACTERS = 800
CODE_BYTES = 200_000_000
DOCUMENT_BYTES = 2_000_000
"""The few larger files are generated lists of hardware registers."""


def code(packages):
    """Every fifth C file of Linux, so that the rows come from all over it."""
    (archive,) = packages.glob("usr/src/linux-source-*.tar.xz")
    with tarfile.open(archive, "r|xz") as members:
        sources = (member for member in members if member.isfile() and member.name.endswith((".c", ".h")))
        for number, member in enumerate(sources):
            if number % 5 == 0:
                yield members.extractfile(member).read()


def write_documents(packages, path):
    """Every distinct text file of Linux as one document, in JSON Lines."""
    (archive,) = packages.glob("usr/src/linux-source-*.tar.xz")
    seen = set()
    with tarfile.open(archive, "r|xz") as members, path.open("w", encoding="utf-8") as lines:
        for member in members:
            content = members.extractfile(member).read() if member.isfile() else b""
            is_text = 0 < len(content) <= DOCUMENT_BYTES and b"\0" not in content
            if is_text and (key := xxhash.xxh3_64_intdigest(content)) not in seen:
                seen.add(key)
                row = {"id": member.name, "text": content.decode(errors="ignore")}
                lines.write(json.dumps(row, ensure_ascii=False) + "\n")
    print(f"{path}: {len(seen):,} documents, {path.stat().st_size / 1e6:.0f} MB")


def prose(packages):
    """Two dictionaries, and the sources of two manuals with their translations."""
    for path in sorted(packages.glob("usr/share/dictd/*.dict.dz")):
        yield gzip.decompress(path.read_bytes())
    for path in sorted(packages.glob("usr/share/doc/*/html/_sources/**/*.txt")):
        yield path.read_bytes()


def write(documents, path, most_bytes=None):
    """Distinct rows of equal length, as an Arrow file with a `text` column."""
    rows, size = {}, 0
    for document in documents:
        text = document.decode(errors="ignore")
        for start in range(0, len(text), ROW_CHARACTERS):
            row = text[start : start + ROW_CHARACTERS]
            size += 0 if row in rows else len(row.encode())
            rows[row] = None
        if most_bytes and size >= most_bytes:
            break
    table = pa.table({"text": list(rows)})
    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table, max_chunksize=10_000)
    print(f"{path}: {len(rows):,} rows, {size / 1e6:.0f} MB")


if __name__ == "__main__":
    packages, data = map(Path, sys.argv[1:])
    write(code(packages), data / "code.arrow", CODE_BYTES)
    write(prose(packages), data / "prose.arrow")
    write_documents(packages, data / "documents.jsonl")
