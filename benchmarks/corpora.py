"""Makes the two large corpora from Debian's packages: python -m benchmarks.corpora PACKAGES DATA

PACKAGES is a folder into which `dpkg -x` has unpacked linux-source, linux-doc, python3-doc, dict-gcide and dict-wn.
"""

import gzip
import sys
import tarfile
from pathlib import Path

import pyarrow as pa

ROW_CHARACTERS = 800
CODE_BYTES = 200_000_000


def code(packages):
    """Every fifth C file of Linux, so that the rows come from all over it."""
    (archive,) = packages.glob("usr/src/linux-source-*.tar.xz")
    with tarfile.open(archive, "r|xz") as members:
        sources = (member for member in members if member.isfile() and member.name.endswith((".c", ".h")))
        for number, member in enumerate(sources):
            if number % 5 == 0:
                yield members.extractfile(member).read()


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
