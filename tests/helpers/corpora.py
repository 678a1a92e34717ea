"""Documents that can be told apart by their ids, for tests of blocks and mixes."""

import json
import random
from itertools import islice

import pyarrow as pa
import pyarrow.parquet
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.helpers.checks import lists
from tokdata import CausalLM, Encoder

CAUSAL = {"task": CausalLM(), "truncation": False}
"""Options for the bundled "bytelevel", under which a document is <s>, its bytes and </s>."""
ENCODER = Encoder("bytelevel", truncation=False)


def documents(count, name="d", longest=40, seed=0):
    draw = random.Random(seed)
    return [f"{name}{number}:" + "x" * draw.randrange(longest) for number in range(count)]


def flat(rows):
    return [value for row in rows for value in row]


def ids_of(texts):
    """The documents' ids end to end."""
    return [token for text in texts for token in ENCODER(text)["input_ids"][0].tolist()]


def texts_in(ids):
    """The documents that lie whole among some ids."""
    texts, start = [], None
    for at, token in enumerate(ids):
        if token == ENCODER.bos_id:
            start = at
        elif token == ENCODER.eos_id and start is not None:
            texts.append(ENCODER.decode(ids[start + 1 : at]))
    return texts


def write(path, texts):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(
            pa.table({"text": texts}), path, row_group_size=max(len(texts) // 200, 17), write_statistics=False
        )
    elif path.suffix in (".jsonl", ".json"):
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    elif path.suffix == ".gz":
        with pa.output_stream(str(path)) as file:
            file.write("\n".join(texts).encode())
    else:
        path.write_bytes("\r\n".join(["text"] * (path.suffix == ".csv") + texts).encode("utf-8-sig"))
    return str(path)


def stateful(stream, batch_size=3, **options):
    return StatefulDataLoader(stream, batch_size=batch_size, collate_fn=stream.collate, **options)


def assert_resumes(make, steps, stops, **options):
    """A new stream gives the same batches from the state at each of `stops`."""
    loader, whole, states = stateful(make(), **options), [], {}
    for step, batch in enumerate(islice(loader, steps), 1):
        whole.append(lists(batch))
        if step in stops:
            states[step] = loader.state_dict()
    assert states.keys() == set(stops)
    for step, state in states.items():
        loader = stateful(make(), **options)
        loader.load_state_dict(state)
        assert list(map(lists, islice(loader, steps - step))) == whole[step:], step
