"""Fetches a model's small files from the Hub, or finds them in its cache."""

import re
from pathlib import Path
from typing import Any

from tokdata.core.messages import visible

HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_FILES_OF_EVERY_MODEL = ("config.json", "tokenizer_config.json")


class HubError(FileNotFoundError):
    """The Hub did not provide a model's files."""


def download(name: str, revision: str | None, files: list[str]) -> Path:
    """The folder that holds those of `files` that the model has. They may be patterns."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError
    from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

    class Silent(tqdm):
        """The Hub client draws a bar even for files that it has cached."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

    try:
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=files, tqdm_class=Silent))
        for file in _FILES_OF_EVERY_MODEL:
            if file in files and not (folder / file).is_file():
                _check_model_lacks(name, folder, file)
    except GatedRepoError as error:
        raise HubError(
            "it is a gated repo. Accept its terms on its page, and log in with `hf auth login` or set HF_TOKEN."
        ) from error
    except HubError:
        raise
    except (OSError, ValueError) as error:
        cause = next((line for line in str(error).splitlines() if line), type(error).__name__)
        at_revision = "" if revision is None else f"at the revision {revision!r}, "
        raise HubError(at_revision + visible(cause)) from error
    return folder


def _check_model_lacks(name: str, folder: Path, file: str) -> None:
    """Offline, the client returns whatever part of a model it has, unless it has kept a list of the model's files."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    commit = folder.name
    is_known_to_be_absent = try_to_load_from_cache(name, file, revision=commit) is not None
    if is_known_to_be_absent or _has_list_of_files(name, commit):
        return
    try:
        hf_hub_download(name, file, revision=commit)
    except LocalEntryNotFoundError as error:
        raise HubError(
            f"it is only partly cached, without its {file}, and the Hub cannot be reached. Load it once with a "
            f"connection. If the model has no such file, pass the folder {folder}."
        ) from error
    except EntryNotFoundError:
        return


def _has_list_of_files(name: str, commit: str) -> bool:
    try:
        from huggingface_hub import get_cached_repo_tree
        from huggingface_hub.errors import CachedRepoTreeNotFoundError
    except ImportError:  # Older clients keep no list.
        return False
    try:
        get_cached_repo_tree(name, revision=commit)
    except CachedRepoTreeNotFoundError:
        return False
    return True


def cached_folder(name: str) -> Path | None:
    """Where the cache has a model's config.json, with no request to the Hub."""
    if not HUB_ID.fullmatch(name):
        return None
    from huggingface_hub import try_to_load_from_cache

    for file in ("config.json", "adapter_config.json"):
        if isinstance(cached := try_to_load_from_cache(name, file), str):
            return Path(cached).parent
    return None
