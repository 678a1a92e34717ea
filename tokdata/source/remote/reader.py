"""A remote file as a file object, which carries on where it was after a lost connection."""

import io
from contextlib import suppress
from functools import partial
from typing import IO, Any, cast

from tokdata.source.remote.path import AnyPath, RemotePath
from tokdata.source.remote.store import HopelessError, says_cannot_seek

MOST_AT_ONCE = 8 << 20
_LOCAL_BUFFER = 8 << 10
"""Chunks are read past it, so a larger one would only make each look at a few bytes cost more."""
_FIRST_AHEAD = 64 << 10


def open_for_reading(path: AnyPath, *, reads_ahead: bool = True) -> IO[bytes]:
    """Without `reads_ahead`, a remote file fetches only the bytes that are asked for."""
    if isinstance(path, RemotePath):
        return cast(IO[bytes], _Reader(path, reads_ahead))
    return path.open("rb", buffering=_LOCAL_BUFFER)


class _Reader(io.RawIOBase):
    """Bytes are handed on only once the file is known to be the same as before they were fetched."""

    def __init__(self, path: RemotePath, reads_ahead: bool) -> None:
        self._path, self._reads_ahead = path, reads_ahead
        self._position = 0
        self._held, self._held_from = b"", 0
        """The bytes that were fetched last."""
        self._ahead = _FIRST_AHEAD if reads_ahead else 0
        self._handle: Any = None
        self._handle_position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._path.size or 0)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._position + size if size >= 0 else 1 << 62
        if self._path.size is not None:
            end = min(end, self._path.size)
        parts = []
        while self._position < end:
            if not self._held_from <= self._position < self._held_from + len(self._held):
                self._fetch(end - self._position)
                if not self._held:
                    break
            parts.append(self._held[self._position - self._held_from : end - self._held_from])
            self._position += len(parts[-1])
        return b"".join(parts)

    def _fetch(self, wanted: int) -> None:
        count = min(max(wanted, self._ahead), MOST_AT_ONCE)
        if self._path.size is not None:
            count = min(count, self._path.size - self._position)
        self._held = self._path.persistently("read", partial(self._try_to_fetch, count))
        self._held_from = self._position
        if self._reads_ahead:  # So a look at a file's start costs little, and a whole pass takes few requests.
            self._ahead = min(2 * count, MOST_AT_ONCE)

    def _try_to_fetch(self, count: int) -> bytes:
        try:
            if self._handle is None or self._handle_position != self._position:
                self._open_handle()
            content = self._read_handle(count)
            self._path.check_unchanged()
            if len(content) < count and self._path.size is not None:
                raise ConnectionError(f"The answer ended after {self._position + len(content):,} bytes.")
            return content
        except BaseException as error:
            self._close_handle()
            if isinstance(error, ValueError) and self._path.store.can_seek and says_cannot_seek(error):
                self._path.store.can_seek = False
                return self._try_to_fetch(count)
            raise

    def _open_handle(self) -> None:
        store, path = self._path.store, self._path.path
        if not (store.can_seek or self._reads_ahead):
            raise HopelessError(
                f"{self._path} must be read in parts, and its server gives only whole files. Use TokenizingDataset, "
                "which downloads it."
            )
        if self._reads_ahead or self._handle is None:
            self._close_handle()
            is_one_answer = self._reads_ahead and (self._position == 0 or not store.can_seek)
            options = {"block_size": 0} if is_one_answer else {"cache_type": "none"}
            self._handle, self._handle_position = store.filesystem.open(path, "rb", **options), 0
        if store.can_seek:
            self._handle.seek(self._position)
            self._handle_position = self._position
        while self._handle_position < self._position:
            if not self._read_handle(min(self._position - self._handle_position, MOST_AT_ONCE)):
                raise ConnectionError(f"The answer ended after {self._handle_position:,} bytes.")

    def _read_handle(self, count: int) -> bytes:
        """A web server's answer comes in pieces of any size."""
        parts = []
        while count and (part := self._handle.read(count)):
            parts.append(part)
            count -= len(part)
            self._handle_position += len(part)
        return b"".join(parts)

    def _close_handle(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            with suppress(Exception):  # Its connection may be broken, and nothing more is wanted of it.
                handle.close()

    def close(self) -> None:
        self._close_handle()
        super().close()
