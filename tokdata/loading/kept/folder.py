"""The folder of kept ids: private to its user, and within a limit on its size."""

import os
import secrets
import shutil
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tokdata.core.cache_folder import cache_folder

DEFAULT_GB = 50
SPARED_BYTES = 1 << 30
"""This much of the disk is left free, since a run needs it more for its checkpoints."""
_LARGEST_GRANT = 256 << 20
_ENDING = ".ids"


def size_limit() -> int:
    """The most bytes that all the files of ids may take."""
    text = os.environ.get("TOKDATA_IDS_GB") or str(DEFAULT_GB)
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 1e9)
    raise ValueError(f"TOKDATA_IDS_GB must be a number of gigabytes, or 0 to keep no ids; got {text!r}.")


def _private_folder() -> Path:
    """Ids spell the text that they were made from, and whoever could write them could change what a model learns."""
    folder = cache_folder() / "ids"
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user.")
    folder.chmod(0o700)
    return folder


class IdFile:
    """One file of the folder, which is made if it is not there. Raises OSError if that cannot be done."""

    HEADER_BYTES = 8

    def __init__(self, key: str, size: int) -> None:
        self._limit = size_limit()
        if self._limit <= 0 or not hasattr(os, "pwrite"):  # Windows has neither that nor holes in files.
            raise OSError("No ids are kept on disk.")
        self._path = _private_folder() / (key + _ENDING)
        with suppress(FileNotFoundError):
            if self._path.stat().st_size != size:  # It was cut short, and reading past its end would kill the process.
                self._path.unlink()
        if not self._path.exists():
            self._create(size)
        self.descriptor = os.open(self._path, os.O_RDWR)
        weakref.finalize(self, os.close, self.descriptor)
        os.utime(self.descriptor)  # The files that were used longest ago are the first to go.
        self.identity = int.from_bytes(os.pread(self.descriptor, self.HEADER_BYTES, 0), "little", signed=True) | 1
        self._granted = 0
        self._lock = threading.Lock()

    def _create(self, size: int) -> None:
        """It gets its name only once it is whole. Of several processes that start together, the first wins."""
        with tempfile.NamedTemporaryFile(dir=self._path.parent) as file, suppress(FileExistsError):
            file.write(secrets.token_bytes(self.HEADER_BYTES))
            file.truncate(size)
            os.link(file.name, self._path)

    def write(self, contents: Mapping[int, memoryview]) -> bool:
        """Write each content at its position. Returns False if the limit or the disk has no room for them."""
        try:
            if not self._take_room(sum(content.nbytes for content in contents.values())):
                return False
            return all(os.pwrite(self.descriptor, content, at) == content.nbytes for at, content in contents.items())
        except OSError:
            return False

    def _take_room(self, size: int) -> bool:
        """Room is granted in steps, so that the folder is seldom listed and several writers overshoot by little."""
        with self._lock:
            if size > self._granted:
                wanted = max(size, min(self._limit // 64, _LARGEST_GRANT))
                free = shutil.disk_usage(self._path.parent).free - SPARED_BYTES
                self._granted = min(wanted, free, self._make_room(wanted))
            if size > self._granted:
                return False
            self._granted -= size
            return True

    def _make_room(self, wanted: int) -> int:
        """Delete other files until `wanted` bytes are left under the limit, if they can be. Returns what is left.

        A process that has a deleted file open goes on using it.
        """
        others = []
        for path in self._path.parent.glob(f"*{_ENDING}"):
            with suppress(FileNotFoundError):
                if path != self._path:
                    others.append((path.stat(), path))
        left = self._limit - _on_disk(os.fstat(self.descriptor)) - sum(_on_disk(status) for status, _ in others)
        for status, path in sorted(others, key=lambda other: other[0].st_mtime_ns):
            if left >= wanted:
                break
            path.unlink(missing_ok=True)
            left += _on_disk(status)
        return left


def _on_disk(status: os.stat_result) -> int:
    return status.st_blocks * 512
