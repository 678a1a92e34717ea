"""Tells a pickle for a new process from any other, by a function that `multiprocessing` does not document."""

from multiprocessing.context import get_spawning_popen


def is_pickled_for_a_worker() -> bool:
    """Whether the pickle that is being made goes to a process that is being started, such as a loader's worker."""
    return get_spawning_popen() is not None
