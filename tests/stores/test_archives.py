import json

import pytest

from acp_recovery.scenario.markers import Label
from acp_recovery.stores import archives, find_stores
from acp_recovery.stores.damage import damage
from acp_recovery.stores.records import CannotInject, NotApplicable
from acp_recovery.stores.search import on_disk
from acp_recovery.stores.tail import tear
from acp_recovery.stores.text_file import TextFile
from acp_recovery.stores.writes import Writes
from stores import stores
from stores.layouts import COMPRESS, frames_in
from stores.stores import ANSWER, USER, contents, lines, messages

pytestmark = pytest.mark.parametrize("codec", ["gzip", "zstd"])


def frames(codec, turns=stores.TURNS):
    return [COMPRESS[codec](lines([message])) for message in messages(turns)]


def test_other_frames_keep_every_byte_also_behind_a_torn_one(root, codec):
    first, torn, later = b"".join(frames(codec, [1])), frames(codec, [4])[0][:40], frames(codec, [2, 3])
    (root / "session").write_bytes(first + torn + b"".join(later))
    assert [change.held for change in damage(root, "removed", [USER])] == [[USER]]
    assert (root / "session").read_bytes() == first + torn + b"".join(later[1:])


def test_a_record_over_several_lines_stays_one_frame(root, codec):
    records = [json.dumps(message, indent=2).encode() for message in messages()]
    (root / "session").write_bytes(b"".join(map(COMPRESS[codec], records)))
    damage(root, "duplicated", [USER])
    assert list(frames_in((root / "session").read_bytes(), codec)) == [*records[:5], *records[4:]]


def test_compressed_cells_are_seen_in_the_log_of_a_database(root, codec):
    stores.json_rows(root, "BLOB", lambda text: COMPRESS[codec](text.encode()))
    assert (on_disk(root, ANSWER), on_disk(root, Label("answer", 4))) == (True, False)


def test_a_corrupt_frame_is_named_and_an_open_one_or_padding_is_not(codec):
    first, second, *rest = frames(codec)
    corrupt = second[:4] + b"\xff" * 20
    assert f"{codec} frame at byte {len(first)} that" in TextFile(first + corrupt + b"".join(rest)).problem
    assert TextFile(first + second[:-9]).problem == TextFile(first + bytes(100)).problem == ""


@pytest.mark.parametrize("place", ["file", "cells"])
def test_past_the_limit_no_store_is_changed(root, codec, place):
    megabyte, count = COMPRESS[codec](b" " * 2**20), archives.MAX_EXPANDED_BYTES >> 20
    if place == "file":
        (root / "state").write_bytes(b"".join(frames(codec)) + megabyte * 100 * count)
    else:
        rows = [("part", cell) for cell in [*frames(codec), *[megabyte] * 2 * count]]
        stores.killed_database(root, "CREATE TABLE part (data)", rows)
    stores.json_lines(root)
    before = contents(root)
    with pytest.raises(CannotInject, match="state expands to more than 256 MiB"):
        damage(root, "removed", [USER])
    assert contents(root) == before


def test_an_archive_that_is_no_store_is_left_alone_however_large(root, codec):
    (root / "download").write_bytes(COMPRESS[codec](bytes(2**20)) * 300)
    (root / "debug").write_bytes(COMPRESS[codec](f"INFO {USER.begin}\n".encode())[:-3] + b"junk")
    stores.json_lines(root)
    assert [store.name for store in find_stores(root)] == ["session"]


def test_a_frame_has_no_newline_to_lose(root, codec):
    # The last byte of a frame can be that of a newline by chance.
    (root / "session").write_bytes(b"".join(frames(codec)) + b"\n")
    with pytest.raises(NotApplicable, match="no newline"):
        tear(root, Writes({"session": "appended"}), "no-newline")
