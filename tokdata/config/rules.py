"""The options that override a config. Each is declared here, once."""

import json
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, TypedDict, cast, get_args, get_origin, get_type_hints

from tokdata.core.messages import excerpt, suggestion

Side = Literal["left", "right"]


class Rules(TypedDict, total=False):
    """The keyword arguments that the encoder, dataset, stream, collator and mapper share. None means not given."""

    max_length: int | None
    """The most ids in a row, special ones included. Turns truncation on."""
    truncation: bool | Literal["longest_first", "only_first", "only_second", "do_not_truncate", "error"] | None
    """Whether to cut long rows, and which text of a pair to cut. "error" refuses a row that is too long."""
    truncation_side: Side | None
    stride: int | None
    """How many tokens neighbouring windows share."""
    padding: bool | Literal["longest", "max_length", "do_not_pad"] | None
    """"max_length" fixes the width. Under any other value a batch is as wide as its longest row."""
    padding_side: Side | None
    pad_to_multiple_of: int | None
    pad_token: str | None
    eos_token: str | None
    """The end token, which also pads where there is no pad token."""
    mask_token: str | None
    add_tokens: Sequence[str] | None
    """Tokens to append to the vocabulary, in this order. Conventional names such as "[MASK]" become special."""
    strip_whitespace: bool | None
    """Leave out the whitespace at each end of a text. It becomes a step of the tokenizer, and so is saved with it."""
    revision: str | None
    """The commit, branch or tag of a Hub id."""
    src_lang: str | None
    """For NLLB and mBART, the code of the text's language."""
    tgt_lang: str | None
    """For NLLB and mBART, the code of the language of a `Seq2Seq` target."""
    chat_template: str | None
    """Jinja text, in place of the model's own."""
    chat_template_kwargs: Mapping[str, Any] | None
    """Variables for the chat template, such as {"enable_thinking": False}."""
    add_special_tokens: bool | None
    split_special_tokens: bool | None
    """Tokenize a special token typed in the text as ordinary characters.

    In a conversation, that is the default for the markers that open or close a turn, and False turns it off."""
    return_token_type_ids: bool | None
    return_special_tokens_mask: bool | None
    return_position_ids: bool | None
    return_offsets_mapping: bool | None
    return_overflowing_tokens: bool | None
    """Turn what truncation would cut into further rows, called windows."""
    on_unknown: Literal["allow", "error"] | None
    """"error" refuses a row with text that vanishes or becomes the unknown token."""
    on_missing: Literal["error", "skip", "keep"] | None
    """What to do with a row whose text or label is None or NaN."""
    max_row_bytes: int | None
    """The most UTF-8 in one text: 32 MB unless given. Tokenizing takes many times a row's size in memory."""
    threads: int | None
    """How many threads may tokenize in this process. By default, its share of the cores that it may use."""


def _allowed(hint: Any) -> list[Any]:
    """The types and values that an annotation admits: `bool | Literal["a"] | None` gives [bool, "a"]."""
    allowed: list[Any] = []
    for kind in get_args(hint):
        if get_origin(kind) is Literal:
            allowed.extend(get_args(kind))
        elif kind is not type(None):
            allowed.append(kind)
    return allowed


_ALLOWED = {name: _allowed(hint) for name, hint in get_type_hints(Rules).items()}


def check_rules(rules: Mapping[str, Any]) -> Rules:
    """Check each rule's name and value, and return those that are not None."""
    checked = {}
    for name, value in rules.items():
        if name not in _ALLOWED:
            raise TypeError(f"Unexpected keyword argument {name!r}.{suggestion(name, _ALLOWED)}")
        if value is not None:
            checked[name] = _check_value(name, value)
    return cast(Rules, checked)


def _check_value(name: str, value: object) -> object:
    if name == "add_tokens":
        return _check_tokens(value)
    if name == "chat_template_kwargs":
        return check_variables(value)
    allowed = _ALLOWED[name]
    if int in allowed:
        least = 0 if name == "stride" else 1
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise TypeError(f"{name} must be an integer; got {excerpt(value)}.")
        if not least <= int(value) < 2**31:
            raise ValueError(f"{name} must be at least {least} and below 2**31; got {value}.")
        return int(value)
    if type(value) in allowed or (isinstance(value, str) and value in allowed):
        return value
    words = [{bool: "True, False", str: "a string"}.get(choice, repr(choice)) for choice in allowed]
    takes_named_values = any(isinstance(choice, str) for choice in allowed)
    error = ValueError if takes_named_values else TypeError
    raise error(f"{name} takes {', '.join(words)}; got {excerpt(value)}.")


def _check_tokens(tokens: object) -> tuple[str, ...]:
    # A set has no order, so its tokens would get other ids in each process.
    if isinstance(tokens, str | bytes | set | frozenset) or not isinstance(tokens, Iterable):
        raise TypeError(f"add_tokens takes a list of strings, in the order of their ids; got {excerpt(tokens)}.")
    listed = list(tokens)
    for token in listed:
        if not isinstance(token, str) or not token:
            raise TypeError(f"add_tokens takes strings that are not empty; got {excerpt(token)}.")
    return tuple(dict.fromkeys(map(str, listed)))


def check_variables(variables: object) -> dict[str, Any]:
    """A copy of a chat template's variables. They are saved with an encoder, so JSON must be able to hold them."""
    if not isinstance(variables, Mapping) or not all(isinstance(key, str) and key.isidentifier() for key in variables):
        raise TypeError(f"chat_template_kwargs takes a dict of names and values; got {excerpt(variables)}.")
    for name in ("messages", "add_generation_prompt", "continue_final_message"):
        if name in variables:
            raise ValueError(f"chat_template_kwargs cannot set {name!r}, which tokdata sets itself.")
    try:
        return dict(json.loads(json.dumps(dict(variables))))
    except TypeError as error:
        raise TypeError(f"chat_template_kwargs takes only values that JSON can hold: {error}.") from None


def merged(older: Rules, newer: Rules) -> Rules:
    """A newer rule replaces an older one, except that tokens are added to those added before."""
    rules = older | newer
    if "add_tokens" in older and "add_tokens" in newer:
        rules["add_tokens"] = tuple(dict.fromkeys([*(older["add_tokens"] or ()), *(newer["add_tokens"] or ())]))
    return rules
