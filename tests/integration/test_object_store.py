"""Two ranks with workers stream from an S3 server that restarts, are killed, and resume."""

import json
import random

from tests.helpers.checks import run, torchrun

FILES, ROWS_A_FILE = 8, 6000
SCRIPT = """
import json, os, signal, sys
import torch, torch.distributed as dist
from torchdata.stateful_dataloader import StatefulDataLoader
from tokdata import TokenizingStream

rank, url, last_step = int(os.environ["RANK"]), sys.argv[1], int(sys.argv[2])
stream = TokenizingStream(url, "bytelevel", labels="y", rank=rank, world_size=2)
loader = StatefulDataLoader(stream, batch_size=100, num_workers=2, collate_fn=stream.collate)
if os.path.exists(f"state{rank}.pt"):
    loader.load_state_dict(torch.load(f"state{rank}.pt"))
batches = iter(loader)  # The workers are forked before the process group starts its threads.
dist.init_process_group("gloo")
with open(f"rows{rank}.txt", "a") as log:
    for step, batch in enumerate(batches, 1):
        dist.barrier()
        print(*([] if batch.is_filler else batch["labels"].tolist()), file=log, flush=True)
        if step == last_step:
            torch.save(loader.state_dict(), f"state{rank}.pt")
            dist.barrier()
            os.killpg(0, signal.SIGKILL)
dist.destroy_process_group()
"""


def test_each_row_comes_once_across_a_restart_and_a_kill(servers, bucket, tmp_path):
    url, put = bucket
    rng = random.Random(0)
    for number in range(FILES):
        first = number * ROWS_A_FILE
        rows = [{"text": rng.randbytes(200).hex(), "y": y} for y in range(first, first + ROWS_A_FILE)]
        put(f"{number}.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())
    size = ROWS_A_FILE * 420

    servers.restart_after(25, seconds=2)
    run(SCRIPT, tmp_path, f"{url}/*.jsonl", "200", launcher=torchrun(2), fails=True)
    servers.sent()
    run(SCRIPT, tmp_path, f"{url}/*.jsonl", "0", launcher=torchrun(2))

    seen = [int(row) for rank in range(2) for row in (tmp_path / f"rows{rank}.txt").read_text().split()]
    assert sorted(seen) == list(range(FILES * ROWS_A_FILE))
    sent = {int(path[-7]): count for path, count in servers.sent().items()}
    assert not sent.keys() & {1, 2, 3, 4, 5}
    assert sent[0] < 2 * size  # Each rank looks at the first rows, to tell that the source is the same.
