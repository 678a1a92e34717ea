"""`RemotePath`, which has those methods of `pathlib.Path` that finding and storing files need."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from tokdata.source.remote import store as stores
from tokdata.source.remote.store import HopelessError, Result, Store
from tokdata.source.remote.urls import identity_of_url, is_web_url, without_credentials

Version = dict[str, Any]
"""What a filesystem says of a file that changes when its content does."""
_TIMES = ("mtime", "LastModified", "created")
_MARKS = ("size", "ETag", "etag", "Last-Modified", "Content-MD5", "generation", "blob_id", "CRC")


class RemotePath:
    """What is known of it is asked for once. `str` gives its URL without credentials."""

    def __init__(self, store: Store, path: str, details: Mapping[str, Any] | None = None) -> None:
        """`details` come from a listing."""
        self.store, self.path = store, path
        if details is not None and (details["type"] == "directory" or details.get("size") is not None):
            self._details = details

    @classmethod
    def of(cls, url: str, filesystem: Any = None) -> "RemotePath":
        store = Store(url, filesystem)
        return cls(store, store.root)

    def __str__(self) -> str:
        return without_credentials(self.store.url_of(self.path))

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemotePath) and (self.store, self.path) == (other.store, other.path)

    def __hash__(self) -> int:
        return hash(self.path)

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self.store, posixpath.join(self.path, name))

    @property
    def identity(self) -> str:
        return identity_of_url(self.store.url_of(self.path))

    @property
    def name(self) -> str:
        return posixpath.basename(without_credentials(self.path).rstrip("/"))

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    def with_name(self, name: str) -> "RemotePath":
        return RemotePath(self.store, posixpath.join(posixpath.dirname(self.path), name))

    def _ask(self, question: Callable[[Any], Result]) -> Result | None:
        """Put a question to the filesystem. The answer is None if there is no such file or folder."""

        def ask() -> Result | None:
            try:
                return question(self.store.filesystem)
            except FileNotFoundError as error:
                cause = error.__cause__
                if is_web_url(self.path) and cause is not None and getattr(cause, "status", None) != 404:
                    raise  # The server is down, or has refused us.
                return None

        return self.store.attempt(self, "reached", ask, stores.FIRST_CONTACT_SECONDS)

    def persistently(self, verb: str, action: Callable[[], Result]) -> Result:
        return self.store.attempt(self, verb, action, stores.RETRY_SECONDS)

    @cached_property
    def _details(self) -> Mapping[str, Any]:
        return self._ask(lambda filesystem: filesystem.info(self.path)) or {}

    def exists(self) -> bool:
        return bool(self._details)

    def is_dir(self) -> bool:
        return self._details.get("type") == "directory"

    def is_file(self) -> bool:
        return self.exists() and not self.is_dir()

    def iterdir(self) -> list["RemotePath"]:
        entries = self._ask(lambda filesystem: filesystem.ls(self.path, detail=True)) or []
        return [
            RemotePath(self.store, entry["name"].rstrip("/"), entry)
            for entry in entries
            if entry["name"].rstrip("/") != self.path
        ]

    def matches(self) -> list["RemotePath"]:
        """The files and folders that this path stands for, if it is a glob, in order. Else it is the only one."""
        self.store.filesystem.invalidate_cache()
        segments = self.path.split("/")
        is_web = is_web_url(self.path)
        for place, segment in enumerate(segments):
            # On the web a question mark starts the query, and the first segments name the server.
            if re.search(r"^[^?]*[*[]" if is_web else r"[*?[]", segment) and (place > 2 or not is_web):
                base = RemotePath(self.store, "/".join(segments[:place]) or ("/" if place else ""))
                if found := sorted(set(base._matching(segments[place:])), key=lambda match: match.path):
                    return found
                break
            if is_web and "?" in segment:
                break
        return [self] if self.exists() else []

    def _matching(self, patterns: list[str]) -> Iterator["RemotePath"]:
        """Globs as a shell does. fsspec's own glob would pass over a folder that it has failed to list."""
        pattern, *later = patterns
        if pattern == "**" and later:
            yield from self._matching(later)
        for child in self.iterdir():
            if not fnmatchcase(child.name, pattern) or (child.name.startswith(".") and not pattern.startswith(".")):
                continue
            if not later:
                yield child
            if (later or pattern == "**") and child.is_dir():
                yield from child._matching(patterns if pattern == "**" else later)

    @property
    def listed_version(self) -> Version:
        return _version_in(self._details)

    @cached_property
    def version(self) -> Version:
        return self.listed_version

    @property
    def size(self) -> int | None:
        """None if a web server does not say."""
        return self.version.get("size")

    def check_unchanged(self) -> None:
        """Asks the filesystem again. The first answer may add to `version`, since a listing says less."""
        now = self._present_version()
        for name in now.keys() & self.version.keys():
            # A listing may round times otherwise.
            if abs(now[name] - self.version[name]) > 1 if name in _TIMES else now[name] != self.version[name]:
                raise HopelessError(f"{self} has changed since it was opened. Open the source again.")
        self.version = now | self.version

    def _present_version(self) -> Version:
        filesystem = self.store.filesystem
        if getattr(getattr(filesystem, "fs", None), "type_name", None) != "s3":
            return _version_in(filesystem.info(self.path))
        with filesystem.fs.open_input_file(self.path) as file:  # Only in this way does Arrow give the ETag.
            facts = {name: value.decode() for name, value in file.metadata().items()}
            time = datetime.fromisoformat(facts["Last-Modified"]) if "Last-Modified" in facts else None
            return _version_in({"size": file.size(), "ETag": facts.get("ETag"), "mtime": time})

    def read_bytes(self) -> bytes:
        content: bytes = self.persistently("read", lambda: self.store.filesystem.cat_file(self.path))
        return content

    def rename(self, target: "RemotePath") -> None:
        self.persistently("moved", lambda: self.store.filesystem.mv(self.path, target.path))

    def unlink(self) -> None:
        self.persistently("deleted", lambda: self.store.filesystem.rm_file(self.path))

    def mkdir(self) -> None:
        def make() -> None:
            self.store.filesystem.makedirs(self.path, exist_ok=True)

        self.store.attempt(self, "made", make, stores.FIRST_CONTACT_SECONDS)

    def remove_folder(self) -> None:
        self._ask(lambda filesystem: filesystem.rm(self.path, recursive=True))

    @contextmanager
    def atomic_write(self, unfinished_suffix: str) -> Iterator[IO[bytes]]:
        """As for a local file. The bytes gather on the local disk, so that a failed upload can be tried again."""
        unfinished = self.with_name(self.name.removesuffix(self.suffix) + unfinished_suffix)
        with TemporaryDirectory(prefix="tokdata") as folder:
            local = Path(folder, self.name)
            with local.open("wb") as file:
                yield file
            self.persistently("written", lambda: self.store.filesystem.put_file(str(local), unfinished.path))
        unfinished.rename(self)


def _version_in(details: Mapping[str, Any]) -> Version:
    version = {name: details[name] for name in _MARKS if details.get(name) is not None}
    for name in _TIMES:
        time = details.get(name)
        if isinstance(time, datetime | int | float):
            version[name] = time.timestamp() if isinstance(time, datetime) else time
    return version


AnyPath = Path | RemotePath


def entries_of(folder: AnyPath) -> list[AnyPath]:
    """The files and folders in a folder, by name."""
    entries: list[AnyPath] = [*folder.iterdir()]
    return sorted(entries, key=lambda entry: entry.name)
