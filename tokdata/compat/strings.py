"""Where Python keeps the UTF-8 of its strings, asked through CPython's stable interface.

An ASCII string is its own UTF-8. Any other is encoded at the first request, and keeps the result for as long as it
lives. `tokenizers` reads strings in the same way.
"""

from collections.abc import Callable

from numba import types

utf8_address: Callable[[int, int], int] = types.ExternalFunction(
    "PyUnicode_AsUTF8AndSize", types.intp(types.intp, types.intp)
)
"""`utf8_address(string, size)` takes the addresses of an object and of a number, and writes the size there.

It gives 0, and sets Python's error, if the object is no string or has a lone surrogate. Only a kernel that holds the
interpreter's lock can call it.
"""
clear_error: Callable[[], None] = types.ExternalFunction("PyErr_Clear", types.void())
