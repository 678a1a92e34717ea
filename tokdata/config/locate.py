"""From each form of the `tokenizer` argument to a loaded config and its model's files."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from tokdata.config import library
from tokdata.config.library import Library, LibraryError, Spec
from tokdata.config.model import CHAT_FILE, MODEL_FILES, Model, describe_model
from tokdata.core.messages import excerpt, listing, suggestion

BUNDLED = {path.stem: path for path in sorted(Path(__file__).with_name("bundled").glob("*.json"))}
_CONFIG_FILE = "tokenizer.json"
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
# Hub ids have dots too ("Qwen2.5-0.5B", "gemma-1.1"), but do not end in a dot and a short word.
_FILE_ENDING = re.compile(r"\.[a-z]{2,6}$", re.IGNORECASE)


class Config(NamedTuple):
    """Everything that a `tokenizer` argument says."""

    name: str
    library: Library
    model: Model
    truncation: Spec | None
    padding: Spec | None


def load_config(tokenizer: object, split_special_tokens: bool | None) -> Config:
    """Load a path, a bundled name or a Hub id, or copy a `tokenizers` or `transformers` tokenizer."""
    if isinstance(tokenizer, str | os.PathLike):
        name = os.fspath(tokenizer)
        path = _find(name, may_be_a_name=isinstance(tokenizer, str))
        loaded = _load(_read(path), name, bool(split_special_tokens))
        model = describe_model(_read_model_files(path.parent))
        return Config(name, loaded, model, loaded.truncation, loaded.padding)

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


def _from_transformers(tokenizer: Any, name: str, loaded: Library) -> Config:
    """Add what a `transformers` tokenizer knows beyond its backend, of which `loaded` is a copy."""
    folder = _local_folder(tokenizer.name_or_path)
    files = _read_model_files(folder)
    keys = ("model_max_length", "padding_side", "truncation_side", "chat_template")
    settings = {key: getattr(tokenizer, key) for key in keys} | tokenizer.special_tokens_map
    settings["tokenizer_class"] = type(tokenizer).__name__
    # Many models share a tokenizer class, so its list of inputs counts only if the model's own file is missing.
    if "config.json" not in files:
        settings["model_input_names"] = tokenizer.model_input_names
    model = describe_model({"config.json": files.get("config.json", {}), "tokenizer_config.json": settings})
    model = model._replace(padding_side=tokenizer.padding_side, truncation_side=tokenizer.truncation_side)

    # Each call leaves its own limits on the backend, so go by what the object was loaded with.
    at_load = tokenizer.init_kwargs
    truncation = None
    if "truncation_strategy" in at_load:
        truncation = {"strategy": at_load["truncation_strategy"], "stride": at_load.get("stride", 0)}
        truncation["max_length"] = at_load["max_length"]
    padding = None
    if "pad_token_type_id" in at_load:  # This shows that the file pads, but only the file says to what width.
        if folder is not None and (folder / _CONFIG_FILE).is_file():
            padding = _load(_read(folder / _CONFIG_FILE), name, split_special_tokens=False).padding
        else:
            padding = loaded.padding
    return Config(name, loaded, model, truncation, padding)


def _local_folder(name: str) -> Path | None:
    """The folder that a `transformers` object came from, with no request to the Hub."""
    if name and Path(name).is_dir():
        return Path(name)
    if not _HUB_ID.fullmatch(name):
        return None
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(name, "config.json")
    return Path(cached).parent if isinstance(cached, str) else None


def _find(name: str, may_be_a_name: bool) -> Path:
    """The path of a config. With `may_be_a_name`, a name that is no local path may be bundled or on the Hub."""
    path = Path(name).expanduser()
    if name and path.is_file():
        return path
    if name and (path / _CONFIG_FILE).is_file():
        return path / _CONFIG_FILE
    if may_be_a_name and name in BUNDLED:
        return BUNDLED[name]
    if name and path.is_dir():
        raise FileNotFoundError(f"The folder {name!r} has no {_CONFIG_FILE}. Pass the config's own path.")
    in_a_local_folder = len(path.parts) > 1 and Path(path.parts[0]).is_dir()
    if not may_be_a_name or in_a_local_folder or _FILE_ENDING.search(name) or not _HUB_ID.fullmatch(name):
        raise FileNotFoundError(
            f"The tokenizer {excerpt(name)} does not exist (looked in {Path.cwd()}). "
            f"Pass the path of a {_CONFIG_FILE} or of its folder."
        )
    return _download(name)


def _download(name: str) -> Path:
    """Fetch a Hub model's tokenizer.json and the small files beside it, and return the former's path."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    class Silent(tqdm):
        """The Hub client draws a bar even for files that it has cached."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

    try:
        files = [_CONFIG_FILE, CHAT_FILE, *MODEL_FILES]
        path = Path(snapshot_download(name, allow_patterns=files, tqdm_class=Silent)) / _CONFIG_FILE
    except (OSError, ValueError) as error:
        raise FileNotFoundError(
            f"The tokenizer {name!r} is not a file, a folder or a bundled config ({listing(BUNDLED)}), and "
            f"the Hub did not provide it: {str(error).splitlines()[0]}{suggestion(name, BUNDLED)}"
        ) from error
    if not path.is_file():
        raise FileNotFoundError(
            f"The Hub model {name!r} has no {_CONFIG_FILE}. Pass AutoTokenizer.from_pretrained({name!r})."
        )
    return path


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not a `tokenizers` config: it is not UTF-8 text. Pass a tokenizer.json.") from None


def _read_model_files(folder: Path | None) -> dict[str, Spec]:
    """Those of the model's files that the folder has, as JSON under their file names."""
    if folder is None:
        return {}
    files = {}
    for name in MODEL_FILES:
        path = folder / name
        if not path.is_file():
            continue
        try:
            files[name] = dict(json.loads(path.read_bytes()))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{path}, one of the model's files, is not a JSON object: {error}. Repair or remove it."
            ) from None
    if (folder / CHAT_FILE).is_file():
        files[CHAT_FILE] = {"chat_template": _read(folder / CHAT_FILE)}
    return files


def _load(text: str, name: str, split_special_tokens: bool) -> Library:
    try:
        return Library(text, split_special_tokens)
    except LibraryError as error:
        raise ValueError(_diagnose(text, name, error)) from None


def _diagnose(text: str, name: str, error: LibraryError) -> str:
    """The message for a file that `tokenizers` cannot load, which says what the file seems to be instead."""
    not_a_config = f"{name} is not a `tokenizers` config:"
    remedy = f"Pass a {_CONFIG_FILE}, as `Tokenizer.save` or `save_pretrained` writes it."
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
        return f"{name} is not a valid `tokenizers` config: {error}"
    if "class_name" in content and "config" in content:
        return f"{not_a_config} it is a Keras export. {remedy}"
    if content.keys() & {"tokenizer_class", "model_max_length", "do_lower_case", "model_type", "pad_token"}:
        return f"{not_a_config} it holds `transformers` settings. Pass the {_CONFIG_FILE} beside it."
    if content and all(isinstance(value, int) for value in content.values()):
        return f"{not_a_config} it is a bare vocabulary. {remedy}"
    return f"{not_a_config} it has no 'model'. {remedy}"
