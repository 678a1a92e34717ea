"""Each contender turns a config and texts into a dataset and a collate function.

All make the same three padded int64 tensors. A peer is listed once for each setting that could be its best.
"""

from functools import partial
from itertools import chain

import numpy as np
import torch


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


def tokdata(job, texts, keeps_ids=True):
    from tokdata import TokenizingDataset
    from tokdata.loading import readers

    if not keeps_ids:  # As for a corpus whose ids pass the cap.
        readers.MAX_BYTES = 0
    dataset = TokenizingDataset(texts, job["config"], return_token_type_ids=True)
    return dataset, dataset.collate


def peer(make_collate, **settings):
    return lambda job, texts: (Strings(texts), make_collate(job, **settings))


def transformers(job):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_file=job["config"], pad_token=job["pad_token"])
    rules = {"padding": "max_length", "truncation": True, "max_length": job["width"]} if job["width"] else {}
    return partial(tokenizer, return_tensors="pt", return_token_type_ids=True, **{"padding": True} | rules)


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


def wrapped(flat, lengths, job):
    """Bare ids, truncated and put in the template by hand."""
    prefix, suffix = job["prefix"], job["suffix"]
    added = len(prefix) + len(suffix)
    if job["width"] and lengths.max() + added > job["width"]:
        flat = flat[np.arange(len(flat)) - np.repeat(lengths.cumsum() - lengths, lengths) < job["width"] - added]
        lengths = np.minimum(lengths, job["width"] - added)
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
    fixed = bool(job["width"])

    def collate(texts):
        ids, lengths = tokenizer.encode_batch_padded(
            texts, job["pad_id"], job["width"], fixed, fixed, prefix=job["prefix"], suffix=job["suffix"],
            parallel=parallel,
        )  # fmt: skip
        return tensors(ids, mask_of(lengths, ids.shape[1]))

    return collate


def nanotoken(job, parallel):
    from nanotoken import Tokenizer

    with open(job["config"], "rb") as file:
        tokenizer = Tokenizer.from_json(file.read())
    rules = {"max_length": job["width"], "padding": "max_length"} if job["width"] else {}

    def collate(texts):
        arrays = tokenizer.encode_batch_padded(texts, parallel=parallel, **rules)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    return collate


CONTENDERS = {
    "tokdata": [tokdata],
    "tokdata, no ids kept": [partial(tokdata, keeps_ids=False)],
    "transformers": [peer(transformers)],
    "tokenizers 0.23": [peer(tokenizers_0)],
    "tokenizers 1.x": [peer(tokenizers_1, threads=n, dlpack=dlpack) for n in (None, 1) for dlpack in (True, False)],
    "tokie": [peer(tokie)],
    "gigatoken": [peer(gigatoken, parallel=parallel) for parallel in (True, False)],
    "nanotoken": [peer(nanotoken, parallel=parallel) for parallel in (True, False)],
}
OURS, PEERS = list(CONTENDERS)[:2], list(CONTENDERS)[2:]
