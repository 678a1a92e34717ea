"""From each form of the `tokenizer` argument to a loaded config and its model's files."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from tokdata.config import library
from tokdata.config.declared import as_declared
from tokdata.config.editing import edited
from tokdata.config.hub import HUB_ID, HubError, cached_folder, download
from tokdata.config.languages import with_source_language
from tokdata.config.library import Library, LibraryError, Spec
from tokdata.config.model import Model, describe_model, tokenizer_settings
from tokdata.config.model_files import (
    ALL_FILES,
    CONFIG_FILE,
    SAVED_KEY,
    SETTINGS_FILE,
    ModelFiles,
    base_folder,
    read_model_files,
    read_text,
)
from tokdata.config.rules import Rules, check_rules
from tokdata.core.messages import excerpt, listing, suggestion

BUNDLED = {path.stem: path for path in sorted(Path(__file__).with_name("bundled").glob("*.json"))}
SAVED_FORMAT = 1
# Hub ids have dots too, as "Qwen/Qwen2.5-0.5B" and "openai/whisper-tiny.en" do. Those with no owner have none.
_FILE_NAME = re.compile(r"[^/]*\.[a-z]{2,6}|.*\.(jsonl?|txt|model|tiktoken|vocab|ya?ml|cfg|bin|gz|zip)", re.IGNORECASE)
_CONFIG_KEYS = (
    "version", "truncation", "padding", "added_tokens", "normalizer", "pre_tokenizer", "post_processor", "decoder",
    "model",
)  # fmt: skip


class Config(NamedTuple):
    """Everything that a `tokenizer` argument says."""

    name: str
    library: Library
    model: Model
    truncation: Spec | None
    padding: Spec | None
    saved_rules: Rules | None = None
    """The rules of the encoder that was saved, if `save_pretrained` wrote the files."""
    undeclared: str | None = None
    """The text of tokenizer.json, if the files beside it have changed the library."""
    before_add_tokens: str | None = None
    """The text of the config before `add_tokens=` changed it, if that has."""


def load_config(tokenizer: object, split_special_tokens: bool | None, revision: str | None = None) -> Config:
    """Load a path, a bundled name or a Hub id, or copy a `tokenizers` or `transformers` tokenizer."""
    if isinstance(tokenizer, str | os.PathLike):
        name = os.fspath(tokenizer)
        path = _find_local(name, may_be_a_name=isinstance(tokenizer, str))
        if path is None:
            return _from_folder(_download(name, revision), name, split_special_tokens)
        refuse_revision(revision)
        if path.is_dir():
            return _from_folder(path, name, split_special_tokens)
        return _from_file(path, name, bool(split_special_tokens))

    refuse_revision(revision)
    backend: Any = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not library.is_tokenizer(backend):
        raise TypeError(
            f"tokenizer must be a path, a Hub id, one of {listing(BUNDLED)}, a `tokenizers` tokenizer, a "
            f"`transformers` tokenizer backed by one, or an Encoder; got {type(tokenizer).__name__}."
        )
    if split_special_tokens is None:
        default = getattr(backend, "encode_special_tokens", False)
        split_special_tokens = getattr(tokenizer, "split_special_tokens", default)
    name = getattr(tokenizer, "name_or_path", "") or type(tokenizer).__name__
    loaded = _load(library.config_of(backend), name, bool(split_special_tokens))
    if backend is tokenizer:
        return Config(name, loaded, Model(), loaded.truncation, loaded.padding)
    return _from_transformers(tokenizer, name, loaded)


def refuse_revision(revision: str | None) -> None:
    if revision is not None:
        raise ValueError(
            f"revision={revision!r} chooses among the versions of a Hub id, and this tokenizer is not one."
        )


def _from_file(path: Path, name: str, split_special_tokens: bool) -> Config:
    """The file's own ids. The files beside it only say what the model takes."""
    loaded = _load(read_text(path), name, split_special_tokens)
    model = describe_model(read_model_files(path.parent))
    model = model._replace(padding_side=None, truncation_side=None)
    return Config(name, loaded, model, loaded.truncation, loaded.padding)


