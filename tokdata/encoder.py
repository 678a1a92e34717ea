"""A tokenizer with its rules, for text in hand."""

import os
from collections import UserList
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np
import torch

from tokdata.compat.spawning import is_pickled_for_a_worker
from tokdata.config.locate import Config
from tokdata.config.rules import Rules
from tokdata.config.saving import Reading, save
from tokdata.config.special import skipped_in_decoding, special_ids
from tokdata.core.messages import excerpt
from tokdata.core.planes import IDS
from tokdata.core.ragged import Array
from tokdata.pipeline.batch import Batch
from tokdata.pipeline.encoded import Encoded
from tokdata.pipeline.pipeline import Pipeline
from tokdata.pipeline.selecting import checked_selection
from tokdata.pipeline.shortcuts import batch_of_strings
from tokdata.pipeline.task import Task
from tokdata.report.view.rules import rules_html
from tokdata.source.selection import Selection, Transform
from tokdata.source.table import Table, as_column, python_values, table_of_rows, table_of_texts
from tokdata.storing.mapper import Mapper
from tokdata.tasks.prompts import Prompts
from tokdata.tokenize.engine import Engine

_NO_OPTIONS = Selection()
TokenizerLike = str | os.PathLike[str] | object
"""A config's path, a model folder, a bundled name, a Hub id, a tokenizer object or an `Encoder`."""


class Encoder:
    """A loaded tokenizer with its rules. It never changes, so threads and datasets can share one.

    >>> encoder = Encoder("smiles", padding="longest")
    >>> encoder(["CCO", "C"])["input_ids"].tolist()
    [[2, 22, 22, 27, 3], [2, 22, 3, 0, 0]]
    """

    __slots__ = ("_pipeline", "_reading")

    def __init__(self, tokenizer: TokenizerLike, **rules: Unpack[Rules]) -> None:
        self._pipeline = pipeline_of(tokenizer, rules)
        self._reading = _reading_of(self._pipeline, has_pairs=False)

    def __call__(self, texts: str | Sequence[Any], pairs: str | Sequence[Any] | None = None) -> Batch:
        """One batch, from a string, strings or pairs of strings. `pairs` holds each text's second text."""
        if pairs is None and (batch := batch_of_strings(self._pipeline, [texts] if isinstance(texts, str) else texts)):
            return batch
        return _batch(self._pipeline, table_of_texts(texts, pairs))

    def prompts(self, texts_or_chats: str | Sequence[Any], *, continue_final_message: bool = False) -> Batch:
        """A batch for `generate()`: padded on the left, with no end token, and a chat with its generation prompt.

        A chat is a list of messages, or a dict of `messages` and `tools`. With `continue_final_message`, the model
        goes on with the assistant's last message, and does not start a new one.

        >>> Encoder("bytelevel").prompts(["a", "ab"])["input_ids"].tolist()
        [[1, 0, 69], [0, 69, 70]]
        """
        is_one = isinstance(texts_or_chats, str | Mapping)
        rows = python_values([texts_or_chats] if is_one else as_column(texts_or_chats, "The prompts"))
        if rows and isinstance(rows[0], Mapping) and rows[0].keys() & {"role", "from"}:
            rows = [rows]  # One conversation.
        are_chats = any(isinstance(row, list | tuple | np.ndarray | Mapping) for row in rows)
        task, known = Prompts(are_chats, continue_final_message), self._pipeline.prompting
        if task not in known:
            known[task] = self._pipeline.with_task(task)
        return _batch(known[task], table_of_rows(rows))

    def mapper(
        self,
        text: str | None = None,
        pair: str | None = None,
        *,
        labels: str | Sequence[str] | None = None,
        classes: Iterable[Any] | None = None,
        keep: str | Iterable[str] = (),
        inputs: str | Iterable[str] = (),
        transform: Transform | None = None,
        task: Task | None = None,
        features: Mapping[str, Any] | None = None,
        remove_columns: str | Iterable[str] | None = None,
        **rules: Unpack[Rules],
    ) -> Mapper:
        """The function for `datasets.map(..., batched=True)` and Ray's `map_batches`.

        The options are those of `TokenizingDataset`. Rows are padded only if the width is fixed. Two more tell
        it what `map` does not: `features` are the dataset's, for the names behind a `ClassLabel`, and
        `remove_columns` names the columns that it is not to hand back beside its new ones.

        >>> Encoder("wordlevel").mapper("text")({"text": ["a b", "ab"]})["input_ids"]
        [[5, 6], [7]]
        """
        selection = Selection.of(text, pair, labels, classes, keep, inputs, transform)
        pipeline, selection = configured(self, rules, task, selection)
        return Mapper(pipeline, selection, features, remove_columns)

    @overload
    def decode(self, ids: Sequence[int], *, skip_special_tokens: bool = True) -> str: ...
    @overload
    def decode(self, ids: Sequence[Sequence[int]], *, skip_special_tokens: bool = True) -> list[str]: ...
    @overload
    def decode(self, ids: torch.Tensor | Array, *, skip_special_tokens: bool = True) -> Any: ...
    def decode(self, ids: Any, *, skip_special_tokens: bool = True) -> str | list[str]:
        """A string for one row of ids, and a list of strings for a matrix.

        Labels of -100 are skipped. The unknown token never is, since the text without it would say something else.
        """
        config = self._pipeline.config
        skipped = skipped_in_decoding(config, self._pipeline.rules, self.pad_id) if skip_special_tokens else frozenset()
        decoder = self._pipeline.engine.decoder
        try:
            if getattr(ids, "ndim", 0) == 2:
                return decoder.decode_matrix(np.asarray(ids.cpu() if torch.is_tensor(ids) else ids), skipped)
            values = _plain(ids)
            if not isinstance(values, list):
                values = [values]
            if values and isinstance(_plain(values[0]), list):
                return decoder.decode_lists([row if type(row) is list else _plain(row) for row in values], skipped)
            return decoder.decode_lists([values], skipped)[0]
        except (TypeError, OverflowError):
            raise ValueError("decode takes a row or a matrix of token ids: integers from 0 up, or -100.") from None

    def save_pretrained(self, folder: str | os.PathLike[str]) -> tuple[str, ...]:
        """Save the tokenizer with its rules, for `Encoder(folder)` and for `AutoTokenizer`. Returns the files' paths.

        The encoder of a dataset, a stream or a collator also saves what their task does to a text.
        """
        pipeline = self._pipeline
        paths = save(Path(folder).expanduser(), pipeline.config, pipeline.rules, pipeline.settings, self._reading)
        return tuple(map(str, paths))

    def token(self, token_id: int) -> str | None:
        """An id's entry in the vocabulary, as the config spells it."""
        return self._pipeline.config.library.token_of(int(token_id))

    @property
    def vocab_size(self) -> int:
        """The number of tokens, added ones included."""
        return self._pipeline.config.library.size(with_added_tokens=True)

    @property
    def pad_id(self) -> int:
        return self._pipeline.settings.padding.id

    @property
    def bos_id(self) -> int | None:
        """The id of the token that starts a text. It is None if there is none, as are the next three."""
        return self._special_id("bos_token")

    @property
    def eos_id(self) -> int | None:
        return self._special_id("eos_token")

    @property
    def mask_id(self) -> int | None:
        return self._special_id("mask_token")

    @property
    def unk_id(self) -> int | None:
        return self._special_id("unk_token")

    def _special_id(self, role: str) -> int | None:
        return special_ids(self._pipeline.config, self._pipeline.rules).get(role)

    # `Trainer` reads these two of its `processing_class`.
    pad_token_id = pad_id
    model_input_names = (IDS,)

    def __reduce__(self) -> tuple[Any, ...]:
        """`datasets` keys its cache by this pickle, so it leaves out all that the pipeline gathers as it works."""
        pipeline = self._pipeline
        if is_pickled_for_a_worker():  # A worker shares the pipeline's record of the warnings given.
            return _encoder, (pipeline, self._reading)
        return _rebuild, (pipeline.config, pipeline.engine, pipeline.rules, self._reading)

    def __repr__(self) -> str:
        pipeline = self._pipeline
        rules = "".join(f", {name}={excerpt(value)}" for name, value in pipeline.rules.items())
        return f"<Encoder {pipeline.config.name!r}{rules}, path: {pipeline.path}>"

    def _repr_html_(self) -> str:
        return rules_html(f"Encoder {self._pipeline.config.name}", self._pipeline)


