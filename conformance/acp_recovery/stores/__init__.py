"""An agent's stored sessions: finding them by their markers, reading them as records, and injecting faults.

Finding and reading are safe while the agent runs. A fault needs it to have ended.
"""

from pathlib import Path

from acp_recovery.stores.records import CannotInject
from acp_recovery.stores.rows import RowStore
from acp_recovery.stores.search import marked_files
from acp_recovery.stores.sqlite import SqliteStore
from acp_recovery.stores.store import Store
from acp_recovery.stores.text import TextStore

# In the order in which they may take a file.
STORE_KINDS: list[type[Store]] = [RowStore, SqliteStore, TextStore]


def find_stores(root: Path) -> list[Store]:
    """Each store under `root` that holds a message, in a fixed order. A plain-text log is not a store.

    Raises CannotInject if one expands past the limit, since a fault in the others would leave that copy whole.
    """
    return stores_among(root, {path for path, _ in marked_files(root)})


def stores_among(root: Path, marked: set[Path]) -> list[Store]:
    stores: list[Store] = []
    for kind in STORE_KINDS:
        stores += kind.find(root, marked)
        marked = marked - {path for store in stores for path in (store.path, *store.side_files)}
    for store in stores:
        if store.problem and not store.entries:
            raise CannotInject(f"{store.name} {store.problem}")
    return sorted((store for store in stores if store.entries), key=lambda store: store.path)
