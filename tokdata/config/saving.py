"""Writes a tokenizer with its rules, so that tokdata, `transformers` and `tokenizers` all read text as training did.

tokenizer.json and the usual keys of tokenizer_config.json say as much as they can. What they have no way to say goes
under one more key, which `locate.py` reads back.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

from tokdata.config.declared import byte_level_prefix
from tokdata.config.editing import edited_text, in_sequence
from tokdata.config.library import Library, Spec
from tokdata.config.locate import SAVED_FORMAT, Config
from tokdata.config.model import NAMED_ROLES, describe_model
from tokdata.config.model_files import CHAT_FILE, CONFIG_FILE, MORE_CHAT_FILES, SAVED_KEY, SETTINGS_FILE, read_json
from tokdata.config.rules import Rules
from tokdata.config.settings import Settings
from tokdata.config.special import is_conventional, special_ids
from tokdata.config.template import FIRST, SECOND, Slot, Template, opening, post_processor_of, read_template
from tokdata.core.atomic_write import atomic_write

_STRATEGIES = {"longest_first": "LongestFirst", "only_first": "OnlyFirst", "only_second": "OnlySecond"}
# These are not saved as rules. The files hold what they did, or they were for one machine.
_APPLIED_RULES = ("threads", "add_tokens", "strip_whitespace", "revision", "src_lang", "tgt_lang")


class Reading(NamedTuple):
    """How a model was given its text in training, where a task or the rows have a say in that."""

    type_ids: tuple[bool, bool]
    """Whether single texts, and whether pairs, had `token_type_ids`."""
    has_pairs: bool
    only_opening: bool
    """Whether a text was a prompt, with nothing of the template after it."""
    has_leading_space: bool
    """Whether the task put a space before the first word, which the tokenizer does not."""


def save(folder: Path, config: Config, rules: Rules, settings: Settings, reading: Reading) -> list[Path]:
    """Write the files, and return their paths. `rules` and `settings` are the user's, with no task."""
    library = config.library
    components = {"truncation": _truncation(settings), "padding": _padding(library, settings)}
    if library.fuses_tokens:
        components["decoder"] = {"type": "Fuse"}
    if reading.has_leading_space:
        components |= _with_leading_space(library)
    replaced = {}
    if (shorter := _shorter_template(library, settings, reading)) is not None:
        components["post_processor"] = shorter
        replaced["post_processor"] = in_sequence(library.processors, "processors")

    takes_type_ids = _takes_type_ids(folder, reading)
    tokenizer_settings = _for_transformers(config, rules, settings, takes_type_ids)
    tokenizer_settings[SAVED_KEY] = {
        "format": SAVED_FORMAT,
        "rules": {name: value for name, value in rules.items() if name not in _APPLIED_RULES},
        "truncation": config.truncation,
        "padding": config.padding,
        "components": replaced,
        "chat_template_start": _variables_as_jinja(rules),
        "model": _facts(config, settings, reading),
    }
    texts = {
        CONFIG_FILE: edited_text(library.config, components),
        SETTINGS_FILE: json.dumps(tokenizer_settings, indent=2, ensure_ascii=False) + "\n",
        **_chat_files(config, rules),
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(folder / name, ".unfinished") as file:
            file.write(text.encode())
    return [folder / name for name in texts]


def _side(on_left: bool) -> str:
    return "left" if on_left else "right"


def _truncation(settings: Settings) -> Spec | None:
    rule = settings.truncation
    if rule is None or rule.strategy == "error":
        return None
    direction, strategy = _side(rule.from_left).title(), _STRATEGIES[rule.strategy]
    return {"direction": direction, "max_length": rule.max_length, "strategy": strategy, "stride": rule.stride}


def _padding(library: Library, settings: Settings) -> Spec:
    rule = settings.padding
    return {
        "strategy": "BatchLongest" if rule.length is None else {"Fixed": rule.length},
        "direction": _side(rule.on_left).title(),
        "pad_to_multiple_of": rule.multiple if rule.multiple > 1 else None,
        "pad_id": rule.id,
        "pad_type_id": rule.type_id,
        "pad_token": library.token_of(rule.id),
    }


def _with_leading_space(library: Library) -> Spec:
    """The components that put a space before each text."""
    components = byte_level_prefix(library, wanted=True)
    if [step["type"] for step in library.pre_tokenizers] == ["ByteLevel"]:
        return components
    # After another step has split the text, the byte-level step would put a space before every piece.
    components.pop("pre_tokenizer", None)
    steps = [{"type": "Prepend", "prepend": " "}, *library.normalizers]
    return components | {"normalizer": in_sequence(steps, "normalizers")}


def _shorter_template(library: Library, settings: Settings, reading: Reading) -> Spec | None:
    """A post-processor without the special tokens that training left out, or None if it left out none."""
    whole = read_template(library, pair=False, add_special_tokens=True)
    single = read_template(library, pair=False, add_special_tokens=settings.add_special_tokens)
    if reading.only_opening:
        single = opening(single)
    if single == whole:
        return None
    try:
        pair = read_template(library, pair=True, add_special_tokens=settings.add_special_tokens)
    except ValueError:  # The config has no usable template for pairs, and a new post-processor must have one.
        pair = Template((Slot(FIRST, 0), Slot(SECOND, 1)))
    trims = [
        {"type": "ByteLevel", "add_prefix_space": step["add_prefix_space"], "trim_offsets": True, "use_regex": True}
        for step in library.processors
        if step.get("trim_offsets")
    ]
    return in_sequence([*trims, post_processor_of(library, single, pair)], "processors")


def _takes_type_ids(folder: Path, reading: Reading) -> bool:
    """`transformers` gives type ids to all rows or to none, and a bare config may give them to pairs alone."""
    for_singles, for_pairs = reading.type_ids
    if for_singles == for_pairs or reading.has_pairs:
        return for_pairs
    # A model with segments reads a single text alike with or without them.
    beside = folder / "config.json"
    return beside.is_file() and bool(describe_model({"config.json": read_json(beside)}).takes_type_ids)


def _for_transformers(config: Config, rules: Rules, settings: Settings, takes_type_ids: bool) -> Spec:
    library, model, cut = config.library, config.model, settings.truncation
    written: Spec = {
        # The class of a model would rebuild the tokenizer from its vocabulary, and may split text otherwise.
        "tokenizer_class": "PreTrainedTokenizerFast",
        # For some models, such as Qwen2, `transformers` uses their class whatever is named above. With this key that
        # class reads tokenizer.json as it is. It cannot make any code run, since the files name none.
        "trust_remote_code": True,
        "model_input_names": ["input_ids", *(["token_type_ids"] if takes_type_ids else []), "attention_mask"],
        "padding_side": _side(settings.padding.on_left),
        "truncation_side": _side(cut.from_left) if cut else rules.get("truncation_side") or model.truncation_side,
        "split_special_tokens": library.split_special_tokens,
        **dict(model.serving_settings),
        **_special_tokens(config, rules, settings),
        "extra_special_tokens": [],
        # With this list, files that an earlier tokenizer left in the folder are not read.
        "added_tokens_decoder": {
            token.id: {key: value for key, value in token._asdict().items() if key != "id"}
            for token in library.added_tokens
        },
    }
    written["truncation_side"] = written["truncation_side"] or "right"
    limit = cut.max_length if cut else model.max_length
    if limit is not None:
        written["model_max_length"] = limit
    if model.languages is not None:  # Only their own class can switch to the target's language.
        kind, code_comes_first, source, target = model.languages
        written |= {"tokenizer_class": kind, "src_lang": source, "tgt_lang": target}
        written["legacy_behaviour"] = not code_comes_first
    return written


def _special_tokens(config: Config, rules: Rules, settings: Settings) -> dict[str, str | None]:
    """Each role's token. A role with none is written as null, or a class would add its own default."""
    library = config.library
    added = {token.content for token in library.added_tokens}
    tokens: dict[str, str | None] = dict.fromkeys(NAMED_ROLES)
    for role, token_id in (special_ids(config, rules) | {"pad_token": settings.padding.id}).items():
        token = str(library.token_of(token_id))
        # `transformers` cuts a named token out of any text, so naming an ordinary one such as "!" would change ids.
        if token in added or is_conventional(token):
            tokens[role] = token
    return tokens


def _facts(config: Config, settings: Settings, reading: Reading) -> dict[str, Any]:
    """What was known of the model, since the folder may get no config.json, or one that says otherwise."""
    model = config.model
    for_singles, for_pairs = reading.type_ids
    return {
        "takes_type_ids": for_singles if for_singles == for_pairs else None,
        "first_position": settings.first_position,
        "max_length": model.max_length,
        "pad_token": config.library.token_of(settings.padding.id),
        "model_type": model.model_type,
        "decoder_start": model.decoder_start,
    }


def _variables_as_jinja(rules: Rules) -> str:
    """Lines for the top of a chat template, by which `chat_template_kwargs` are its defaults in any program."""
    variables = rules.get("chat_template_kwargs") or {}
    lines = [
        f"{{%- if {name} is not defined or {name} is none %}}{{%- set {name} = {value!r} %}}{{%- endif %}}\n"
        for name, value in variables.items()
    ]
    return "".join(lines)


def _chat_files(config: Config, rules: Rules) -> dict[str, str]:
    """The chat templates by their files' names. One that was passed takes the place of all the model's own."""
    passed = rules.get("chat_template")
    own = dict(config.model.chat_templates)
    templates = own if passed is None else {"default": own.get(passed, passed)}
    defaults = _variables_as_jinja(rules)
    return {
        CHAT_FILE if name == "default" else f"{MORE_CHAT_FILES}/{Path(name).name}.jinja": defaults + text
        for name, text in templates.items()
    }
