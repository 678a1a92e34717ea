"""How soon a 2 GB Arrow file gives its first batch: python -m benchmarks.first_batch DATA"""

import os
import sys
import tempfile
import time
import warnings
from itertools import islice, pairwise
from pathlib import Path

import pyarrow as pa
from torch.utils.data import DataLoader

from benchmarks.cells import HUB, LARGE_CUT_AT, arrow_path
from benchmarks.tables import print_header, print_row
from tokdata import Encoder, TokenizingDataset

COPIES, BATCHES = 10, 1000


def main():
    warnings.simplefilter("ignore")
    table = pa.ipc.open_file(arrow_path("code", Path(sys.argv[1]))).read_all()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TOKDATA_CACHE"], path = scratch, Path(scratch, "large.arrow")
        with pa.ipc.new_file(path, table.schema) as file:
            for _ in range(COPIES):
                file.write_table(table)
        encoder = Encoder(HUB["gpt2"], max_length=LARGE_CUT_AT)

        start = time.perf_counter()
        dataset = TokenizingDataset(path, encoder)
        loader = DataLoader(dataset, batch_size=64, shuffle=True, collate_fn=dataset.collate)
        times = [time.perf_counter() - start for _ in islice(loader, BATCHES)]
        longest = max(later - earlier for earlier, later in pairwise(times))
        print_header("size of the Arrow file", "wait for the first batch", f"longest wait in the next {BATCHES:,}")
        print_row(f"{path.stat().st_size / 1e9:.1f} GB", f"{times[0]:.2f} s", f"{longest:.2f} s")


if __name__ == "__main__":
    main()
