"""What a model's other files say about the inputs that it takes."""

from typing import Any, NamedTuple

from tokdata.config.library import Spec

MODEL_FILES = ("config.json", "tokenizer_config.json", "special_tokens_map.json")
CHAT_FILE = "chat_template.jinja"

# These number their positions from just past the pad id.
_ROBERTA_FAMILY = frozenset({
    "camembert", "data2vec-text", "esm", "ibert", "layoutlmv3", "lilt", "longformer", "luke", "markuplm",
    "mpnet", "roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod",
})  # fmt: skip
_ROBERTA_TOKENIZERS = ("Camembert", "Longformer", "Luke", "MPNet", "Roberta", "XLMRoberta")
# These models and tokenizer classes take type ids, even if their files give no `type_vocab_size`.
_SEGMENTED_MODELS = ("funnel", "xlnet")
_SEGMENTED_TOKENIZERS = (
    "Albert", "BertTokenizer", "BertJapanese", "ConvBert", "Electra", "FNet", "Funnel", "MobileBert",
    "RoFormer", "SqueezeBert", "XLNet",
)  # fmt: skip
_UNLIMITED = 10**9  # `transformers` writes 1e30 for "no limit".


class Model(NamedTuple):
    """Facts about the model. None stands for unknown, as with a bare config."""

    takes_type_ids: bool | None = None
    max_length: int | None = None
    first_position: int | None = None
    """The position id of a row's first token."""
    pad_token: str | int | None = None
    eos_token: str | int | None = None
    padding_side: str | None = None
    truncation_side: str | None = None
    model_type: str | None = None
    chat_template: str | None = None
    named_tokens: tuple[tuple[str, str], ...] = ()
    """Each special token that the files name, with its role, such as ("bos_token", "<s>")."""


def describe_model(files: dict[str, Spec]) -> Model:
    """Read the facts from the model's files, which are given as JSON under their file names."""
    config = files.get("config.json", {})
    settings = files.get("tokenizer_config.json", {})
    special = files.get("special_tokens_map.json", {})
    if not config.keys() & {"model_type", "architectures", "type_vocab_size"}:
        config = {}  # It is not a model's: plenty of programs have a config.json of their own.
    chat_template = _chat_template(files.get(CHAT_FILE) or settings)
    if not config and not settings and not special:
        return Model(chat_template=chat_template)
    named = {role: _token(role, {}, settings, special) for role in sorted(settings | special) if _is_role(role)}
    first_position = _first_position(config, settings)
    return Model(
        takes_type_ids=_takes_type_ids(config, settings) if config or settings else None,
        max_length=_max_length(config, settings, first_position),
        first_position=first_position,
        pad_token=_token("pad_token", config, settings, special),
        eos_token=_token("eos_token", config, settings, special),
        model_type=config.get("model_type"),
        chat_template=chat_template,
        named_tokens=tuple((role, token) for role, token in named.items() if isinstance(token, str)),
    )


def _is_role(key: str) -> bool:
    """Whether a key names a token, as "bos_token" does. "add_bos_token" is a flag."""
    return key.endswith("_token") and not key.startswith("add_")


def _chat_template(settings: Spec) -> str | None:
    """The chat template, or the one called "default" if there are several."""
    found = settings.get("chat_template")
    if isinstance(found, list):
        found = {entry["name"]: entry["template"] for entry in found}
    return found.get("default") if isinstance(found, dict) else found


def _takes_type_ids(config: Spec, settings: Spec) -> bool:
    """Whether the model has segment embeddings. The most reliable evidence is looked at first."""
    architectures = config.get("architectures") or []
    generates = any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in architectures)
    if config.get("model_type") in _SEGMENTED_MODELS:
        return True
    if generates or config.get("is_decoder") or str(config.get("model_type")).startswith("gpt"):
        return False
    if config.get("type_vocab_size") is not None:
        return bool(config["type_vocab_size"] > 1)
    if settings.get("model_input_names") is not None:
        return "token_type_ids" in settings["model_input_names"]
    if config:  # The model is described, and nothing in that speaks of segments.
        return False
    return str(settings.get("tokenizer_class")).startswith(_SEGMENTED_TOKENIZERS)


def _first_position(config: Spec, settings: Spec) -> int:
    """The position id of a row's first token: just past the pad id for the RoBERTa family, and otherwise 0."""
    if config:
        if config.get("model_type") not in _ROBERTA_FAMILY:
            return 0
        pad_id = config.get("pad_token_id")
    else:
        if not str(settings.get("tokenizer_class")).startswith(_ROBERTA_TOKENIZERS):
            return 0
        pad_id = None
    if pad_id is None:
        pad_id = 1  # RoBERTa's own.
    return int(pad_id) + 1


def _max_length(config: Spec, settings: Spec, first_position: int) -> int | None:
    """The most tokens that the model takes: what its tokenizer states, or else how many positions it has."""
    stated = settings.get("model_max_length")
    if isinstance(stated, int | float) and 0 < stated < _UNLIMITED:
        return int(stated)
    positions = config.get("max_position_embeddings") or config.get("n_positions")
    return positions - first_position if isinstance(positions, int) and positions > first_position else None


def _token(role: str, config: Spec, *tokenizer_files: Spec) -> str | int | None:
    """The token with a role such as "pad_token": its text from the tokenizer's files, or its id from `config`."""
    for file in tokenizer_files:
        token: Any = file.get(role)
        if token:
            return str(token["content"] if isinstance(token, dict) else token)
    token_id = config.get(f"{role}_id")
    if isinstance(token_id, list):
        token_id = next(iter(token_id), None)
    return token_id if isinstance(token_id, int) else None
