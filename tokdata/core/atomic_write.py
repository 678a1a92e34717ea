"""Writes a file so that nobody ever finds a part of it under its name, even after a crash."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def atomic_write(path: Path, unfinished_suffix: str) -> Iterator[IO[bytes]]:
    """Opens a file for writing, which gets the name `path` once the block has ended and the bytes are on the disk.

    Until then its name ends in `unfinished_suffix`. If the block raises, it is deleted and `path` is left as it was.
    The caller must see to it that only one process writes to `path` at a time.
    """
    unfinished = path.with_suffix(unfinished_suffix)
    file = unfinished.open("wb")
    try:
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        unfinished.replace(path)
    except BaseException:
        # On a full disk closing fails too, but the first error is the one to report.
        with suppress(OSError):
            file.close()
        unfinished.unlink(missing_ok=True)
        raise
