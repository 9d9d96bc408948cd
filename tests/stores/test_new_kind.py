"""A new kind of store needs one subclass of Store, and no change to the faults."""

import lzma

from acp_recovery import stores
from acp_recovery.stores import files
from acp_recovery.stores.damage import damage
from acp_recovery.stores.store import Copy
from acp_recovery.stores.text import TextStore
from acp_recovery.stores.text_file import TextFile
from stores.stores import ANSWER, lines, messages


class XzStore(TextStore):
    @classmethod
    def find(cls, root, marked):
        return (
            cls(root, path, "json-lines", TextFile(lzma.decompress(files.read(path)))) for path in root.glob("*.xz")
        )

    def changed_copy(self, edits):
        return Copy(lzma.compress(super().changed_copy(edits).content))


def test_a_compressed_store_is_found_and_damaged_once_its_kind_is_listed(root, monkeypatch):
    (root / "session.xz").write_bytes(lzma.compress(lines(messages())))
    assert damage(root, "removed", [ANSWER]) == []

    monkeypatch.setattr(stores, "STORE_KINDS", [*stores.STORE_KINDS, XzStore])
    [change] = damage(root, "removed", [ANSWER])

    assert (change.path, change.held) == ("session.xz", [ANSWER])
    kept = (each for each in messages() if (each["role"], each["at"]) != ("answer", 2))
    assert lzma.decompress((root / "session.xz").read_bytes()) == lines(kept)
