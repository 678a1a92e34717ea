"""Reads the files that lie beside a tokenizer.json, and those of a LoRA adapter's base model."""

import json
from pathlib import Path

from tokdata.config.hub import HUB_ID, HubError, download
from tokdata.config.library import Spec

CONFIG_FILE = "tokenizer.json"
SETTINGS_FILE = "tokenizer_config.json"
CHAT_FILE = "chat_template.jinja"
MORE_CHAT_FILES = "additional_chat_templates"
SAVED_KEY = "tokdata"
"""The key in the settings file under which `save_pretrained` puts what `transformers` has no key for."""
_ADAPTER_FILE = "adapter_config.json"
_JSON_FILES = ("config.json", SETTINGS_FILE, "special_tokens_map.json", "added_tokens.json", _ADAPTER_FILE)
ALL_FILES = [CONFIG_FILE, *_JSON_FILES, CHAT_FILE, f"{MORE_CHAT_FILES}/*.jinja"]

ModelFiles = dict[str, Spec]
"""Each file's JSON under its name. Under CHAT_FILE are all the chat templates that have files, by their names."""


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not a `tokenizers` config: it is not UTF-8 text. Pass a tokenizer.json.") from None


def read_model_files(folder: Path | None) -> ModelFiles:
    """Those of the model's files that the folder has. An adapter's folder gets the config.json of its base model."""
    if folder is None:
        return {}
    files = {name: read_json(folder / name) for name in _JSON_FILES if (folder / name).is_file()}
    templates = {path.stem: read_text(path) for path in sorted(folder.glob(f"{MORE_CHAT_FILES}/*.jinja"))}
    if (folder / CHAT_FILE).is_file():
        templates["default"] = read_text(folder / CHAT_FILE)
    if templates:
        files[CHAT_FILE] = templates
    saved_facts = files.get(SETTINGS_FILE, {}).get(SAVED_KEY, {}).get("model", {})
    if "config.json" not in files and not saved_facts.get("model_type"):
        base = base_folder(folder, ["config.json"])
        if base is not None and (base / "config.json").is_file():
            files["config.json"] = read_json(base / "config.json")
    return files


def base_folder(folder: Path, files: list[str]) -> Path | None:
    """If the folder holds an adapter, such as a LoRA, a folder with these files of the model that it adapts."""
    if not (folder / _ADAPTER_FILE).is_file():
        return None
    adapter = read_json(folder / _ADAPTER_FILE)
    name = adapter.get("base_model_name_or_path")
    if not name:  # The base model was made in memory.
        return None
    if Path(name).is_dir():
        return Path(name)
    cause = "there is no such folder."
    if HUB_ID.fullmatch(name):
        try:
            return download(name, adapter.get("revision"), files)
        except HubError as error:
            cause = f"the Hub did not provide it: {error}"
    raise FileNotFoundError(
        f"{folder} holds an adapter of {name!r}, whose files say what inputs the model takes, but {cause} Correct "
        f"base_model_name_or_path in {_ADAPTER_FILE}, or copy the base model's config.json beside it."
    )


def read_json(path: Path) -> Spec:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{path}, one of the model's files, is not a JSON object: {error}. Repair or remove it."
        ) from None