def _from_folder(folder: Path, name: str, split_special_tokens: bool | None) -> Config:
    """The folder's tokenizer.json, as the files beside it declare it."""
    files = read_model_files(folder)
    if not (folder / CONFIG_FILE).is_file():
        folder = _base_with_a_config(folder, name)
        files = read_model_files(folder) | files
    settings = tokenizer_settings(files)
    if split_special_tokens is None:
        split_special_tokens = bool(settings.get("split_special_tokens"))
    as_written = _load(read_text(folder / CONFIG_FILE), name, split_special_tokens)
    if SAVED_KEY in settings:
        return _as_saved(name, as_written, files)
    try:
        loaded = as_declared(as_written, files)
    except (AttributeError, KeyError, TypeError, LibraryError) as error:
        raise ValueError(
            f"The tokens or settings that {name} declares beside its {CONFIG_FILE} are malformed ({error!r}). Repair "
            f"them, or pass the path of the {CONFIG_FILE} itself."
        ) from None
    model = describe_model(files)
    if model.languages is not None:
        loaded = with_source_language(loaded, model.languages)
    padding = _with_declared_pad(loaded.padding, loaded, settings.get("pad_token") and model.pad_token)
    undeclared = None if loaded is as_written else as_written.config
    return Config(name, loaded, model, loaded.truncation, padding, undeclared=undeclared)


def _base_with_a_config(folder: Path, name: str) -> Path:
    """For a folder with no tokenizer.json: that of its base model, if it holds an adapter."""
    base = base_folder(folder, ALL_FILES)
    if base is None or not (base / CONFIG_FILE).is_file():
        raise FileNotFoundError(
            f"{name!r} has no {CONFIG_FILE}. Pass the config's own path, or AutoTokenizer.from_pretrained({name!r})."
        )
    return base


def _with_declared_pad(padding: Spec | None, loaded: Library, token: object) -> Spec | None:
    """The pad token that the settings name outranks the one in tokenizer.json, as it does in `transformers`."""
    if padding is None or not isinstance(token, str) or loaded.id_of(token) is None:
        return padding
    return padding | {"pad_token": token, "pad_id": loaded.id_of(token)}


def _as_saved(name: str, loaded: Library, files: ModelFiles) -> Config:
    """Undo what `save_pretrained` did to tokenizer.json for the sake of other programs, and take up its rules."""
    settings = tokenizer_settings(files)
    saved = settings[SAVED_KEY]
    if saved["format"] > SAVED_FORMAT:
        raise ValueError(
            f"{name} was saved in format {saved['format']}, and this tokdata reads up to {SAVED_FORMAT}. "
            "Upgrade tokdata."
        )
    model = describe_model(files)
    templates = [(kind, text.removeprefix(saved["chat_template_start"])) for kind, text in model.chat_templates]
    model = model._replace(chat_templates=tuple(templates))
    # `transformers` may have changed these and saved the folder again, so its own keys have the last word.
    shared = {key: settings.get(key) for key in ("padding_side", "truncation_side")}
    shared |= dict(model.named_tokens) | {"chat_template": model.chat_template}
    rules = check_rules({rule: shared.get(rule) or value for rule, value in saved["rules"].items()})
    loaded = edited(loaded, saved["components"])
    if model.languages is not None:
        loaded = with_source_language(loaded, model.languages)
    padding = _with_declared_pad(saved["padding"], loaded, model.pad_token)
    return Config(name, loaded, model, saved["truncation"], padding, rules)


def _from_transformers(tokenizer: Any, name: str, loaded: Library) -> Config:
    """Add what a `transformers` tokenizer knows beyond its backend, of which `loaded` is a copy."""
    at_load = tokenizer.init_kwargs
    folder = _folder_of(tokenizer)
    config = read_model_files(folder).get("config.json")
    keys = ("model_max_length", "padding_side", "truncation_side", "chat_template", "src_lang", "tgt_lang")
    settings = at_load | {key: getattr(tokenizer, key, None) for key in keys}
    settings = {key: value for key, value in settings.items() if not key.endswith(("_token", "_tokens"))}
    settings |= {"bos_token": None, "eos_token": None} | tokenizer.special_tokens_map
    settings["tokenizer_class"] = type(tokenizer).__name__
    # Many models share a tokenizer class, so its list of inputs counts only if the model's own file is missing.
    settings["model_input_names"] = tokenizer.model_input_names if config is None else None
    files = {"config.json": config or {}, SETTINGS_FILE: settings}
    if SAVED_KEY in settings:
        return _as_saved(name, loaded, files)

    # Each call leaves its own limits on the backend, so go by what the object was loaded with.
    truncation = None
    if "truncation_strategy" in at_load:
        truncation = {"strategy": at_load["truncation_strategy"], "stride": at_load.get("stride", 0)}
        truncation["max_length"] = at_load["max_length"]
    padding = None
    if "pad_token_type_id" in at_load:  # This shows that the file pads, but only the file says to what width.
        if folder is not None and (folder / CONFIG_FILE).is_file():
            padding = _load(read_text(folder / CONFIG_FILE), name, split_special_tokens=False).padding
        else:
            padding = loaded.padding
    padding = _with_declared_pad(padding, loaded, tokenizer.pad_token)
    return Config(name, loaded, describe_model(files), truncation, padding)


