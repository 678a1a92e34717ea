"""The long differential check, with bounds checking on in the kernels: python -m tools.fuzz --minutes 10"""

import os

os.environ["NUMBA_BOUNDSCHECK"] = "1"  # Read when numba is imported.

import argparse
import json
import random
import time
from pathlib import Path

import pyarrow.parquet

from tests.helpers.differential import Pair, in_contexts, random_config
from tests.helpers.regexes import check_random_regex
from tests.helpers.shapes import SHAPES, config_text
from tokdata.tokenize import table


def in_batches(pair, rows):
    for start in range(0, len(rows), 20_000):
        pair.check(rows[start : start + 20_000])
        pair.check_offsets(rows[start : start + 20_000])


def fuzz(minutes, seed):
    deadline, rounds, fast = time.monotonic() + 60 * minutes, 0, 0
    automata = 0
    default_cap = table.MAX_BYTES
    while time.monotonic() < deadline:
        rng = random.Random(f"{seed} {rounds}")
        config = config_text(rng.choice(SHAPES)) if rounds % 8 == 0 else random_config(rng)
        table.MAX_BYTES = rng.choice([default_cap, 1 << 12])
        pair = Pair(config, split_special_tokens=rng.random() < 0.2)
        try:
            assert "differs" not in pair.engine.path, pair.engine.path
            if pair.engine.is_fast:
                pair.check_random_rows(rng, 3000)
                pair.check_clipped_rows(rng, 20)
                pair.check_random_offsets(rng, 1000)
                pair.check_decoding(rng, 300)
        except BaseException as error:
            if "retry-limit-in-match" in str(error):  # The library's regex engine gave up, so there is no answer.
                rounds += 1
                continue
            print(f"Round {rounds} of seed {seed}:", str(json.loads(config) | {"model": ...})[-3000:])
            raise
        automata += sum(check_random_regex(rng) for _ in range(4))
        rounds, fast = rounds + 1, fast + pair.engine.is_fast
    print(f"{rounds} configs, {fast} of them on a fast path, and {automata} regexes alone: no difference")


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="of random configs and random text")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--code-points", action="store_true", help="also every code point, in every shape")
    parser.add_argument("--corpus", type=Path, nargs="*", default=[], help="also Parquet files with a text column")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES, help="for the last two")
    arguments = parser.parse_args()

    rows = [row for path in arguments.corpus for row in pyarrow.parquet.read_table(path)["text"].to_pylist()]
    rows += in_contexts(range(0x110000)) if arguments.code_points else []
    for shape in arguments.shapes if rows else []:
        in_batches(Pair(config_text(shape)), rows)
        print(f"{shape}: {len(rows):,} rows equal", flush=True)
    fuzz(arguments.minutes, arguments.seed)


if __name__ == "__main__":
    main()
