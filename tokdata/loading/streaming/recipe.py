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


class Place(NamedTuple):
    rank: int
    world_size: int
    worker: int
    workers: int
