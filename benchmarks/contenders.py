"""Each contender loads a config, and gives a function from texts to a dataset and a collate function.

All make the same three padded int64 tensors. A peer is listed once for each setting that could be its best.
"""

from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from benchmarks.cells import arrow_path

# Two strings from outside the corpus, so that what a contender sets up lazily counts as loading.
WARM_UP = ["Zxq é中, 1!", "qzx"]


class Strings:
    def __init__(self, texts):
        self.texts = texts

    def __len__(self):
        return len(self.texts)

    def __getitems__(self, indices):
        texts = self.texts
        return [texts[index] for index in indices]


def tensors(ids, mask):
    arrays = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros(ids.shape, np.int64)}
    return {name: torch.from_numpy(array.astype(np.int64, copy=False)) for name, array in arrays.items()}


def mask_of(lengths, width):
    return np.arange(width, dtype=np.int32) < lengths.astype(np.int32)[:, None]


def padded(flat, lengths, job):
    mask = mask_of(lengths, job["width"] or int(lengths.max()))
    ids = np.full(mask.shape, job["pad_id"], np.int64)
    ids[mask] = flat
    return tensors(ids, mask)


def padded_lists(rows, job):
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return padded(np.fromiter(chain.from_iterable(rows), np.int64, lengths.sum()), lengths, job)


def tokdata(job, from_file=False):
    from tokdata import Encoder, TokenizingDataset

    rules = {"max_length": job["cut_at"]} if job["cut_at"] else {}
    encoder = Encoder(job["config"], return_token_type_ids=True, **rules)
    encoder(WARM_UP)

    def open_dataset(texts):
        dataset = TokenizingDataset(arrow_path(job["corpus"], Path(job["folder"])) if from_file else texts, encoder)
        return dataset, dataset.collate

    return open_dataset


def peer(make_collate, **settings):
    def load(job):
        collate = make_collate(job, **settings)
        collate(WARM_UP)
        return lambda texts: (Strings(texts), collate)

    return load


def transformers(job):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=job["config"], pad_token=job["pad_token"])
    rules = {"truncation": True, "max_length": job["cut_at"]} if job["cut_at"] else {}
    padding = "max_length" if job["width"] else True
    return partial(tokenizer, return_tensors="pt", return_token_type_ids=True, padding=padding, **rules)


def tokenizers_0(job):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(job["config"])
    tokenizer.no_padding()
    return lambda texts: padded_lists([row.ids for row in tokenizer.encode_batch_fast(texts)], job)


def tokenizers_1(job, threads, dlpack):
    import tokenizers

    if threads:
        tokenizers.set_max_threads(threads)
    tokenizer = tokenizers.Tokenizer.from_file(job["config"]).compile()

    def collate(texts):
        encodings = tokenizer.encode_batch(texts, padding=None)
        if not dlpack:
            return padded_lists([row.ids for row in encodings], job)
        rows = [np.from_dlpack(row.ids_dlpack) for row in encodings]
        return padded(np.concatenate(rows), np.fromiter(map(len, rows), np.int64, len(rows)), job)

    return collate


def tokie(job):
    from tokie import Tokenizer

    tokenizer = Tokenizer.from_json(job["config"])
    tokenizer.no_padding()
    tokenizer.no_truncation()

    def collate(texts):
        flat, lengths = tokenizer.encode_batch_flat(texts, add_special_tokens=False)
        return wrapped(flat, lengths.astype(np.int64), job)

    return collate


def flat_encoder(job, package):
    """fastokens and snaptokens have the same call, which gives all the ids and each row's start as two buffers."""
    tokenizer = import_module(package).Tokenizer.from_file(job["plain_config"])

    def collate(texts):
        flat, starts = tokenizer.encode_batch_flat(texts, add_special_tokens=False)
        return wrapped(np.frombuffer(flat, np.uint32), np.diff(np.frombuffer(starts, np.int64)), job)

    return collate


def wrapped(flat, lengths, job):
    """Bare ids, truncated and put in the template by hand."""
    prefix, suffix = job["prefix"], job["suffix"]
    added = len(prefix) + len(suffix)
    if job["cut_at"] and lengths.max() + added > job["cut_at"]:
        room, starts = job["cut_at"] - added, lengths.cumsum() - lengths
        is_kept = np.ones(len(flat), np.bool_)
        for row in np.flatnonzero(lengths > room):
            is_kept[starts[row] + room : starts[row] + lengths[row]] = False
        flat, lengths = flat[is_kept], np.minimum(lengths, room)
    width = job["width"] or int(lengths.max()) + added
    ids = np.full((len(lengths), width), job["pad_id"], np.int64)
    ids[:, len(prefix) :][mask_of(lengths, width - len(prefix))] = flat
    ids[:, : len(prefix)] = prefix
    for place, token in enumerate(suffix):
        ids[np.arange(len(lengths)), lengths + len(prefix) + place] = token
    return tensors(ids, mask_of(lengths + added, width))


def gigatoken(job, parallel):
    from gigatoken import Tokenizer

    with open(job["config"], "rb") as file:
        tokenizer = Tokenizer.from_json(file.read())
    pads_to_a_width, truncates = bool(job["width"]), bool(job["cut_at"])

    def collate(texts):
        ids, lengths = tokenizer.encode_batch_padded(
            texts, job["pad_id"], job["cut_at"], pads_to_a_width, truncates, prefix=job["prefix"],
            suffix=job["suffix"], parallel=parallel,
        )  # fmt: skip
        return tensors(ids, mask_of(lengths, ids.shape[1]))

    return collate


def nanotoken(job, parallel):
    from nanotoken import Tokenizer

    with open(job["config"], "rb") as file:
        tokenizer = Tokenizer.from_json(file.read())
    rules = {"max_length": job["cut_at"]} if job["cut_at"] else {}
    if job["width"]:
        rules["padding"] = "max_length"

    def collate(texts):
        arrays = tokenizer.encode_batch_padded(texts, parallel=parallel, **rules)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    return collate


CONTENDERS = {
    "tokdata": [tokdata],
    "tokdata, from a file": [partial(tokdata, from_file=True)],
    "transformers": [peer(transformers)],
    "tokenizers 0.23": [peer(tokenizers_0)],
    "tokenizers 1.x": [peer(tokenizers_1, threads=n, dlpack=dlpack) for n in (None, 1) for dlpack in (True, False)],
    "tokie": [peer(tokie)],
    "gigatoken": [peer(gigatoken, parallel=parallel) for parallel in (True, False)],
    "nanotoken": [peer(nanotoken, parallel=parallel) for parallel in (True, False)],
    "fastokens": [peer(flat_encoder, package="fastokens")],
    "snaptokens": [peer(flat_encoder, package="snaptokens")],
}
OURS, PEERS = list(CONTENDERS)[:2], list(CONTENDERS)[2:]
