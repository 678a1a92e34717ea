"""Fingerprints. Stored corpora and saved states hold them, so their recipes may never change."""

import hashlib
import json
from typing import Any

import numpy as np

from tokdata.config.library import Library, LibraryError, once_for_each
from tokdata.config.template import read_template
from tokdata.jit import kernel, scrambled, signed, unsigned
from tokdata.ragged import Array
from tokdata.source.select import Columns
from tokdata.tokenize.pieces import byte_count

_PROBES = ("a", "Hello, World's 12345 cafés.", "x = f(y)\n    ab  CCl", "中文 한국어 Ёж ﬁ")
_HASHED_BYTES = 64 << 20


def _ids(library: Library, text: str) -> list[int] | None:
    try:
        return None if library.option("dropout") else library.encode([text], offsets=False)[0].ids
    except LibraryError:
        return None


@once_for_each
def tokenizer_fingerprint(library: Library) -> str:
    """Goes by what the tokenizer does, not by how its file is written, which each version and wrapper changes."""
    facts = [
        sorted(library.vocabulary().items()),
        library.merges() if library.model_type == "BPE" else None,
        [_ids(library, text) for text in _PROBES],
        [slot.id for slot in read_template(library, pair=False, add_special_tokens=True).slots],
    ]
    library.forget_model()
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def digest(*facts: Any) -> str:
    """Of arrays and plain values."""
    total = hashlib.blake2b(digest_size=8)
    for fact in facts:
        is_array = isinstance(fact, np.ndarray)
        total.update(np.ascontiguousarray(fact).data if is_array else json.dumps(fact, default=str).encode())
    return total.hexdigest()


@kernel
def _rolled(values: Array, bounds: Array, rows: Array, step: int) -> int:
    """Of every row's length, and of the content of each `step`th."""
    total = unsigned(0)
    for place in range(len(rows)):
        start, end = bounds[rows[place], 0], bounds[rows[place], 1]
        total = scrambled(total + unsigned(end - start) + unsigned(1))
        for at in range(start, end if place % step == 0 else start):
            total = total * unsigned(0x100000001B3) + unsigned(values[at])
    return signed(total)


def data_fingerprint(columns: Columns, rows: Array) -> str:
    """It reads at most about 64 MB of a column."""
    columns.check_unchanged(rows)
    texts = (
        [columns.ready["input_ids"]] if columns.ready else [text for text in (columns.first, columns.second) if text]
    )
    rolls = [
        _rolled(*text[:2], rows, byte_count(text.bounds) // _HASHED_BYTES + 1) for text in texts if len(text.bounds)
    ]
    chats = (
        columns.target.messages.take(rows[:: len(rows) // 1024 + 1]) if hasattr(columns.target, "messages") else None
    )
    return digest(rolls, rows.astype(np.int64, copy=False), chats)