def _rebuild(config: Config, engine: Engine, rules: Rules, reading: Reading) -> Encoder:
    return _encoder(Pipeline(config, engine, rules), reading)


def _batch(pipeline: Pipeline, table: Table) -> Batch:
    columns = pipeline.select(table, _NO_OPTIONS)
    return Encoded(pipeline, columns.row_data, pipeline.encode(columns, columns.rows)).batch()


def _plain(values: Any) -> Any:
    """An array, a tensor, a tuple or a range as a list, and anything else as it is."""
    if hasattr(values, "tolist"):
        return values.tolist()
    return list(values) if isinstance(values, tuple | range | UserList) else values


def pipeline_of(tokenizer: TokenizerLike, rules: Mapping[str, Any]) -> Pipeline:
    if isinstance(tokenizer, Encoder):
        return tokenizer._pipeline.with_rules(rules)
    return Pipeline.load(tokenizer, rules)


def configured(
    tokenizer: TokenizerLike, rules: Mapping[str, Any], task: Task | None, selection: Selection
) -> tuple[Pipeline, Selection]:
    """The options that every entry point takes, checked against each other."""
    pipeline = pipeline_of(tokenizer, rules).with_task(task)
    return pipeline, checked_selection(selection, pipeline.spec, pipeline.task_name)


def encoder_of(pipeline: Pipeline, *, has_pairs: bool = False) -> Encoder:
    """The encoder of a dataset, a stream or a collator."""
    return _encoder(pipeline.plain, _reading_of(pipeline, has_pairs=has_pairs))


def _encoder(plain: Pipeline, reading: Reading) -> Encoder:
    encoder = object.__new__(Encoder)
    encoder._pipeline, encoder._reading = plain, reading
    return encoder


def _reading_of(pipeline: Pipeline, *, has_pairs: bool) -> Reading:
    return Reading(
        type_ids=pipeline.settings.type_ids,
        has_pairs=has_pairs or pipeline.spec.outputs[0].has_choices,
        only_opening=pipeline.spec.outputs[0].template == "opening",
        has_leading_space=pipeline.bound.adds_leading_space,
    )
