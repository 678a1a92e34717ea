"""Compiles functions with numba, using a private option and the way in which it names its cache files."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from filelock import FileLock
from numba.extending import register_jitable

# Kernels never allocate, so they can do without reference counting, which `_nrt` turns off.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def compile_cached(function: Callable[..., Any], build_id: str, *, nogil: bool = True) -> Any:
    """Compile a function on first use. Machine code on disk is reused only under the same `build_id`."""
    # numba's cache watches only the function's own file, not the helpers and constants compiled into it, and it
    # ignores bounds checking. It names its files after the function, so a new name makes it compile afresh.
    function.__qualname__ += f"_{build_id}"
    if numba.config.BOUNDSCHECK:
        function.__qualname__ += "_checked"
    try:
        compiled = numba.njit(cache=True, nogil=nogil, **_OPTIONS)(function)
    except RuntimeError:  # Neither the package nor the user's cache folder can be written.
        return numba.njit(nogil=nogil, **_OPTIONS)(function)
    if files := getattr(getattr(compiled, "_cache", None), "_cache_file", None):  # With its JIT off, numba has none.
        files.save = partial(_save_in_turn, files.save, f"{files._index_path}.lock")
    return compiled


def _save_in_turn(save: Callable[[Any, Any], None], lock: str, key: Any, data: Any) -> None:
    """numba takes the first free file name, so two ranks could store the code for two kinds of argument as one."""
    with suppress(OSError, NotImplementedError), FileLock(lock):  # Code that is not saved is only compiled again.
        save(key, data)


def compile_inlined(function: Callable[..., Any]) -> Any:
    """Let kernels call a function, whose code then becomes part of theirs. Python can still call it too."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
