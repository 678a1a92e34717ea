"""Who is calling. It is asked only in order to raise a clear error: no result may depend on the answer."""

import os
import sys
from collections.abc import Iterator
from types import FrameType


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def frames_in(*modules: str) -> Iterator[FrameType]:
    """The calls under way in any of these modules, the innermost first."""
    # This runs for many batches, so it walks the frames itself.
    frame = None if sys.modules.keys().isdisjoint(modules) else sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") in modules:
            yield frame
        frame = frame.f_back


def is_called_by(*modules: str) -> bool:
    return next(frames_in(*modules), None) is not None


def call_site() -> tuple[tuple[str, int], ...]:
    """The file name and line of every call under way, which ranks that run one program have in common."""
    return tuple((os.path.basename(frame.f_code.co_filename), frame.f_lineno) for frame in _frames())
