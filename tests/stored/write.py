"""Stores whatever is missing from this folder: `python -m tests.stored.write`.

It never replaces what is there, since that stands for what users hold. To pin something new, add it to `cases.py` and
run this with the release that first writes it: copy `tests/stored` into a checkout of that release, and back.
"""

import hashlib
import json
import lzma
import tempfile
from contextlib import chdir
from itertools import islice
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet

from tests.stored import STORED, encoding
from tests.stored.cases import AFTER_THE_EPOCH, CASES, LAST_BATCH, holders_of_state, resumed_passes, summary
from tests.stored.sources import long_texts, text_files, write_sources


def write_binary_files(folder):
    folder.mkdir()
    table = pa.table({"text": long_texts()})
    # The first row group is more than a chunk, and the last two are small enough to share a run.
    with pyarrow.parquet.ParquetWriter(
        folder / "long.parquet", table.schema, compression="zstd", use_dictionary=False, write_statistics=False
    ) as writer:
        for start, count in [(0, 17_000), (17_000, 6000), (23_000, 2000), (25_000, None)]:
            writer.write_table(table.slice(start, count))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=29 * 400)
    (folder / "long.arrow.xz").write_bytes(lzma.compress(sink.getvalue()))
    zstd = pa.Codec("zstd", compression_level=19)
    (folder / "long.jsonl.zst").write_bytes(zstd.compress(text_files()["long.jsonl"].encode(), asbytes=True))


def started(case):
    loader = case.loader()
    holder = loader.dataset if hasattr(loader.dataset, "set_epoch") else loader.batch_sampler
    holder.set_epoch(case.epoch)
    return loader


def record(case):
    """The states at the case's moment, and what the same loader goes on to give."""
    loader, done = started(case), case.batches_done
    batches = iter(loader)
    if done == AFTER_THE_EPOCH:
        list(batches)
    else:
        steps = sum(1 for _ in started(case))
        done = steps if done == LAST_BATCH else range(steps)[done]
        assert len(list(islice(batches, done))) == done
    holders = holders_of_state(loader)
    states = json.loads(json.dumps({name: holder.state_dict() for name, holder in holders.items()}))
    passes = [] if done == AFTER_THE_EPOCH else [summary(batches)]
    while len(passes) < case.passes:
        passes.append(summary(loader))
    assert resumed_passes(case, states) == passes, "This release does not resume from its own state."
    return {"states": states, "passes": passes}


def write_states(path):
    saved = json.loads(path.read_text()) if path.exists() else {}
    with tempfile.TemporaryDirectory() as scratch, chdir(write_sources(scratch)):
        for name, case in CASES.items():
            if name not in saved:
                print(name)
                saved[name] = record(case)
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in saved.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_encode_job(folder):
    """Small chunks and shards keep the files small. Where shards end is no part of the format."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
        mock.patch("tokdata.source.files.limits.CHUNK_BYTES", 700),
        mock.patch("tokdata.storing.runs.SHARD_BYTES", 700),
        mock.patch("hashlib.sha256", wraps=hashlib.sha256) as sha256,
    ):
        encoding.write_inputs()
        rename = Path.rename

        def interrupt_the_second_run(path, target):
            if Path(target).name == "run-1-1.shard":
                raise KeyboardInterrupt
            return rename(path, target)

        def contents(name, pattern):
            return {path.name: path.read_bytes() for path in Path(name).glob(pattern)}

        with mock.patch.object(Path, "rename", interrupt_the_second_run):
            assert encoding.encode().exit_code != 0
        shards = {"unfinished": contents(encoding.UNFINISHED, "*.shard")}
        assert encoding.encode().exit_code == 0
        shards["finished"] = contents(encoding.FINISHED, "*.parquet")
        digested = {call.args[0] for call in sha256.call_args_list if call.args}
        (job,) = [text.decode() for text in digested if b"0.jsonl" in text]
        portable_job = job.replace(str(Path.cwd()), encoding.PLACEHOLDER)

    for name, files in shards.items():
        (folder / name).mkdir(parents=True)
        for file, content in files.items():
            portable = content.replace(encoding.job_digest(job), encoding.job_digest(portable_job))
            assert portable != content
            (folder / name / file).write_bytes(portable)
    (folder / "job.txt").write_text(portable_job, encoding="utf-8")


if __name__ == "__main__":
    if not (STORED / "files").exists():
        write_binary_files(STORED / "files")
    if not encoding.STORED_JOB.exists():
        write_encode_job(encoding.STORED_JOB)
    write_states(STORED / "runs-1.json")
