"""Store faults for any agent: find the markers on disk, recognise the store by its content, and damage it.

`survey`, `on_disk` and `Growth.look` only read, and are safe while the agent runs. The others need it to have ended.
"""

from acp_recovery.stores.damaging import damage
from acp_recovery.stores.files import MAX_FILE_BYTES
from acp_recovery.stores.records import NotApplicable
from acp_recovery.stores.search import StoreFile, on_disk, remove, survey
from acp_recovery.stores.tail import Growth, count_records, cut, tear

__all__ = [
    "MAX_FILE_BYTES",
    "Growth",
    "NotApplicable",
    "StoreFile",
    "count_records",
    "cut",
    "damage",
    "on_disk",
    "remove",
    "survey",
    "tear",
]
