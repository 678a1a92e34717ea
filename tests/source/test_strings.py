"""A long list of strings is read where it lies."""

import copy
import ctypes
import gc
import mmap
import pickle
import sys
import tracemalloc

import numpy as np
import pytest

from tokdata import Encoder, TokenizingDataset
from tokdata.core.ragged import Texts, spanning
from tokdata.tokenize.pieces import SLACK, gather


def mixed_strings():
    kinds = ["", "plain", "é", "中文", "👍🏽", "nul\x00inside", "long " * 50]
    return [f"{kinds[row % len(kinds)]}{row or ''}" for row in range(600)] + [np.str_("numpy's")]


def ids_of(dataset):
    return [item["input_ids"].tolist() for item in dataset]


@pytest.mark.filterwarnings("ignore:Characters vanish")
def test_rows_outlive_the_list_and_survive_a_pickle():
    encoder = Encoder("bytelevel")
    expected = [encoder(text)["input_ids"][0].tolist() for text in mixed_strings()]
    strings = mixed_strings()
    dataset = TokenizingDataset(strings, encoder)
    strings[:] = ["x" * len(text) for text in strings]
    del strings
    gc.collect()
    assert ids_of(dataset) == ids_of(copy.deepcopy(dataset)) == expected
    stored = pickle.dumps(dataset)
    assert len(stored) < 1 << 20
    assert ids_of(pickle.loads(stored)) == expected


def test_text_is_not_copied():
    encoder = Encoder("bytelevel")
    strings = [f"{row} " + "word " * 4000 for row in range(1000)]
    TokenizingDataset(strings, encoder)  # This loads the kernels.
    tracemalloc.start()
    TokenizingDataset(strings, encoder)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize(
    ("value", "message"),
    [(b"a", "Row 400 is bytes"), ("\ud800", "Row 400 holds a lone"), (None, "Row 400 has no text")],
)
def test_a_faulty_row_is_named(value, message):
    strings = mixed_strings()
    strings[400] = value
    with pytest.raises((TypeError, ValueError), match=message):
        TokenizingDataset(strings, "bytelevel")


@pytest.mark.skipif(sys.platform == "win32", reason="It protects a page by a call that Windows lacks.")
def test_nothing_is_read_from_the_page_after_a_row():
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
    memory[:] = np.arange(3 * page) % 100
    address = memory.ctypes.data
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + page), page, 0) == 0
    bounds = np.array([(page - gap - size, page - gap) for gap in range(70) for size in (1, 63, 64, 65, 200)])
    gathered = gather(Texts(spanning(address, 3 * page, memory.dtype, memory), bounds))
    assert gathered.data[:-SLACK].tobytes() == b"".join(memory[start:end].tobytes() for start, end in bounds)
