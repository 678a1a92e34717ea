"""Which tokens pad, end a text and mask: the argument, else the model's files, else a conventional name."""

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
    for role in ("pad_token", "eos_token", "mask_token"):
        token = rules.get(role)
        if isinstance(token, str) and library.id_of(token) is None:
            raise ValueError(
                f"{role}={token!r} is not in the vocabulary, and tokdata never adds to it. Pass a token that it has."
            )


def pad_id(config: Config, rules: Rules) -> int:
    """The id to pad with. A tokenizer that has no pad token pads with its end token."""
    chosen = choose("pad_token", config, rules)
    if chosen.origin == FILE:
        if config.library.token_of(chosen.value) is None:
            raise ValueError(f"The config's pad id, {chosen.value}, is not in the vocabulary. Pass pad_token=.")
        return int(chosen.value)
    found = _first_known(config.library, [chosen.value], _PAD_NAMES)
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
        raise ValueError(f"{config.name} has no end token. Pass eos_token= with a token of its vocabulary.")
    return found


def mask_id(config: Config, rules: Rules) -> int:
    given = [rules.get("mask_token"), dict(config.model.named_tokens).get("mask_token")]
    found = _first_known(config.library, given, _MASK_NAMES)
    if found is None:
        raise ValueError(f"{config.name} has no mask token. Pass mask_token= with a token that its text never uses.")
    return found


def template_tokens(config: Config, rules: Rules) -> dict[str, str]:
    """The variables through which a chat template writes special tokens, such as {"bos_token": "<s>"}."""
    library = config.library
    tokens = dict(config.model.named_tokens)
    # Guess only if the model's files name no token at all. Otherwise one that they leave out is meant to be absent.
    if not tokens:
        guessed = {"bos_token": _first_known(library, [], _START_NAMES), "eos_token": _end(config, rules)}
        tokens = {role: str(library.token_of(found)) for role, found in guessed.items() if found is not None}
    return tokens | {role: str(token) for role, token in rules.items() if role.endswith("_token")}
