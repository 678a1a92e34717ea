"""Turns portions of a stream's source into a group of finished items."""

from collections.abc import Sequence
from contextlib import nullcontext

from tokdata.core.messages import rows_from
from tokdata.core.planes import SOURCE_FILE
from tokdata.loading.packing.packer import check_plain_documents
from tokdata.loading.packing.whole import read_documents
from tokdata.loading.streaming.flow import Request
from tokdata.loading.streaming.parts import Portion
from tokdata.loading.streaming.recipe import Recipe
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.seeding import seeded
from tokdata.pipeline.transforming import select_transformed
from tokdata.planning.order import seed_of
from tokdata.planning.ranks import tokens_decide_the_items
from tokdata.source.fingerprint import data_fingerprint
from tokdata.source.row_data import ColumnPicker

_ROWS_TRIED_TWICE = 32


class GroupEncoder:
    def __init__(self, recipe: Recipe, request: Request) -> None:
        self._recipe, self._epoch = recipe, request.epoch
        pipeline = recipe.pipeline
        may_skip = pipeline.settings.on_missing == "skip"
        text_decides_the_items = recipe.is_joined or may_skip or tokens_decide_the_items(pipeline)
        # Where ranks share out the items, a transform must not make those differ. Accelerate keeps its processes in
        # one epoch, so it is enough there that the seed decides the result. Our own ranks may be in different epochs.
        self._second_seed_shift: int | None = None
        if request.is_dealt_by_accelerate and (text_decides_the_items or recipe.shuffle or recipe.repeat):
            self._second_seed_shift = 0
        elif request.place.world_size > 1 and recipe.even and not recipe.repeat and text_decides_the_items:
            self._second_seed_shift = 1

    def encode(self, portions: Sequence[Portion], name: tuple[int, ...]) -> Encoded:
        """`name` tells this group from every other of the stream. It seeds a transform, so that a resume repeats it."""
        seed = None
        if portions[0].columns.raw:
            seed = seed_of(self._recipe.seed, self._epoch, *name)
            self._check_transform_repeats(portions[0], seed)
        with nullcontext() if seed is None else seeded(seed):
            groups = list(map(self._encoded, portions))
        group = groups[0] if len(groups) == 1 else Encoded.join(groups)
        return self._recipe.packer.pack_all(group) if self._recipe.packer else group

    def _encoded(self, portion: Portion) -> Encoded:
        columns, rows, first, file, _ = portion
        recipe = self._recipe
        if recipe.is_joined:
            check_plain_documents(columns)
        with rows_from(first, file):
            if recipe.is_uncut:
                group = read_documents(recipe.pipeline, columns, rows).whole()
            else:
                group = Encoded(recipe.pipeline, *recipe.pipeline.read(columns, rows)).compact()
            row_data = group.row_data.with_label_type(recipe.label_type)
        assert row_data.numbers is not None
        kept = row_data.kept
        if file and recipe.parts.names_files:
            kept = kept | {SOURCE_FILE: ColumnPicker([file] * group.size)}
        return group._replace(row_data=row_data._replace(kept=kept, numbers=row_data.numbers + first))

    def _check_transform_repeats(self, portion: Portion, seed: int) -> None:
        if self._second_seed_shift is None:
            return
        fingerprints = set()
        for own_seed in (seed, seed + self._second_seed_shift):
            with seeded(own_seed), rows_from(portion.first, portion.file):
                made = select_transformed(
                    self._recipe.pipeline.bound, portion.columns, portion.rows[:_ROWS_TRIED_TWICE]
                )
            fingerprints.add(data_fingerprint(made, made.rows))
        if len(fingerprints) > 1:
            raise ValueError(
                "The transform is random, so each rank would make other items of these rows, or put them in another "
                "order, and sharing them out would lose some and repeat others. Give each rank its own files: pass "
                "rank, world_size and even=False, and do not let Accelerate prepare the loader."
            )
