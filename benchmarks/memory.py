"""Memory on a corpus of 1 GB, under Linux: python -m benchmarks.memory DATA"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from benchmarks.cells import config_path, corpus
from benchmarks.tables import print_header, print_row

COPIES = 33
PRELUDE = """
import os, re, sys, torch
from tokdata import TokenizingDataset, TokenizingStream
from torch.utils.data import DataLoader
config, source, scratch = sys.argv[1:]
os.environ["TOKDATA_CACHE"] = scratch
def megabytes(field, file="status"):
    return int(re.search(field + r":\\s+(\\d+)", open(f"/proc/self/{file}").read())[1]) // 1024
imports = megabytes("VmRSS")
"""
STREAM = """
stream = TokenizingStream(source, config, shuffle=True, max_length=512)
for _ in DataLoader(stream, batch_size=64, collate_fn=stream.collate):
    pass
print(megabytes("VmHWM") - imports)
"""
WORKER = """
dataset = TokenizingDataset(source, config, max_length=512)
def collate(rows, count=[0]):
    dataset.collate(rows)
    count[0] += 1
    return megabytes("Private_Dirty", "smaps_rollup") if count[0] % 200 == 0 else None
sizes = DataLoader(dataset, batch_size=1024, shuffle=True, num_workers=2, collate_fn=collate)
print(max(filter(None, sizes)))
"""


def write_corpus(texts, scratch):
    """Each copy has words of its own, so that the piece tables keep filling."""
    with (
        (scratch / "a.jsonl").open("w") as lines,
        pyarrow.parquet.ParquetWriter(scratch / "a.parquet", pa.schema({"text": pa.string()})) as parquet,
    ):
        for copy in range(COPIES):
            rows = [f"{text} {copy:x}{number:x}" for number, text in enumerate(texts)]
            lines.writelines(f'{{"text": {json.dumps(row)}}}\n' for row in rows)
            parquet.write_table(pa.table({"text": rows}))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        write_corpus(corpus("english", folder), Path(scratch))
        print_header("format", "a shuffled stream's peak, above the imports", "private memory of a dataset's worker")
        for name, source in {"JSON Lines": "a.jsonl", "Parquet": "a.parquet"}.items():
            sizes = []
            for script in (STREAM, WORKER):
                with tempfile.TemporaryDirectory() as own:
                    arguments = [config_path("bert", folder), Path(scratch, source), own]
                    said = subprocess.check_output([sys.executable, "-W", "ignore", "-c", PRELUDE + script, *arguments])
                sizes.append(f"{int(said)} MB")
            print_row(name, *sizes)
