"""Seeds the global generators that a transform may draw from."""

import random
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tokdata.compat.lazy_torch import get_worker_info
from tokdata.compat.rdkit import seed_rdkit
from tokdata.source.selection import Transform

_LATER_SEEDS = random.Random(0)
"""RDKit's generator cannot be put back as it was, so after each use it goes on from a seed that it has not had."""
_seeded_workers: set[int] = set()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Within this, the generators of Python, NumPy, torch and RDKit start from `seed`. They are put back afterwards."""
    import torch

    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    seed_rdkit(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])
        seed_rdkit(_LATER_SEEDS.getrandbits(31))


def seed_worker() -> None:
    """A loader seeds the other three in each worker. Without this, RDKit would draw alike in all, in every epoch."""
    worker = get_worker_info()
    if worker is not None and worker.seed not in _seeded_workers:
        _seeded_workers.add(worker.seed)
        seed_rdkit(worker.seed)


def seeded_by_row(transform: Transform, row: dict[str, Any]) -> Mapping[str, Any]:
    """Apply a transform so that it draws the same for a row each time."""
    with seeded(zlib.crc32(repr(row).encode(errors="replace"))):
        return transform(row)
