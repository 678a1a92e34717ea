"""Times tokdata beside its peers through a stock DataLoader: python -m benchmarks DATA_FOLDER"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from benchmarks.cells import CACHE, LARGE, LARGE_CUT_AT, LEADING_PEERS, NAMES, SUITES, config_path, corpus
from benchmarks.contenders import CONTENDERS, OURS, PEERS
from benchmarks.tables import print_header, print_row, thousands
from benchmarks.trial import row_digests
from tokdata import Encoder
from tokdata.core.digest import digest

# The two slowest peers keep nothing that grows with a pass, so a part of the corpus gives their speed.
SLOW_PEER_ROWS = {"transformers": 3_200, "tokenizers 0.23": 12_800}
MOST_WRONG = 0.5


def tokenizers_1():
    """1.x cannot share an environment with `transformers`, so it gets a folder of its own."""
    folder = CACHE / "tokenizers-1"
    if not folder.exists():
        install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, "tokenizers>=1,<2"]
        subprocess.run(install, check=True)
    return folder


def prepare(config, corpus_name, arguments, scratch):
    """A cell's job, with a digest of each row's ids as `encode_batch` gives them."""
    path = str(config_path(config, arguments.folder))
    reference, encoder = Tokenizer.from_file(path), Encoder(path)
    width = (reference.padding or {}).get("length")
    cut_at = LARGE_CUT_AT if corpus_name in LARGE else width
    if corpus_name in LARGE:
        path = str(scratch / "tokenizer.json")
        reference.enable_truncation(cut_at)
        reference.save(path)
    reference.no_padding()
    plain = Tokenizer.from_str(reference.to_str())
    plain.no_truncation()
    plain.save(str(scratch / "plain.json"))
    texts = corpus(corpus_name, arguments.folder)[: arguments.rows]
    # The library takes longer over a large corpus than all the contenders together, so its answers are stored.
    digests = CACHE / f"{config}-{corpus_name}-{digest(reference.to_str(), len(texts), texts[::100])}.npy"
    if not digests.exists():
        rows = (row for at in range(0, len(texts), 4096) for row in reference.encode_batch_fast(texts[at : at + 4096]))
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(digests, np.concatenate([row_digests(np.array([row.ids]), np.array([len(row)])) for row in rows]))
    sample = reference.encode("a")
    text = [place for place, special in enumerate(sample.special_tokens_mask) if not special]
    return {
        "config": path, "corpus": corpus_name, "folder": str(arguments.folder), "batch_size": arguments.batch_size,
        "width": width, "pad_id": encoder.pad_id, "pad_token": encoder.token(encoder.pad_id),
        "prefix": sample.ids[: text[0]], "suffix": sample.ids[text[-1] + 1 :], "digests": str(digests),
        "cut_at": cut_at, "plain_config": str(scratch / "plain.json"),
    }  # fmt: skip


def trial(job, contender, setting, most_rows):
    # A large batch's cost depends on the corpus's longest rows, which a part of it would leave out.
    part = SLOW_PEER_ROWS.get(contender) if job["batch_size"] <= 64 else None
    rows = min(filter(None, [part, most_rows]), default=None)
    job = job | {"contender": contender, "setting": setting, "rows": rows}
    environment = os.environ | ({"PYTHONPATH": str(tokenizers_1())} if contender == "tokenizers 1.x" else {})
    command = [sys.executable, "-m", "benchmarks.trial", json.dumps(job)]
    with tempfile.TemporaryDirectory() as empty_cache:
        done = subprocess.run(command, capture_output=True, text=True, env=environment | {"TOKDATA_CACHE": empty_cache})
    result = None if done.returncode else json.loads(done.stdout.splitlines()[-1])
    if contender in OURS and (result is None or result["wrong"]):
        sys.exit(f"tokdata failed or gave wrong ids: {result or done.stderr}")
    if result is None or result["wrong"] > MOST_WRONG:
        cause = f"{result['wrong']:.0%} of rows wrong" if result else done.stderr.strip().splitlines()[-1:]
        print(f"  {contender}: {str(cause)[:150]}", file=sys.stderr)
        return None
    return result


def measure(job, contenders, arguments):
    """Each contender at its best setting. Those that decide the ratio are run again, in turn, for a median."""
    runs = {}
    for name in contenders:
        if name == "tokdata, from a file" and job["corpus"] not in LARGE:
            continue
        for setting in range(len(CONTENDERS[name])):
            if (result := trial(job, name, setting, arguments.rows)) is None:
                break
            runs[name, setting] = [result]
    peers = [key for key in runs if key[0] in PEERS]
    leaders = {max(peers, key=lambda key: runs[key][0][which]) for which in ("first", "second") if peers}
    for _ in range(arguments.repeats - 1):
        for key in [*(key for key in runs if key[0] in OURS), *leaders]:
            runs[key] += filter(None, [trial(job, *key, arguments.rows)])

    best = {}
    for (name, _), results in runs.items():
        median = {field: statistics.median(result[field] for result in results) for field in results[0]}
        best[name] = {field: max(value, best.get(name, median)[field]) for field, value in median.items()}
    return best


def figures(result):
    return f"{thousands(result['first'])} / {thousands(result['second'])}" + "*" * bool(result["wrong"])


def fastest(results, names):
    """The best figures of these contenders, for each pass on its own."""
    return {field: max(results[name][field] for name in names) for field in ("first", "second", "wrong")}


def ratios(results, names):
    if not names:
        return "-"
    best = fastest(results, names)
    return " / ".join(f"{results['tokdata'][which] / best[which]:.1f}" for which in ("first", "second"))


def table_row(results, columns, *, is_brief):
    peers = results.keys() & PEERS
    cells = [figures(results[name]) if name in results else "-" for name in columns]
    if not is_brief:
        return [*cells, ratios(results, peers), ratios(results, peers & {"transformers"})]
    leader = max(peers, key=lambda name: results[name]["first"])
    return [*cells, f"{figures(fastest(results, peers))} ({leader})", ratios(results, peers)]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the corpora that docs/performance.md names")
    parser.add_argument("--suite", choices=SUITES, nargs="+", default=["large", "small"])
    parser.add_argument("--only", nargs="+", help="only these configs")
    parser.add_argument("--peers", choices=PEERS, nargs="*", default=PEERS)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--rows", type=int, help="only this many rows of each corpus")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--brief", action="store_true", help="only the leading peers, and only the best of them shown")
    arguments = parser.parse_args()

    columns = OURS if "large" in arguments.suite else OURS[:1]
    if arguments.brief:
        print_header("tokenizer, text", *columns, "fastest peer", "times that peer")
    else:
        print("Thousands of rows a second, first / second pass. *: some rows have wrong ids. -: fails on the config.")
        columns = [*columns, *arguments.peers]
        print_header("tokenizer, text", *columns, "times the fastest peer", "times transformers")
    for config, text in (cell for suite in arguments.suite for cell in SUITES[suite]):
        if arguments.only is None or config in arguments.only:
            peers = LEADING_PEERS.get(config, PEERS) if arguments.brief else arguments.peers
            with tempfile.TemporaryDirectory() as scratch:
                results = measure(prepare(config, text, arguments, Path(scratch)), [*OURS, *peers], arguments)
            print_row(f"{NAMES.get(config, config)}, {text}", *table_row(results, columns, is_brief=arguments.brief))


if __name__ == "__main__":
    main()
