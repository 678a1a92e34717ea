"""What a source's rows must meet before any is used."""

import numpy as np

from tokdata.config.fingerprint import tokenizer_fingerprint
from tokdata.config.library import Library
from tokdata.config.locate import Config
from tokdata.config.settings import Settings
from tokdata.core.jit import kernel
from tokdata.core.messages import number
from tokdata.core.ragged import Array, Templated, Texts, Tokens, lengths_of
from tokdata.source.text_template import TextColumn, all_sizes
from tokdata.tokenize.pieces import longest_span

_SAMPLED_ROWS = 4096


def check_size(texts: TextColumn, settings: Settings) -> None:
    size = longest_span(texts.bounds) if isinstance(texts, Texts) else all_sizes(texts).max(initial=0)
    if size > settings.max_row_bytes:
        raise ValueError(
            f"Row {number(all_sizes(texts).argmax())} holds {size:,} bytes of text, and the limit is "
            f"{settings.max_row_bytes:,}. Split the row, or raise max_row_bytes."
        )


def check_vocabulary(config: Config) -> None:
    largest = config.library.largest_id
    config.library.forget_model()
    if largest >= 2**31 - 1:
        raise ValueError(f"{config.name} has a token with the id {largest}, and ids must be below 2**31 - 1.")


def check_tokenizer(fingerprints: frozenset[str], config: Config) -> None:
    if not fingerprints or fingerprints == {tokenizer_fingerprint(config.library)}:
        return
    # Neither what a folder declares nor a token that is appended changes what an id of its tokenizer.json means.
    earlier = filter(None, [config.undeclared, config.before_add_tokens])
    if not any(fingerprints == {tokenizer_fingerprint(Library(text, False))} for text in earlier):
        raise ValueError(
            f"The source was encoded with another tokenizer than {config.name}, so its ids could mean other tokens. "
            "Pass the tokenizer that `tokdata encode` was given, with any new tokens in add_tokens=, or encode the "
            "text again."
        )


def check_ids_unchanged(stored: Templated, library: Library) -> None:
    """For a kernel that looks stored ids up in a table. They are not copied, so their owner can still change them."""
    ids = stored.planes["input_ids"]
    if (place := _first_row_outside(ids.ids, ids.bounds, library.largest_id)) >= 0:
        raise ValueError(
            f"Row {number(stored.rows[place])} now holds input_ids outside this tokenizer's 0 to {library.largest_id}, "
            "so the source has changed since the dataset was made. Leave it unchanged, or make the dataset again."
        )


def check_ids(ids: Tokens, library: Library, settings: Settings, *, by_sample: bool = False) -> None:
    """Stored ids must be in the vocabulary, and must fit: a cut would take the end of their template too."""
    step = len(ids.bounds) // _SAMPLED_ROWS + 1 if by_sample else 1
    if (row := step * _first_row_outside(ids.ids, np.ascontiguousarray(ids.bounds[::step]), library.largest_id)) >= 0:
        raise ValueError(
            f"Row {number(row)} holds input_ids outside this tokenizer's 0 to {library.largest_id}. "
            "Pass the tokenizer that made them."
        )
    limit, longest = settings.truncation, longest_span(ids.bounds)
    if limit and not limit.set_by_file and longest > settings.padding.width(limit.max_length):
        raise ValueError(
            f"Row {number(lengths_of(ids.bounds).argmax())} already holds {longest} input_ids, and such rows are "
            f"never cut. Apply max_length={limit.max_length} where the text is tokenized, or leave it out and use "
            "blocks."
        )


def check_same_lengths(found: Array, expected: Array, rows: Array) -> None:
    """Packs and batches are planned from lengths, so a row that is read again must still have its own."""
    differs = found != expected
    if differs.any():
        place = differs.argmax()
        raise ValueError(
            f"Row {number(rows[place])} had {expected[place]} tokens when it was measured, and now has {found[place]}. "
            "Either the source has changed since, or a transform or a chat template is random. Leave the source "
            "unchanged, or make the dataset again. Rows whose length is random cannot be packed."
        )


def check_not_packed(planes: dict[str, Tokens]) -> None:
    positions = None if "attention_mask" in planes else planes.get("position_ids")
    if positions and (row := _first_row_restarting(positions.ids, positions.bounds)) >= 0:
        raise ValueError(
            f"The positions of row {number(row)} restart, so it is a pack, and padding it would let its documents see "
            "each other. Use the packed dataset's own collate."
        )


@kernel
def _first_row_restarting(positions: Array, bounds: Array) -> int:
    """The first row whose positions fall and then rise again, or -1."""
    for row in range(len(bounds)):
        for at in range(bounds[row, 0] + 1, bounds[row, 1] - 1):
            if positions[at - 1] > positions[at] < positions[at + 1]:
                return row
    return -1


@kernel
def _first_row_outside(ids: Array, bounds: Array, largest: int) -> int:
    """The first row with an id below 0 or above `largest`, or -1."""
    for row in range(len(bounds)):
        outside = False
        for token in ids[bounds[row, 0] : bounds[row, 1]]:
            outside |= (token < 0) | (token > largest)
        if outside:
            return row
    return -1
