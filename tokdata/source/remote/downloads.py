"""Local copies of remote files, for a dataset, which reads its rows in any order."""

from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from tokdata.core.atomic_write import atomic_write
from tokdata.core.cache_folder import cache_folder
from tokdata.core.digest import digest
from tokdata.core.progress import byte_progress
from tokdata.core.threads import for_each
from tokdata.source.remote.path import RemotePath
from tokdata.source.remote.reader import MOST_AT_ONCE, open_for_reading

REQUESTS_AT_ONCE = 8


def downloaded(paths: Sequence[RemotePath]) -> dict[RemotePath, Path]:
    """Each file's copy in the cache folder. Only those that are missing or out of date are fetched."""
    copies = {}
    with byte_progress("Downloading", sum(path.size or 0 for path in paths)) as advance:

        def download(path: RemotePath) -> None:
            copies[path] = _copy_of(path, advance)

        for_each(download, paths, REQUESTS_AT_ONCE)
    return copies


def _copy_of(path: RemotePath, advance: Callable[[float], None]) -> Path:
    """Of several processes that start together, only one downloads."""
    path.persistently("read", path.check_unchanged)
    downloads = cache_folder() / "downloads"
    downloads.mkdir(0o700, parents=True, exist_ok=True)
    folder = downloads / digest(path.identity)
    folder.mkdir(exist_ok=True)
    # A listing's times are more exact than a single file's, and either must find the same copy.
    version = {name: int(fact) if isinstance(fact, float) else fact for name, fact in sorted(path.version.items())}
    copy = folder / f"{digest(version)}{path.suffix}"
    with FileLock(folder.with_suffix(".lock")):
        if path.version and copy.exists():  # Of a file with no version, nothing says that it is still the same.
            advance(path.size or 0)
            return copy
        for outdated in folder.iterdir():
            outdated.unlink()
        with open_for_reading(path) as source, atomic_write(copy, ".partial") as sink:
            while content := source.read(MOST_AT_ONCE):
                sink.write(content)
                advance(len(content))
    return copy
