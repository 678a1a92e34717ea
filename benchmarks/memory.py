"""Memory on a corpus of 3 GB, under Linux: python -m benchmarks.memory DATA"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from benchmarks.cells import config_path, corpus

COPIES = 100
PRELUDE = """
import os, re, sys, time, torch, tokdata, tokdata.cli
from torch.utils.data import DataLoader
config, source, scratch = sys.argv[1:]
os.environ["TOKDATA_CACHE"] = scratch
def megabytes(field, file="status"):
    return int(re.search(field + r":\\s+(\\d+)", open(f"/proc/self/{file}").read())[1]) // 1024
imports, start = megabytes("VmRSS"), time.perf_counter()
"""
PEAK = """
print(f"peak {megabytes('VmHWM') - imports} MB above the imports, {time.perf_counter() - start:.0f} s")
"""
STREAM = """
stream = tokdata.TokenizingStream(source, config, shuffle=True, max_length=512)
for _ in DataLoader(stream, batch_size=64, collate_fn=stream.collate):
    pass
"""
ENCODE = """
tokdata.cli.app(["encode", config, source, "--out", f"{scratch}/out"], standalone_mode=False)
"""
WORKER = """
dataset = tokdata.TokenizingDataset(source, config, max_length=512)
def collate(rows, count=[0]):
    dataset.collate(rows)
    count[0] += 1
    return megabytes("Private_Dirty", "smaps_rollup") if count[0] % 800 == 0 else None
sizes = DataLoader(dataset, batch_size=1024, shuffle=True, num_workers=2, collate_fn=collate)
print("MB private to a worker, through an epoch:", [size for size in sizes if size][::2])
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
        for source in ("a.jsonl", "a.parquet"):
            for label, script in {"stream": STREAM + PEAK, "encode": ENCODE + PEAK, "dataset": WORKER}.items():
                with tempfile.TemporaryDirectory() as own:
                    arguments = [config_path("bert", folder), Path(scratch, source), own]
                    said = subprocess.check_output([sys.executable, "-W", "ignore", "-c", PRELUDE + script, *arguments])
                print(f"{source}, {label}: {said.decode().splitlines()[-1]}", flush=True)
