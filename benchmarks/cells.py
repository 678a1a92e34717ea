"""What is timed: each cell is a config and a corpus."""

import random
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet

CACHE = Path.home() / ".cache" / "tokdata-benchmarks"
SUITES = {
    "bundled": [("smiles", "hiv"), ("bytelevel", "english"), ("wordlevel", "generated")],
}


def corpus(name, folder):
    if name == "hiv":
        return pyarrow.csv.read_csv(folder / "hiv.csv")["smiles"].to_pylist()
    if name == "generated":
        rng = random.Random(0)
        words, weights = ["a", "b", "ab", "abab", "ba"], [10, 10, 10, 1, 1]
        return [" ".join(rng.choices(words, weights, k=rng.randint(5, 60))) for _ in range(100_000)]
    return pyarrow.parquet.read_table(folder / f"{name}.parquet")["text"].to_pylist()


def config_path(name, folder):
    from tokdata.config.locate import BUNDLED

    return BUNDLED[name]
