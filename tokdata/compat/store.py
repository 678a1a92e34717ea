"""The key-value store through which the ranks of a `torch.distributed` job found each other."""

from typing import Any, NamedTuple

import torch.distributed

dist: Any = torch.distributed  # Its stores have no type hints.


class StoreAddress(NamedTuple):
    """A loader's worker cannot use its parent's connection, so it makes one of its own from this."""

    location: str
    """A host, or the path of a file."""
    port: int | None

    def first_value(self, key: str, value: str) -> str:
        """Store `value` unless the key has one already, and return the one that it then has. It never waits."""
        store = dist.FileStore(self.location) if self.port is None else dist.TCPStore(self.location, self.port)
        return str(store.compare_set(key, "", value), "utf-8")


def store_address() -> StoreAddress | None:
    """That of the running process group, if there is one."""
    if not (dist.is_available() and dist.is_initialized()):
        return None
    store = dist.distributed_c10d._get_default_store()
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    if isinstance(store, dist.TCPStore):
        return StoreAddress(store.host, store.port)
    if isinstance(store, dist.FileStore):
        return StoreAddress(store.path, None)
    return None
