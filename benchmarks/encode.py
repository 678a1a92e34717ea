"""`tokdata encode` beside gigatoken, on the documents of benchmarks.corpora: python -m benchmarks.encode DATA [RUNS]

Each contender is a whole process that turns JSON Lines into GPT-2's ids with their end tokens, safely on the disk. Its
runs follow each other, after one that is not counted, since a virtual machine is quicker with memory just freed.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from xxhash import xxh3_64

from benchmarks.tables import print_header, print_row

GIGATOKEN = """
import os, struct, sys
import gigatoken, numpy as np
config, source, out = sys.argv[1:]
tokenizer = gigatoken.Tokenizer.from_json(open(config, "rb").read())
rows = tokenizer.encode_files(gigatoken.JsonlFileSource([source], field="text"), parallel=True).layout
ids, edges = rows.content.data, rows.offsets.data
lengths = np.diff(edges) + 1
os.mkdir(out)
# A small buffer that is used again is several times as fast as one array of all the ids.
buffer, used = np.empty(lengths.max() + (1 << 20), np.uint16), 0
with open(out + "/ids.bin", "wb") as file:
    for start, end in zip(edges[:-1].tolist(), edges[1:].tolist()):
        buffer[used : used + end - start] = ids[start:end]
        used += end - start + 1
        buffer[used - 1] = 50256
        if used >= 1 << 20:
            file.write(buffer[:used])
            used = 0
    file.write(buffer[:used])
    file.flush()
    os.fsync(file.fileno())
with open(out + "/ids.idx", "wb") as file:
    file.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, len(lengths), len(lengths) + 1))
    for array in (lengths.astype(np.int32), 2 * (lengths.cumsum() - lengths), np.arange(len(lengths) + 1)):
        file.write(array)
"""


def measured(command):
    """The seconds that it takes, and its peak memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def digest_of_ids(folder):
    digest = xxh3_64()
    for path in sorted(folder.glob("*.bin")):
        with path.open("rb") as file:
            while content := file.read(1 << 20):
                digest.update(content)
    return digest.hexdigest()


def compare(source, out, rounds):
    config = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    ours = ["-m", "tokdata", "encode", config, source, "--task", "CausalLM", "--out", out, "--format"]
    commands = {
        "gigatoken and a write": ["-c", GIGATOKEN, config, source, out],
        "tokdata, Megatron": [*ours, "megatron"],
        "tokdata, Parquet": [*ours, "parquet"],
    }
    results, sizes, digests = {name: [] for name in commands}, {}, []
    for name, command in commands.items():
        for _ in range(1 + rounds):
            results[name].append(measured(command))
            if name not in sizes:
                sizes[name] = sum(path.stat().st_size for path in out.iterdir())
                digests.append(digest_of_ids(out))
            shutil.rmtree(out)
    assert digests[0] == digests[1], "The ids differ."

    print_header(f"{source.stat().st_size / 1e6:,.0f} MB of JSON Lines", "seconds", "speed", "peak memory", "written")
    peer = None
    for name, (_, *runs) in results.items():
        times, peaks = zip(*runs, strict=True)
        median = statistics.median(times)
        peer = peer or median
        memory, written = f"{max(peaks):,.0f} MB", f"{sizes[name] / 1e6:,.0f} MB"
        print_row(name, f"{median:.1f}", f"{peer / median:.2f}", memory, written)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(sys.argv[1], "documents.jsonl"), Path(scratch, "out"), int((sys.argv[2:] or [5])[0]))
