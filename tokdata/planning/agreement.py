"""Checks that the ranks of a job agree on what they are sharing out."""

import os
from collections import Counter
from collections.abc import Callable

from tokdata.compat.stack import call_site
from tokdata.compat.store import StoreAddress, store_address
from tokdata.core.digest import digest

_made_at: Counter[str] = Counter()


class Agreement:
    """Belongs to one sampler or stream, and compares facts with its counterpart on each other rank.

    Counterparts are those that the same line of the program made. The first rank to state a fact leaves it in the
    job's store, and any later rank that differs raises an error. No rank waits, so one may look at a batch alone.
    """

    def __init__(self) -> None:
        site = digest(call_site())
        _made_at[site] += 1
        self._name = f"{site}-{_made_at[site]}"
        self._store: StoreAddress | None = None

    def __getstate__(self) -> dict[str, object]:
        return {"_name": self._name, "_store": store_address() or self._store}  # A spawned worker has no process group.

    def first_stated(self, topic: str, fact: str) -> str:
        """What the first rank to come here stated. With no process group there is nobody to ask, and it is `fact`."""
        store = store_address() or self._store
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # torchrun keeps the store when it restarts a job.
        return store.first_value(f"tokdata/{attempt}/{self._name}/{topic}", fact) if store else fact

    def check_same_rows(self, fingerprint: Callable[[], str]) -> None:
        """The fingerprint takes a while, so it is made only if there are other ranks to compare it with."""
        if (store_address() or self._store) and self.first_stated("rows", own := fingerprint()) != own:
            raise ValueError(
                "Another rank has other rows, rows of other lengths or in another order, or other options such as the "
                "seed, so sharing them out would lose some rows and repeat others. Give every rank the same source and "
                "the same options, and seed any shuffling of your own with the same number on every rank."
            )
