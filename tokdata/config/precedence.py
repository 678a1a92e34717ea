"""Which value of a rule wins where several places give one. Both the settings and their display go by this."""

from typing import Any, NamedTuple

from tokdata.config.locate import Config
from tokdata.config.rules import Rules

ARGUMENT = "argument"
FILE = "file"
MODEL_FILES = "model's files"
DEFAULT = "default"


class Choice(NamedTuple):
    """A rule's value, and which of the four origins above it has."""

    value: Any
    origin: str


def choose(name: str, config: Config, rules: Rules) -> Choice:
    """The value of a rule: the argument if there is one, and otherwise what the tokenizer brings."""
    argument = rules.get(name)
    if argument is not None:
        return Choice(argument, ARGUMENT)
    return choose_without_argument(name, config)


def choose_without_argument(name: str, config: Config) -> Choice:
    """The value that tokenizer.json, the model's files or a default gives a rule. It is None if none of them does."""
    for candidate in _candidates(name, config):
        if candidate.value is not None:
            return candidate
    return Choice(None, DEFAULT)


def _candidates(name: str, config: Config) -> list[Choice]:
    """The places that may set a rule, the strongest first."""
    truncation = config.truncation or {}
    padding = config.padding or {}
    model = config.model
    match name:
        case "max_length":
            return [Choice(truncation.get("max_length"), FILE), Choice(model.max_length, MODEL_FILES)]
        case "truncation":
            return [Choice(truncation.get("strategy"), FILE), Choice("longest_first", DEFAULT)]
        case "stride":
            return [Choice(truncation.get("stride"), FILE), Choice(0, DEFAULT)]
        # The sides that a folder or a `transformers` object declares outrank the file's, as in `transformers`.
        case "truncation_side":
            return [Choice(model.truncation_side, MODEL_FILES), Choice(truncation.get("direction"), FILE)]
        case "padding_side":
            return [Choice(model.padding_side, MODEL_FILES), Choice(padding.get("direction"), FILE)]
        case "padding":
            return [Choice(config.padding, FILE)]
        case "pad_to_multiple_of":
            return [Choice(padding.get("pad_to_multiple_of"), FILE)]
        case "pad_token":
            return [Choice(padding.get("pad_id"), FILE), Choice(model.pad_token, MODEL_FILES)]
        case "return_token_type_ids":
            return [Choice(model.takes_type_ids, MODEL_FILES)]
    return []
