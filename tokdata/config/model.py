"""What a model's other files say about the inputs that it takes."""

from typing import Any, NamedTuple

from tokdata.config.languages import Languages, declared_languages
from tokdata.config.library import Spec
from tokdata.config.model_files import CHAT_FILE, SAVED_KEY, SETTINGS_FILE, ModelFiles

NAMED_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
"""The special tokens that `transformers` knows for every model, in its order."""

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
_FOR_SERVING = ("clean_up_tokenization_spaces", "response_template", "chat_control_tokens", "sanitize_control_tokens")
LAST_LABEL = -1
"""Stands for the first input of mBART's decoder, which is the last token of its target."""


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
    chat_templates: tuple[tuple[str, str], ...] = ()
    """Each with its name. The usual one is "default"."""
    named_tokens: tuple[tuple[str, str | int], ...] = ()
    """Each special token that the files name, as its text or its id, with its role, such as ("bos_token", "<s>")."""
    decoder_start: int | None = None
    """The id that an encoder-decoder model gives its decoder first, or LAST_LABEL."""
    languages: Languages | None = None
    serving_settings: tuple[tuple[str, Any], ...] = ()
    """Settings that only `transformers` uses, which are kept to be saved again."""

    @property
    def chat_template(self) -> str | None:
        return dict(self.chat_templates).get("default")


def tokenizer_settings(files: ModelFiles) -> Spec:
    """`tokenizer_config.json`, with `special_tokens_map.json` merged into it as `transformers` does."""
    settings = files.get(SETTINGS_FILE, {})
    # Once the settings listed the added tokens, the older file was still written but no longer read.
    if "added_tokens_decoder" not in settings:
        settings = settings | files.get("special_tokens_map.json", {})
    if isinstance(with_roles := settings.get("extra_special_tokens"), dict):
        settings = settings | with_roles | {"extra_special_tokens": None}
    return settings


def tokenizer_class(settings: Spec) -> str:
    """The name of the `transformers` class, or "" if the files name none."""
    return str(settings.get("tokenizer_class") or "").removesuffix("Fast")


def describe_model(files: ModelFiles) -> Model:
    """Read the facts from the model's files."""
    config = files.get("config.json", {})
    settings = tokenizer_settings(files)
    if not config.keys() & {"model_type", "architectures", "type_vocab_size"}:
        config = {}  # It is not a model's: plenty of programs have a config.json of their own.
    chat_templates = tuple((files.get(CHAT_FILE) or _chat_templates(settings)).items())
    if not config and not settings:
        return Model(chat_templates=chat_templates)
    saved = settings.get(SAVED_KEY)
    # A saved encoder names every token that it has. A config made from defaults may hold the ids of other tokens.
    token_ids = {} if saved else config
    first_position = _first_position(config, settings)
    languages = declared_languages(tokenizer_class(settings), settings)
    model = Model(
        takes_type_ids=_takes_type_ids(config, settings) if config or SETTINGS_FILE in files else None,
        max_length=_max_length(config, settings, first_position),
        first_position=first_position,
        pad_token=_token("pad_token", token_ids, settings),
        eos_token=_token("eos_token", token_ids, settings),
        # XLNet classifies by its last position, and its class pads on the left without being told to.
        padding_side=settings.get("padding_side") or ("left" if config.get("model_type") == "xlnet" else None),
        truncation_side=settings.get("truncation_side"),
        model_type=config.get("model_type"),
        chat_templates=chat_templates,
        named_tokens=_named_tokens(token_ids, settings),
        decoder_start=decoder_start_of(config),
        languages=languages,
        serving_settings=tuple((key, settings[key]) for key in _FOR_SERVING if key in settings),
    )
    return _with_saved_facts(model, saved["model"], config) if saved else model


def _with_saved_facts(model: Model, facts: Spec, config: Spec) -> Model:
    """What decided a saved encoder's tensors still does, whatever config.json has come to lie beside it."""
    first_position = facts["first_position"]
    return model._replace(
        takes_type_ids=facts["takes_type_ids"],
        first_position=first_position,
        max_length=facts["max_length"] or _max_length(config, {}, model.first_position or 0),
        pad_token=model.pad_token or facts["pad_token"],
        model_type=model.model_type or facts["model_type"],
        decoder_start=model.decoder_start if config else facts["decoder_start"],
    )


def decoder_start_of(config: Spec) -> int | None:
    """The first input of the decoder, from the config of an encoder-decoder model."""
    if config.get("model_type") in ("mbart", "plbart"):
        return LAST_LABEL
    start = config.get("decoder_start_token_id")
    return start if isinstance(start, int) and config.get("is_encoder_decoder") is not False else None


def _named_tokens(config: Spec, settings: Spec) -> tuple[tuple[str, str | int], ...]:
    # "add_bos_token" is a flag, and names no token.
    roles = [key for key in settings if key.endswith("_token") and not key.startswith("add_")]
    named = {role: _token(role, {}, settings) for role in roles}
    # Where a key is absent, and not null, `transformers` takes its class's default, which config.json has as an id.
    named |= {role: _token(role, config, {}) for role in ("bos_token", "eos_token") if role not in settings}
    return tuple((role, token) for role, token in sorted(named.items()) if token is not None)


def _chat_templates(settings: Spec) -> dict[str, str]:
    """The chat templates that the settings hold, by their names."""
    found = settings.get("chat_template") or {}
    if isinstance(found, list):
        return {entry["name"]: entry["template"] for entry in found}
    return {"default": found} if isinstance(found, str) else found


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


def _token(role: str, config: Spec, settings: Spec) -> str | int | None:
    """The token with a role such as "pad_token": its text from the tokenizer's settings, or its id from `config`."""
    token = settings.get(role)
    if token and isinstance(token, str | dict):
        return str(token["content"] if isinstance(token, dict) else token)
    token_id = config.get(f"{role}_id")
    if isinstance(token_id, list):
        token_id = next(iter(token_id), None)
    return token_id if isinstance(token_id, int) else None
