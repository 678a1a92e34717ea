"""Starts the command line. It owns its process, so it may set what a library must leave alone."""

import gc
import os

from tokdata.compat.allocator import keep_freed_memory

_OBJECTS_BETWEEN_COLLECTIONS = 500_000


def main() -> None:
    # Imports and a vocabulary make many objects that last. By default, they would be searched for cycles many times.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads spin when it is loaded, and nothing uses them.
    keep_freed_memory()
    from tokdata.cli import app
    from tokdata.tokenize import bulk

    # A thread of `encode` waits for Python's lock after each kernel, which costs more than the misses of the cache.
    bulk.BYTES_AT_ONCE = 2 << 20
    try:
        app()
    finally:
        gc.freeze()  # Python would search them again as it exits.


if __name__ == "__main__":
    main()
