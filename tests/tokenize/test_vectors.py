"""Vectors give the same results whichever instructions the processor has."""

import os
import platform
import subprocess
import sys

import pytest

CHECK = """
import numba
import numpy as np
from tokdata.compat.vectors import following, load_vector, look_up, store_vector, where_equal

@numba.njit
def run(data, table, out):
    vector = load_vector(data, 0)
    store_vector(out, 0, look_up(table, 64, vector))
    store_vector(out, 64, look_up(table, 128, vector))
    store_vector(out, 128, following(vector) >> (vector & 7) | vector << 3)
    return where_equal(vector & 1, 1)

rng = np.random.default_rng(0)
for _ in range(50):
    data, table, out = (rng.integers(0, 256, size, np.uint8) for size in (64, 128, 192))
    assert run(data, table, out) == sum(int(byte & 1) << lane for lane, byte in enumerate(data))
    shifted = np.append(data[1:], np.uint8(0)) >> (data & 7) | data << 3
    assert out.tolist() == [*table[data % 64], *table[data % 128], *shifted]
"""


@pytest.mark.parametrize("features", [None, "", "+ssse3"])
def test_vectors_equal_numpy(features):
    if features and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("Only x86 has this feature.")
    processor = {} if features is None else {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", CHECK], env=os.environ | processor, check=True)
