"""The folder that `tokdata encode` writes to, and the hidden one beside it in which shards gather."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tokdata.source.remote.path import AnyPath, RemotePath, entries_of

LOCK = ".lock"


def rename(path: Any, target: AnyPath) -> None:
    """Both paths are local, or both are in one store."""
    if path != target:
        path.rename(target)


class LocalOutput:
    """The whole corpus appears in one step, when its folder is renamed."""

    def __init__(self, out: Path) -> None:
        self.out = out.resolve()
        self.staging = self.out.with_name(f".{self.out.name}.partial")

    def take_back(self, is_unfinished: Callable[[list[AnyPath]], bool]) -> None:
        """No run leaves a part of a corpus in a local folder."""

    @contextmanager
    def claimed(self) -> Iterator[None]:
        if os.path.ismount(self.out) or self.out == Path.cwd():
            raise ValueError(
                f"The finished corpus takes the place of {self.out}, which is in use. Name a folder inside it."
            )
        self.staging.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.staging / LOCK, timeout=0):
                yield
        except Timeout:
            raise FileExistsError(f"Another `tokdata encode` is writing {self.out}.") from None
        (self.out / LOCK).unlink(missing_ok=True)

    def publish(self, shards: Mapping[str, AnyPath]) -> None:
        """Give the staged files these names in the output."""
        for name, path in shards.items():
            rename(path, self.staging / name)
        self.staging.rename(self.out)


class RemoteOutput:
    """A store cannot rename a folder, so shards move one by one. Their names tell a reader whether any is missing."""

    def __init__(self, out: RemotePath) -> None:
        if "/" not in out.path.strip("/") and not out.path.startswith("/"):
            raise ValueError(f"{out} is a whole bucket. Name a folder inside it.")
        self.out = out
        self.staging = out.with_name(f".{out.name}.partial")

    def take_back(self, is_unfinished: Callable[[list[AnyPath]], bool]) -> None:
        """Undo the moves of a run that was stopped while it was making them."""
        if self.out.is_dir() and is_unfinished(moved := entries_of(self.out)):
            self.staging.mkdir()
            for path in moved:  # By name, so a .bin file moves before the index that says whose it is.
                rename(path, self.staging / path.name)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.staging.mkdir()
        yield

    def publish(self, shards: Mapping[str, AnyPath]) -> None:
        self.out.mkdir()
        for name, path in shards.items():
            rename(path, self.out / name)
        self.staging.remove_folder()


def output_at(out: AnyPath) -> LocalOutput | RemoteOutput:
    return RemoteOutput(out) if isinstance(out, RemotePath) else LocalOutput(out)
