"""Turns the rules and the tokenizer's files into the values that a pipeline works with."""

from dataclasses import dataclass

import numpy as np

from tokdata.config.locate import Config
from tokdata.config.precedence import FILE, choose, choose_without_argument
from tokdata.config.rules import Rules
from tokdata.config.special import check_named_tokens, pad_id
from tokdata.core.ragged import Array

MAX_ROW_BYTES = 32 << 20
MAX_WIDTH = 1 << 24
"""The most tokens that a row may be padded or packed to. One such row takes 128 MB in each tensor."""


@dataclass(frozen=True)
class Truncation:
    """How rows that are too long are cut."""

    max_length: int
    strategy: str
    """"longest_first", "only_first", "only_second" or "error"."""
    from_left: bool
    stride: int
    windows: bool
    """Whether the tokens that are cut off become further rows."""
    set_by_file: bool
    """Whether `max_length` comes from tokenizer.json. A cut then draws a warning, since the user did not ask for it."""
    stride_yields: bool = False
    """Whether the overlap is capped at half a window, so that a short window is no error."""


@dataclass(frozen=True)
class Padding:
    """How the rows of a batch are brought to one width."""

    length: int | None
    """The fixed width, or None to pad to the longest row."""
    multiple: int
    on_left: bool
    id: int
    type_id: int

    def width(self, longest: int) -> int:
        """The width of a batch whose longest row has `longest` tokens, rounded up to the multiple."""
        width = max(longest, self.length or 0)
        return width + -width % self.multiple

    def widths(self, lengths: Array) -> Array:
        """For each row, the width that it would have in a batch of its own."""
        if not self.length and self.multiple == 1:
            return lengths
        widths: Array = np.maximum(lengths, self.length or 0)
        widths += -widths % self.multiple
        return widths


@dataclass(frozen=True)
class Settings:
    """Every rule with its final value."""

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
    """Work out the settings. Raises ValueError for rules that contradict each other or lack a value they need."""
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
    """How rows are cut, or None if they are not."""
    asked = rules.get("truncation")
    windows = bool(rules.get("return_overflowing_tokens"))
    if windows and asked in (False, "do_not_truncate", "error"):
        raise ValueError(
            f"return_overflowing_tokens=True needs truncation, but truncation={asked!r}. Leave one of the two out."
        )
    if asked in (False, "do_not_truncate"):
        return None
    # The model's own limit does not turn truncation on.
    if not (asked or windows or config.truncation or "max_length" in rules):
        return None

    max_length = choose("max_length", config, rules)
    if max_length.value is None:
        rule = f"truncation={asked!r}" if asked else "return_overflowing_tokens=True"
        raise ValueError(f"{rule} needs a limit, and the tokenizer has none. Pass max_length=.")
    if max_length.value >= 2**63:
        raise ValueError(
            f"{config.name} cuts rows to {max_length.value:,} tokens, and that limit must be below 2**63. "
            "Pass max_length= or truncation=False."
        )
    # truncation=True names no strategy.
    strategy = asked if isinstance(asked, str) else choose_without_argument("truncation", config).value
    return Truncation(
        max_length=max_length.value,
        strategy=strategy,
        from_left=choose("truncation_side", config, rules).value == "left",
        stride=choose("stride", config, rules).value,
        windows=windows,
        set_by_file=max_length.origin == FILE,
    )


def _padding(config: Config, rules: Rules) -> Padding:
    length = _fixed_width(config, rules)
    multiple = _multiple(config, rules)
    _check_width(length, multiple, config, rules)
    return Padding(
        length=length,
        multiple=multiple,
        on_left=choose("padding_side", config, rules).value == "left",
        id=pad_id(config, rules),
        type_id=(config.padding or {}).get("pad_type_id", 0),
    )


def _fixed_width(config: Config, rules: Rules) -> int | None:
    """The width that every batch is padded to, or None if each is padded to its longest row."""
    padding = choose("padding", config, rules)
    file_width: int | None = (config.padding or {}).get("length")
    file_limit = (config.truncation or {}).get("max_length")
    if padding.value == "max_length":
        width: int | None = rules.get("max_length") or file_width or file_limit or config.model.max_length
        if width is None:
            raise ValueError("padding='max_length' needs a width, and the tokenizer has none. Pass max_length=.")
        return width
    if padding.origin != FILE or file_width is None:
        return None
    if file_width == file_limit:  # The file truncates and pads to the same length, so max_length changes both.
        return rules.get("max_length", file_width)
    return file_width


def _multiple(config: Config, rules: Rules) -> int:
    """The number that widths are rounded up to a multiple of."""
    multiple = choose("pad_to_multiple_of", config, rules)
    if multiple.origin == FILE and rules.get("padding") in (False, "do_not_pad"):
        return 1
    return int(multiple.value or 1)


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
    """Whether single texts, and whether pairs, get `token_type_ids`."""
    wanted = choose("return_token_type_ids", config, rules).value
    if wanted is not None:
        return wanted, wanted
    # Nothing is known of the model. A config with no template is most likely a decoder's, which they would harm.
    has_template = any(step["type"] != "ByteLevel" for step in config.library.processors)
    return has_template, True
