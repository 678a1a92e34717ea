"""Decoding by kernels equals the library's."""

import random

import numpy as np
import pytest
import torch
from tokenizers import Regex, decoders

from tests.helpers.differential import Pair
from tests.helpers.shapes import config_text, library_tokenizer
from tests.helpers.text import PROSE
from tokdata import Encoder

SPACES, BYTES, FUSE = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()


@pytest.mark.parametrize(
    "shape", ["bert", "roberta", "t5", "llama2", "prefix-space", "wordpiece-added", "smiles", "wordlevel", "bytelevel"]
)
def test_common_decoders(shape):
    pair = Pair(config_text(shape))
    assert pair.engine.decoder.has_kernel
    pair.check_decoding(random.Random(0), 300)


@pytest.mark.parametrize(
    ("steps", "has_kernel"),
    [
        ([SPACES, BYTES, FUSE, decoders.Strip(" ", 1, 0)], True),
        ([decoders.Metaspace(prepend_scheme="first"), BYTES], True),
        ([decoders.Metaspace(prepend_scheme="never")], True),
        ([decoders.Replace(Regex("[▁a]"), ""), BYTES], True),
        ([decoders.WordPiece("▁", cleanup=False)], True),
        ([decoders.ByteLevel()], True),
        ([], True),
        ([SPACES, FUSE, decoders.Strip(" ", 2, 0)], False),
        ([FUSE, decoders.Replace("e▁", "")], False),
        ([decoders.BPEDecoder("▁")], False),
        ([decoders.CTC()], False),
    ],
)
def test_chains_of_decoders(steps, has_kernel):
    tokenizer = library_tokenizer("llama2")
    tokenizer.decoder = decoders.Sequence(steps)
    pair = Pair(tokenizer.to_str())
    assert pair.engine.decoder.has_kernel == has_kernel
    pair.check_decoding(random.Random(0), 300)


@pytest.mark.parametrize("texts", [["ab c", "d"], PROSE], ids=["few ids", "many ids"])
def test_every_container_gives_the_same_text(texts):
    encoder = Encoder(library_tokenizer("roberta"), padding="longest")
    ids = encoder(texts)["input_ids"]
    labels = ids.masked_fill(ids == encoder.pad_id, -100)
    by_columns = np.asfortranarray(ids.numpy())
    for rows in (ids, labels, by_columns, ids.numpy().astype(np.uint16), ids.tolist(), list(labels), tuple(by_columns)):
        assert encoder.decode(rows) == texts
        assert encoder.decode(rows[1]) == encoder.decode(list(rows[1])) == texts[1]
    assert encoder.decode(ids, skip_special_tokens=False)[0].startswith(f"<s>{texts[0]}</s>")


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize("bad", [-1, 2**32, 2**70, 1.5, "a", None])
def test_what_is_no_id_is_refused(count, bad):
    encoder, row = Encoder("bytelevel"), [70] * count + [bad]
    for ids in (row, [row], np.array([row])):
        with pytest.raises(ValueError, match="integers from 0 up"):
            encoder.decode(ids)
    assert encoder.decode(torch.tensor([[70] * count + [2**32 - 1]])) == ["b" * count]
