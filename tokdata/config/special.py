"""Which tokens pad, end a text and mask: the argument, else the model's files, else a conventional name."""

import re
from collections.abc import Iterable

from tokdata.config.library import Library
from tokdata.config.locate import Config
from tokdata.config.precedence import FILE, choose
from tokdata.config.rules import Rules

_PAD_NAMES = ("<pad>", "[PAD]", "<PAD>", "[pad]", "<|pad|>", "<|padding|>", "<|finetune_right_pad_id|>")
_END_NAMES = (
    "</s>", "<|endoftext|>", "<|end_of_text|>", "<eos>", "[EOS]", "<EOS>", "[eos]", "<|eos|>",
    "<｜end▁of▁sentence｜>", "[SEP]",
)  # fmt: skip
_START_NAMES = ("<s>", "<|begin_of_text|>", "<bos>", "[BOS]", "<BOS>", "<｜begin▁of▁sentence｜>", "<|startoftext|>")
_MASK_NAMES = ("[MASK]", "<mask>", "<MASK>", "<|mask|>")
_UNKNOWN_NAMES = ("[UNK]", "<unk>")
_OTHER_NAMES = ("[CLS]", "<cls>", "<sep>")
_MARKER = re.compile(r"<\|\w+\|>")
_TOKEN_RULES = ("pad_token", "eos_token", "mask_token")


def is_conventional(token: str) -> bool:
    """Whether a token has a name that only special tokens have, such as "[MASK]" or "<|im_end|>"."""
    names = (*_PAD_NAMES, *_END_NAMES, *_START_NAMES, *_MASK_NAMES, *_UNKNOWN_NAMES, *_OTHER_NAMES)
    return token in names or _MARKER.fullmatch(token) is not None


def named_in_rules(rules: Rules) -> dict[str, str]:
    """The tokens that the rules name, by their roles."""
    return {role: str(token) for role, token in rules.items() if role in _TOKEN_RULES}


def _first_known(library: Library, given: Iterable[str | int | None], names: tuple[str, ...]) -> int | None:
    """The id of the first token that the vocabulary has: of `given` (tokens or ids), and then of `names`."""
    # Of the conventional names, those of special tokens come first: a vocabulary may hold "</s>" as plain text.
    special = {token.content for token in library.added_tokens if token.special}
    for candidate in [*given, *sorted(names, key=lambda name: name not in special)]:
        token_id = library.id_of(candidate) if isinstance(candidate, str) else candidate
        if token_id is not None and library.token_of(token_id) is not None:
            return token_id
    return None


def _end(config: Config, rules: Rules) -> int | None:
    return _first_known(config.library, [rules.get("eos_token"), config.model.eos_token], _END_NAMES)


def check_named_tokens(library: Library, rules: Rules) -> None:
    """Refuse a rule that names a token which the vocabulary lacks."""
    for role, token in named_in_rules(rules).items():
        if library.id_of(token) is None:
            raise ValueError(
                f"{role}={token!r} is not in the vocabulary. Pass a token that it has, or add this one with "
                f"{_adding(token, rules)}."
            )


def _adding(token: str, rules: Rules) -> str:
    """The argument to paste in order to add a token."""
    return f"add_tokens={[*(rules.get('add_tokens') or ()), token]!r}"


def _may_be_a_decoder(config: Config) -> bool:
    model = config.model
    return not (model.takes_type_ids or model.first_position or model.decoder_start is not None)


def pad_id(config: Config, rules: Rules) -> int:
    """The id to pad with. A tokenizer that has no pad token pads with its end token."""
    chosen = choose("pad_token", config, rules)
    if chosen.origin == FILE:
        if config.library.token_of(chosen.value) is None:
            raise ValueError(f"The config's pad id, {chosen.value}, is not in the vocabulary. Pass pad_token=.")
        return int(chosen.value)
    candidates = [chosen.value, *(token for token in rules.get("add_tokens") or () if token in _PAD_NAMES)]
    # Users of such a model set its pad id to the end token's, and a classifier finds a row's last token by that id.
    if config.model.eos_token is not None and _may_be_a_decoder(config):
        candidates.append(_end(config, rules))
    found = _first_known(config.library, candidates, _PAD_NAMES)
    if found is None:
        found = _end(config, rules)
    if found is None:
        raise ValueError(
            f"{config.name} has neither a pad token nor an end token. Pass pad_token= with any token of its "
            "vocabulary: pads are masked by position, so the choice does not affect the model."
        )
    return found


def end_id(config: Config, rules: Rules) -> int:
    found = _end(config, rules)
    if found is None:
        raise ValueError(
            f"{config.name} has no end token. Pass eos_token= with a token of its vocabulary, or add one with "
            f"{_adding('</s>', rules)}."
        )
    return found


def mask_id(config: Config, rules: Rules) -> int:
    found = special_ids(config, rules).get("mask_token")
    if found is None:
        raise ValueError(
            f"{config.name} has no mask token. Add one with {_adding('[MASK]', rules)}, and give the model "
            "encoder.vocab_size embeddings. Or pass mask_token= with a token that the text never uses."
        )
    return found


def special_ids(config: Config, rules: Rules) -> dict[str, int]:
    """The id of each special token that has a role, such as {"bos_token": 2}. `pad_id` gives the one that pads."""
    library = config.library
    named = dict(config.model.named_tokens) | named_in_rules(rules)
    ids = {role: _first_known(library, [token], ()) for role, token in named.items()}
    # If the model's files name any token, one that they lack is meant to be absent, unless the user has added it.
    guessable = (rules.get("add_tokens") or ()) if config.model.named_tokens else (*_START_NAMES, *_END_NAMES)
    starts = tuple(name for name in _START_NAMES if name in guessable)
    ends = tuple(name for name in _END_NAMES if name in guessable and name != "[SEP]")
    ids["bos_token"] = _first_known(library, [named.get("bos_token")], starts)
    ids["eos_token"] = _first_known(library, [named.get("eos_token")], ends)
    ids["mask_token"] = _first_known(library, [named.get("mask_token")], _MASK_NAMES)
    ids["unk_token"] = _first_known(library, [library.unknown_id, named.get("unk_token")], _UNKNOWN_NAMES)
    return {role: token_id for role, token_id in ids.items() if token_id is not None}


def skipped_in_decoding(config: Config, rules: Rules, pad: int) -> frozenset[int]:
    """The special tokens that stand for no text. The unknown token stands for some, so it is not among them."""
    library = config.library
    unknown = _first_known(library, [library.unknown_id], _UNKNOWN_NAMES)
    # A tokenizer that can spell every byte may name as unknown a token that in fact only pads or ends a text.
    is_byte_level = any(step["type"] == "ByteLevel" for step in library.pre_tokenizers)
    if (is_byte_level or library.option("byte_fallback")) and unknown in (pad, _end(config, rules)):
        return library.special_ids
    return library.special_ids - {unknown}


def template_tokens(config: Config, rules: Rules) -> dict[str, str]:
    """The variables through which a chat template writes special tokens, such as {"bos_token": "<s>"}."""
    ids = special_ids(config, rules)
    if not config.model.named_tokens and (end := _end(config, rules)) is not None:
        ids["eos_token"] = end
    return {role: str(config.library.token_of(token_id)) for role, token_id in ids.items()}
