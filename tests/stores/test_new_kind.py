"""A new kind of store needs one subclass of Store, and no change to the faults."""

import gzip

from acp_recovery import stores
from acp_recovery.stores import files
from acp_recovery.stores.damage import damage
from acp_recovery.stores.store import Copy
from acp_recovery.stores.text import TextStore
from stores.stores import ANSWER, lines, messages


class GzipStore(TextStore):
    @classmethod
    def find(cls, root, marked):
        return (cls(root, path, "json-lines", gzip.decompress(files.read(path)).decode()) for path in root.glob("*.gz"))

    def changed_copy(self, edits):
        return Copy(gzip.compress(super().changed_copy(edits).content))


def test_a_compressed_store_is_found_and_damaged_once_its_kind_is_listed(root, monkeypatch):
    (root / "session.gz").write_bytes(gzip.compress(lines(messages())))
    assert damage(root, "removed", [ANSWER]) == []

    monkeypatch.setattr(stores, "STORE_KINDS", [*stores.STORE_KINDS, GzipStore])
    [change] = damage(root, "removed", [ANSWER])

    assert (change.path, change.held) == ("session.gz", [ANSWER])
    kept = (each for each in messages() if (each["role"], each["at"]) != ("answer", 2))
    assert gzip.decompress((root / "session.gz").read_bytes()) == lines(kept)
