"""Recognises the types of libraries that may not be installed, without importing them."""

import sys


def is_a(value: object, module: str, name: str) -> bool:
    """Whether `value` is an instance of the class `name` in `module`.

    If the module has not been imported, no instance can exist, so the answer is False.
    """
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)