def _folder_of(tokenizer: Any) -> Path | None:
    """The folder that a `transformers` object came from. The object records neither `subfolder=` nor `revision=`."""
    name, vocabulary = tokenizer.name_or_path, tokenizer.init_kwargs.get("vocab_file")
    if name and isinstance(vocabulary, str) and Path(vocabulary).with_name("config.json").is_file():
        return Path(vocabulary).parent
    if not (name and Path(name).is_dir()):
        return cached_folder(name)
    if any((Path(name) / file).is_file() for file in ("config.json", SETTINGS_FILE, CONFIG_FILE)):
        return Path(name)
    # It came from a subfolder. Any will do, if all that have a tokenizer hold the same kind of model.
    subfolders = sorted(path.parent for path in Path(name).glob(f"*/{SETTINGS_FILE}"))
    kinds = {describe_model(read_model_files(subfolder)).model_type for subfolder in subfolders}
    return subfolders[0] if len(kinds) == 1 else None


def _find_local(name: str, may_be_a_name: bool) -> Path | None:
    """The path of a config or of a folder, or None for a Hub id. Only with `may_be_a_name` may it be no path."""
    path = Path(name).expanduser()
    if name and (path.is_file() or (path / CONFIG_FILE).is_file()):
        return path
    if may_be_a_name and name in BUNDLED:
        return BUNDLED[name]
    if name and path.is_dir():
        return path
    in_a_local_folder = len(path.parts) > 1 and Path(path.parts[0]).is_dir()
    if not may_be_a_name or in_a_local_folder or _FILE_NAME.fullmatch(name) or not HUB_ID.fullmatch(name):
        raise FileNotFoundError(
            f"The tokenizer {excerpt(name)} does not exist (looked in {Path.cwd()}). "
            f"Pass the path of a {CONFIG_FILE} or of its folder."
        )
    return None


def _download(name: str, revision: str | None) -> Path:
    try:
        return download(name, revision, ALL_FILES)
    except HubError as error:
        raise FileNotFoundError(
            f"The tokenizer {name!r} is not a file, a folder or a bundled config ({listing(BUNDLED)}), and "
            f"the Hub did not provide it: {error}{suggestion(name, BUNDLED)}"
        ) from error.__cause__


def _load(text: str, name: str, split_special_tokens: bool) -> Library:
    try:
        return Library(text, split_special_tokens)
    except LibraryError as error:
        raise ValueError(_diagnose(text, name, error)) from None


def _diagnose(text: str, name: str, error: LibraryError) -> str:
    """The message for a file that `tokenizers` cannot load, which says what the file seems to be instead."""
    not_a_config = f"{name} is not a `tokenizers` config:"
    remedy = f"Pass a {CONFIG_FILE}, as `Tokenizer.save` or `save_pretrained` writes it."
    if text.startswith("version https://git-lfs"):
        return f"{not_a_config} it is a Git LFS pointer. Run `git lfs pull` to fetch the real file."
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as fault:
        return f"{not_a_config} it is cut short, or is not JSON ({fault}). {remedy}"
    if not isinstance(content, dict):
        return f"{not_a_config} it holds a {type(content).__name__}, not an object with a 'model'. {remedy}"
    if str(content.get("version")).startswith("2."):
        return (
            f'{name} is in the "2.0" format of `tokenizers` 1.x, and tokdata reads the "1.0" format. '
            "Use the file as it was before 1.x saved it."
        )
    if isinstance(content.get("model"), dict):
        if unknown := [key for key in content if key not in _CONFIG_KEYS]:
            return (
                f"{name} has the key {excerpt(unknown[0])}, which `tokenizers` does not know and so refuses."
                f"{suggestion(unknown[0], _CONFIG_KEYS)} Remove or correct it, or upgrade `tokenizers`."
            )
        return f"{name} is not a valid `tokenizers` config: {error}"
    if "class_name" in content and "config" in content:
        return f"{not_a_config} it is a Keras export. {remedy}"
    if content.keys() & {"tokenizer_class", "model_max_length", "do_lower_case", "model_type", "pad_token"}:
        return f"{not_a_config} it holds `transformers` settings. Pass the {CONFIG_FILE} beside it."
    if content and all(isinstance(value, int) for value in content.values()):
        return f"{not_a_config} it is a bare vocabulary. {remedy}"
    return f"{not_a_config} it has no 'model'. {remedy}"
