"""Bad moments and bad configs."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import Tokenizer
from torch.utils.data import DataLoader

from tests.helpers.checks import assert_equals_library, batches, expects_loss, lists, real
from tests.helpers.shapes import config_text, library_tokenizer
from tests.helpers.text import PROSE, random_text
from tokdata import CausalLM, Encoder, TokenizingDataset


@expects_loss
def test_many_threads_on_one_encoder():
    reference, rng = library_tokenizer("llama3"), random.Random(0)
    encoder, work = Encoder(reference), [[random_text(rng) for _ in range(50)] for _ in range(200)]
    with ThreadPoolExecutor(32) as pool:
        results = list(pool.map(lambda texts: real(encoder(texts)), work))
    assert results == [[row.ids for row in reference.encode_batch(texts)] for texts in work]


def test_a_killed_worker_is_an_error_and_the_dataset_lives_on():
    dataset = TokenizingDataset(["a b"] * 100, "wordlevel", task=CausalLM())

    def dies(rows):
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(RuntimeError, match="worker"):
        list(DataLoader(dataset, num_workers=1, collate_fn=dies, multiprocessing_context="fork"))
    assert list(map(lists, batches(dataset, num_workers=1))) == list(map(lists, batches(dataset)))


def test_processes_that_compile_into_one_cache_at_once(tmp_path):
    script = "import tokdata; print(tokdata.Encoder('smiles', padding='longest')('CCO')['input_ids'].tolist())"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for count in (3, 1):
        jobs = [
            subprocess.Popen([sys.executable, "-c", script], env=environment, stdout=subprocess.PIPE, text=True)
            for _ in range(count)
        ]
        assert [job.communicate()[0] for job in jobs] == ["[[2, 22, 22, 27, 3]]\n"] * count


@expects_loss
def test_ctrl_c_in_a_long_pass_leaves_right_results_and_no_thread():
    reference, rng = library_tokenizer("llama3"), random.Random(0)
    texts = [random_text(rng, most=40) for _ in range(2000)]
    dataset, threads = TokenizingDataset(texts * 60, reference), threading.active_count()
    timer = threading.Timer(0.02, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        timer.start()
        _ = dataset.lengths
        time.sleep(10)
    timer.join()
    assert dataset.lengths.tolist() == list(map(len, reference.encode_batch(texts))) * 60
    assert threading.active_count() == threads


def mutated(config, rng):
    """With one value anywhere in it removed, or replaced by an odd one or by another of its own."""
    parent = config
    while True:
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (isinstance(parent[key], dict | list) and parent[key] and rng.random() < 0.85):
            break
        parent = parent[key]
    siblings = list(parent.values() if isinstance(parent, dict) else parent)
    odd = [None, True, False, 0, 1, 7, 2**31, 2**32 - 1, -1, "", " ", "a", "Left", [], {}, rng.choice(siblings)]
    if rng.random() < 0.15:
        del parent[key]
    else:
        parent[key] = not parent[key] if isinstance(parent[key], bool) else rng.choice(odd)
    return json.dumps(config)


def check_mutant(config, path):
    path.write_text(config, encoding="utf-8")
    texts = [*PROSE, "", "a b ab<s> CCO[PAD]</s>"]
    try:
        batch = Encoder(path, padding=False, pad_to_multiple_of=1)(texts)
    except ValueError as error:
        assert len(str(error)) < 600  # noqa: PT017
        return False
    reference = Tokenizer.from_str(config)
    reference.no_padding()
    if not getattr(reference.model, "dropout", None):
        for row, encoding in enumerate(reference.encode_batch(texts)):
            own = {name: tensor[row][batch["attention_mask"][row].bool()][None] for name, tensor in batch.items()}
            assert_equals_library(own, [encoding])
    return True


@expects_loss
@pytest.mark.parametrize("shape", ["smiles", "bytelevel", "wordlevel", "llama2", "albert", "wordpiece-added"])
def test_a_mutated_config_equals_the_library_or_is_refused_clearly(shape, tmp_path):
    rng = random.Random(0)
    count = int(os.environ.get("MUTANTS", 60))
    loaded = [check_mutant(mutated(json.loads(config_text(shape)), rng), tmp_path / "a.json") for _ in range(count)]
    assert 0 < sum(loaded) < len(loaded)
