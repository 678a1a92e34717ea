"""Settles each value: the argument, else the config, else the model's files, else a default."""

from dataclasses import dataclass

import numpy as np

from tokdata.config.locate import Config
from tokdata.config.rules import Rules
from tokdata.config.special import check_named_tokens, pad_id
from tokdata.core.ragged import Array

MAX_ROW_BYTES = 32 << 20
MAX_WIDTH = 1 << 24
"""The most tokens that a row may be padded or packed to. One such row takes 128 MB in each tensor."""


@dataclass(frozen=True)
class Truncation:
    max_length: int
    strategy: str
    """"longest_first", "only_first", "only_second" or "error"."""
    from_left: bool
    stride: int
    windows: bool
    set_by_file: bool
    stride_yields: bool = False
    """Whether short windows overlap by less than `stride`, and so never fail on it."""


@dataclass(frozen=True)
class Padding:
    length: int | None
    multiple: int
    on_left: bool
    id: int
    type_id: int

    def width(self, longest: int) -> int:
        width = max(longest, self.length or 0)
        return width + -width % self.multiple

    def widths(self, lengths: Array) -> Array:
        """Of rows that are each padded alone."""
        if not self.length and self.multiple == 1:
            return lengths
        widths: Array = np.maximum(lengths, self.length or 0)
        widths += -widths % self.multiple
        return widths


@dataclass(frozen=True)
class Settings:
    truncation: Truncation | None
    padding: Padding
    add_special_tokens: bool
    type_ids: tuple[bool, bool]
    """Whether singles, and whether pairs, get `token_type_ids`."""
    special_tokens_mask: bool
    position_ids: bool
    first_position: int
    offsets: bool
    refuse_unknown: bool
    on_missing: str
    max_row_bytes: int


def settle(config: Config, rules: Rules) -> Settings:
    check_named_tokens(config.library, rules)
    padding = _padding(config, rules)
    return Settings(
        truncation=_truncation(config, rules),
        padding=padding,
        add_special_tokens=rules.get("add_special_tokens") is not False,
        type_ids=_type_ids(config, rules),
        special_tokens_mask=bool(rules.get("return_special_tokens_mask")),
        position_ids=bool(rules.get("return_position_ids", padding.on_left)),
        first_position=config.model.first_position or 0,
        offsets=bool(rules.get("return_offsets_mapping")),
        refuse_unknown=rules.get("on_unknown") == "error",
        on_missing=rules.get("on_missing") or "error",
        max_row_bytes=rules.get("max_row_bytes") or MAX_ROW_BYTES,
    )


def _truncation(config: Config, rules: Rules) -> Truncation | None:
    saved = config.truncation or {}
    asked = rules.get("truncation")
    windows = bool(rules.get("return_overflowing_tokens"))
    if windows and asked in (False, "do_not_truncate", "error"):
        raise ValueError(f"return_overflowing_tokens=True needs truncation, but truncation={asked!r}.")
    if asked in (False, "do_not_truncate") or not (asked or saved or windows or "max_length" in rules):
        return None
    max_length = rules.get("max_length", saved.get("max_length", config.model.max_length))
    if max_length is None:
        rule = f"truncation={asked!r}" if asked else "return_overflowing_tokens=True"
        raise ValueError(f"{rule} needs a limit, and the tokenizer has none. Pass max_length=.")
    if max_length >= 2**63:
        raise ValueError(
            f"{config.name} cuts rows to {max_length:,} tokens, and that limit must be below 2**63. "
            "Pass max_length= or truncation=False."
        )
    side = rules.get("truncation_side") or config.model.truncation_side or saved.get("direction")
    return Truncation(
        max_length=max_length,
        strategy=asked if isinstance(asked, str) else saved.get("strategy", "longest_first"),
        from_left=side == "left",
        stride=rules.get("stride", saved.get("stride")) or 0,
        windows=windows,
        set_by_file=bool(saved) and "max_length" not in rules,
    )


def _padding(config: Config, rules: Rules) -> Padding:
    saved = config.padding or {}
    saved_limit = (config.truncation or {}).get("max_length")
    length = saved.get("length")
    asked = rules.get("padding")
    if asked == "max_length":
        length = rules.get("max_length") or length or saved_limit or config.model.max_length
        if length is None:
            raise ValueError("padding='max_length' needs a width, and the tokenizer has none. Pass max_length=.")
    elif asked is not None:
        length = None
    elif length is not None and length == saved_limit:
        length = rules.get("max_length", length)
    saved_multiple = None if asked in (False, "do_not_pad") else saved.get("pad_to_multiple_of")
    multiple = rules.get("pad_to_multiple_of") or saved_multiple or 1
    _check_width(length, multiple, config, rules)
    return Padding(
        length=length,
        multiple=multiple,
        on_left=(rules.get("padding_side") or config.model.padding_side or saved.get("direction")) == "left",
        id=pad_id(config, rules),
        type_id=saved.get("pad_type_id", 0),
    )


def _check_width(length: int | None, multiple: int, config: Config, rules: Rules) -> None:
    if multiple > MAX_WIDTH:
        origin = "" if "pad_to_multiple_of" in rules else f", which {config.name} sets,"
        raise ValueError(
            f"pad_to_multiple_of={multiple}{origin} is above the limit on padding, {MAX_WIDTH:,} tokens a row. "
            "Pass a smaller pad_to_multiple_of."
        )
    if length is not None and length > MAX_WIDTH:
        origin = "max_length" if length == rules.get("max_length") else f"The width that {config.name} sets"
        raise ValueError(
            f"{origin} would pad every row to {length:,} tokens, and the limit on padding is {MAX_WIDTH:,}. "
            "Pass padding='max_length' with a smaller max_length, or padding='longest'."
        )


def _type_ids(config: Config, rules: Rules) -> tuple[bool, bool]:
    wanted = rules.get("return_token_type_ids", config.model.takes_type_ids)
    if wanted is not None:
        return wanted, wanted
    return any(step["type"] != "ByteLevel" for step in config.library.processors), True
