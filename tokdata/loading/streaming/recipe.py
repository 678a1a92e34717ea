"""What a stream is made of, and who is reading it."""

from dataclasses import dataclass
from typing import NamedTuple

from tokdata.loading.packing.packer import Packer
from tokdata.loading.streaming.parts import Parts
from tokdata.pipeline.pipeline import Pipeline
from tokdata.source.labels import LabelType


@dataclass(frozen=True)
class Recipe:
    pipeline: Pipeline
    parts: Parts
    label_type: LabelType
    shuffle: bool
    seed: int
    buffer_bytes: int
    even: bool
    packer: Packer | None = None
    repeat: bool = False
    may_shuffle: bool = True
    """False if the user has asked for the source's own order, which a mix then keeps too."""
    is_joined: bool = False
    """Whether its documents go into packs or blocks, here or in a later stage."""
    is_uncut: bool = False
    """Whether its items are whole documents, for blocks."""


class Place(NamedTuple):
    rank: int
    world_size: int
    worker: int
    workers: int
