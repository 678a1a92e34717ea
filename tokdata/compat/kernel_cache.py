"""Compiles functions with numba, using a private option and the way in which it names its cache files."""

from collections.abc import Callable
from typing import Any

import numba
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
        return numba.njit(cache=True, nogil=nogil, **_OPTIONS)(function)
    except RuntimeError:  # Neither the package nor the user's cache folder can be written.
        return numba.njit(nogil=nogil, **_OPTIONS)(function)


def compile_inlined(function: Callable[..., Any]) -> Any:
    """Let kernels call a function, whose code then becomes part of theirs. Python can still call it too."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
